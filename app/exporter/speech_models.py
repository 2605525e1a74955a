"""Speech recognition with CTC."""

from typing import Any

import torch
from oracle import Loaded
from repository import Repository
from speech_oracle import SpeechOracle
from subject import RefusalError, Subject
from tokenizer_files import CLEAN_UP
from torch import Tensor, nn


class Transcriber(nn.Module):
    """It takes the samples as a recording has them."""

    def __init__(self, model: nn.Module, standardizes: bool) -> None:
        super().__init__()
        self.model, self.standardizes = model, standardizes

    def forward(self, samples: Tensor) -> Any:
        if self.standardizes:
            samples = (samples - samples.mean(1, keepdim=True)) / (
                samples.var(1, correction=0, keepdim=True) + 1e-7
            ).sqrt()
        return self.model(samples).logits


def spelling_of(tokenizer: Any) -> dict[str, Any]:
    """How the tokenizer joins tokens. That of phonemes puts spaces between them, and drops the ends of words."""
    is_phonemic = hasattr(tokenizer, "phone_delimiter_token")
    return {
        "blank": tokenizer.pad_token_id,
        "word_delimiter": str(tokenizer.word_delimiter_token or "").strip(),
        "word_separator": "" if is_phonemic else tokenizer.replace_word_delimiter_char,
        "token_separator": " " if is_phonemic else "",
        "replacements": CLEAN_UP if tokenizer.clean_up_tokenization_spaces else [],
    }


def load_tokenizer(repository: Repository) -> Any:
    settings = repository.json("tokenizer_config.json") or {}
    # Only text that goes in needs the phonemizer, which is another package.
    options = {"do_phonemize": False} if "Phoneme" in (settings.get("tokenizer_class") or "") else {}
    tokenizer = repository.load("AutoTokenizer", **options)
    if not hasattr(tokenizer, "word_delimiter_token"):
        raise RefusalError(f"its tokenizer, {type(tokenizer).__name__}, is not supported")
    return tokenizer


def transcriber(repository: Repository) -> Loaded:
    if repository.path("alphabet.json") and repository.path("language_model/attrs.json"):
        raise RefusalError(
            "it decodes with a language model, which is not supported",
            "For each frame's likeliest token, export a copy without its language_model folder.",
        )
    extractor, tokenizer = repository.load("AutoFeatureExtractor"), load_tokenizer(repository)
    if extractor.model_input_names[0] != "input_values":
        raise RefusalError(f"it takes features from {type(extractor).__name__}, and not the samples of a recording")
    model = repository.load_model("AutoModelForCTC")
    tokens = tokenizer.convert_ids_to_tokens(list(range(model.config.vocab_size)))
    rate = extractor.sampling_rate
    ratio = getattr(model.config, "inputs_to_logits_ratio", None)
    frame_length = {"samples_per_frame": ratio} if ratio else {}
    subject = Subject(
        Transcriber(model, extractor.do_normalize),
        {"task": "transcribe", **spelling_of(tokenizer), **frame_length},
        {"samples": torch.randn(2, rate) / 10},
        {"samples": torch.randn(3, rate // 2) / 10},
        labels=[token.lower() for token in tokens] if getattr(tokenizer, "do_lower_case", False) else tokens,
        preprocessing={"sample-rate": rate, "channels": 1},
    )
    return subject, SpeechOracle(model, extractor, tokenizer)

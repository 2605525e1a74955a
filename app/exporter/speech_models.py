"""Speech recognition with CTC, and classifiers of sound."""

from typing import Any

import torch
from oracle import Loaded
from repository import Repository
from sound_features import Standardized, features_of
from speech_oracle import SoundOracle, SpeechOracle
from subject import RefusalError, Subject, labels_of
from tokenizer_files import CLEAN_UP
from torch import Tensor, nn


class SoundModel(nn.Module):
    """It takes the samples as a recording has them."""

    def __init__(self, model: nn.Module, features: nn.Module) -> None:
        super().__init__()
        self.model, self.features = model, features

    def forward(self, samples: Tensor) -> Any:
        return self.model(self.features(samples)).logits


def sound_subject(model: nn.Module, features: nn.Module, task: dict[str, Any], rate: int) -> Subject:
    samples = ({"samples": torch.randn(count, length) / 10} for count, length in [(2, rate), (3, rate // 2)])
    return Subject(
        SoundModel(model, features),
        task,
        next(samples),
        next(samples),
        preprocessing={"sample-rate": rate, "channels": 1},
    )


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
    ratio = getattr(model.config, "inputs_to_logits_ratio", None)
    task = {"task": "transcribe", **spelling_of(tokenizer), **({"samples_per_frame": ratio} if ratio else {})}
    features = Standardized() if extractor.do_normalize else nn.Identity()
    subject = sound_subject(model, features, task, extractor.sampling_rate)
    subject.labels = [token.lower() for token in tokens] if getattr(tokenizer, "do_lower_case", False) else tokens
    return subject, SpeechOracle(model, extractor, tokenizer)


def classifier(repository: Repository) -> Loaded:
    extractor = repository.load("AutoFeatureExtractor")
    features, model = features_of(extractor), repository.load_model("AutoModelForAudioClassification")
    subject = sound_subject(model, features, {"task": "classify", "scores": "softmax"}, extractor.sampling_rate)
    subject.labels = labels_of(model.config)
    if hasattr(features, "most_samples"):
        subject.preprocessing["max-samples"] = features.most_samples
    return subject, SoundOracle(model, extractor)

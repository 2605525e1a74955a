"""Speech recognition with CTC."""

from typing import Any

import torch
from repository import Repository
from subject import RefusalError, Subject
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


def transcriber(repository: Repository) -> Subject:
    extractor, tokenizer = repository.load("AutoFeatureExtractor"), repository.load("AutoTokenizer")
    if extractor.model_input_names[0] != "input_values":
        raise RefusalError(f"it takes features from {type(extractor).__name__}, and not the samples of a recording")
    if not hasattr(tokenizer, "word_delimiter_token"):
        raise RefusalError(f"its tokenizer, {type(tokenizer).__name__}, is not supported")
    model = repository.load_model("AutoModelForCTC")
    tokens = tokenizer.convert_ids_to_tokens(list(range(model.config.vocab_size)))
    rate = extractor.sampling_rate
    return Subject(
        Transcriber(model, extractor.do_normalize),
        {"task": "transcribe", "blank": tokenizer.pad_token_id, "word_delimiter": str(tokenizer.word_delimiter_token)},
        {"samples": torch.randn(2, rate) / 10},
        {"samples": torch.randn(3, rate // 2) / 10},
        labels=[token.lower() for token in tokens] if getattr(tokenizer, "do_lower_case", False) else tokens,
        preprocessing={"sample-rate": rate, "channels": 1},
    )

"""The static embeddings of sentence-transformers: the mean of a vector for each token."""

from typing import Any

from pooling import weighted_mean
from subject import Subject, require
from text_models import TextModel, subject_with_samples
from torch import Tensor, nn
from trial_texts import MOST_AFFORDABLE, TrialTexts


class TokenMean(nn.Module):
    """The library's own takes all texts as one row, with their offsets."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(table)

    def forward(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        tokens = self.embedding(features["input_ids"])
        return {"sentence_embedding": weighted_mean(tokens, features["attention_mask"].unsqueeze(2).to(tokens.dtype))}


def static_subject(model: Any, later_steps: list[nn.Module], prompt: str) -> tuple[Subject, TrialTexts]:
    static = model[0]
    backend = type(static.tokenizer).from_str(static.tokenizer.to_str())
    # The library asks for no special tokens.
    backend.post_processor = require("tokenizers.processors").Sequence([])
    cut = backend.truncation or {}
    tokenizer = require("transformers").PreTrainedTokenizerFast(
        tokenizer_object=backend, truncation_side=cut.get("direction", "right")
    )
    tokenizer.pad_token = backend.id_to_token(0)
    texts = TrialTexts(tokenizer, ["input_ids", "attention_mask"], prompt, MOST_AFFORDABLE, static.num_embeddings)
    texts.limit = cut.get("max_length")
    wrapped = TextModel(TokenMean(static.embedding.weight.detach()), *later_steps)
    return subject_with_samples(wrapped, {"task": "embed"}, texts, None), texts

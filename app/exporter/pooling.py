"""The pooling of sentence-transformers, without its branches on values, which an export cannot follow."""

from collections.abc import Callable
from typing import Any

import torch
from subject import RefusalError
from torch import Tensor, nn


def weighted_mean(tokens: Tensor, weights: Tensor) -> Tensor:
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


SKIPPED_TOKENS = "skipped_tokens"  # The feature with the length of each text's prompt.

# Of the tokens, the mask and the number of tokens at the start that the mask leaves out.
POOLINGS: dict[str, Callable[[Tensor, Tensor, Tensor | int], Tensor]] = {
    "cls": lambda tokens, mask, _: (tokens * mask * (mask.cumsum(1) == 1)).sum(1),
    "max": lambda tokens, mask, _: tokens.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": lambda tokens, mask, _: weighted_mean(tokens, mask),
    "mean_sqrt_len_tokens": lambda tokens, mask, _: (tokens * mask).sum(1) / mask.sum(1).clamp(min=1e-9).sqrt(),
    "weightedmean": lambda tokens, mask, skipped: weighted_mean(tokens, mask * (mask.cumsum(1) + skipped)),
    "lasttoken": lambda tokens, mask, _: (tokens * (mask.cumsum(1) == mask.sum(1, keepdim=True)) * mask).sum(1),
}


class Pooling(nn.Module):
    def __init__(self, original: Any) -> None:
        super().__init__()
        modes = original.pooling_mode
        self.modes = [modes] if isinstance(modes, str) else list(modes)
        if not self.modes or not {*self.modes} <= {*POOLINGS}:
            raise RefusalError(f"its pooling, {self.modes}, is not supported")

    def forward(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        tokens, mask = features["token_embeddings"], features["attention_mask"]
        mask, skipped = (
            mask.unsqueeze(2),
            features[SKIPPED_TOKENS].view(-1, 1, 1) if SKIPPED_TOKENS in features else None,
        )
        if skipped is not None:
            mask = mask * (mask.cumsum(1) > skipped)
        parts = [
            tokens[:, 0]
            if mode == "cls" and skipped is None
            else POOLINGS[mode](tokens, mask.to(tokens.dtype), 0 if skipped is None else skipped)
            for mode in self.modes
        ]
        return features | {"sentence_embedding": torch.cat(parts, 1)}

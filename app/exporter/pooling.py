"""What a sentence-transformers model does after its transformer."""

from collections.abc import Callable
from typing import Any

import torch
from repository import Repository
from subject import BAD_MODEL_FILE, RefusalError, require
from torch import Tensor, nn


def last_token(tokens: Tensor, mask: Tensor) -> Tensor:
    return (tokens * (mask.cumsum(1) == mask.sum(1, keepdim=True)) * mask).sum(1)


def weighted_mean(tokens: Tensor, weights: Tensor) -> Tensor:
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


# By the name in newer files, with the key in older ones, in the order in which older ones are joined.
POOLINGS: dict[str, tuple[str, Callable[[Tensor, Tensor], Tensor]]] = {
    "cls": ("cls_token", lambda tokens, _: tokens[:, 0]),
    "max": ("max_tokens", lambda tokens, mask: tokens.masked_fill(mask == 0, -torch.inf).amax(1)),
    "mean": ("mean_tokens", weighted_mean),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda tokens, mask: (tokens * mask).sum(1) / mask.sum(1).sqrt()),
    "weightedmean": ("weightedmean_tokens", lambda tokens, mask: weighted_mean(tokens, mask * mask.cumsum(1))),
    "lasttoken": ("lasttoken", last_token),
}


class Pooling(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        older = [name for name, (key, _) in POOLINGS.items() if config.get(f"pooling_mode_{key}")]
        modes = config.get("pooling_mode") or older
        self.modes = [modes] if isinstance(modes, str) else modes
        if not self.modes or not {*self.modes} <= {*POOLINGS}:
            raise RefusalError(f"its pooling, {self.modes}, is not supported")

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([POOLINGS[mode][1](tokens, mask.unsqueeze(2).to(tokens.dtype)) for mode in self.modes], 1)


class Normalize(nn.Module):
    def forward(self, embeddings: Tensor) -> Tensor:
        return nn.functional.normalize(embeddings, dim=1)


def dense(repository: Repository, folder: str, config: dict[str, Any]) -> nn.Module:
    activation = config["activation_function"]
    weights = repository.path(f"{folder}/model.safetensors")
    if not activation.startswith("torch.nn.") or not weights or config.get("use_residual"):
        raise RefusalError(f"its module {folder} is not a plain layer with weights in safetensors")
    layer = nn.Linear(config["in_features"], config["out_features"], bias=config.get("bias", True))
    nn.ModuleDict({"linear": layer}).load_state_dict(require("safetensors.torch", "safetensors").load_file(weights))
    return nn.Sequential(layer, getattr(nn, activation.rpartition(".")[2])())


def later_module(repository: Repository, kind: str, folder: str) -> nn.Module:
    if kind == "Normalize":
        return Normalize()
    if kind not in ("Pooling", "Dense"):
        raise RefusalError(f"its module {kind} is not supported")
    config = repository.json(f"{folder}/config.json")
    if config is None:
        raise RefusalError(f"{repository.name} has no {folder}/config.json", code=BAD_MODEL_FILE)
    return Pooling(config) if kind == "Pooling" else dense(repository, folder, config)

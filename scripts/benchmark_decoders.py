"""Decoders with a key-value cache of fixed size, with random weights."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.cache_utils import Cache, StaticLayer

VOCABULARY = 1024
GROUPED_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
LLAMA_SIZES = {"hidden_size": 256, "intermediate_size": 512, **GROUPED_HEADS}
FAMILIES: dict[str, Callable[..., Any]] = {
    "llama": partial(transformers.LlamaConfig, **LLAMA_SIZES),
    "qwen3": partial(transformers.Qwen3Config, **LLAMA_SIZES),
    "qwen2": partial(transformers.Qwen2Config, **LLAMA_SIZES),
    "mistral": partial(transformers.MistralConfig, sliding_window=None, **LLAMA_SIZES),
    "gemma3": partial(transformers.Gemma3TextConfig, **LLAMA_SIZES),
    "phi3": partial(transformers.Phi3Config, **LLAMA_SIZES),
    "gpt2": partial(transformers.GPT2Config, n_embd=256, n_head=4),
    "gpt_neox": partial(transformers.GPTNeoXConfig, hidden_size=256, intermediate_size=512, num_attention_heads=4),
}


def language_model(family: str, layers: int, **sizes: int) -> Any:
    torch.manual_seed(0)
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = FAMILIES[family](num_hidden_layers=layers, **(tokens | sizes))
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def empty_caches(model: Any, capacity: int) -> list[Tensor]:
    """The keys and the values of each layer, in turn."""
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    return [torch.zeros(1, heads, capacity, width, dtype=model.dtype) for _ in range(2 * config.num_hidden_layers)]


def next_logits(model: Any, ids: Tensor, start: Tensor, caches: list[Tensor]) -> Tensor:
    layers: list[Any] = []
    for keys, values in zip(caches[::2], caches[1::2], strict=True):
        layer: Any = StaticLayer(keys.size(2))
        layer.keys, layer.values, layer.cumulative_length = keys, values, start.clone()
        layer.dtype, layer.device, layer.batch_size, layer.is_initialized = keys.dtype, keys.device, 1, True
        layers.append(layer)
    logits: Tensor = model(ids, past_key_values=Cache(layers=layers), use_cache=True).logits
    return logits


class CachesAsInputs(nn.Module):
    """The caller owns the caches, and says how much of them is filled."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, start: Tensor, caches: list[Tensor]) -> Tensor:
        return next_logits(self.model, ids, start, caches)


class CachesAsState(nn.Module):
    """Each call goes on where the last one ended."""

    start: Tensor

    def __init__(self, model: Any, capacity: int) -> None:
        super().__init__()
        self.model = model
        self.caches = nn.Module()
        for i, cache in enumerate(empty_caches(model, capacity)):
            self.caches.register_buffer(f"cache{i}", cache)
        self.register_buffer("start", torch.tensor(0))

    def forward(self, ids: Tensor) -> Tensor:
        logits = next_logits(self.model, ids, self.start, list(self.caches.buffers()))
        self.start.add_(ids.size(1))
        return logits


def export_step(model: Any, capacity: int, keeps_state: bool, path: Path) -> Path:
    ids = torch.tensor([[5]])
    if keeps_state:
        program = torch.export.export(CachesAsState(model, capacity), (ids,))
    else:
        program = torch.export.export(CachesAsInputs(model), (ids, torch.tensor(3), empty_caches(model, capacity)))
    torch.export.save(program, path)
    return path

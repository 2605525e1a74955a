"""A causal language model as one graph for prompts and single tokens, whose caller owns the caches."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from stand_ins import tables_at
from subject import RefusalError, require
from torch import Tensor, nn

caching = require("transformers.cache_utils", "transformers")


@dataclass(frozen=True)
class Feeding:
    """How a model is told where its tokens stand."""

    # Some would make a padding mask as long as `start`, which an export cannot know.
    gives_padding_mask: bool = False
    # Some slice or branch by it, although their positions and their mask tell them all that they need.
    hides_cached_length: bool = False


# The likeliest first.
FEEDINGS = [Feeding(), Feeding(gives_padding_mask=True), Feeding(gives_padding_mask=True, hides_cached_length=True)]


@dataclass
class CacheLayout:
    """Of one layer."""

    keys: Tensor  # With no positions.
    values: Tensor
    window: int | None


def cache_layouts(model: Any, name: str) -> list[CacheLayout]:
    """From the cache that the model itself makes. Any other than keys and values for each token is refused."""
    length = 3
    cache = getattr(model(torch.zeros(1, length, dtype=torch.long), use_cache=True), "past_key_values", None)
    cache = getattr(cache, "self_attention_cache", cache)
    layouts: list[CacheLayout] = []
    for layer in getattr(cache, "layers", None) or [cache]:
        is_plain = type(layer) in (caching.DynamicLayer, caching.DynamicSlidingWindowLayer)
        if is_plain and layer.keys is None and layouts:
            break  # BART's relatives count their encoder's layers.
        window = getattr(layer, "sliding_window", None)
        if not is_plain or layer.keys is None or layer.keys.size(-2) != min(length, (window or length + 1) - 1):
            kind = "no cache of keys and values" if layer is None else f"a cache of {type(layer).__name__}"
            raise RefusalError(
                f"{name} is {type(model).__name__}, which has {kind}",
                "mpsrun generates with models that keep keys and values for each token, and nothing else.",
            )
        layouts.append(CacheLayout(layer.keys[..., :0, :], layer.values[..., :0, :], window))
    return layouts


def cache_shapes(layouts: list[CacheLayout], capacity: int) -> list[tuple[int, ...]]:
    """Of the keys and the values of each layer, in turn."""
    parts = [part for layout in layouts for part in (layout.keys, layout.values)]
    return [(*part.shape[:-2], capacity, part.size(-1)) for part in parts]


class LentLayer(caching.StaticLayer):  # type: ignore[misc, name-defined]
    """It holds every position, also where the model's mask looks only through a window."""

    def __init__(self, keys: Tensor, values: Tensor, start: Tensor, positions: Tensor) -> None:
        super().__init__(keys.size(-2))
        self.keys, self.values, self.positions, self.cumulative_length = keys, values, positions, start
        self.dtype, self.device, self.batch_size, self.is_initialized = keys.dtype, keys.device, 1, True

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.cumulative_length = self.cumulative_length + self.positions.size(0)
        axis = keys.dim() - 2
        return self.keys.index_copy_(axis, self.positions, keys), self.values.index_copy_(axis, self.positions, values)


class CacheWithoutLength(caching.Cache):  # type: ignore[misc, name-defined]
    """Only the causal mask learns how many tokens it holds."""

    def get_seq_length(self, *_: Any, **__: Any) -> int:
        return 0

    def get_query_offset(self, layer_idx: int = 0) -> Any:
        return super().get_seq_length(layer_idx)


def position_option(model: Any, positions: Tensor) -> dict[str, Tensor]:
    """`generate` counts from 0 for every model that takes positions, although some would start elsewhere."""
    takes_positions = "position_ids" in inspect.signature(model.forward).parameters
    return {"position_ids": positions.unsqueeze(0)} if takes_positions else {}


def lent_logits(model: Any, feeding: Feeding, ids: Tensor, start: Tensor, rows: Tensor, caches: list[Tensor]) -> Tensor:
    positions = torch.arange(ids.size(1), device=ids.device) + start
    layers = [LentLayer(*pair, start, positions) for pair in zip(caches[::2], caches[1::2], strict=True)]
    cache = (CacheWithoutLength if feeding.hides_cached_length else caching.Cache)(layers=layers)
    options = {"past_key_values": cache, "use_cache": True, **position_option(model, positions)}
    if feeding.gives_padding_mask:
        options["attention_mask"] = ids.new_ones(ids.size(0), caches[0].size(-2))
    with tables_at(model, positions):
        if "logits_to_keep" in inspect.signature(model.forward).parameters:
            logits: Tensor = model(ids, logits_to_keep=rows, **options).logits
        else:
            logits = model(ids, **options).logits[:, rows]
    return logits


class Decoder(nn.Module):
    def __init__(self, model: Any, feeding: Feeding) -> None:
        super().__init__()
        self.model, self.feeding = model, feeding

    def forward(self, ids: Tensor, start: Tensor, rows: Tensor, caches: list[Tensor]) -> Tensor:
        return lent_logits(self.model, self.feeding, ids, start, rows, caches)


def blank_sample(layouts: list[CacheLayout], beams: int = 1) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
    dtypes = [part.dtype for layout in layouts for part in (layout.keys, layout.values)]
    shapes = [(beams * shape[0], *shape[1:]) for shape in cache_shapes(layouts, 13)]
    caches = [torch.zeros(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    return torch.arange(5).repeat(beams, 1), torch.tensor(0), torch.tensor([0, 2, 4]), caches


def export_decoder(decoder: Decoder, layouts: list[CacheLayout]) -> Any:
    sample = blank_sample(layouts)
    free = torch.export.Dim.DYNAMIC
    sizes = [{1: free}, None, {0: free}, [{cache.dim() - 2: free} for cache in sample[3]]]
    return torch.export.export(decoder, sample, dynamic_shapes=sizes)

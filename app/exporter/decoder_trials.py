"""Holds an exported decoder to the model itself, in float32, where rounding hides no fault."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from decoder_graph import CacheLayout, cache_shapes, caching, position_option
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

aten = torch.ops.aten
HALVES = (torch.float16, torch.bfloat16)
COLUMNS_AT_ONCE = 4096
TOLERANCE = 1e-3  # Of the logits' deviation.
LARGE_CAPACITY = 1536
LONGEST_WINDOW_TRIED = 8192


def widened(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.float() if value.dtype in HALVES else value
    return torch.float32 if isinstance(value, torch.dtype) and value in HALVES else value


class InFloat32(TorchDispatchMode):
    """Widens each weight as it is used, and a large one in parts, so that the model stays in memory only once."""

    def __torch_dispatch__(self, operator: Any, _types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if operator is aten._assert_tensor_metadata.default:
            return None
        if operator.is_view:
            return operator(*arguments, **options)
        if operator in (aten.embedding.default, aten.index.Tensor):
            return widened(operator(*arguments, **options))
        if operator is aten.mm.default:
            rows, weight = arguments
            return torch.cat([widened(rows) @ widened(part) for part in weight.split(COLUMNS_AT_ONCE, 1)], 1)
        return operator(*tree_map(widened, arguments), **tree_map(widened, options))


@contextmanager
def in_float32(model: Any) -> Iterator[None]:
    """A convolution compares its bias with its input before InFloat32 is asked."""
    layers = [part for part in model.modules() if isinstance(part, torch.nn.modules.conv._ConvNd)]
    biases = [(layer.bias, layer.bias.data) for layer in layers if layer.bias is not None]
    try:
        for bias, own in biases:
            bias.data = own.float()
        with InFloat32():  # type: ignore[no-untyped-call]
            yield
    finally:
        for bias, own in biases:
            bias.data = own


def difference(found: Tensor, right: Tensor, where: str) -> str | None:
    if found.shape != right.shape:
        return f"logits of the shape {list(found.shape)} {where}"
    error = (found - right).masked_fill(found == right, 0).abs().max()
    is_near = error <= TOLERANCE * right.nan_to_num(0, 0, 0).std()
    return None if is_near else f"logits that are off by {error:.2g} {where}"


def blank_caches(layouts: list[CacheLayout], capacity: int) -> list[Tensor]:
    """In float32. NumPy's zeros take no memory until they are written."""
    return [torch.from_numpy(np.zeros(shape, np.float32)) for shape in cache_shapes(layouts, capacity)]


def some_ids(model: Any, count: int) -> Tensor:
    return torch.randint(model.get_input_embeddings().weight.size(0), (1, count))


def own_logits(model: Any, ids: Tensor, start: int = 0, cache: Any = None) -> Tensor:
    """With the inputs that `generate` gives it."""
    positions = torch.arange(start, start + ids.size(1))
    options = {"attention_mask": ids.new_ones(1, start + ids.size(1)), **position_option(model, positions)}
    logits: Tensor = model(ids, past_key_values=cache, use_cache=cache is not None, **options).logits
    return logits


def difference_in_pieces(step: Any, model: Any, layouts: list[CacheLayout]) -> str | None:
    """A padded piece that fills its cache, a single token, and a piece in a cache that has grown."""
    ids = some_ids(model, 14)
    right = own_logits(model, ids)
    caches = blank_caches(layouts, 8)
    found = [step(torch.cat([ids[:, :6], some_ids(model, 2)], 1), torch.tensor(0), torch.arange(6), caches)]
    found.append(step(ids[:, 6:7], torch.tensor(6), torch.arange(1), caches))
    caches = [torch.cat([cache, torch.zeros_like(cache)], -2) for cache in caches]
    found.append(step(ids[:, 7:], torch.tensor(7), torch.arange(7), caches))
    return difference(torch.cat(found, 1), right, "for a text in pieces")


def difference_in_large_cache(step: Any, model: Any, layouts: list[CacheLayout], context: int) -> str | None:
    """Some models take a cache's end for the text's."""
    ids, caches = some_ids(model, 3), blank_caches(layouts, min(context, LARGE_CAPACITY))
    found = step(ids, torch.tensor(0), torch.arange(3), caches)
    return difference(found, own_logits(model, ids), "in a cache that is nearly empty")


def random_past(layouts: list[CacheLayout], length: int) -> Iterator[list[Tensor]]:
    """The keys and values of each layer. What lies before its window is huge, so that any use of it shows."""
    numbers = torch.Generator().manual_seed(0)
    for layout in layouts:
        keys, values = (torch.randn(shape, generator=numbers) for shape in cache_shapes([layout], length))
        values[..., : max(length + 1 - (layout.window or length + 1), 0), :] *= 1000
        yield [keys, values]


def beyond_windows(layouts: list[CacheLayout]) -> int:
    windows = [layout.window for layout in layouts if layout.window and layout.window <= LONGEST_WINDOW_TRIED]
    return max([200, *windows]) + 37


def difference_at(step: Any, model: Any, layouts: list[CacheLayout], length: int) -> str | None:
    """Of one token after a past of this length, which is made up, since computing it would take long."""
    ids = some_ids(model, 1)
    own = caching.DynamicCache(config=model.config)
    for index, (keys, values) in enumerate(random_past(layouts, length)):
        own.update(keys, values, index)
    right = own_logits(model, ids, length, own)
    del own
    caches = [torch.nn.functional.pad(part, (0, 0, 0, 1)) for pair in random_past(layouts, length) for part in pair]
    return difference(step(ids, torch.tensor(length), torch.arange(1), caches), right, f"at position {length}")

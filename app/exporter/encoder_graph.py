"""An encoder-decoder model as two graphs. The encoder's ends with the keys and values that the decoder attends to."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import torch
from decoder_graph import CacheLayout, Feeding, blank_sample, caching, lent_logits
from pruning import pruned
from subject import require
from torch import Tensor, nn

FREE = torch.export.Dim.DYNAMIC


class SourceLayer(caching.DynamicLayer):  # type: ignore[misc]
    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, True

    def get_seq_length(self) -> int:
        """transformers asks only whether there are any."""
        return 1


@dataclass
class Conditioned:
    """A model with its source, which is called as a causal language model is."""

    model: Any
    states: Tensor
    mask: Tensor | None
    source_cache: Any = None  # Without one, the model computes those keys and values from the states.

    def __post_init__(self) -> None:
        self.config, self.modules = self.model.config, self.model.modules

    def get_input_embeddings(self) -> Any:
        return self.model.get_output_embeddings()

    def forward(self, ids: Tensor, past_key_values: Any = None, attention_mask: Any = None, **options: Any) -> Any:
        if past_key_values is not None:
            source_cache = caching.DynamicCache() if self.source_cache is None else self.source_cache
            options["past_key_values"] = caching.EncoderDecoderCache(past_key_values, source_cache)
        if self.mask is not None:
            options["attention_mask"] = self.mask.expand(ids.size(0), -1)
        outputs = require("transformers.modeling_outputs")
        kind = outputs.MoEModelOutput if hasattr(self.config, "num_experts") else outputs.BaseModelOutput
        encoded = kind(last_hidden_state=self.states.expand(ids.size(0), -1, -1))
        return self.model(
            encoder_outputs=encoded, decoder_input_ids=ids, decoder_attention_mask=attention_mask, **options
        )

    __call__ = forward


def conditioned(model: Any, values: Tensor, mask: Tensor | None = None) -> Conditioned:
    """On token ids with their mask, or on the features of a recording or the pixels of a photo."""
    if mask is None:
        return Conditioned(model, model.get_encoder()(values.to(model.dtype))[0], None)
    return Conditioned(model, model.get_encoder()(values, attention_mask=mask)[0], mask)


def source_of(decoder: Conditioned) -> list[Tensor]:
    """A first step shows each layer's keys and values, whatever its projections are called."""
    first = decoder.states.new_zeros(1, 1, dtype=torch.long)
    cache = decoder(first, caching.DynamicCache(), use_cache=True).past_key_values.cross_attention_cache
    return [part.contiguous() for layer in cache.layers for part in (layer.keys, layer.values)]


class TextEncoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> list[Tensor]:
        return [*source_of(conditioned(self.model, input_ids, attention_mask)), attention_mask != 0]


class MediaEncoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, values: Tensor) -> list[Tensor]:
        return source_of(conditioned(self.model, values))


@contextmanager
def beams_as_queries(source: list[Tensor], shared: list[Tensor]) -> Iterator[None]:
    """All beams attend to one source, so they go in as one row of queries, and it is read only once."""
    attend = nn.functional.scaled_dot_product_attention
    originals = {id(view): original for view, original in zip(shared, source, strict=True)}

    def attend_together(query: Tensor, keys: Tensor, values: Tensor, attn_mask: Any = None, **options: Any) -> Any:
        if id(keys) not in originals or id(values) not in originals:
            return attend(query, keys, values, attn_mask, **options)
        beams, _, length, _ = query.shape
        queries = query.transpose(0, 1).flatten(1, 2).unsqueeze(0)
        mask = None if attn_mask is None else attn_mask[:1, :, :1]  # It hides the source's padding from all alike.
        result = attend(queries, originals[id(keys)], originals[id(values)], mask, **options)
        return result.squeeze(0).unflatten(1, (beams, length)).transpose(0, 1)

    with mock.patch.object(nn.functional, "scaled_dot_product_attention", attend_together):
        yield


class SourceDecoder(nn.Module):
    def __init__(self, example: Conditioned, feeding: Feeding) -> None:
        super().__init__()
        self.model, self.feeding = example.model, feeding
        self.example = replace(example, states=example.states.to("meta"))

    def forward(self, ids: Tensor, start: Tensor, rows: Tensor, caches: list[Tensor], source: list[Tensor]) -> Tensor:
        attended, mask = source[: len(caches)], None if self.example.mask is None else source[-1]
        shared = [part.expand(ids.size(0), -1, -1, -1) for part in attended]
        cache = caching.Cache(layers=[SourceLayer(*pair) for pair in zip(shared[::2], shared[1::2], strict=True)])
        # Only their shape is read.
        states = source[0].new_zeros(1, source[0].size(-2), self.example.states.size(-1))
        with beams_as_queries(attended, shared):
            return lent_logits(Conditioned(self.model, states, mask, cache), self.feeding, ids, start, rows, caches)


def export_encoder(model: Any, sample: tuple[Tensor, ...]) -> Any:
    if len(sample) == 1:
        return pruned(torch.export.export(MediaEncoder(model), sample))
    return pruned(torch.export.export(TextEncoder(model), sample, dynamic_shapes=[{1: FREE}] * 2))


def export_source_decoder(decoder: SourceDecoder, layouts: list[CacheLayout], source: list[Tensor]) -> Any:
    ids, start, rows, caches = blank_sample(layouts, beams=2)
    has_text = decoder.example.mask is not None
    source_sizes = [{max(1, part.dim() - 2): FREE} if has_text else None for part in source]
    sizes = [{0: FREE, 1: FREE}, None, {0: FREE}, [{0: FREE, 2: FREE}] * len(caches), source_sizes]
    return pruned(torch.export.export(decoder, (ids, start, rows, caches, source), dynamic_shapes=sizes))

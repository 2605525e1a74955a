"""Code of the libraries that torch.export cannot follow, and what takes its place during an export."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from subject import require
from torch import Tensor, nn


def restore_script_decorator() -> None:
    """It is private from PyTorch 2.16 on, and transformers' DeBERTa and others cannot be imported without it."""
    vars(torch.jit).setdefault("script", torch.jit._script.script)


def batched_nms_without_branches(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Any:
    """torchvision's own asks how many boxes there are, which an export cannot know. Shifts keep the classes apart."""
    farthest = torch.cat([boxes.flatten(), boxes.new_zeros(1)]).max()
    shifts = classes.to(boxes) * (farthest + 1)
    return require("torchvision.ops").nms(boxes + shifts[:, None], scores, threshold)


def mask_by_broadcasting(make_mask: Any, *arguments: Any, **options: Any) -> Any:
    """torch.export.save cannot write what was traced under vmap."""
    return make_mask(*arguments, **options | {"use_vmap": False})


def padded_block_ids(block_ids: Tensor, _mask: Any, keys: int, offset: int) -> Tensor:
    """transformers pads only where there are more keys than tokens, which would bound the length. More does no harm."""
    return nn.functional.pad(block_ids, (0, keys + offset), value=-1)


class CausalTable:
    """GPT-Neo takes its mask from a table, as if its tokens stood at the cache's end."""

    def __init__(self, table: Tensor, positions: Tensor) -> None:
        self.table, self.positions = table, positions

    def __getitem__(self, slices: tuple[slice, ...]) -> Tensor:
        columns = torch.arange(slices[-1].stop, device=self.positions.device)
        return self.table.index_select(-2, self.positions).index_select(-1, columns)


@contextmanager
def tables_at(model: nn.Module, positions: Tensor) -> Iterator[None]:
    with ExitStack() as patches:
        for part in model.modules():
            # It counts on from the cached length, which is a tensor here.
            if type(part).__name__ == "TrOCRLearnedPositionalEmbedding":
                patches.enter_context(mock.patch.object(part, "forward", partial(part.forward, position_ids=positions)))
            table = getattr(part, "bias", None)
            if isinstance(table, Tensor) and table.dtype == torch.bool and table.dim() == 4:
                patches.enter_context(mock.patch.dict(vars(part), bias=CausalTable(table, positions)))
        yield


def without_clamps(model: Any) -> AbstractContextManager[Any]:
    """In float16, BART and its relatives clamp a layer's result if it has overflowed. A run's check tells of that."""
    always = SimpleNamespace(all=lambda: True)
    return mock.patch.object(torch, "isfinite", lambda _: always) if model.dtype == torch.float16 else nullcontext()


def classify_last_end_token(model: Any, input_ids: Tensor, attention_mask: Tensor, **_: Any) -> Any:
    """BART and its relatives select their end tokens, and an export takes it that there are several."""
    shifted = {"decoder_input_ids": model._shift_right(input_ids)} if hasattr(model, "_shift_right") else {}
    tokens = model.base_model(input_ids, attention_mask=attention_mask, use_cache=False, **shifted)[0]
    is_end = input_ids == model.config.eos_token_id
    is_last = is_end & (is_end.cumsum(1) == is_end.sum(1, keepdim=True))
    logits = model.classification_head(tokens.masked_fill(~is_last.unsqueeze(2), 0).sum(1))
    return require("transformers.modeling_outputs").SequenceClassifierOutput(logits=logits)


def with_unused_positions(_embeddings: nn.Module, arguments: Any, options: dict[str, Any]) -> Any:
    """DeBERTa slices a table of positions even if it has no use for them, which would bound the length."""
    return arguments, options | {"position_ids": torch.zeros_like(options["input_ids"])}


def always_interpolated(interpolate: Any, *arguments: Any) -> Any:
    """DINOv2 skips that for the size of its training, and an export would then take every size but that one."""
    with mock.patch.object(torch.jit, "is_tracing", lambda: True):
        return interpolate(*arguments)


@contextmanager
def any_size_of_photo(model: Any) -> Iterator[None]:
    """For Depth Anything, whose head also fixes the size with int()."""
    embeddings = model.backbone.embeddings
    interpolate = partial(always_interpolated, embeddings.interpolate_pos_encoding)
    with (
        mock.patch.object(embeddings, "interpolate_pos_encoding", interpolate),
        mock.patch.object(sys.modules[type(model).__module__], "int", torch.sym_int, create=True),
    ):
        yield


@contextmanager
def stand_ins(model: nn.Module) -> Iterator[None]:
    with ExitStack() as patches:
        if boxes := sys.modules.get("torchvision.ops.boxes"):
            patches.enter_context(mock.patch.object(boxes, "batched_nms", batched_nms_without_branches))
        if masking := sys.modules.get("transformers.masking_utils"):
            makers = masking.ALL_MASK_ATTENTION_FUNCTIONS._global_mapping
            plain = {name: partial(mask_by_broadcasting, makers[name]) for name in ("sdpa", "eager")}
            patches.enter_context(mock.patch.dict(makers, plain))
            padding = mock.patch.object(masking, "maybe_pad_block_sequence_ids", padded_block_ids, create=True)
            patches.enter_context(padding)
        for part in model.modules():
            config: Any = getattr(part, "config", None)
            if hasattr(part, "classification_head") and getattr(config, "is_encoder_decoder", False):
                patches.enter_context(mock.patch.object(part, "forward", partial(classify_last_end_token, part)))
            if type(part).__name__ == "DepthAnythingForDepthEstimation":
                patches.enter_context(any_size_of_photo(part))
            # Its photos come in whole windows. Each layer's padding would add to the formula of their size.
            if type(part).__name__ == "Swin2SRModel":
                patches.enter_context(mock.patch.object(nn.functional, "pad", lambda tensor, *_: tensor))
            if getattr(part, "position_biased_input", None) is False:
                patches.enter_context(part.register_forward_pre_hook(with_unused_positions, with_kwargs=True))
        yield

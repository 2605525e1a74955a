"""Whether two results differ by more than rounding. Each value has a tolerance of its own."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

# About ten times what float32 loses in a layer.
JITTER = 4e-6
MARGIN = 8
MOST_DRAWS = 12


@contextmanager
def jittered(model: nn.Module) -> Iterator[None]:
    """Each layer with weights rounds worse than it does."""

    def jitter(_layer: nn.Module, _inputs: Any, output: Any) -> Any:
        if not isinstance(output, Tensor) or not output.is_floating_point():
            return output
        return torch.empty_like(output).uniform_(1 - 2 * JITTER, 1 + 2 * JITTER).mul_(output)

    with ExitStack() as hooks:
        for layer in model.modules():
            if list(layer.parameters(recurse=False)):
                hooks.enter_context(layer.register_forward_hook(jitter))
        yield


class Reference:
    """The right outputs, which `compute` gets from `model`.

    A value may be off by `rtol` of itself. That is too little for one that is a difference of large numbers, so it may
    also be off by a few times as much as worse rounding moves it. Those runs are made only when a value needs them.
    """

    def __init__(self, model: nn.Module, compute: Callable[[], list[Tensor]], rtol: float = 1e-5) -> None:
        self.model, self.compute, self.draws = model, compute, 0
        self.outputs = [output.double() for output in compute()]
        smallest = torch.finfo(torch.float32).tiny
        self.tolerances = [(rtol * output.abs()).nan_to_num(0, 0).clamp(min=smallest) for output in self.outputs]

    def widen(self) -> None:
        self.draws += 1
        with jittered(self.model):
            moved = self.compute()
        for tolerance, output, other in zip(self.tolerances, self.outputs, moved, strict=True):
            if other.shape == output.shape:
                tolerance.clamp_(min=(MARGIN * (other - output).abs()).nan_to_num(0, 0))

    def difference(self, found: list[Tensor]) -> str | None:
        """What was found in place of what is right, in words. None if they agree."""
        for values, right, tolerance in zip(found, self.outputs, self.tolerances, strict=True):
            if values.shape != right.shape:
                return f"the shape {shape_in_words(values)} in place of {shape_in_words(right)}"
            is_same = (values == right) | (values.isnan() & right.isnan())
            error = (values - right).abs().nan_to_num(torch.inf).masked_fill(is_same, 0)
            while (error > tolerance).any():
                if self.draws == MOST_DRAWS:
                    worst = (error / tolerance).argmax()
                    return f"{values.take(worst):.6g} in place of {right.take(worst):.6g}, as value {worst}"
                self.widen()
        return None


def shape_in_words(tensor: Tensor) -> str:
    return "x".join(map(str, tensor.shape))

"""The TorchScript file of `diff --repro`, as a .pt2."""

from functools import reduce
from pathlib import Path
from typing import Any

import torch
from subject import require
from torch import Tensor, nn
from torch.jit._serialization import load

from rewriting.archive import Original
from rewriting.fixing import write_repaired

PRIMITIVES: dict[str, Any] = {
    "prim::GetAttr": lambda _module: torch.zeros(0),
    "prim::device": lambda anchor: anchor.device,
    "prim::dtype": lambda tensor: tensor.dtype,
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "aten::size": lambda tensor, dimension: tensor.size(dimension),
}


def evaluate(node: Any, values: list[Any]) -> Any:
    if node.kind() == "prim::Constant":
        return node.output().toIValue()
    if node.kind() in PRIMITIVES:
        return PRIMITIVES[node.kind()](*values)
    schema = torch._C.parse_schema(node.schema())
    operator: Any = reduce(getattr, [*schema.name.split("::"), schema.overload_name or "default"], torch.ops)
    given = list(zip(schema.arguments, values, strict=True))
    keywords = {parameter.name: value for parameter, value in given if parameter.kwarg_only}
    return operator(*values[: len(values) - len(keywords)], **keywords)


class OneOperator(nn.Module):
    def __init__(self, graph: Any) -> None:
        super().__init__()
        self.steps = graph
        self.device_anchor = nn.Buffer(torch.zeros(0))

    def forward(self, *inputs: Tensor) -> Any:
        known = {value.unique(): given for value, given in zip(self.steps.inputs(), [None, *inputs], strict=True)}
        for node in self.steps.nodes():
            result = evaluate(node, [known[value.unique()] for value in node.inputs()])
            outputs = [value.unique() for value in node.outputs()]
            known.update(zip(outputs, [result] if len(outputs) == 1 else result, strict=True))
        return known[next(self.steps.outputs()).unique()]


def export_repro(folder: Path, target: Path) -> None:
    inputs = tuple(torch.from_numpy(array) for array in require("numpy").load(folder / "inputs.npz").values())
    script: Any = load(folder / "model.pt")
    unplaced = target.with_name("unplaced.pt2")
    torch.export.save(torch.export.export(OneOperator(script.graph), inputs), unplaced)
    write_repaired(Original(unplaced), {"model": {}}, {}, target)

"""Puts the worker's codes and scales in place of floating weights. Plain operators widen each where it is used."""

from dataclasses import dataclass
from pathlib import Path

import torch

from rewriting.graph import Graph, Json, as_dtype, dense_meta, operands, tensor
from rewriting.program import Program


@dataclass
class Packed:
    """The names of its inputs. The scales and offsets have the sizes rows x groups x 1."""

    codes: str
    scales: str
    offsets: str | None
    is_transposed: bool


def load_packed(file: Path) -> dict[str, torch.Tensor]:
    """In the sizes that they are stored in."""
    parts = torch.load(file, weights_only=True, mmap=True)
    has_groups = "offsets" in parts
    return {key: part.unsqueeze(2) if has_groups and key != "codes" else part for key, part in parts.items()}


def insert_widening(graph: Graph, weight: Packed) -> str:
    dtype = graph.dtype(weight.scales)
    rows, columns = (size["as_int"] for size in graph.metas[weight.codes]["sizes"])

    def step(operator: str, kind: torch.dtype, sizes: list[int], *arguments: Json) -> Json:
        return tensor(graph.call(operator, graph.add_value(dense_meta(kind, sizes)), *arguments))

    values, sizes = tensor(weight.codes), [rows, columns]
    if weight.offsets:
        low = step("bitwise_and.Scalar", torch.uint8, sizes, values, {"as_int": 15})
        high = step("bitwise_right_shift.Tensor_Scalar", torch.uint8, sizes, values, {"as_int": 4})
        pairs = {"as_tensors": [low["as_tensor"], high["as_tensor"]]}
        values = step("stack.default", torch.uint8, [*sizes, 2], pairs, {"as_int": 2})
        columns, groups = 2 * columns, graph.metas[weight.scales]["sizes"][1]["as_int"]
        sizes = [rows, groups, columns // groups]
        values = step("reshape.default", torch.uint8, sizes, values, {"as_ints": sizes})
    values = step("to.dtype", dtype, sizes, values, as_dtype(dtype))
    if weight.offsets:
        values = step("addcmul.default", dtype, sizes, tensor(weight.offsets), values, tensor(weight.scales))
        values = step("reshape.default", dtype, [rows, columns], values, {"as_ints": [rows, columns]})
    else:
        values = step("mul.Tensor", dtype, sizes, values, tensor(weight.scales))
    if weight.is_transposed:
        values = step("t.default", dtype, [columns, rows], values)
    return str(values["as_tensor"]["name"])


def pack_weights(program: Program, quantized: list[Json], folder: Path) -> None:
    graph, packed = program.graph, {}
    for entry in quantized:
        file, paths = folder / entry["file"], entry["paths"]
        parts = load_packed(file).items()
        names = {key: program.add_buffer(f"{paths[0]}_{key}", part, (str(file), key)) for key, part in parts}
        for name in [name for name, weight in program.weights.items() if weight.path in paths]:
            packed[name] = Packed(names["codes"], names["scales"], names.get("offsets"), entry["is_transposed"])
            del program.weights[name], graph.metas[name]

    def widen_operands(node: Json) -> None:
        graph.origin = {}  # A stack trace for each step would add a megabyte to a small model.
        for _, reference in operands(node):
            if reference["name"] in packed:
                reference["name"] = insert_widening(graph, packed[reference["name"]])
        graph.keep(node)

    graph.rewrite(widen_operands)

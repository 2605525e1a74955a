"""Makes a program follow Module.to.

Every tensor that MPS can hold is on the model's device, and every other on the CPU. A call that must run on the CPU
gets copies, and its results go back at once. So a view is always where its base is.
"""

import torch

from rewriting.graph import (
    CPU,
    Graph,
    Json,
    argument,
    as_dtype,
    call_name,
    dense_meta,
    has_mark,
    operands,
    operator_of,
    results,
    subgraphs,
    tensor,
    turns_autocast_on,
    with_subgraphs,
)
from rewriting.program import Program

# Each has a form that takes its device from a tensor, and these parameters.
FACTORIES = {
    "aten.zeros.default": ("new_zeros.default", ["size"]),
    "aten.ones.default": ("new_ones.default", ["size"]),
    "aten.full.default": ("new_full.default", ["size", "fill_value"]),
    "aten.scalar_tensor.default": ("new_full.default", ["size", "s"]),
}
PARAMETERS_ON_HOST = {"batch_sizes", "tensor_indices_or_sections"}


def mps_holds(dtype: torch.dtype) -> bool:
    is_float8 = dtype.is_floating_point and dtype.itemsize == 1
    return dtype not in (torch.float64, torch.complex128) and not is_float8


def forget_devices(graph: Graph) -> None:
    """A file that was saved on a GPU then loads without one. The assertions name the device and dtype of the export."""
    for part in with_subgraphs(graph):
        nodes = part.json["nodes"]
        nodes[:] = [node for node in nodes if not operator_of(node).startswith("aten._assert_tensor_metadata")]
        named = [given["arg"].get("as_device") for node in nodes for given in node["inputs"]]
        for device in [*filter(None, named), *(meta["device"] for meta in part.metas.values())]:
            if device["type"] != "meta":
                device.update(CPU)


def drop_device(node: Json) -> None:
    """Without one, a result is where the first operand is."""
    if argument(node, "device") == {"as_device": CPU}:
        node["inputs"] = [given for given in node["inputs"] if given["name"] not in ("device", "pin_memory")]
        node["target"] = node["target"].replace("aten.to.device", "aten.to.dtype")


def anchor_of(graph: Graph) -> str | None:
    """An input that tells the device. A large weight with a further use could no longer be quantized."""
    return min((name for name in graph.inputs() if mps_holds(graph.dtype(name))), key=graph.elements, default=None)


class Placer:
    def __init__(self, graph: Graph, anchor: str) -> None:
        self.graph, self.anchor = graph, anchor

    def to_host(self, name: str) -> str:
        if not mps_holds(self.graph.dtype(name)):
            return name
        return self.graph.call("to.dtype_layout", self.graph.like(name), tensor(name), device={"as_device": CPU})

    def bring_back(self, own: str, name: str) -> None:
        graph, dtype = self.graph, self.graph.dtype(name)
        if not mps_holds(dtype):
            graph.cast(own, dtype, name)
            return
        there = graph.add_value(dense_meta(dtype, [0]))
        graph.call("new_zeros.default", there, tensor(self.anchor), {"as_ints": [0]}, dtype=as_dtype(dtype))
        graph.call("to.other", name, tensor(own), tensor(there))

    def needs_host(self, node: Json) -> bool:
        if inner := subgraphs(node):
            return turns_autocast_on(node) or not all(map(anchor_of, inner))
        if not results(node):
            return False
        tensors = [reference["name"] for _, reference in operands(node)] + [each["name"] for each in results(node)]
        return has_mark(node, "on_host") or not all(mps_holds(self.graph.dtype(name)) for name in tensors)

    def make_on_device(self, node: Json) -> None:
        operator, parameters = FACTORIES[operator_of(node)]
        values = [argument(node, parameter) or {"as_ints": []} for parameter in parameters]
        dtype = as_dtype(self.graph.dtype(call_name(node)))
        self.graph.call(operator, call_name(node), tensor(self.anchor), *values, dtype=dtype)

    def visit(self, node: Json) -> None:
        is_factory = bool(results(node)) and not operands(node)
        if is_factory and operator_of(node) in FACTORIES and not self.needs_host(node):
            self.make_on_device(node)
        elif is_factory or self.needs_host(node):
            self.graph.keep_with_copies(node, self.to_host, self.bring_back)
        else:
            drop_device(node)
            for inner in subgraphs(node):
                place_graph(inner)
            for parameter, reference in operands(node):
                if parameter in PARAMETERS_ON_HOST:
                    reference["name"] = self.to_host(reference["name"])
            self.graph.keep(node)


def place_graph(graph: Graph) -> None:
    if anchor := anchor_of(graph):
        graph.rewrite(Placer(graph, anchor).visit)


def place_program(program: Program) -> None:
    for name, weight in program.weights.items():
        if not mps_holds(program.graph.dtype(name)):
            weight.kind, weight.is_persistent = "tensor_constant", False
        elif weight.kind == "tensor_constant":
            weight.kind = "buffer"
    program.list_inputs()
    place_graph(program.graph)

"""The repairs of single calls: --float32-op, --contiguous-op, and the workarounds for known faults."""

from functools import partial

import torch

from rewriting.graph import (
    Graph,
    Json,
    argument,
    as_dtype,
    code_of,
    has_mark,
    operands,
    operator_of,
    overload_of,
    results,
    tensor,
    written_parameters,
)

HALVES = (torch.float16, torch.bfloat16)
LOWEST_SAFE_MASK = -2e38


def compute_in_float32(graph: Graph) -> None:
    """From one such call to the next, a value stays in float32."""
    wide: dict[str, str] = {}

    def widen(name: str) -> str:
        return wide.get(name) or (graph.cast(name, torch.float32) if graph.dtype(name) in HALVES else name)

    def narrow(own: str, name: str) -> None:
        if graph.dtype(name) in HALVES:
            graph.metas[own]["dtype"] = code_of(torch.float32)
            wide[name] = own
        graph.cast(own, graph.dtype(name), name)

    def visit(node: Json) -> None:
        if has_mark(node, "in_float32"):
            graph.keep_with_copies(node, widen, narrow)
        else:
            graph.keep(node)
        if written_parameters(node):
            wide.clear()

    graph.rewrite(visit)


def is_elementwise(node: Json) -> bool:
    is_pointwise = torch.Tag.pointwise in getattr(overload_of(node), "tags", [])
    return len(results(node)) == 1 and (is_pointwise or operator_of(node).startswith("aten.where."))


def keep_layout(graph: Graph, given: list[str], own: str, name: str) -> None:
    """Strides decide whether a later reshape is a view. A conjunction of the operands has those of the result."""
    layout = given[-1]
    for operand in reversed(given[:-1]):
        layout = graph.call("logical_and.default", graph.like(name, torch.bool), tensor(operand), tensor(layout))
    blank = graph.call("zeros_like.default", graph.like(name), tensor(layout), dtype=as_dtype(graph.dtype(name)))
    graph.call("copy.default", name, tensor(blank), tensor(own))


def make_operands_contiguous(graph: Graph) -> None:
    def contiguous(name: str) -> str:
        return graph.call("contiguous.default", graph.like(name), tensor(name))

    def visit(node: Json) -> None:
        if not has_mark(node, "contiguous"):
            graph.keep(node)
        elif is_elementwise(node):
            graph.keep_with_copies(
                node, contiguous, partial(keep_layout, graph, [each["name"] for _, each in operands(node)])
            )
        else:
            graph.keep_with_copies(node, contiguous, lambda own, name: graph.cast(own, graph.dtype(name), name))

    graph.rewrite(visit)


def separate_biases(graph: Graph) -> None:
    """Some Macs drop the bias of a linear layer whose input has more than two dimensions."""

    def visit(node: Json) -> None:
        names = {parameter: reference["name"] for parameter, reference in operands(node)}
        if operator_of(node) != "aten.linear.default" or "bias" not in names or graph.rank(names["input"]) <= 2:
            graph.keep(node)
            return
        node["inputs"] = [given for given in node["inputs"] if given["name"] != "bias"]
        graph.keep_with(
            node, lambda own, name: graph.call("add.Tensor", name, tensor(own), tensor(names["bias"])), lambda _: True
        )

    graph.rewrite(visit)


def make_masks_safe(graph: Graph) -> None:
    """Up to PyTorch 2.15, MPS multiplies a mask by log2(e). The file may meet any version."""

    def visit(node: Json) -> None:
        if operator_of(node) == "aten.scaled_dot_product_attention.default" and argument(node, "attn_mask"):
            mask = dict(operands(node))["attn_mask"]
            name = mask["name"]
            if graph.dtype(name) in (torch.float32, torch.bfloat16):
                is_closed = graph.call("isneginf.default", graph.like(name, torch.bool), tensor(name))
                raised = graph.call("clamp_min.default", graph.like(name), tensor(name), {"as_float": LOWEST_SAFE_MASK})
                mask["name"] = graph.call("where.self", graph.like(name), *map(tensor, (is_closed, name, raised)))
        graph.keep(node)

    graph.rewrite(visit)

"""Casts a program to another floating dtype, by the rules of lib/worker/graph/adapt/retype.cpp."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rewriting.graph import (
    KEYWORD,
    Graph,
    Json,
    argument,
    as_dtype,
    code_of,
    dtype_of,
    operands,
    operator_of,
    results,
    subgraphs,
    turns_autocast_on,
    with_subgraphs,
    written_parameters,
)
from rewriting.program import Program

FILLS = {"masked_fill", "masked_fill_", "fill_", "full", "full_like", "new_full", "where", "scalar_tensor"}
FILLS |= {"clamp", "clamp_min", "clamp_max"}
FLOATING_FACTORIES = {"empty", "eye", "ones", "rand", "randn", "zeros"}
LOWEST_OF_ANY_MASK = 1e38
FEWEST_ELEMENTS_OF_LARGE_WEIGHT = 4096


@dataclass(frozen=True)
class Cast:
    to: str
    only_float64: bool
    keeps_float32: bool
    keeps_angles: bool

    def __call__(self, dtype: torch.dtype) -> torch.dtype:
        if dtype == torch.complex128:
            return torch.complex64
        is_affected = dtype == torch.float64 if self.only_float64 else dtype.is_floating_point and dtype.itemsize > 1
        return getattr(torch, self.to) if is_affected and not (self.keeps_float32 and dtype == torch.float32) else dtype

    def of_values(self, values: Tensor) -> Tensor:
        return cast_values(values, self(values.dtype))


def cast_values(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Masks hold finfo.min, and must stay finite."""
    if values.dtype == dtype or not dtype.is_floating_point:
        return values.to(dtype)
    cast, largest = values.to(dtype), torch.finfo(dtype).max
    return cast.where(~values.isfinite(), cast.clamp(-largest, largest))


def short_name(node: Json) -> str:
    return [*operator_of(node).split("."), ""][1]


def holds_sine(node: Json) -> bool:
    inner = (each for graph in subgraphs(node) for part in with_subgraphs(graph) for each in part.json["nodes"])
    return any(short_name(each) in ("sin", "cos") for each in [node, *inner])


def nodes_of_angles(program: Program) -> set[int]:
    """The sines and cosines of positions, with all that leads to them. Each node stands here as its id."""
    graph = program.graph
    is_large = {name for name in program.weights if graph.elements(name) >= FEWEST_ELEMENTS_OF_LARGE_WEIGHT}
    learned = {name for name in is_large if graph.rank(name) >= 2}  # With all that follows from one.
    for node in graph.json["nodes"]:
        if written_parameters(node) or any(reference["name"] in learned for _, reference in operands(node)):
            learned.update(result["name"] for result in results(node))
    spared: set[int] = set()
    needed: set[str] = set()
    for node in reversed(graph.json["nodes"]):
        names = {result["name"] for result in results(node)}
        if names & needed or (holds_sine(node) and not names & learned):
            spared.add(id(node))
            needed.update(reference["name"] for _, reference in operands(node))
    return spared


class Caster:
    def __init__(self, graph: Graph, cast: Cast, spared: set[int], kept_inputs: set[str]) -> None:
        self.graph, self.cast, self.spared, self.kept_inputs = graph, cast, spared, kept_inputs
        self.old = {name: graph.dtype(name) for name in graph.metas}
        self.uncast = {name: name for name in kept_inputs}  # For the values that a spared node has made or reads.
        for name in self.old.keys() - kept_inputs:
            graph.metas[name]["dtype"] = code_of(cast(self.old[name]))

    def is_cast(self, name: str) -> bool:
        return name in self.old and self.cast(self.old[name]) != self.old[name]

    def finish(self, own: str, name: str) -> None:
        self.graph.metas[own]["dtype"] = code_of(self.old[name])
        self.graph.cast(own, self.graph.dtype(name), name)

    def keep_spared(self, node: Json) -> None:
        for _, reference in operands(node):
            if self.is_cast(name := reference["name"]):
                reference["name"] = self.uncast.get(name) or self.graph.cast(name, self.old[name])

        def finish(own: str, name: str) -> None:
            self.uncast[name] = own
            self.finish(own, name)

        self.graph.keep_with(node, finish, self.is_cast)

    def cast_arguments(self, node: Json) -> None:
        largest = torch.finfo(getattr(torch, self.cast.to)).max
        for value in (given["arg"] for given in node["inputs"]):
            # view(dtype) reinterprets bits, and is no cast.
            if "as_scalar_type" in value and short_name(node) != "view":
                value["as_scalar_type"] = code_of(self.cast(dtype_of(value["as_scalar_type"])))
            number = float(value.get("as_float", 0))
            if largest < abs(number) < math.inf and (short_name(node) in FILLS or abs(number) >= LOWEST_OF_ANY_MASK):
                value["as_float"] = math.copysign(largest, number)
        if short_name(node) in FLOATING_FACTORIES and not argument(node, "dtype"):
            node["inputs"] = [given for given in node["inputs"] if given["name"] != "dtype"]
            node["inputs"].append({"name": "dtype", "arg": as_dtype(self.cast(torch.float32)), "kind": KEYWORD})

    def visit(self, node: Json) -> None:
        if id(node) in self.spared or turns_autocast_on(node):
            self.keep_spared(node)
            return
        names = [reference["name"] for _, reference in operands(node)]
        for _, reference in operands(node):
            if reference["name"] in self.kept_inputs:
                reference["name"] = self.graph.cast(reference["name"], self.cast(self.old[reference["name"]]))
        self.cast_arguments(node)
        for inner in subgraphs(node):
            inner.rewrite(Caster(inner, self.cast, set(), set()).visit)
        has_cast_operand = any(self.is_cast(name) and self.graph.rank(name) > 0 for name in names)
        # Any other floating result comes about by itself, as that of arange(n) / 2 does.
        follows = has_cast_operand or argument(node, "dtype") or written_parameters(node) or subgraphs(node)
        self.graph.keep_with(node, self.finish, lambda name: not follows and self.is_cast(name))


def cast_program(program: Program, cast: Cast) -> None:
    graph = program.graph
    spared = nodes_of_angles(program) if cast.keeps_angles else set()
    nodes = (node for node in graph.json["nodes"] if id(node) in spared)
    kept_weights = {reference["name"] for node in nodes for _, reference in operands(node)} & program.weights.keys()
    graph.rewrite(Caster(graph, cast, spared, kept_weights).visit)

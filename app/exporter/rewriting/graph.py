"""One graph of that JSON, as torch/_export/serde/schema.py specifies it."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import torch
from torch._export.serde.serialize import _SERIALIZE_TO_TORCH_DTYPE, _TORCH_TO_SERIALIZE_DTYPE

Json = dict[str, Any]

CPU = {"type": "cpu", "index": None}
POSITIONAL, KEYWORD = 1, 2
STRIDED = 7

numbers = itertools.count()


def code_of(dtype: torch.dtype) -> int:
    return int(_TORCH_TO_SERIALIZE_DTYPE[dtype])


def dtype_of(code: Any) -> torch.dtype:
    dtype: torch.dtype = _SERIALIZE_TO_TORCH_DTYPE[code]
    return dtype


def dense_meta(dtype: torch.dtype, sizes: list[int]) -> Json:
    strides = [math.prod(sizes[i + 1 :]) for i in range(len(sizes))]
    return {
        "dtype": code_of(dtype),
        "sizes": [{"as_int": size} for size in sizes],
        "requires_grad": False,
        "device": CPU,
        "strides": [{"as_int": stride} for stride in strides],
        "storage_offset": {"as_int": 0},
        "layout": STRIDED,
    }


def tensor(name: str) -> Json:
    return {"as_tensor": {"name": name}}


def as_dtype(dtype: torch.dtype) -> Json:
    return {"as_scalar_type": code_of(dtype)}


def references(argument: Any) -> Iterator[Json]:
    """The places that name a tensor. Changing the "name" of one changes the graph."""
    if isinstance(argument, list):
        for item in argument:
            yield from references(item)
    elif "name" in argument:
        yield argument
    else:
        for kind, content in argument.items():
            if "tensor" in kind:
                yield from references(content)


def operands(node: Json) -> list[tuple[str, Json]]:
    """Each with the name of its parameter."""
    return [(given["name"], reference) for given in node["inputs"] for reference in references(given["arg"])]


def results(node: Json) -> list[Json]:
    return list(references(node["outputs"]))


def call_name(node: Json) -> str:
    """As the worker names a call."""
    return next((result["name"] for result in results(node)), "")


def has_mark(node: Json, mark: str) -> bool:
    return mark in node.get("marks", ())


def argument(node: Json, parameter: str) -> Json | None:
    found = (given["arg"] for given in node["inputs"] if given["name"] == parameter)
    return next((value for value in found if "as_none" not in value), None)


def operator_of(node: Json) -> str:
    """Such as "aten.add.Tensor"."""
    return str(node["target"]).removeprefix("torch.ops.")


def overload_of(node: Json) -> Any:
    """None for arithmetic on sizes."""
    if not node["target"].startswith("torch.ops."):
        return None
    return reduce(getattr, operator_of(node).split("."), torch.ops)


def schema_of(node: Json) -> Any:
    """None for arithmetic on sizes, and for an operator that takes a graph."""
    return getattr(overload_of(node), "_schema", None)


def written_parameters(node: Json) -> set[str]:
    parameters = getattr(schema_of(node), "arguments", [])
    return {parameter.name for parameter in parameters if parameter.alias_info and parameter.alias_info.is_write}


class Graph:
    def __init__(self, json: Json) -> None:
        self.json = json
        self.metas: dict[str, Json] = json["tensor_values"]
        self.origin: Json = {}  # The node that is being rewritten, whose source line new ones get.

    def inputs(self) -> list[str]:
        return [reference["name"] for reference in references(self.json["inputs"])]

    def dtype(self, name: str) -> torch.dtype:
        return dtype_of(self.metas[name]["dtype"])

    def rank(self, name: str) -> int:
        return len(self.metas[name]["sizes"])

    def elements(self, name: str) -> float:
        """Infinite if a size is dynamic."""
        return float(math.prod(size.get("as_int", math.inf) or 1 for size in self.metas[name]["sizes"]))

    def mark_calls(self, calls: dict[str, set[str]]) -> None:
        """Gives each node the marks under which its name is listed."""
        for node in self.json["nodes"]:
            node["marks"] = {mark for mark, names in calls.items() if results(node) and call_name(node) in names}

    def drop_marks(self) -> None:
        for node in self.json["nodes"]:
            node.pop("marks", None)

    def rewrite(self, visit: Callable[[Json], None]) -> None:
        """`visit` puts each node back, with `keep`, or others in its place."""
        nodes, self.json["nodes"] = self.json["nodes"], []
        for self.origin in nodes:
            visit(self.origin)
        self.drop_unused_casts()

    def keep(self, node: Json) -> None:
        self.json["nodes"].append(node)

    def add_value(self, meta: Json) -> str:
        name = f"mpsrun_{next(numbers)}"
        while name in self.metas:
            name = f"mpsrun_{next(numbers)}"
        self.metas[name] = meta | {"requires_grad": False}
        return name

    def like(self, name: str, dtype: torch.dtype | None = None) -> str:
        """A new value with its sizes."""
        return self.add_value(self.metas[name] | {"dtype": code_of(dtype or self.dtype(name))})

    def call(self, operator: str, result: str, *arguments: Json, **keywords: Json) -> str:
        """Appends a call to one of ATen's operators, such as "to.dtype", which gives `result`."""
        node: Json = {"target": f"torch.ops.aten.{operator}", "outputs": [tensor(result)]}
        named = zip(schema_of(node).arguments, arguments, strict=False)
        node["inputs"] = [{"name": parameter.name, "arg": value, "kind": POSITIONAL} for parameter, value in named]
        node["inputs"] += [{"name": name, "arg": value, "kind": KEYWORD} for name, value in keywords.items()]
        self.keep(node | {"metadata": self.origin.get("metadata", {})})
        return result

    def cast(self, name: str, dtype: torch.dtype, result: str | None = None) -> str:
        return self.call("to.dtype", result or self.like(name, dtype), tensor(name), as_dtype(dtype))

    def keep_with(self, node: Json, finish: Callable[[str, str], object], is_changed: Callable[[str], bool]) -> None:
        """`finish(own, name)` makes what later nodes read as `name`, from the node's own result."""
        self.keep(node)
        for result in results(node):
            name = result["name"]
            if is_changed(name):
                result["name"] = self.like(name)
                if node.get("name") == name:
                    node["name"] = result["name"]
                finish(result["name"], name)

    def keep_with_copies(self, node: Json, convert: Callable[[str], str], finish: Callable[[str, str], object]) -> None:
        """The node reads `convert(operand)`. What it writes there is written back, and `finish` gets new results."""
        written, copies = written_parameters(node), []
        for parameter, reference in operands(node):
            original, reference["name"] = reference["name"], convert(reference["name"])
            if parameter in written:
                copies.append((original, reference["name"]))

        def write_back(original: str, copy: str, name: str | None = None) -> None:
            self.call("copy_.default", name or self.like(original), tensor(original), tensor(copy))

        if not copies:
            self.keep_with(node, finish, lambda _: True)
        elif len(copies) == len(results(node)) == 1:
            self.keep_with(node, lambda own, name: write_back(copies[0][0], own, name), lambda _: True)
        else:
            self.keep_with(node, finish, lambda _: True)
            for pair in copies:
                write_back(*pair)

    def drop_unused_casts(self) -> None:
        read = {reference["name"] for reference in references(self.json["outputs"])}
        kept = []
        for node in reversed(self.json["nodes"]):
            if operator_of(node) == "aten.to.dtype" and call_name(node) not in read:
                del self.metas[call_name(node)]
            else:
                kept.append(node)
                read.update(reference["name"] for _, reference in operands(node))
        self.json["nodes"] = kept[::-1]


def subgraphs(node: Json) -> list[Graph]:
    return [Graph(given["arg"]["as_graph"]["graph"]) for given in node["inputs"] if "as_graph" in given["arg"]]


def with_subgraphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.json["nodes"]:
        for inner in subgraphs(node):
            yield from with_subgraphs(inner)


def turns_autocast_on(node: Json) -> bool:
    """Such a block chooses its own dtypes, and only on the device that it names."""
    return operator_of(node) == "higher_order.wrap_with_autocast" and bool(node["inputs"][2]["arg"]["as_bool"])

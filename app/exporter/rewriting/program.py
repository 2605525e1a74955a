"""One program of a file: its graph, and the weights that its first inputs stand for."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from rewriting.graph import Graph, Json, dense_meta, tensor

PATH_KEYS = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}


@dataclass
class Weight:
    path: str
    kind: str  # One of PATH_KEYS. Module.to moves all but the constants.
    is_persistent: bool  # Whether the state_dict has it.
    meta: Json  # As it is stored. The graph has the dtype that it is to get.
    source: tuple[str, str]  # Where its values are: a record of the original, or a file of the worker's and a key.


class Program:
    def __init__(self, json: Json, stored: dict[str, tuple[str, Json]]) -> None:
        """`stored` has the record and the description of each weight, by its path."""
        self.json = json
        self.graph = Graph(json["graph_module"]["graph"])
        self.weights: dict[str, Weight] = {}  # By the name of its input.
        self.others: list[tuple[Json, Json]] = []  # Every other input, with its specification.
        specifications = json["graph_module"]["signature"]["input_specs"]
        for argument, specification in zip(self.graph.json["inputs"], specifications, strict=True):
            ((kind, about),) = specification.items()
            if kind in PATH_KEYS:
                record, meta = stored[about[PATH_KEYS[kind]]]
                is_persistent = about.get("persistent", kind == "parameter")
                weight = Weight(about[PATH_KEYS[kind]], kind, is_persistent, meta, (record, ""))
                self.weights[about["arg"]["name"]] = weight
            else:
                self.others.append((argument, specification))

    def add_buffer(self, path: str, values: Tensor, source: tuple[str, str]) -> str:
        while any(weight.path == path for weight in self.weights.values()):
            path += "_"
        meta = dense_meta(values.dtype, list(values.shape))
        name = self.graph.add_value(meta)
        self.weights[name] = Weight(path, "buffer", True, meta, source)
        return name

    def list_inputs(self) -> None:
        """Tokens of effects come first, then the weights, kind by kind, and then the caller's inputs."""
        inputs = [entry for entry in self.others if "token" in entry[1]]
        for kind, key in PATH_KEYS.items():
            for name, weight in self.weights.items():
                about: dict[str, Any] = {"arg": {"name": name}, key: weight.path}
                if kind == "buffer":
                    about["persistent"] = weight.is_persistent
                if weight.kind == kind:
                    inputs.append((tensor(name), {kind: about}))
        inputs += [entry for entry in self.others if "token" not in entry[1]]
        self.graph.json["inputs"] = [argument for argument, _ in inputs]
        self.json["graph_module"]["signature"]["input_specs"] = [specification for _, specification in inputs]

"""Loads the new file and runs it, as its user will."""

import io
import json
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._export.serde import serialize
from torch.export.pt2_archive._package import load_pt2
from torch.utils import _pytree as pytree

from rewriting.graph import Json
from rewriting.placing import mps_holds

PLAIN_CONTAINERS = (None, "builtins.tuple", "builtins.list", "builtins.dict")


def with_plain_containers(text: str) -> Any:
    """The user's program has its own classes of inputs and outputs, and this one does not."""

    def replace(tree: Json) -> Json:
        is_plain = "children_spec" not in tree or tree["type"] in PLAIN_CONTAINERS
        return tree if is_plain else tree | {"type": "builtins.tuple", "context": "null"}

    return pytree.treespec_loads(json.dumps(json.loads(text, object_hook=replace)))


def plain_sample(content: Any) -> Any:
    """PyTorch would go on to unpickle anything."""
    if not isinstance(content, bytes):
        return content
    try:
        return torch.load(io.BytesIO(content), weights_only=True)
    except Exception:
        return {}


def load_programs(path: Path) -> dict[str, Any]:
    with (
        mock.patch.object(serialize, "treespec_loads", with_plain_containers),
        mock.patch.object(serialize, "deserialize_torch_artifact", plain_sample),
    ):
        return dict(load_pt2(str(path)).exported_programs)


@torch.no_grad()
def run_program(program: Any, inputs: list[Any], device: str, seed: int) -> list[Any]:
    """The leaves of its result, on the CPU. An input that MPS cannot hold stays there, on any device."""
    module = program.module().to(device)

    def move(leaf: torch.Tensor) -> torch.Tensor:
        return leaf.to(device if mps_holds(leaf.dtype) else "cpu", copy=True)

    leaves = pytree.tree_map_only(torch.Tensor, move, inputs)
    arguments, keywords = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
    torch.manual_seed(seed)
    outputs = pytree.tree_leaves(module(*arguments, **keywords))
    return [leaf.to("cpu", copy=True).resolve_conj() if isinstance(leaf, torch.Tensor) else leaf for leaf in outputs]

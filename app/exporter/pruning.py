"""Takes out of an exported program the operators and weights that its outputs do not need."""

from typing import Any

import torch
from torch.fx import Node


def schema_of(node: Node) -> Any:
    return getattr(node.target, "_schema", None)


def base_of(node: Node) -> Node:
    """The tensor whose memory it has, through views and operators that work in place."""
    schema = schema_of(node)
    is_alias = schema is not None and any(result.alias_info for result in schema.returns)
    return base_of(node.args[0]) if is_alias and isinstance(node.args[0], Node) else node


def needed_nodes(graph: torch.fx.Graph) -> set[Node]:
    """torch's own pass keeps each write and each assertion, and with them all that they read."""
    writes: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if getattr(schema_of(node), "is_mutable", False):
            writes.setdefault(base_of(node), []).append(node)
    needed: set[Node] = set()
    waiting = [graph.output_node()]
    while waiting:
        node = waiting.pop()
        if node not in needed:
            needed.add(node)
            waiting += [*node.all_input_nodes, *writes.get(node, [])]
    return needed


def pruned(program: Any) -> Any:
    graph, signature = program.graph, program.graph_signature
    needed = needed_nodes(graph)
    unused = {node.name for node in graph.nodes if node not in needed} - set(signature.user_inputs)
    for node in reversed(graph.nodes):
        if node.name in unused:
            graph.erase_node(node)
    signature.input_specs = [spec for spec in signature.input_specs if spec.arg.name not in unused]
    kept = {spec.target for spec in signature.input_specs}
    for stored in (program.state_dict, program.constants):
        for name in set(stored) - kept:
            del stored[name]
    program.graph_module.recompile()
    return program

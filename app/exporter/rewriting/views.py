"""Views that would fail, or no longer be views, on another device."""

from subject import FAILS_ON_DEVICE, RefusalError

from rewriting.graph import (
    Graph,
    Json,
    call_name,
    operands,
    operator_of,
    references,
    results,
    schema_of,
    subgraphs,
    with_subgraphs,
    written_parameters,
)
from rewriting.program import Program


def writes_inside(node: Json) -> bool:
    graphs = (graph for inner in subgraphs(node) for graph in with_subgraphs(inner))
    return any(written_parameters(each) for graph in graphs for each in graph.json["nodes"])


def aliased_operands(node: Json) -> list[str]:
    """Those whose memory a result may share. The schemas of dropout and type_as do not say that they may."""
    schema = schema_of(node)
    if schema is None or "dropout" in schema.name or schema.name == "aten::type_as":
        return [reference["name"] for _, reference in operands(node)]
    annotated = {parameter.name for parameter in schema.arguments if parameter.alias_info}
    return [reference["name"] for parameter, reference in operands(node) if parameter in annotated]


def written_values(graph: Graph) -> set[str]:
    """With every value that may share memory with one."""
    written: set[str] = set()
    for node in reversed(graph.json["nodes"]):
        parameters, writes_any = written_parameters(node), writes_inside(node)
        written.update(reference["name"] for name, reference in operands(node) if writes_any or name in parameters)
        if any(result["name"] in written for result in results(node)):
            written.update(aliased_operands(node))
    for node in graph.json["nodes"]:
        if not written.isdisjoint(aliased_operands(node)):
            written.update(result["name"] for result in results(node))
    return written


def refuse_shared_state(program: Program) -> None:
    """Module.to gives each weight memory of its own, after which one no longer sees a write to another."""
    graph, outputs = program.graph, program.json["graph_module"]["signature"]["output_specs"]
    stored_back = {
        about.get("buffer_name") or about.get("parameter_name") for output in outputs for about in output.values()
    }
    written = written_values(graph)
    read = {reference["name"] for node in graph.json["nodes"] for _, reference in operands(node)}
    read |= {reference["name"] for reference in references(graph.json["outputs"])}
    for name, weight in program.weights.items():
        if name not in written and weight.path not in stored_back:
            continue
        for other in (program.weights[each] for each in sorted(read & program.weights.keys() - {name})):
            if other.source == weight.source:
                message = f"the model writes to {weight.path}, whose memory {other.path} shares, and .to() parts them"
                raise RefusalError(message, "Keep one buffer, and take the view in forward.", FAILS_ON_DEVICE)


def turn_views_into_reshapes(graph: Graph) -> None:
    """An export leaves out each contiguous() that its own device did not need. A reshape copies where it must."""
    written = written_values(graph)
    for node in graph.json["nodes"]:
        if operator_of(node) == "aten.view.default" and call_name(node) not in written:
            node["target"] = "torch.ops.aten.reshape.default"
            node["inputs"][1]["name"] = "shape"
        if written.isdisjoint(reference["name"] for _, reference in operands(node)):
            for inner in subgraphs(node):
                turn_views_into_reshapes(inner)

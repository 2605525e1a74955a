"""Writes the repairs of `mpsrun fix` into a copy of a file, and runs that copy for the worker to judge."""

from pathlib import Path

import torch
from saving import SAMPLE_OUTPUTS, kept_outputs
from subject import FAILS_ON_CPU, FAILS_ON_DEVICE, RefusalError, first_line, require
from torch.utils import _pytree as pytree

from rewriting.archive import NewFile, Original, append_extra_file
from rewriting.casting import Cast, cast_program
from rewriting.graph import Json, operator_of, with_subgraphs
from rewriting.packing import pack_weights
from rewriting.placing import forget_devices, place_program
from rewriting.program import Program
from rewriting.reloading import load_programs, run_program
from rewriting.views import refuse_shared_state, turn_views_into_reshapes
from rewriting.workarounds import compute_in_float32, make_masks_safe, make_operands_contiguous, separate_biases

# The modules that define the operators of each namespace.
OPERATOR_MODULES = {
    "torchvision": "torchvision",
    "torchao": "torchao.quantization",
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
}


def import_operators(program: Program) -> None:
    nodes = (node for graph in with_subgraphs(program.graph) for node in graph.json["nodes"])
    for namespace in {operator_of(node).partition(".")[0] for node in nodes} & OPERATOR_MODULES.keys():
        require(OPERATOR_MODULES[namespace], namespace)


def repair(program: Program, repairs: Json, folder: Path) -> None:
    """A pass may give a call's result another name, so the calls are marked before any."""
    import_operators(program)
    refuse_shared_state(program)
    forget_devices(program.graph)
    for graph in with_subgraphs(program.graph):
        graph.mark_calls({kind: set(repairs.get(kind, [])) for kind in ("on_host", "contiguous", "in_float32")})
    turn_views_into_reshapes(program.graph)
    pack_weights(program, repairs.get("quantized", []), folder)
    for cast in repairs.get("casts", []):
        cast_program(program, Cast(**cast))
    for graph in with_subgraphs(program.graph):
        make_masks_safe(graph)
        compute_in_float32(graph)
        make_operands_contiguous(graph)
        if repairs.get("separates_biases"):
            separate_biases(graph)
    place_program(program)
    for graph in with_subgraphs(program.graph):
        graph.drop_marks()


def write_repaired(original: Original, programs: dict[str, Json], extra_files: dict[str, bytes], target: Path) -> None:
    file = NewFile(target, original)
    for name, repairs in programs.items():
        program = original.program(name)
        repair(program, repairs, target.parent)
        casts = [Cast(**cast) for cast in repairs.get("casts", [])]
        file.add_program(name, program, original.sample_inputs(name, casts))
    file.finish(extra_files)


def run_everywhere(path: Path, request: Json) -> None:
    for device in request["devices"]:
        try:
            for name, program in load_programs(path).items():
                inputs = path.parent / request["programs"][name]["inputs"]
                leaves = list(torch.load(inputs, weights_only=True).values())
                torch.save(run_program(program, leaves, device, request["seed"]), f"{inputs}.{device}")
        except Exception as error:
            message = f"the fixed model was not written, since on {device} it fails in Python: {first_line(error)}"
            raise RefusalError(message, code=FAILS_ON_CPU if device == "cpu" else FAILS_ON_DEVICE) from error


def fix(request: Json, target: Path) -> None:
    original = Original(Path(request["source"]))
    extras = {
        name.removeprefix("extra/"): original.read(name) for name in original.records if name.startswith("extra/")
    }
    extras |= {name: text.encode() for name, text in request["extra_files"].items()}
    main = request["programs"].get("model", {})
    has_other_outputs = bool(main.get("quantized") or main.get("casts")) and SAMPLE_OUTPUTS in extras
    if has_other_outputs:
        del extras[SAMPLE_OUTPUTS]
    write_repaired(original, request["programs"], extras, target)
    run_everywhere(target, request)
    if has_other_outputs:
        program = load_programs(target)["model"]
        outputs = run_program(program, pytree.tree_leaves(program.example_inputs), "cpu", 0)
        append_extra_file(target, SAMPLE_OUTPUTS, kept_outputs(outputs))

"""Exports a model for as many sizes as it can take, and checks the export against it."""

import io
from contextlib import redirect_stderr
from typing import Any

import torch
from agreement import Reference
from stand_ins import stand_ins
from subject import FAILS_ON_CPU, RefusalError, Subject, first_line
from torch import Tensor, nn

Inputs = dict[str, Tensor]


def outputs_of(model: Any, inputs: Inputs) -> list[Tensor]:
    result = model(*inputs.values())
    return list(result.values()) if isinstance(result, dict) else [result]


def with_length(rows: Tensor, length: int, filler: float) -> Tensor:
    """Pads or cuts them. An export would take only lengths on its sample's side of a branch."""
    return nn.functional.pad(rows, (0, length), value=filler)[:, :length]


def first_item(inputs: Inputs) -> Inputs:
    return {name: tensor[:1].clone() for name, tensor in inputs.items()}


def dynamic_shapes(subject: Subject) -> list[dict[int, Any]]:
    pairs = zip(subject.sample.values(), subject.other_sample.values(), strict=True)
    return [{i: torch.export.Dim.AUTO for i in range(a.dim()) if a.size(i) != b.size(i)} for a, b in pairs]


def require_same_outputs(exported: Any, model: Any, inputs: Inputs) -> None:
    try:
        found = outputs_of(exported, inputs)
    except (AssertionError, RuntimeError) as error:
        raise RefusalError(f"its export takes only some sizes: {first_line(error)}", code=FAILS_ON_CPU) from error
    if difference := Reference(model, lambda: outputs_of(model, inputs)).difference(found):
        raise RefusalError(f"at another size than its sample's, its export gives {difference}", code=FAILS_ON_CPU)


def checked_export(subject: Subject) -> Any:
    """It is tried at other sizes than the sample's, which it may have fixed."""
    # An export that fails prints all of the graph that it has so far.
    with redirect_stderr(io.StringIO()), stand_ins(subject.model):
        sample = tuple(subject.sample.values())
        program = torch.export.export(subject.model, sample, dynamic_shapes=dynamic_shapes(subject))
    exported = program.module()
    require_same_outputs(exported, subject.model, subject.other_sample)
    if subject.has_batch():
        require_same_outputs(exported, subject.model, first_item(subject.other_sample))
    return program


def export_program(subject: Subject) -> Any:
    """Where the batch size cannot be dynamic, the subject's samples become single items, and it gets a finding."""
    subject.model.eval()
    try:
        return checked_export(subject)
    except Exception as error:
        if not subject.has_batch():
            raise
        reason = first_line(error)
    subject.sample, subject.other_sample = first_item(subject.sample), first_item(subject.other_sample)
    message = "the file takes one item at a time, since the batch size cannot be dynamic"
    hint = f"With a dynamic one: {reason}"
    subject.findings.append({"kind": "batch_size_fixed", "severity": "warning", "message": message, "hint": hint})
    return checked_export(subject)

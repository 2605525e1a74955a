"""Exports a model, checks the export against it, and writes the file."""

import io
import json
import math
import os
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import torch
from subject import CANNOT_WRITE, FAILS_ON_CPU, RefusalError, Subject
from torch import Tensor

MOST_KEPT_VALUES = 4096


def outputs_of(model: Any, inputs: dict[str, Tensor]) -> list[Tensor]:
    result = model(*inputs.values())
    return list(result.values()) if isinstance(result, dict) else [result]


def dynamic_shapes(subject: Subject) -> list[dict[int, Any]]:
    pairs = zip(subject.sample.values(), subject.other_sample.values(), strict=True)
    return [{i: torch.export.Dim.AUTO for i in range(a.dim()) if a.size(i) != b.size(i)} for a, b in pairs]


def require_same_outputs(program: Any, subject: Subject) -> None:
    """At sizes other than the sample's, which an export may have fixed."""
    wanted = outputs_of(subject.model, subject.other_sample)
    try:
        found = outputs_of(program.module(), subject.other_sample)
    except (AssertionError, RuntimeError) as error:
        raise RefusalError(f"its export takes only some sizes: {error}", code=FAILS_ON_CPU) from error
    for a, b in zip(found, wanted, strict=True):
        scale = float(b.abs().max()) if b.numel() else 0
        if a.shape != b.shape or not torch.allclose(a.double(), b.double(), rtol=1e-3, atol=1e-3 * scale):
            raise RefusalError("its export gives other outputs than the model, at another size", code=FAILS_ON_CPU)


def kept_part(output: Tensor) -> dict[str, Any]:
    # An odd step does not keep to one column.
    step = output.numel() // MOST_KEPT_VALUES | 1
    values = output.flatten()[::step].tolist()
    return {"step": step, "values": [value if math.isfinite(value) else json.dumps(value) for value in values]}


def extra_files(subject: Subject) -> dict[str, str]:
    kept = {"outputs": [kept_part(output) for output in outputs_of(subject.model, subject.sample)]}
    contents = {
        "task.json": subject.task,
        "labels.json": subject.labels,
        "preprocess.json": subject.preprocessing,
        "sample_outputs.json": kept,
    }
    files = {name: json.dumps(content, ensure_ascii=False) for name, content in contents.items() if content}
    return files | ({"tokenizer.json": subject.tokenizer} if subject.tokenizer else {})


def write_whole_file(program: Any, path: Path, extras: dict[str, str]) -> None:
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".mpsrun-export-", dir=target.parent) as folder:
            unfinished = Path(folder, "model.pt2")
            with unfinished.open("wb") as file:
                torch.export.save(program, file, extra_files=extras)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(target)
    except OSError as error:
        raise RefusalError(f"cannot write {path}: {error.strerror}", code=CANNOT_WRITE) from error


@torch.no_grad()
def save_subject(subject: Subject, path: Path, say: Callable[[str], None]) -> None:
    say(f"Exporting it, to {subject.task['task']}")
    subject.model.eval()
    # An export that fails prints all of the graph that it has so far.
    with redirect_stderr(io.StringIO()):
        program = torch.export.export(
            subject.model, tuple(subject.sample.values()), dynamic_shapes=dynamic_shapes(subject)
        )
    say("Checking the export against the model")
    require_same_outputs(program, subject)
    say(f"Writing {path}")
    write_whole_file(program, path, extra_files(subject))

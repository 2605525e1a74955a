"""Writes the file, and gives it its name once mpsrun gets the library's answers from it."""

import json
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from unittest import mock

import torch
from binary import Mpsrun
from oracle import Oracle
from subject import CANNOT_WRITE, Programs, RefusalError, Subject
from torch import Tensor
from torch._export.serde import serialize
from torch.export.pt2_archive._package import package_pt2
from tracing import export_program, outputs_of

SAMPLE_OUTPUTS = "sample_outputs.json"
MOST_KEPT_VALUES = 4096


def kept_part(output: Tensor) -> dict[str, Any]:
    # An odd step does not keep to one column.
    step = output.numel() // MOST_KEPT_VALUES | 1
    values = output.flatten()[::step].tolist()
    return {"step": step, "values": [value if math.isfinite(value) else json.dumps(value) for value in values]}


def kept_outputs(outputs: list[Tensor]) -> str:
    return json.dumps({"outputs": [kept_part(output) for output in outputs]})


def require_apart(path: Path, sources: list[Path]) -> None:
    """A link can make the output one of the model's own files."""
    for source in sources if path.exists() else []:
        if source.exists() and source.samefile(path):
            raise RefusalError(f"the output would overwrite {source}", "Name another file.")


def keep_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    for owner, group in [(-1, status.st_gid), (status.st_uid, -1)]:
        with suppress(PermissionError):
            os.chown(new, owner, group)
    shutil.copymode(old, new)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RefusalError(f"cannot write {path}: {error.strerror}", code=CANNOT_WRITE) from error


def save_programs(programs: Programs, file: BinaryIO, extras: dict[str, str]) -> None:
    """Some versions of torch pickle all weights in memory, and then write them in another way."""
    pickled = serialize.serialize_torch_artifact

    def without_weights(artifact: Any, *options: Any) -> bytes:
        return b"" if isinstance(artifact, dict) else pickled(artifact, *options)

    with mock.patch.object(serialize, "serialize_torch_artifact", without_weights):
        package_pt2(file, exported_programs=programs, extra_files=extras)


@contextmanager
def unfinished_file(programs: Programs, extras: dict[str, str], path: Path) -> Iterator[Path]:
    """It replaces `path` if the block ends well."""
    target = path.resolve()
    with writing(path):
        temporary = tempfile.TemporaryDirectory(prefix=".mpsrun-export-", dir=target.parent)
    with temporary as folder:
        unfinished = Path(folder, "model.pt2")
        with writing(path), unfinished.open("wb") as file:
            save_programs(programs, file, extras)
            file.flush()
            os.fsync(file.fileno())
        yield unfinished
        with writing(path):
            if target.exists():
                keep_permissions(target, unfinished)
            unfinished.replace(target)


@torch.no_grad()
def save_subject(subject: Subject, oracle: Oracle, path: Path, binary: str, say: Callable[[str], None]) -> None:
    say(f"Exporting it, to {subject.task['task']}")
    programs = subject.export(subject) if subject.export else {"model": export_program(subject)}
    if subject.is_padding_harmless:
        say("Trying it with padding")
        subject.task["padding"] = "harmless" if subject.is_padding_harmless(programs["model"]) else "harmful"
    extras = subject.extra_files()
    if subject.sample:
        extras[SAMPLE_OUTPUTS] = kept_outputs(outputs_of(subject.model, subject.sample))
    with unfinished_file(programs, extras, path) as unfinished, tempfile.TemporaryDirectory() as scratch:
        say(f"Comparing mpsrun's answers with {oracle.name}")
        oracle.compare(subject, Mpsrun(binary, unfinished, Path(scratch)))

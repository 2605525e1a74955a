"""A pretrained model on its way into a file."""

import importlib
import json
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from installing import install_command

BAD_INPUT, BAD_MODEL_FILE, FAILS_ON_DEVICE, FAILS_ON_CPU, CANNOT_WRITE, INTERNAL_FAULT = 2, 3, 5, 6, 9, 10

Programs = dict[str, Any]  # Those of one file, by name. "model" is the main one.


class RefusalError(Exception):
    """Ends the export with one of mpsrun's exit codes."""

    def __init__(self, message: str, hint: str = "", code: int = BAD_INPUT) -> None:
        super().__init__(message)
        self.hint, self.code = hint, code


@dataclass
class Subject:
    model: Any  # A torch.nn.Module that takes and gives tensors.
    task: dict[str, Any]  # What task.json holds.
    sample: dict[str, Any]
    other_sample: dict[str, Any]  # It differs from the sample in each size that is dynamic.
    labels: list[str] = field(default_factory=list)
    preprocessing: dict[str, Any] = field(default_factory=dict)
    tokenizer: str = ""
    is_padding_harmless: Callable[[Any], bool] | None = None  # To its exported program, if it takes text.
    sources: list[Path] = field(default_factory=list)  # The files that it was loaded from.
    findings: list[dict[str, str]] = field(default_factory=list)
    files: dict[str, Any] = field(default_factory=dict)  # Further JSON that the file carries.
    export: Callable[["Subject"], Programs] | None = None  # For a model that has no samples, or several programs.

    def has_batch(self) -> bool:
        """Whether the first dimension is meant to be dynamic."""
        return any(len(self.sample[name]) != len(other) for name, other in self.other_sample.items())

    def extra_files(self) -> dict[str, str]:
        contents = {"task.json": self.task, "labels.json": self.labels, "preprocess.json": self.preprocessing}
        contents |= self.files
        files = {name: json.dumps(content, ensure_ascii=False) for name, content in contents.items() if content}
        return files | ({"tokenizer.json": self.tokenizer} if self.tokenizer else {})


def failure(code: int, message: str, hint: str) -> dict[str, Any]:
    return {"exit_code": code, "error": {"message": message, "hint": hint}}


def first_line(error: BaseException) -> str:
    return textwrap.shorten(str(error).strip().partition("\n")[0], 300)


def require(module: str, package: str = "") -> Any:
    """Imports the module, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        missing = (package or module.partition(".")[0]) if module.startswith(error.name or module) else str(error.name)
        raise RefusalError(
            f"this needs {missing}, which {sys.executable} lacks", install_command(*missing.split())
        ) from error


def labels_of(config: Any) -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]

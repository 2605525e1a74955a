"""A pretrained model on its way into a file."""

import importlib
import sys
from dataclasses import dataclass, field
from typing import Any

BAD_INPUT, BAD_MODEL_FILE, FAILS_ON_CPU, CANNOT_WRITE = 2, 3, 6, 9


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


def require(module: str, package: str = "") -> Any:
    """Imports the module, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        missing = (package or module) if module.startswith(error.name or module) else error.name
        raise RefusalError(
            f"this export needs {missing}, which {sys.executable} lacks", f"{sys.executable} -m pip install {missing}"
        ) from error


def labels_of(config: Any) -> list[str]:
    return [str(config.id2label[index]) for index in range(config.num_labels)]

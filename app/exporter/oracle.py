"""A model's own library, which says what the right answers are."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from binary import Line, Mpsrun
from subject import RefusalError, Subject
from torch import Tensor


class Oracle(ABC):
    name: str  # As its users call it.

    @abstractmethod
    def compare(self, subject: Subject, mpsrun: Mpsrun) -> None:
        """Gives the same items to the library and to mpsrun, and refuses the export if an answer differs."""

    def require_none(self, difference: str | None, item: str) -> None:
        if difference:
            raise RefusalError(
                f"its export differs from {self.name}: for {item}, mpsrun gives {difference}",
                "The model has a setting or a step that mpsrun export does not follow.",
            )

    def require_equal(self, found: Any, right: Any, item: str) -> None:
        if isinstance(right, list):
            for found_part, right_part in zip(found, right, strict=False):
                self.require_equal(found_part, right_part, item)
        if found != right:
            self.require_none(f"{found!r:.100} in place of {right!r:.100}", item)


Loaded = tuple[Subject, Oracle]


def by_label(classes: list[tuple[str, float]]) -> tuple[list[str], Tensor]:
    """A pipeline gives no indices, and two classes may have one name."""
    labels, scores = zip(*sorted((label.strip(), score) for label, score in classes), strict=True)
    return list(labels), torch.tensor(scores, dtype=torch.float64)


def classes_in(line: Line) -> tuple[list[str], Tensor]:
    top = line["outputs"][0].get("top")
    if not top:
        raise RefusalError("mpsrun finds no scores for its labels in its output")
    return by_label([(entry.get("label", ""), float(entry["probability"])) for entry in top])


def classes_of_pipeline(answer: list[dict[str, Any]]) -> tuple[list[str], Tensor]:
    return by_label([(str(entry["label"]), entry["score"]) for entry in answer])

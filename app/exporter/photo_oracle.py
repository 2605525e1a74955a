"""Holds an export that takes photos against its library: the pixels, the outputs and the answer.

Libraries round a resized photo's 8 bits in different ways, which would hide small faults in what follows. So once a
stage has agreed, the library goes on from mpsrun's result.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from agreement import Reference, shape_in_words
from binary import Line, Mpsrun, outputs_in
from image_steps import Flags
from oracle import Oracle
from subject import Subject, require
from torch import Tensor, nn

# Width and height. Those that an oracle does not run only go through the preprocessing.
SIZES = {
    "a wide photo": (1010, 401),
    "a tall photo": (371, 402),
    "a small photo": (53, 171),
    "a panorama": (1603, 371),
    "a square photo": (64, 64),
}
MOST_LEVELS_OFF, MOST_LEVELS_OFF_ON_AVERAGE = 2.5, 0.5


def made_up_photo(width: int, height: int) -> Any:
    """Patches of colour with sharp edges, under shading and some grain."""
    chance = torch.Generator().manual_seed(width)

    def layer(cells: int, mode: str) -> Any:
        return nn.functional.interpolate(torch.rand(1, 3, cells, cells, generator=chance), (height, width), mode=mode)

    levels = 20 + 110 * layer(7, "nearest") + 80 * layer(23, "bilinear") + 25 * layer(150, "bilinear")
    return require("PIL.Image", "pillow").fromarray(levels[0].permute(1, 2, 0).byte().numpy())


class Pixels(nn.Module):
    def forward(self, photo: Tensor) -> Tensor:
        return photo.clone()


def pixel_difference(found: Tensor, right: Tensor, flags: Flags) -> str | None:
    if found.shape != right.shape:
        return f"the model {shape_in_words(found)} pixels in place of {shape_in_words(right)}"
    level = flags.get("pixel-max", 1) / 255 / torch.tensor(flags.get("std", 1)).view(-1, 1, 1)
    levels = (found - right).abs() / level
    if levels.max() <= MOST_LEVELS_OFF and levels.mean() <= MOST_LEVELS_OFF_ON_AVERAGE:
        return None
    return f"the model pixels that are off by up to {levels.max():.0f} levels in 255, after its preprocessing"


@dataclass
class TriedPhoto:
    name: str
    photo: Any
    path: str
    pixels: Tensor  # As mpsrun gives them to the model.


def compared_pixels(
    oracle: Oracle, pixels_of: Callable[[Any], Tensor], subject: Subject, mpsrun: Mpsrun
) -> list[TriedPhoto]:
    photos = {name: made_up_photo(*size) for name, size in SIZES.items()}
    paths = {name: str(mpsrun.scratch / f"{name}.png") for name in photos}
    for name, photo in photos.items():
        photo.save(paths[name], compress_level=0)
    sample = next(iter(subject.sample.values())) if subject.sample else pixels_of(photos["a wide photo"])
    probe = mpsrun.with_probe(Pixels(), sample, {"preprocess.json": subject.extra_files()["preprocess.json"]})
    task = ["--task", "image"] if subject.task["task"] == "image" else []
    lines = probe.batch({name: {"inputs": {"photo": path}} for name, path in paths.items()}, *task)
    tried = [TriedPhoto(name, photo, paths[name], outputs_in(lines[name])[0]) for name, photo in photos.items()]
    for each in tried:
        oracle.require_none(pixel_difference(each.pixels, pixels_of(each.photo), subject.preprocessing), each.name)
    return tried


def records_of_photos(subject: Subject, tried: list[TriedPhoto]) -> dict[str, dict[str, Any]]:
    (parameter,) = subject.sample
    return {each.name: {"inputs": {parameter: each.path}} for each in tried}


class PhotoOracle(Oracle):
    model: Any
    run_photos: tuple[str, ...] = ("a wide photo", "a tall photo")

    @abstractmethod
    def pixels(self, photo: Any) -> Tensor: ...

    @abstractmethod
    def outputs(self, photo: Any, pixels: Tensor) -> list[Tensor]: ...

    def require_answer(self, photo: Any, line: Line, subject: Subject) -> None:
        """That the library makes the line's answer from the line's outputs."""

    def flags(self, subject: Subject) -> list[object]:
        return ["--threshold", 0] if subject.task["task"] == "detect" else []

    def compare(self, subject: Subject, mpsrun: Mpsrun) -> None:
        tried = [each for each in compared_pixels(self, self.pixels, subject, mpsrun) if each.name in self.run_photos]
        lines = mpsrun.batch(records_of_photos(subject, tried), *self.flags(subject))
        for each in tried:
            reference = Reference(self.model, partial(self.outputs, each.photo, each.pixels), rtol=1e-4)
            self.require_none(reference.difference(outputs_in(lines[each.name])), each.name)
            self.require_answer(each.photo, lines[each.name], subject)
        self.compare_further(subject, mpsrun, tried, lines)

    def compare_further(
        self, subject: Subject, mpsrun: Mpsrun, tried: list[TriedPhoto], lines: dict[str, Line]
    ) -> None:
        """For an answer that takes another run."""

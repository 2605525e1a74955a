"""A library's preprocessing of photos, as mpsrun's flags."""

from collections.abc import Callable
from typing import Any

import torch
from subject import RefusalError, require
from torch import Tensor

Flags = dict[str, Any]

PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


def sides_in(size: Any) -> list[int] | None:
    return [size["height"], size["width"]] if size and size.get("height") else None


def geometry_of_processor(processor: Any) -> Flags:
    size = processor.size if getattr(processor, "do_resize", False) else {}
    shorter, fraction = size.get("shortest_edge"), getattr(processor, "crop_pct", None)
    if shorter and fraction:  # ConvNeXt's, which crops only below 384.
        return {"resize": int(shorter / fraction), "crop": shorter} if shorter < 384 else {"resize": [shorter] * 2}
    crop = sides_in(processor.crop_size) if getattr(processor, "do_center_crop", False) else None
    return {"resize": shorter or sides_in(size), "max-side": shorter and size.get("longest_edge"), "crop": crop}


def flags_of_processor(processor: Any) -> Flags:
    flags = {name: value for name, value in geometry_of_processor(processor).items() if value}
    if "crop" in flags:
        flags["crop-rounding"] = "down"
    resample = processor.resample
    flags["interpolation"] = PILLOW_FILTERS.get(resample, getattr(resample, "value", resample))
    flags["color"] = "bgr" if getattr(processor, "do_flip_channel_order", False) else "rgb"
    flags["pixel-max"] = 255 * processor.rescale_factor if getattr(processor, "do_rescale", False) else 255
    if getattr(processor, "do_normalize", False):
        flags |= {"mean": processor.image_mean, "std": processor.image_std}
    return flags


def resized_sides(height: int, width: int, flags: Flags) -> list[int]:
    side = flags.get("resize", [height, width])
    if isinstance(side, list):
        return side
    shorter, longer = sorted([height, width])
    if longer / shorter * side > flags.get("max-side", float("inf")):
        side = flags["max-side"] * shorter / longer
    sides = [round(side), int(side * longer / shorter)]
    return sides if height < width else sides[::-1]


def apply_flags(photo: Any, flags: Flags) -> Tensor:
    """What the manual says that mpsrun does."""
    filter_number = next(number for number, name in PILLOW_FILTERS.items() if name == flags["interpolation"])
    scaled = photo.resize(resized_sides(photo.height, photo.width, flags)[::-1], filter_number)
    pixels = torch.from_numpy(require("numpy").array(scaled)).permute(2, 0, 1) / 255 * flags.get("pixel-max", 1)
    crop = flags.get("crop", list(pixels.shape[1:]))
    for dimension, kept in enumerate(crop if isinstance(crop, list) else [crop] * 2, 1):
        spare = pixels.size(dimension) - kept
        pixels = pixels.narrow(dimension, spare // 2 if "crop-rounding" in flags else round(spare / 2), kept)
    if flags.get("color") == "bgr":
        pixels = pixels.flip(0)
    mean, deviation = (torch.tensor(flags.get(name, usual)).view(-1, 1, 1) for name, usual in [("mean", 0), ("std", 1)])
    return torch.unsqueeze((pixels - mean) / deviation, 0)


def checked(flags: Flags, own_steps: Callable[[Any], Tensor]) -> Tensor:
    """A photo after the flags. Refuses flags that do not give what the library's own steps give."""
    if flags["interpolation"] not in PILLOW_FILTERS.values():
        raise RefusalError(f"its preprocessing resizes with the filter {flags['interpolation']}, which mpsrun lacks")
    pillow = require("PIL.Image", "pillow")
    coarse = pillow.fromarray(torch.randint(256, (40, 40, 3), dtype=torch.uint8).numpy())
    for size in [(1010, 317), (371, 502)]:
        photo = coarse.resize(size, pillow.Resampling.BILINEAR)
        ours, theirs = apply_flags(photo, flags), own_steps(photo)
        level = flags.get("pixel-max", 1) / 255 / torch.tensor(flags.get("std", 1)).min()
        # Libraries round their 8 bits in different ways.
        if ours.shape != theirs.shape or (ours - theirs).abs().mean() > level / 2:
            raise RefusalError("its preprocessing has a step that mpsrun's flags for images cannot repeat")
    return ours

"""A library's preprocessing of photos, as mpsrun's flags."""

from typing import Any

import torch
from subject import RefusalError

Flags = dict[str, Any]

PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}


def sides_in(size: Any) -> list[int] | None:
    return [size["height"], size["width"]] if size and size.get("height") else None


def geometry_of_processor(processor: Any) -> Flags:
    size = (processor.size if getattr(processor, "do_resize", False) else None) or {}
    if size.get("max_height"):
        raise RefusalError("its preprocessing resizes to max_height and max_width, which is not supported")
    if type(processor).__name__.startswith("GLPN"):
        return {"side-multiple": processor.do_resize and processor.size_divisor}
    if sides_in(size) and (multiple := getattr(processor, "ensure_multiple_of", None)):  # DPT's
        if processor.keep_aspect_ratio:
            return {"resize": sides_in(size), "keep-aspect": True, "side-multiple": multiple}
        return {"resize": [round(size[side] / multiple) * multiple for side in ("height", "width")]}
    shorter, fraction = size.get("shortest_edge"), getattr(processor, "crop_pct", None)
    if shorter and fraction:  # ConvNeXt's, which crops only below 384.
        return {"resize": int(shorter / fraction), "crop": shorter} if shorter < 384 else {"resize": [shorter] * 2}
    crop = sides_in(processor.crop_size) if getattr(processor, "do_center_crop", False) else None
    flags = {"resize": shorter or sides_in(size), "max-side": shorter and size.get("longest_edge"), "crop": crop}
    # No setting of YOLOS's holds its 16.
    return flags | {"side-multiple": shorter and type(processor).__name__.startswith("Yolos") and 16}


def normalisation_of_processor(processor: Any) -> Flags:
    mean, deviation = (
        torch.tensor(values, dtype=torch.float64) for values in (processor.image_mean, processor.image_std)
    )
    # EfficientNet's can subtract 1 first, and divide twice.
    offset = 1 if getattr(processor, "rescale_offset", False) and processor.do_rescale else 0
    power = 2 if getattr(processor, "include_top", False) else 1
    return {"mean": (mean + offset).tolist(), "std": (deviation**power).tolist()}


def flags_of_processor(processor: Any) -> Flags:
    if getattr(processor, "do_pad", False) and getattr(processor, "pad_size", None):
        raise RefusalError("its preprocessing pads a photo to pad_size, which is not supported")
    flags = {name: value for name, value in geometry_of_processor(processor).items() if value}
    if "crop" in flags:
        flags["crop-rounding"] = "down"
    resample = 2 if processor.resample is None else processor.resample
    flags["interpolation"] = PILLOW_FILTERS.get(resample, getattr(resample, "value", resample))
    flags["color"] = "bgr" if getattr(processor, "do_flip_channel_order", False) else "rgb"
    flags["pixel-max"] = 255 * processor.rescale_factor if getattr(processor, "do_rescale", False) else 255
    if getattr(processor, "do_normalize", False):
        flags |= normalisation_of_processor(processor)
    return flags


def flags_of_timm(steps: dict[str, Any]) -> Flags:
    if steps["crop_mode"] not in ("center", "squash"):
        raise RefusalError(f"its preprocessing has the crop_mode {steps['crop_mode']}, which is not supported")
    channels, *size = steps["input_size"]
    scaled = [int(side / steps["crop_pct"]) for side in size]
    flags = {"resize": scaled if steps["crop_mode"] == "squash" else scaled[0], "crop": size}
    flags["color"] = "gray" if channels == 1 else "rgb"
    return flags | {name: steps[name] for name in ("interpolation", "mean", "std")}


def require_known_filter(flags: Flags) -> None:
    if flags["interpolation"] not in ("nearest", "bilinear", "bicubic"):
        raise RefusalError(f"its preprocessing resizes with the filter {flags['interpolation']}, which mpsrun lacks")

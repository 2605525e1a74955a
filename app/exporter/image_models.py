"""Classifiers, detectors and segmenters of transformers, timm and torchvision."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any
from unittest import mock

import torch
from image_steps import Flags, checked, flags_of_processor
from repository import Repository
from subject import BAD_MODEL_FILE, RefusalError, Subject, labels_of, require
from torch import Tensor, nn

CLASSIFY = {"task": "classify", "scores": "softmax"}


class ImageModel(nn.Module):
    """It gives these fields of the model's result: one as a tensor, several as a dict."""

    def __init__(self, model: nn.Module, *fields: str) -> None:
        super().__init__()
        self.model, self.fields = model, fields

    def forward(self, pixel_values: Tensor) -> Any:
        result = self.model(pixel_values)
        if len(self.fields) > 1:
            return {name: result[name] for name in self.fields}
        return result[self.fields[0]] if self.fields else result


def batched_nms_without_branches(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Any:
    """torchvision's own asks how many boxes there are, which an export cannot know. Shifts keep the classes apart."""
    farthest = torch.cat([boxes.flatten(), boxes.new_zeros(1)]).max()
    shifts = classes.to(boxes) * (farthest + 1)
    return require("torchvision.ops").nms(boxes + shifts[:, None], scores, threshold)


class OnePhotoDetector(nn.Module):
    """torchvision's detectors take a list of photos, and find another number of objects in each."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        stand_in = mock.patch("torchvision.ops.boxes.batched_nms", batched_nms_without_branches)
        with stand_in if torch.compiler.is_exporting() else nullcontext():
            found = self.model([image])[0]
        return {"boxes": found["boxes"], "labels": found["labels"], "scores": found["scores"]}


def image_subject(model: nn.Module, task: dict[str, str], flags: Flags, own_steps: Callable[[Any], Tensor]) -> Subject:
    photo = checked(flags, own_steps)
    has_fixed_size = "crop" in flags or isinstance(flags.get("resize"), list)
    sizes = [photo.shape[2:]] * 2 if has_fixed_size else [(320, 416), (384, 288)]
    first, other = (
        nn.functional.interpolate(torch.cat([photo, photo.flip(2), photo.flip(3)][:count]), size, mode="area")
        for count, size in enumerate(sizes, 2)
    )
    flags = {"preprocess": "none", "layout": "nchw", **flags}
    return Subject(model, task, {"pixel_values": first}, {"pixel_values": other}, preprocessing=flags)


def from_transformers(repository: Repository, model: Any, task: dict[str, str], *fields: str) -> Subject:
    processor = repository.load("AutoImageProcessor")
    subject = image_subject(
        ImageModel(model, *fields),
        task,
        flags_of_processor(processor),
        lambda photo: processor(photo, return_tensors="pt")["pixel_values"],
    )
    subject.labels = labels_of(model.config)
    return subject


def classifier(repository: Repository) -> Subject:
    model = repository.load_model("AutoModelForImageClassification")
    is_multi_label = model.config.problem_type == "multi_label_classification"
    return from_transformers(repository, model, CLASSIFY | ({"scores": "sigmoid"} if is_multi_label else {}), "logits")


def detector(repository: Repository) -> Subject:
    model = repository.load_model("AutoModelForObjectDetection")
    subject = from_transformers(repository, model, {"task": "detect"}, "logits", "pred_boxes")
    classes = model(**subject.sample).logits.size(2)
    # With a class for "no object", the classes of a query compete.
    subject.task["scores"] = "softmax" if classes > model.config.num_labels else "sigmoid"
    return subject


def segmenter(repository: Repository) -> Subject:
    model = repository.load_model("AutoModelForSemanticSegmentation")
    subject = from_transformers(repository, model, {"task": "segment"}, "logits")
    if len(subject.labels) == 1:
        subject.labels.insert(0, "background")
    return subject


def timm_labels(config: dict[str, Any], model: Any) -> list[str]:
    if names := config.get("label_names"):
        return [str(name) for name in (names.values() if isinstance(names, dict) else names)]
    data = require("timm.data", "timm")
    subset = data.infer_imagenet_subset(model)
    info = data.ImageNetInfo(subset) if subset else None
    return [info.index_to_description(i) for i in range(info.num_classes())] if info else []


def from_timm(repository: Repository, config: dict[str, Any]) -> Subject:
    timm, data = require("timm"), require("timm.data", "timm")
    model = timm.create_model(f"{'local-dir' if repository.is_folder else 'hf-hub'}:{repository.name}", pretrained=True)
    if not model.num_classes:
        raise RefusalError(f"{repository.name} gives image features, and has no classes")
    steps = data.resolve_model_data_config(model)
    size = list(steps["input_size"][1:])
    scaled = [int(side / steps["crop_pct"]) for side in size]
    flags = {"resize": scaled if steps["crop_mode"] == "squash" else scaled[0], "crop": size, "color": "rgb"}
    flags |= {name: steps[name] for name in ("interpolation", "mean", "std")}
    transform = data.create_transform(**steps)
    subject = image_subject(ImageModel(model), CLASSIFY, flags, lambda photo: transform(photo).unsqueeze(0))
    subject.labels = timm_labels(config, model)
    return subject


def from_torchvision(name: str) -> Subject:
    models = require("torchvision.models", "torchvision")
    if name.lower() not in models.list_models():
        raise RefusalError(f"torchvision has no model '{name}'", "torchvision.models.list_models() names them.")
    family = models.get_model_builder(name).__module__.split(".")[2]
    if family in ("video", "optical_flow", "quantization"):
        raise RefusalError(
            f"{name} is one of torchvision's models for {family.replace('_', ' ')}, which are not supported"
        )
    weights = models.get_model_weights(name).DEFAULT
    try:
        model = models.get_model(name, weights=weights).eval()
    except OSError as error:
        raise RefusalError(f"cannot download {weights.url}: {error}", code=BAD_MODEL_FILE) from error
    labels = list(weights.meta["categories"])
    if hasattr(model, "roi_heads"):
        raise RefusalError(
            f"{name} proposes regions, which torch.export cannot follow",
            "Take a one-stage detector, such as SSD, or DETR.",
        )
    if family == "detection":
        flags: Flags = {"preprocess": "none", "layout": "chw", "color": "rgb"}
        samples = [{"image": torch.rand(3, *size)} for size in [(320, 416), (384, 288)]]
        return Subject(
            OnePhotoDetector(model), {"task": "detect"}, samples[0], samples[1], labels=labels, preprocessing=flags
        )
    steps = weights.transforms()
    flags = {"resize": steps.resize_size[0], "interpolation": steps.interpolation.value, "color": "rgb"}
    flags |= {"mean": steps.mean, "std": steps.std}
    if family != "segmentation":
        flags["crop"] = steps.crop_size[0]
    wrapped, task = (
        (ImageModel(model, "out"), {"task": "segment"}) if family == "segmentation" else (ImageModel(model), CLASSIFY)
    )
    subject = image_subject(wrapped, task, flags, lambda photo: steps(photo).unsqueeze(0))
    subject.labels = labels
    return subject

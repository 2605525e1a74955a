"""Classifiers, detectors and segmenters of transformers, timm and torchvision."""

from pathlib import Path
from typing import Any

import photo_libraries
import torch
from image_steps import Flags, flags_of_processor, flags_of_timm, require_known_filter
from oracle import Loaded
from photo_oracle import PhotoOracle, made_up_photo
from repository import Repository
from subject import BAD_MODEL_FILE, RefusalError, Subject, labels_of, require
from torch import Tensor, nn

# Multiples of 32, since some models take no others.
FREE_SIZES = [(320, 416), (384, 288)]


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


class OnePhotoDetector(nn.Module):
    """torchvision's detectors take a list of photos, and find another number of objects in each."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        found = self.model([image])[0]
        return {"boxes": found["boxes"], "labels": found["labels"], "scores": found["scores"]}


def classify_task(classes: int, problem_type: str | None) -> dict[str, Any]:
    """As transformers' pipeline for photos scores them. A softmax of one class would always be 1."""
    is_each_alone = classes == 1 or problem_type == "multi_label_classification"
    return {"task": "classify", "scores": "sigmoid" if is_each_alone else "softmax"}


def free_sizes(flags: Flags) -> list[tuple[int, int]]:
    if "pad-multiple" in flags:
        return [
            (height // 32 * flags["pad-multiple"], width // 32 * flags["pad-multiple"]) for height, width in FREE_SIZES
        ]
    multiple = flags.get("side-multiple", 1)
    return [(height - height % multiple, width - width % multiple) for height, width in FREE_SIZES]


def image_subject(model: nn.Module, task: dict[str, Any], flags: Flags, oracle: PhotoOracle) -> Subject:
    require_known_filter(flags)
    photo = oracle.pixels(made_up_photo(371, 502))
    has_fixed_size = "crop" in flags or (isinstance(flags.get("resize"), list) and "keep-aspect" not in flags)
    first, other = (
        nn.functional.interpolate(torch.cat([photo, photo.flip(2), photo.flip(3)][:count]), size, mode="area")
        for count, size in enumerate([photo.shape[2:]] * 2 if has_fixed_size else free_sizes(flags), 2)
    )
    flags = {"preprocess": "none", "layout": "nchw", **flags}
    return Subject(model, task, {"pixel_values": first}, {"pixel_values": other}, preprocessing=flags)


def from_pipeline(oracle: photo_libraries.PipelineOracle, task: dict[str, Any]) -> Subject:
    flags = flags_of_processor(oracle.pipeline.image_processor)
    subject = image_subject(ImageModel(oracle.model, *oracle.fields), task, flags, oracle)
    subject.labels = labels_of(oracle.model.config)
    return subject


def classifier(repository: Repository) -> Loaded:
    model = repository.load_model("AutoModelForImageClassification")
    oracle = photo_libraries.ClassifierPipeline(model, repository.load("AutoImageProcessor"))
    return from_pipeline(oracle, classify_task(model.config.num_labels, model.config.problem_type)), oracle


@torch.no_grad()
def detector(repository: Repository) -> Loaded:
    model = repository.load_model("AutoModelForObjectDetection")
    oracle = photo_libraries.DetectorPipeline(model, repository.load("AutoImageProcessor"))
    subject = from_pipeline(oracle, {"task": "detect", "boxes": "unclipped"})
    result = model(subject.sample["pixel_values"][:1])
    # No setting says how the processor scores, or how many it keeps. Its answer for logits of 0 shows both.
    logits = torch.zeros_like(result.logits)
    logits[:, :, model.config.num_labels :] = -1  # No object.
    found = oracle.detections(made_up_photo(8, 8), [logits, result.pred_boxes])
    is_sigmoid = all(score == 0.5 for _, score, _ in found)
    subject.task |= {"scores": "sigmoid", "most_detections": len(found)} if is_sigmoid else {"scores": "softmax"}
    return subject, oracle


def segmenter(repository: Repository) -> Loaded:
    model = repository.load_model("AutoModelForSemanticSegmentation")
    oracle = photo_libraries.SegmenterPipeline(model, repository.load("AutoImageProcessor"))
    subject = from_pipeline(oracle, {"task": "segment"})
    if len(subject.labels) == 1:
        subject.labels.insert(0, "background")
    return subject, oracle


def timm_labels(config: dict[str, Any], model: Any) -> list[str]:
    names = config.get("label_names") or config.get("id2label")
    if isinstance(names, dict):
        return [str(names.get(str(index), index)) for index in range(model.num_classes)]
    if names:
        return [str(name) for name in names]
    data = require("timm.data", "timm")
    subset = data.infer_imagenet_subset(model)
    info = data.ImageNetInfo(subset) if subset else None
    return [info.index_to_description(i) for i in range(info.num_classes())] if info else []


def from_timm(repository: Repository, config: dict[str, Any]) -> Loaded:
    timm, data = require("timm"), require("timm.data", "timm")
    model = timm.create_model(f"{'local-dir' if repository.is_folder else 'hf-hub'}:{repository.name}", pretrained=True)
    steps = data.resolve_model_data_config(model)
    flags, transform = flags_of_timm(steps), data.create_transform(**steps)
    mode = "L" if flags["color"] == "gray" else "RGB"
    kind = photo_libraries.PlainClassifier if model.num_classes else photo_libraries.TransformOracle
    oracle = kind("timm", model, lambda photo: transform(photo.convert(mode)))
    if not model.num_classes:
        return image_subject(ImageModel(model), {"task": "embed"}, flags, oracle), oracle
    task = classify_task(model.num_classes, config.get("problem_type"))
    subject = image_subject(ImageModel(model), task, flags, oracle)
    subject.labels = timm_labels(config, model)
    return subject, oracle


def torchvision_detector(model: Any, steps: Any) -> Loaded:
    flags: Flags = {"preprocess": "none", "layout": "chw", "color": "rgb"}
    first, other = ({"image": torch.rand(3, *size)} for size in FREE_SIZES)
    subject = Subject(OnePhotoDetector(model), {"task": "detect"}, first, other, preprocessing=flags)
    return subject, photo_libraries.PlainDetector("torchvision", model, steps)


def torchvision_resizer(model: Any, steps: Any, segments: bool) -> Loaded:
    flags = {"resize": steps.resize_size[0], "interpolation": steps.interpolation.value, "color": "rgb"}
    flags |= {"mean": steps.mean, "std": steps.std}
    oracle = (photo_libraries.PlainSegmenter if segments else photo_libraries.PlainClassifier)(
        "torchvision", model, steps
    )
    if segments:
        return image_subject(ImageModel(model, "out"), {"task": "segment"}, flags, oracle), oracle
    task = {"task": "classify", "scores": "softmax"}
    return image_subject(ImageModel(model), task, flags | {"crop": steps.crop_size[0]}, oracle), oracle


def from_torchvision(name: str) -> Loaded:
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
    if hasattr(model, "roi_heads"):
        raise RefusalError(
            f"{name} proposes regions, which torch.export cannot follow",
            "Take a one-stage detector, such as SSD, or DETR.",
        )
    if family == "detection":
        subject, oracle = torchvision_detector(model, weights.transforms())
    else:
        subject, oracle = torchvision_resizer(model, weights.transforms(), family == "segmentation")
    subject.labels = list(weights.meta["categories"])
    subject.sources = [Path(torch.hub.get_dir(), "checkpoints", Path(weights.url).name)]
    return subject, oracle

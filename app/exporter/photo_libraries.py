"""What transformers' pipelines, timm and torchvision make of a photo."""

from collections.abc import Callable
from typing import Any

import torch
from binary import Line, outputs_in
from oracle import classes_in, classes_of_pipeline
from photo_oracle import PhotoOracle
from subject import Subject, require
from torch import Tensor, nn

# Both sides start from the same outputs, and the library computes in float32.
SCORE_RTOL = 1e-5
SMALLEST_SCORE = 1e-37

Detection = tuple[str, float, list[int]]  # Its label, score and box.


def score_difference(found: Tensor, right: Tensor) -> str | None:
    if found.shape != right.shape:
        return f"{len(found)} scores in place of {len(right)}"
    is_off = ~torch.isclose(found.double(), right.double(), SCORE_RTOL, SMALLEST_SCORE)
    return f"the score {found[is_off][0]:.6g} in place of {right[is_off][0]:.6g}" if is_off.any() else None


def detection_difference(line: Line, right: list[Detection], keeps_only_best: bool) -> str | None:
    # Only float32 rounds a score down to 0.
    found = [detection for detection in line["answer"]["detections"] if detection["score"] > SMALLEST_SCORE]
    right = sorted((detection for detection in right if detection[1] > SMALLEST_SCORE), key=lambda d: -d[1])
    scores = torch.tensor([score for _, score, _ in right])
    if difference := score_difference(torch.tensor([detection["score"] for detection in found]), scores):
        return difference
    for label, score, box in right:
        # Which of several equal scores is the last to be kept is open.
        if keeps_only_best and score <= scores[-1] * (1 + SCORE_RTOL):
            break
        peers = [other for other in found if abs(other["score"] - score) <= SCORE_RTOL * score]
        boxes = torch.tensor([peer["box"] for peer in peers if peer["label"] == label.strip()]).reshape(-1, 4)
        # A corner that is next to a whole pixel may be rounded to either side.
        if not ((boxes - torch.tensor(box)).abs() <= 1).all(1).any():
            return f"{peers[0]['label']} at {peers[0]['box']} in place of {label} at {box}"
    return None


def share_difference(line: Line, classes: Tensor, labels: list[str], is_cropped: bool) -> str | None:
    """Of the pixels that the model saw. The libraries stretch a crop's classes over all of the photo."""
    found = {segment["index"]: segment["share"] for segment in line["answer"]["segments"]}
    seen = sum(found.values()) if is_cropped else 1
    for index, count in enumerate(classes.flatten().bincount(minlength=len(labels)).tolist()):
        share, right = found.get(index, 0) / seen, count / classes.numel()
        if abs(share - right) > (0.01 if is_cropped else 1e-4):
            return f"{labels[index]} a share of {share:.4f} in place of {right:.4f}"
    return None


class PipelineOracle(PhotoOracle):
    name = "transformers' pipeline"
    kind: str
    fields: tuple[str, ...] = ("logits",)

    def __init__(self, model: Any, processor: Any) -> None:
        self.model = model
        self.pipeline = getattr(require("transformers"), self.kind)(
            model=model, image_processor=processor, device="cpu"
        )

    def pixels(self, photo: Any) -> Any:
        return self.pipeline.preprocess(photo)["pixel_values"]

    def outputs(self, photo: Any, pixels: Tensor) -> list[Tensor]:
        inputs = self.pipeline.preprocess(photo)
        inputs["pixel_values"] = pixels
        result = self.pipeline.forward(inputs)
        return [result[name] for name in self.fields]

    def result_of(self, outputs: list[Tensor], **more: Any) -> Any:
        """As the pipeline's `forward` gives it."""
        return require("transformers.utils").ModelOutput(dict(zip(self.fields, outputs, strict=True)) | more)


class ClassifierPipeline(PipelineOracle):
    kind = "ImageClassificationPipeline"

    def flags(self, subject: Subject) -> list[object]:
        return ["--top", len(subject.labels)]

    def require_answer(self, photo: Any, line: Line, subject: Subject) -> None:
        answer = self.pipeline.postprocess(self.result_of(outputs_in(line)), top_k=len(subject.labels))
        (labels, scores), (right_labels, right_scores) = classes_in(line), classes_of_pipeline(answer)
        self.require_equal(labels, right_labels, line["id"])
        self.require_none(score_difference(scores, right_scores), line["id"])


class DetectorPipeline(PipelineOracle):
    kind = "ObjectDetectionPipeline"
    fields = ("logits", "pred_boxes")

    def detections(self, photo: Any, outputs: list[Tensor]) -> list[Detection]:
        result = self.result_of(outputs, target_size=torch.IntTensor([[photo.height, photo.width]]))
        found = self.pipeline.postprocess(result, threshold=-1)
        return [(str(entry["label"]), entry["score"], [*entry["box"].values()]) for entry in found]

    def require_answer(self, photo: Any, line: Line, subject: Subject) -> None:
        right = self.detections(photo, outputs_in(line))
        self.require_none(detection_difference(line, right, "most_detections" in subject.task), line["id"])


class SegmenterPipeline(PipelineOracle):
    kind = "ImageSegmentationPipeline"

    def require_answer(self, photo: Any, line: Line, subject: Subject) -> None:
        (logits,), size = outputs_in(line), (photo.height, photo.width)
        # The pipeline takes the likeliest class even of one, which is the same everywhere.
        if logits.size(1) == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        (classes,) = self.pipeline.image_processor.post_process_semantic_segmentation(self.result_of([logits]), [size])
        self.require_none(share_difference(line, classes, subject.labels, "crop" in subject.preprocessing), line["id"])


class TransformOracle(PhotoOracle):
    """timm and torchvision give a transform and a model, and leave the answer to their user."""

    def __init__(self, library: str, model: Any, transform: Callable[[Any], Tensor]) -> None:
        self.name, self.model, self.transform = f"{library}'s transform and model", model, transform

    def pixels(self, photo: Any) -> Tensor:
        return self.transform(photo).unsqueeze(0)

    def outputs(self, photo: Any, pixels: Tensor) -> list[Tensor]:
        return [self.model(pixels)]


class PlainClassifier(TransformOracle):
    def flags(self, subject: Subject) -> list[object]:
        return ["--top", 5]

    def require_answer(self, photo: Any, line: Line, subject: Subject) -> None:
        logits, top = outputs_in(line)[0][0], line["outputs"][0].get("top", [])
        scores = logits.sigmoid() if subject.task["scores"] == "sigmoid" else logits.softmax(0)
        found = torch.tensor([entry["probability"] for entry in top])
        self.require_none(score_difference(found, scores.sort(descending=True).values[:5]), line["id"])


class PlainSegmenter(TransformOracle):
    def outputs(self, photo: Any, pixels: Tensor) -> list[Tensor]:
        return [self.model(pixels)["out"]]

    def require_answer(self, photo: Any, line: Line, subject: Subject) -> None:
        logits = nn.functional.interpolate(outputs_in(line)[0], (photo.height, photo.width), mode="bilinear")
        self.require_none(share_difference(line, logits.argmax(1), subject.labels, False), line["id"])


class PlainDetector(TransformOracle):
    def pixels(self, photo: Any) -> Tensor:
        return self.transform(photo)

    def outputs(self, photo: Any, pixels: Tensor) -> list[Tensor]:
        (found,) = self.model([pixels])
        return [found["boxes"], found["labels"], found["scores"]]

    def require_answer(self, photo: Any, line: Line, subject: Subject) -> None:
        found = zip(*outputs_in(line), strict=True)
        right = [(subject.labels[index], score.item(), box.int().tolist()) for box, index, score in found]
        self.require_none(detection_difference(line, right, False), line["id"])

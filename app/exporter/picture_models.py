"""Models whose answer is a picture: depth, and super-resolution or denoising."""

from abc import abstractmethod
from typing import Any

from agreement import shape_in_words
from binary import Line, Mpsrun, levels_of, outputs_in, picture_in
from image_models import ImageModel, image_subject
from image_steps import flags_of_processor
from oracle import Loaded
from photo_embedders import ProcessorOracle
from photo_oracle import TriedPhoto, records_of_photos
from repository import Repository
from subject import Subject, require
from torch import Tensor


class PictureOracle(ProcessorOracle):
    @abstractmethod
    def picture(self, photo: Any, output: Tensor) -> Tensor: ...

    def compare_further(
        self, subject: Subject, mpsrun: Mpsrun, tried: list[TriedPhoto], lines: dict[str, Line]
    ) -> None:
        each = tried[0]
        found = picture_in(mpsrun.batch(records_of_photos(subject, [each]), output_format="png")[each.name])
        right = self.picture(each.photo, outputs_in(lines[each.name])[0])
        if found.shape != right.shape:
            self.require_none(f"a picture of {shape_in_words(found)} in place of {shape_in_words(right)}", each.name)
        # A value that is next to a whole level may be rounded to either side.
        if (levels := (found - right).abs().max()) > 1:
            self.require_none(f"a picture that is off by up to {levels} levels in 255", each.name)


class DepthOracle(PictureOracle):
    name = "transformers' pipeline"
    # A square one may be of the size for which a model has a shortcut.
    run_photos = ("a tall photo", "a square photo")

    def picture(self, photo: Any, output: Tensor) -> Tensor:
        transformers = require("transformers")
        pipeline = transformers.DepthEstimationPipeline(
            model=self.model.model, image_processor=self.processor, device="cpu"
        )
        result = transformers.modeling_outputs.DepthEstimatorOutput(predicted_depth=output)
        result["target_size"] = (photo.height, photo.width)
        return levels_of(pipeline.postprocess(result)["depth"])


class RestorerOracle(PictureOracle):
    """transformers 5 has no pipeline for these, and its earlier one left the padding in."""

    run_photos = ("a small photo", "a square photo")

    def picture(self, photo: Any, output: Tensor) -> Tensor:
        scale = output.size(2) // self.pixels(photo).size(2)
        return (
            output[0, :, : scale * photo.height, : scale * photo.width]
            .clamp(0, 1)
            .mul(255)
            .round()
            .permute(1, 2, 0)
            .squeeze(2)
        )


def depth_estimator(repository: Repository) -> Loaded:
    model = ImageModel(repository.load_model("AutoModelForDepthEstimation"), "predicted_depth")
    oracle = DepthOracle(model, repository.load("AutoImageProcessor"))
    return image_subject(model, {"task": "depth"}, flags_of_processor(oracle.processor), oracle), oracle


def restorer(repository: Repository) -> Loaded:
    model = ImageModel(repository.load_model("AutoModelForImageToImage"), "reconstruction")
    oracle = RestorerOracle(model, repository.load("AutoImageProcessor"))
    flags = flags_of_processor(oracle.processor)
    # Swin2SR's processor pads a side even if it is a multiple already.
    if oracle.processor.do_pad:
        flags |= {"pad-multiple": oracle.processor.size_divisor, "pad-least": 1}
    return image_subject(model, {"task": "image"}, flags, oracle), oracle

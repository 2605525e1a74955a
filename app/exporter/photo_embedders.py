"""transformers' models of photos without a head, such as DINOv2."""

from typing import Any

from image_models import image_subject
from image_steps import flags_of_processor
from oracle import Loaded
from photo_oracle import PhotoOracle
from repository import Repository
from subject import RefusalError
from torch import Tensor, nn


class PhotoEmbedding(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Tensor) -> Any:
        result = self.model(pixel_values)
        for name in ("image_embeds", "pooler_output"):
            if result.get(name) is not None:
                return result[name].flatten(1)
        if not hasattr(getattr(self.model, "embeddings", None), "cls_token"):
            raise RefusalError("it gives neither a pooled output nor a class token")
        return result.last_hidden_state[:, 0]


class ProcessorOracle(PhotoOracle):
    name = "transformers' processor and model"

    def __init__(self, model: nn.Module, processor: Any) -> None:
        self.model, self.processor = model, processor

    def pixels(self, photo: Any) -> Any:
        return self.processor(photo, return_tensors="pt")["pixel_values"]

    def outputs(self, photo: Any, pixels: Tensor) -> list[Tensor]:
        return [self.model(pixels)]


def load(repository: Repository, architecture: str) -> Loaded:
    model, lacks_pooler = repository.load_model_and_pooler(architecture)
    # As DINO's checkpoints do. transformers would give it random weights.
    if lacks_pooler:
        model.pooler = None
    processor, wrapped = repository.load("AutoImageProcessor"), PhotoEmbedding(model)
    oracle = ProcessorOracle(wrapped, processor)
    return image_subject(wrapped, {"task": "embed"}, flags_of_processor(processor), oracle), oracle

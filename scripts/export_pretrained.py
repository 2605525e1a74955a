"""Export pretrained models on the CPU, the way their users do.

    .deps/bin/python -m pip install -r scripts/requirements-pretrained.txt
    .deps/bin/python scripts/export_pretrained.py FOLDER [NAME...]

For each model, FOLDER gets a trace as NAME.pt, its inputs as NAME.inputs.npz, and the Python model's outputs for them
as NAME.expected.npz. A model whose sizes can vary is also exported as NAME.pt2, with a second call in
NAME.other.inputs.npz and NAME.other.expected.npz. With --random-weights, nothing is downloaded.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torchscript
import torchvision
import transformers
from torch import Tensor, nn


@dataclass
class Export:
    model: nn.Module
    inputs: dict[str, Tensor]
    other_shape: tuple[int, ...] | None = None  # It differs from the inputs' in each size that can vary.


class TextModel(nn.Module):
    """Tracing needs positional tensors in, and tensors out."""

    def __init__(self, model: nn.Module, field: str) -> None:
        super().__init__()
        self.model = model
        self.field = field

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[self.field]


class Fields(nn.Module):
    def __init__(self, model: nn.Module, *fields: str) -> None:
        super().__init__()
        self.model = model
        self.fields = fields

    def forward(self, x: Tensor) -> Any:
        result = self.model(x)
        return tuple(result[field] for field in self.fields)


class Detector(nn.Module):
    """A scripted detection model takes a list of images, and returns its losses too."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        found = self.model([image])[1][0]
        return found["boxes"], found["scores"], found["labels"]


def tokens(name: str, text: str, pretrained: bool) -> dict[str, Tensor]:
    ids = transformers.AutoTokenizer.from_pretrained(name)(text)["input_ids"] if pretrained else range(100, 116)
    # Traced with padding, so that the trace does not drop the mask.
    return {"input_ids": torch.tensor([[*ids, 0, 0]]), "attention_mask": torch.tensor([[1] * len(ids) + [0, 0]])}


def resnet18(pretrained: bool) -> Export:
    return Export(
        timm.create_model("resnet18.a1_in1k", pretrained=pretrained),
        {"x": torch.randn(1, 3, 224, 224)},
        (3, 3, 160, 192),
    )


def minilm(pretrained: bool) -> Export:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    model = transformers.BertModel.from_pretrained(name) if pretrained else transformers.BertModel(config)
    return Export(
        TextModel(model, "last_hidden_state"), tokens(name, "A cat sleeps on a warm laptop.", pretrained), (3, 7)
    )


def distilgpt2(pretrained: bool) -> Export:
    name = "distilbert/distilgpt2"
    architecture = transformers.GPT2LMHeadModel
    model = architecture.from_pretrained(name) if pretrained else architecture(transformers.GPT2Config(n_layer=6))
    model.config.use_cache = False
    return Export(
        TextModel(model, "logits"), tokens(name, "The quick brown fox jumps over the lazy", pretrained), (3, 7)
    )


def vit(pretrained: bool) -> Export:
    kind = transformers.ViTForImageClassification
    model = kind.from_pretrained("google/vit-base-patch16-224") if pretrained else kind(transformers.ViTConfig())
    return Export(Fields(model, "logits"), {"x": torch.randn(1, 3, 224, 224)}, (3, 3, 224, 224))


def detr(pretrained: bool) -> Export:
    kind = transformers.DetrForObjectDetection
    model = kind.from_pretrained("facebook/detr-resnet-50") if pretrained else kind(transformers.DetrConfig())
    return Export(Fields(model, "logits", "pred_boxes"), {"x": torch.randn(1, 3, 256, 320)}, (3, 3, 192, 224))


def wav2vec2(pretrained: bool) -> Export:
    kind = transformers.Wav2Vec2ForCTC
    model = kind.from_pretrained("facebook/wav2vec2-base-960h") if pretrained else kind(transformers.Wav2Vec2Config())
    return Export(Fields(model, "logits"), {"x": torch.randn(1, 16000)}, (3, 12000))


def whisper_encoder(pretrained: bool) -> Export:
    kind = transformers.WhisperModel
    model = kind.from_pretrained("openai/whisper-tiny") if pretrained else kind(transformers.WhisperConfig())
    return Export(Fields(model.encoder, "last_hidden_state"), {"x": torch.randn(1, 80, 3000)})


def faster_rcnn(pretrained: bool) -> Export:
    """Always with random weights. It needs torchvision's operators."""
    model = torchvision.models.detection.fasterrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=5, min_size=160, max_size=200, rpn_post_nms_top_n_test=50
    )
    return Export(torchscript.script(Detector(model).eval()), {"image": torch.rand(3, 160, 200)})


MODELS: dict[str, Callable[[bool], Export]] = {
    build.__name__: build for build in (resnet18, minilm, distilgpt2, vit, detr, wav2vec2, whisper_encoder, faster_rcnn)
}


def save_arrays(path: Path, tensors: dict[str, Tensor]) -> None:
    np.savez(path, allow_pickle=False, **{name: tensor.numpy() for name, tensor in tensors.items()})


def save_call(stem: Path, model: nn.Module, inputs: dict[str, Tensor]) -> None:
    result = model(*inputs.values())
    leaves = {f"output.{i}": leaf for i, leaf in enumerate(result)} if isinstance(result, tuple) else {"output": result}
    save_arrays(Path(f"{stem}.inputs.npz"), inputs)
    save_arrays(Path(f"{stem}.expected.npz"), leaves)


def resized(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Token ids and masks keep their end, where the padding is."""
    return torch.randn(shape) if tensor.is_floating_point() else tensor[:, -shape[1] :].repeat(shape[0], 1)


def save_exported(stem: Path, model: nn.Module, inputs: dict[str, Tensor], other_shape: tuple[int, ...]) -> None:
    # torch.export would fix a size that is 1 in the example.
    example = tuple(torch.cat([tensor, tensor]) for tensor in inputs.values())
    varying = {dim: torch.export.Dim.AUTO for dim, size in enumerate(other_shape) if size != example[0].size(dim)}
    torch.export.save(torch.export.export(model, example, dynamic_shapes=[varying] * len(example)), f"{stem}.pt2")
    save_call(Path(f"{stem}.other"), model, {name: resized(tensor, other_shape) for name, tensor in inputs.items()})


def export(name: str, folder: Path, pretrained: bool = True) -> None:
    torch.manual_seed(0)
    subject = MODELS[name](pretrained)
    model, example = subject.model.eval(), tuple(subject.inputs.values())
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        save_call(folder / name, model, subject.inputs)
        if subject.other_shape:
            save_exported(folder / name, model, subject.inputs, subject.other_shape)
        if not isinstance(model, torch.jit.ScriptModule):
            model = torchscript.trace(model, example, check_trace=False)
        torchscript.save(model, folder / f"{name}.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(MODELS)}")
    parser.add_argument("--random-weights", action="store_true")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in MODELS]:
        parser.error(f"unknown model: {', '.join(unknown)}")
    for name in arguments.names or MODELS:
        export(name, arguments.folder, pretrained=not arguments.random_weights)
        print(arguments.folder / f"{name}.pt")


if __name__ == "__main__":
    main()

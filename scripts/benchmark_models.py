"""The architectures of the benchmark, with random weights."""

from collections.abc import Callable
from functools import partial

import timm
import torch
import torchvision
import transformers
from export_pretrained import Fields, TextModel
from torch import Tensor, nn

Example = tuple[nn.Module, list[Tensor]]


class Policy(nn.Module):
    """As a legged robot's controller is: an LSTM that keeps its state in buffers, and a small head."""

    hidden: Tensor
    cell: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.memory = nn.LSTM(48, 256)
        self.actor = nn.Sequential(nn.Linear(256, 128), nn.ELU(), nn.Linear(128, 12))
        self.register_buffer("hidden", torch.zeros(1, 1, 256))
        self.register_buffer("cell", torch.zeros(1, 1, 256))

    def forward(self, x: Tensor) -> Tensor:
        remembered, (hidden, cell) = self.memory(x.unsqueeze(0), (self.hidden, self.cell))
        self.hidden[:] = hidden
        self.cell[:] = cell
        action: Tensor = self.actor(remembered.squeeze(0))
        return action


def photos(batch: int) -> list[Tensor]:
    return [torch.randn(batch, 3, 224, 224)]


def from_torchvision(name: str, batch: int) -> Example:
    return torchvision.models.get_model(name), photos(batch)


def text_model(model: nn.Module, batch: int) -> Example:
    tokens = [torch.randint(1000, 30000, (batch, 128)), (torch.arange(128) < 120).long().repeat(batch, 1)]
    return TextModel(model, "last_hidden_state"), tokens


def vit_small(batch: int) -> Example:
    return timm.create_model("vit_small_patch16_224"), photos(batch)


def minilm(batch: int) -> Example:
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return text_model(transformers.BertModel(config), batch)


def gpt2(batch: int) -> Example:
    return text_model(transformers.GPT2Model(transformers.GPT2Config(n_layer=6, use_cache=False)), batch)


def llama(batch: int) -> Example:
    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(num_hidden_layers=8, use_cache=False, **sizes)
    return text_model(transformers.LlamaModel(config), batch)


def t5_encoder(batch: int) -> Example:
    return text_model(transformers.T5EncoderModel(transformers.T5Config()), batch)


def wav2vec2(batch: int) -> Example:
    return Fields(transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config()), "logits"), [torch.randn(batch, 16000)]


def lstm_policy(batch: int) -> Example:
    return Policy(), [torch.randn(batch, 48)]


FROM_TORCHVISION = "resnet18 resnet34 resnet50 mobilenet_v2 mobilenet_v3_small regnet_y_800mf efficientnet_b0"
FROM_TORCHVISION += " convnext_tiny swin_t"
MODELS: dict[str, Callable[[int], Example]] = {
    **{name: partial(from_torchvision, name) for name in FROM_TORCHVISION.split()},
    **{build.__name__: build for build in (vit_small, minilm, gpt2, llama, t5_encoder, wav2vec2, lstm_policy)},
}

TRANSFORMERS = ["swin_t", "vit_small", "gpt2", "llama", "t5_encoder", "wav2vec2", "minilm"]
TWELVE = ["resnet50", "mobilenet_v3_small", "convnext_tiny", "efficientnet_b0", *TRANSFORMERS, "lstm_policy"]
ON_THE_CPU = ["resnet34", "resnet50", "mobilenet_v2", "mobilenet_v3_small", "regnet_y_800mf", "efficientnet_b0"]
ON_THE_CPU += ["minilm", "vit_small"]

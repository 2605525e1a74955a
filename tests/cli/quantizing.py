"""What Python makes of quantized files."""

import torch
from harness import DEVICE, REAL_DEVICE, mpsrun, tensor_leaves
from torch import nn
from torch.utils import _pytree as pytree

SCHEMES = ["int8", "int4"]


def fix(model, *flags, output="fixed.pt2", faults="", **options):
    return mpsrun("fix", model, "-o", output, "-d", DEVICE, *flags, env={"MPSRUN_EMULATOR_FAULTS": faults}, **options)


@torch.no_grad()
def after_plain_move(path, *inputs, device=REAL_DEVICE):
    """The leaves of the result, on the CPU."""
    module = torch.export.load(path).module().to(device)
    moved = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device, copy=True), inputs)
    return [leaf.cpu() for leaf in tensor_leaves(module(*moved))]


def stored_weights(path):
    program = torch.export.load(path)
    return {**program.state_dict, **program.constants}


def widened(weights, name):
    """The weight that a file's codes stand for, by the format in docs/quantization.md."""
    codes, scales = weights[f"{name}_codes"].long(), weights[f"{name}_scales"].float()
    if f"{name}_offsets" not in weights:
        return codes * scales
    values = torch.stack([codes % 16, codes // 16], -1).reshape(*scales.shape[:2], -1)
    return (values * scales + weights[f"{name}_offsets"]).flatten(1)


@torch.no_grad()
def with_weights_of(path, model, prefix=""):
    """Gives the eager model the rounded weights of a file. Returns their names."""
    weights, names = stored_weights(path), []
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if f"{prefix}{name}_codes" in weights:
            rounded = widened(weights, prefix + name)
            parameter.copy_(rounded if rounded.shape == parameter.shape else rounded.t())
            names.append(name)
    return names


class Columns(nn.Module):
    """As GPT-2 stores a layer."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(inputs, outputs) / 8), nn.Parameter(torch.randn(outputs))

    def forward(self, x):
        return torch.addmm(self.bias, x.flatten(0, 1), self.weight).unflatten(0, x.shape[:2])


class Layers(nn.Module):
    """Each kind of layer, with a tied head whose rows fill no whole number of MPS's tiles."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(75, 64), nn.Linear(64, 75, bias=False)
        self.head.weight = self.embed.weight
        self.query, self.key, self.value = nn.Linear(64, 64), nn.Linear(64, 64, bias=False), nn.Linear(64, 64)
        self.up, self.odd = Columns(64, 128), nn.Linear(128, 100)
        self.down, self.small = nn.Parameter(torch.randn(100, 64) / 10), nn.Linear(64, 1)

    def forward(self, ids):
        x = self.embed(ids)
        x = x + nn.functional.scaled_dot_product_attention(self.query(x), self.key(x), self.value(x))
        x = x + self.odd(self.up(x).relu()) @ self.down
        return self.head(x * self.small(x).sigmoid())

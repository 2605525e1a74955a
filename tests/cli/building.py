"""Small TorchScript models for tests."""

import io
import zipfile

import torch
from torch import nn


class Function(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        return self.body(x)


def traced(model, *example):
    module = model if isinstance(model, nn.Module) else Function(model)
    with torch.no_grad():
        return torch.jit.trace(module.eval(), example, check_trace=False, strict=False)


def scripted(model):
    return torch.jit.script(model.eval() if isinstance(model, nn.Module) else model)


def to_bytes(model, save=torch.jit.save):
    file = io.BytesIO()
    save(model, file)
    return file.getvalue()


def rewritten(model, change, save=torch.jit.save):
    """The model's archive, with change(name, data) in place of each record."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(to_bytes(model, save))) as before, zipfile.ZipFile(file, "w") as after:
        for name in before.namelist():
            after.writestr(name, change(name, before.read(name)))
    return file.getvalue()


def as_if_saved_on(device, model):
    """Renames the CPU in the pickles, where storages name it, and in the code, where traces do."""

    def change(name, data):
        if name.endswith(".py"):
            return data.replace(b'torch.device("cpu")', f'torch.device("{device}")'.encode())
        label = b"X%b%b" % (len(device).to_bytes(4, "little"), device.encode())
        return data.replace(b"X\x03\0\0\0cpu", label) if name.endswith(".pkl") else data

    return rewritten(model, change)

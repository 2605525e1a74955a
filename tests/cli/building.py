"""Small TorchScript models for tests."""

import io
import zipfile

import torch
import torchscript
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
        return torchscript.trace(module.eval(), example, check_trace=False, strict=False)


def scripted(model):
    return torchscript.script(model.eval() if isinstance(model, nn.Module) else model)


def to_bytes(model, save=torchscript.save):
    file = io.BytesIO()
    save(model, file)
    return file.getvalue()


def rewritten(model, change, save=torchscript.save):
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


def exported(model, *example, decomposed=False, **options):
    module = model if isinstance(model, nn.Module) else Function(model)
    program = torch.export.export(module.eval(), example, **options)
    return program.run_decompositions() if decomposed else program


def with_json_changed(program, record, change):
    """The .pt2 file, with change(text) in place of the record whose name ends so."""
    return rewritten(
        program, lambda name, data: change(data.decode()).encode() if name.endswith(record) else data, torch.export.save
    )

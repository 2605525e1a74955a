"""The functions of torch.jit that are private from PyTorch 2.16 on. The tests and scripts reach them only here."""

import torch
from torch.jit._async import fork, wait
from torch.jit._freeze import freeze, optimize_for_inference
from torch.jit._script import interface, script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["fork", "freeze", "interface", "load", "optimize_for_inference", "save", "script", "trace", "wait"]


def restore_script_decorator() -> None:
    """Some of transformers' models cannot be imported without it."""
    vars(torch.jit).setdefault("script", script)

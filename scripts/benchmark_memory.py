"""The memory that mpsrun holds beside the pages that it maps from files, and a model to measure it with."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import torchscript
from torch import Tensor, nn


class Block(nn.Module):
    """Its query, key and value merge, and so do its two gates."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.gate, self.up = nn.Linear(width, 2 * width), nn.Linear(width, 2 * width)
        self.down, self.norm = nn.Linear(2 * width, width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        heads = (layer(x).unflatten(2, (-1, 64)).transpose(1, 2) for layer in (self.query, self.key, self.value))
        attended = nn.functional.scaled_dot_product_attention(next(heads), next(heads), next(heads))
        x = self.norm(x + self.out(attended.transpose(1, 2).flatten(2)))
        result: Tensor = x + self.down(nn.functional.silu(self.gate(x)) * self.up(x))
        return result


class Blocks(nn.Module):
    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.blocks(x)
        return result


def save_blocks(layers: int, width: int, path: Path) -> Path:
    model, example = Blocks(layers, width).eval(), (torch.randn(1, 4, width),)
    if path.suffix == ".pt2":
        torch.export.save(torch.export.export(model, example, dynamic_shapes=[{1: torch.export.Dim.AUTO}]), path)
    else:
        torchscript.trace(model, example).save(path)
    return path


def anonymous_bytes_of_children(pid: int) -> int:
    total = 0
    with suppress(OSError):  # A process may end meanwhile.
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            lines = Path(f"/proc/{child}/status").read_text().splitlines()
            total += sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(("RssAnon", "RssShmem")))
    return total


def peak_unmapped_bytes(command: list[Any]) -> int:
    """Of the worker, with what libtorch itself takes. Linux keeps no such peak, so it is sampled each millisecond."""
    words = [*map(str, command), "-q"]
    if sys.platform == "darwin":
        report = json.loads(subprocess.run([*words, "--json"], check=True, stdout=subprocess.PIPE).stdout)
        return int(report["machine"]["peak_memory_bytes"])
    peak = 0
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, anonymous_bytes_of_children(process.pid))
            time.sleep(0.001)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, words)
    return peak

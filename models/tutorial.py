"""Export the tutorial's three broken models into the working folder. Each works on the CPU."""

import numpy as np
import torch
from torch import Tensor, nn


class Spotter(nn.Module):
    """Scores four keywords in a spectrogram. It leaves tensors on the CPU, and pools in a way that MPS refuses."""

    def __init__(self) -> None:
        super().__init__()
        self.mean = torch.full((20, 1), 0.5)
        self.conv = nn.Conv2d(1, 8, 3, padding=1)
        self.head = nn.Linear(8 * 3 * 3, 4)

    def forward(self, spectrogram: Tensor) -> Tensor:
        fade = torch.linspace(0.5, 1, spectrogram.size(-1))
        features = self.conv((spectrogram - self.mean) * fade).relu()
        pooled = nn.functional.adaptive_max_pool3d(features, (8, 3, 3))
        scores: Tensor = self.head(pooled.flatten(1))
        return scores


class Smoother(nn.Module):
    """Averages 16 readings under a window from NumPy, which is float64."""

    def __init__(self) -> None:
        super().__init__()
        self.window = nn.Buffer(torch.from_numpy(np.hanning(16)))

    def forward(self, readings: Tensor) -> Tensor:
        return (readings * self.window).mean(1).float()


class Normalizer(nn.Module):
    """An RMS norm of large values, whose squares are too large for float16."""

    def forward(self, x: Tensor) -> Tensor:
        hidden = x * 400
        variance = hidden.pow(2).mean(-1, keepdim=True)
        return hidden * variance.rsqrt()


def export(model: nn.Module, example: Tensor, path: str) -> None:
    any_batch_size = [{0: torch.export.Dim.AUTO}]
    program = torch.export.export(model.eval(), (example,), dynamic_shapes=any_batch_size)
    torch.export.save(program, path)
    print("wrote", path)


if __name__ == "__main__":
    torch.manual_seed(0)
    export(Spotter(), torch.rand(2, 1, 20, 50), "spotter.pt2")
    export(Smoother(), torch.rand(2, 16), "smoother.pt2")
    export(Normalizer(), torch.randn(2, 8), "normalizer.pt2")

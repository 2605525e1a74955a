"""Train the demo model, and write digits.pt2, digits.pt and the files of the digit seven beside this script.

.deps/bin/python -m pip install scikit-learn
PYTHONPATH=scripts .deps/bin/python models/train_digits.py
"""

import io
from pathlib import Path

import numpy as np
import torch
import torchscript
from archives import write_archive
from sklearn.datasets import load_digits
from torch import Tensor, nn

FOLDER = Path(__file__).resolve().parent
HELD_OUT = 360
EPOCHS = 30


class DigitReader(nn.Module):
    """Reads 8x8 images with grey levels from 0 to 16."""

    def __init__(self) -> None:
        super().__init__()
        # A plain attribute and no buffer, as in many real models: .to("mps") leaves it on the CPU.
        self.mean_image = torch.zeros(1, 8, 8)
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(32 * 4 * 4, 10),
        )

    def logits(self, image: Tensor) -> Tensor:
        scores: Tensor = self.layers((image - self.mean_image) / 16)
        return scores

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        confidence, digit = self.logits(image).softmax(1).max(1)
        return {"digit": digit, "confidence": confidence}


def train(images: Tensor, labels: Tensor) -> DigitReader:
    model = DigitReader()
    model.mean_image = images.mean(0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model.logits(images[batch]), labels[batch]).backward()
            optimizer.step()
    return model.eval()


def save_model(model: nn.Module, example: Tensor) -> None:
    exported, scripted = io.BytesIO(), io.BytesIO()
    torch.export.save(torch.export.export(model, (example,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]), exported)
    write_archive(exported, FOLDER / "digits.pt2")
    torchscript.save(torchscript.script(model), scripted)
    write_archive(scripted, FOLDER / "digits.pt")


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    model = train(images[:-HELD_OUT], labels[:-HELD_OUT])

    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    seven = images[labels == 7][:1]
    with torch.no_grad():
        print(f"{int((model(images)['digit'] == labels).sum())} of {HELD_OUT} held-out digits are read correctly")
        expected = {f"output.{name}": tensor.numpy() for name, tensor in model(seven).items()}
    save_model(model, images[:2].clone())
    np.save(FOLDER / "seven.npy", seven.numpy())
    np.savez(FOLDER / "digits.inputs.npz", allow_pickle=False, image=seven.numpy())
    np.savez(FOLDER / "seven.expected.npz", allow_pickle=False, **expected)


if __name__ == "__main__":
    main()

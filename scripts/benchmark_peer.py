"""The whole Python processes that benchmark.py sets mpsrun against. Each imports only what it needs."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def measure(*command: str) -> None:
    """Prints the command's seconds, and the peak MB of its largest process."""
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    unit = 1 if sys.platform == "darwin" else 1024
    print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e6)


def once(model: str, inputs: str) -> None:
    import numpy as np
    import torch
    import torchscript

    module = torch.export.load(model).module() if model.endswith(".pt2") else torchscript.load(model)
    with torch.inference_mode():
        print(module(*map(torch.from_numpy, np.load(inputs).values())).max())


class Photos:
    def __init__(self, folder: str) -> None:
        from torchvision.models import ResNet18_Weights

        self.paths = sorted(Path(folder).iterdir())
        self.transform = ResNet18_Weights.IMAGENET1K_V1.transforms()

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        from PIL import Image

        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def photos(model: str, folder: str, device: str, workers: str) -> None:
    import torch
    import torchscript

    dataset: Any = Photos(folder)
    pinned = device == "cuda"
    # The workers start first, so that they decode while the model loads.
    batches = iter(
        torch.utils.data.DataLoader(dataset, 32, num_workers=int(workers), pin_memory=pinned, prefetch_factor=4)
    )
    module = torchscript.load(model).to(device)
    with torch.inference_mode():
        for batch in batches:
            top = module(batch.to(device, non_blocking=pinned)).softmax(1).topk(5)
            print(top.indices.tolist(), top.values.tolist())


def sentences(model: str, lines: str, device: str, results: str) -> None:
    import numpy as np
    from sentence_transformers import SentenceTransformer

    np.save(results, SentenceTransformer(model, device=device).encode(Path(lines).read_text().splitlines()))


if __name__ == "__main__":
    COMMANDS: dict[str, Callable[..., None]] = {part.__name__: part for part in (measure, once, photos, sentences)}
    COMMANDS[sys.argv[1]](*sys.argv[2:])

"""Time ResNet-50 at batch 1 under mpsrun and under Python's torch.jit.load(...).to(device), in alternating rounds.

    .deps/bin/python scripts/benchmark.py --device mps

Both sides have their inputs on the device, are warmed up, and synchronize after each call.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torchvision

MPSRUN = Path(__file__).parents[1] / "build" / "bin" / "mpsrun"
SHAPE = (1, 3, 224, 224)
WARMUP = 30


def python_median_ms(model: Path, device: str, iterations: int) -> float:
    module = torch.jit.load(model).to(device)
    image = torch.randn(SHAPE, device=device)
    times = []
    with torch.no_grad():
        for _ in range(WARMUP + iterations):
            start = time.perf_counter()
            module(image)
            torch.get_device_module(device).synchronize()
            times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times[WARMUP:])


def mpsrun_report(model: Path, device: str, iterations: int) -> Any:
    flags = ["--device", device, "--warmup", str(WARMUP), "--iterations", str(iterations), "--json"]
    return json.loads(subprocess.run([MPSRUN, model, *flags], check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["mps", "cuda", "cpu"], required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--iterations", type=int, default=200)
    arguments = parser.parse_args()

    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "resnet50.pt"
        torch.jit.trace(torchvision.models.resnet50().eval(), torch.randn(SHAPE)).save(model)
        for _ in range(arguments.rounds):
            python = python_median_ms(model, arguments.device, arguments.iterations)
            report = mpsrun_report(model, arguments.device, arguments.iterations)
            ours = report["timings"]["device"]["median_ms"]
            ratios.append(python / ours)
            print(f"Python {python:.2f} ms, mpsrun {ours:.2f} ms")
    print(
        f"mpsrun is {statistics.median(ratios):.2f} times as fast as Python ({min(ratios):.2f} to {max(ratios):.2f}),"
        f" on {arguments.device} ({report['device']['name']}) with torch {report['libtorch']}"
    )


if __name__ == "__main__":
    main()

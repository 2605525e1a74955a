"""Export PyTorch's own operator samples, and compare mpsrun's results for the files with Python's.

    .deps/bin/python scripts/check_operators.py FOLDER [--every N] [--samples N] [--device cpu] [--engine mlx]

Each sample is saved as exported and after run_decompositions(), if Python can export, save, load and run it. Files that
FOLDER already holds are used again. The exit code is 1 if a result is wrong, or a file fails without a clear refusal.
"""

import argparse
import json
import logging
import multiprocessing
import subprocess
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

MPSRUN = Path(__file__).parents[1] / "build" / "bin" / "mpsrun"
DTYPES = [torch.float32, torch.int64, torch.bool, torch.complex64]
REFUSED = 3


class OneCall(nn.Module):
    """Takes the sample's tensors, and holds its other arguments."""

    def __init__(self, operator: Any, sample: Any) -> None:
        super().__init__()
        self.operator = operator
        self.leaves, self.nesting = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))

    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(leaf.detach().clone() for leaf in self.leaves if isinstance(leaf, Tensor))

    def forward(self, *tensors: Tensor) -> Any:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        first, others, keywords = pytree.tree_unflatten(leaves, self.nesting)
        return pytree.tree_leaves(self.operator(first, *others, **keywords))


def operators() -> Any:
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def save_with_result(program: torch.export.ExportedProgram, call: OneCall, path: Path) -> None:
    torch.export.save(program, path)
    module = torch.export.load(path).module()
    torch.manual_seed(0)
    results = [
        leaf.detach().to_dense().clone() if isinstance(leaf, Tensor) else leaf for leaf in module(*call.tensors())
    ]
    torch.save(results, path.with_suffix(".expected"))


def export_operator(index: int, folder: Path, count: int) -> None:
    """Samples from first to last, in the first dtype that the operator takes, and one in the next."""
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    info = operators()[index]
    for rank, dtype in enumerate([dtype for dtype in DTYPES if dtype in info.dtypes][: min(count, 2)]):
        # Where there is a CUDA GPU, some samples name it, and would have its random numbers.
        samples = [each for each in info.sample_inputs("cpu", dtype) if "cuda" not in str(each.kwargs.get("device"))]
        wanted = count if rank == 0 else 1
        for number in sorted({len(samples) * (i + 1) // wanted - 1 for i in range(wanted)} - {-1}):
            name = f"{info.full_name}-{str(dtype).removeprefix('torch.')}-{number}".replace(".", "_")
            call = OneCall(info.op, samples[number])
            try:
                program = torch.export.export(call, call.tensors())
                save_with_result(program, call, folder / f"{name}.pt2")
                save_with_result(program.run_decompositions(), call, folder / f"{name}-decomposed.pt2")
            except Exception:
                continue


def export_samples(folder: Path, every: int, count: int) -> None:
    export = partial(export_operator, folder=folder, count=count)
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(export, range(0, len(operators()), every)))


def difference(name: str, found: list[Any], expected: list[Any]) -> str:
    if "empty" in name:
        found, expected = ([torch.zeros_like(tensor) for tensor in tensors] for tensors in (found, expected))
    try:
        torch.testing.assert_close(found, expected, equal_nan=True, rtol=1e-4, atol=1e-5)
    except (AssertionError, TypeError) as error:
        return " ".join(str(error).split())
    return ""


def extension_for(results: list[Any]) -> str:
    """Of the formats that mpsrun writes, .pt holds plain values, and .npz wide unsigned integers."""
    return ".npz" if any(getattr(leaf, "dtype", None) == torch.uint64 for leaf in results) else ".pt"


def read_outputs(path: Path, described: list[dict[str, Any]]) -> list[Any]:
    if path.suffix == ".npz":
        return [torch.from_numpy(array) for array in np.load(path).values()]
    leaves = torch.load(path, weights_only=False).values()
    # A file holds complex32 as complex64.
    return [
        leaf.chalf() if about.get("dtype") == "complex32" else leaf
        for leaf, about in zip(leaves, described, strict=True)
    ]


def verdicts(folder: Path, device: str, mpsrun: Path = MPSRUN, engine: str = "libtorch") -> dict[str, tuple[str, str]]:
    """For each file: "right", "fallback" (right with the CPU's help), "refused", "failed" or "wrong", and why."""
    names = sorted(path.stem for path in folder.glob("*.expected"))
    expected = {name: torch.load(folder / f"{name}.expected") for name in names}
    outputs = {name: f"{name}.found{extension_for(expected[name])}" for name in names}
    cases = [{"name": name, "model": f"{name}.pt2", "output": outputs[name]} for name in names]
    suite = {"schema": 1, "defaults": {"once": True, "float64": "cpu"}, "cases": cases}
    (folder / "suite.json").write_text(json.dumps(suite))
    flags = ["-d", device, "--engine", engine, "--json"]
    process = subprocess.run([mpsrun, "test", folder / "suite.json", *flags], capture_output=True)
    results = {}
    for case in json.loads(process.stdout)["items"]:
        name = case["name"]
        if "error" in case:
            results[name] = ("refused" if case["exit_code"] == REFUSED else "failed", case["error"]["message"])
            continue
        cause = difference(name, read_outputs(folder / outputs[name], case["outputs"]), expected[name])
        fallbacks = [finding["message"] for finding in case["findings"] if finding["kind"] == "cpu_fallback"]
        results[name] = ("wrong", cause) if cause else ("fallback", fallbacks[0]) if fallbacks else ("right", "")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="takes every Nth operator")
    parser.add_argument("--samples", type=int, default=3, help="for each operator")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--engine", default="libtorch")
    arguments = parser.parse_args()
    if not any(arguments.folder.glob("*.expected")):
        arguments.folder.mkdir(parents=True, exist_ok=True)
        export_samples(arguments.folder, arguments.every, arguments.samples)
    results = verdicts(arguments.folder, arguments.device, engine=arguments.engine)
    for name, (verdict, cause) in results.items():
        if verdict != "right":
            print(f"{verdict:9}{name}: {cause[:200]}")
    counts = Counter(verdict for verdict, _ in results.values())
    print(", ".join(f"{count} {verdict} ({count / len(results):.1%})" for verdict, count in counts.most_common()))
    sys.exit(1 if counts["wrong"] or counts["failed"] else 0)


if __name__ == "__main__":
    main()

"""Hold the emulator's refusals against what PyTorch's tests expect of real Macs.

    .deps/bin/python scripts/check_mps_rules.py FOLDER [--every N] [--suggest]

For each operator of op_db and each dtype, some samples are traced into one model, which is run on the emulator with no
fallback. Files that FOLDER already holds are used again. The exit code is 1 if tests/mps_disagreements.txt does not
explain a disagreement. --suggest prints lines for lib/worker/device/dtype_rules.txt that would foresee more refusals.
"""

import argparse
import json
import logging
import multiprocessing
import subprocess
import sys
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import torch
from check_operators import MPSRUN, OneCall, operators
from mps_expectations import mac_accepts
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torchscript import trace

DTYPES = [torch.float32, torch.float16, torch.int64, torch.bool, torch.complex64]
EXPLANATIONS = Path(__file__).parents[1] / "tests" / "mps_disagreements.txt"
MOST_SAMPLES = 8
FAILS_ON_DEVICE = 5


@dataclass
class Pair:
    """An operator and a dtype."""

    name: str
    mac_accepts: bool
    kernels: list[str]  # Those that the CPU calls for it, each with the dtype of its first tensor.


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class KernelLog(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.kernels: set[str] = set()

    def __torch_dispatch__(self, kernel: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if tensors := [leaf for leaf in pytree.tree_leaves(args) if isinstance(leaf, Tensor)]:
            name = kernel.overloadpacket.__name__
            self.kernels.add(
                f"{name if name.endswith('__') else name.removesuffix('_')} {dtype_name(tensors[0].dtype)}"
            )
        return kernel(*args, **(kwargs or {}))


class HeldSample(nn.Module):
    def __init__(self, call: OneCall) -> None:
        super().__init__()
        self.call = call
        for number, tensor in enumerate(call.tensors()):
            self.register_buffer(f"tensor{number}", tensor)

    def forward(self) -> list[Tensor]:
        return [leaf for leaf in self.call(*self.buffers()) if isinstance(leaf, Tensor)]


class AllSamples(nn.ModuleList):
    def forward(self) -> tuple[Tensor, ...]:
        return tuple(tensor for sample in self for tensor in sample())


def names_float64(call: OneCall) -> bool:
    """PyTorch gives such samples to other devices only."""
    dtypes = (leaf.dtype if isinstance(leaf, Tensor) else leaf for leaf in call.leaves)
    return any(dtype is torch.float64 or dtype is torch.complex128 for dtype in dtypes)


def trace_operator(index: int, folder: Path) -> list[Pair]:
    """A pair that does not trace, save or run on the CPU is left out."""
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    info = operators()[index]
    pairs = []
    for dtype in DTYPES:
        accepts = mac_accepts(info, dtype)
        if dtype not in info.dtypes or accepts is None:
            continue
        name = f"{info.full_name}:{dtype_name(dtype)}"
        try:
            calls = [OneCall(info.op, sample) for sample in info.sample_inputs("cpu", dtype)]
            calls = [call for call in calls if not names_float64(call)]
            chosen = sorted({len(calls) * (i + 1) // MOST_SAMPLES - 1 for i in range(MOST_SAMPLES)} - {-1})
            if not chosen:
                continue
            model = AllSamples(HeldSample(calls[number]) for number in chosen)
            with KernelLog() as log:
                model()
            trace(model, (), check_trace=False).save(folder / f"{name}.pt")
        except Exception:
            continue
        pairs.append(Pair(name, accepts, sorted(log.kernels)))
    return pairs


def trace_pairs(folder: Path, every: int) -> list[Pair]:
    index = folder / "pairs.json"
    if not index.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            traced = pool.map(partial(trace_operator, folder=folder), range(0, len(operators()), every))
            index.write_text(json.dumps([asdict(pair) for pairs in traced for pair in pairs]))
    return [Pair(**fields) for fields in json.loads(index.read_text())]


def run_suite(pairs: list[Pair], path: Path, mpsrun: Path) -> list[dict[str, Any]]:
    cases = [{"name": pair.name, "model": f"{pair.name}.pt"} for pair in pairs]
    # Optimising would compute the held samples beforehand, on the CPU.
    defaults = {"once": True, "fallback": "error", "optimize": "off"}
    path.write_text(json.dumps({"schema": 1, "defaults": defaults, "cases": cases}))
    process = subprocess.run([mpsrun, "test", path, "-d", "mps-emulated", "--json"], capture_output=True)
    return list(json.loads(process.stdout)["items"])


def refusal_in(case: dict[str, Any]) -> str:
    if case["exit_code"] == FAILS_ON_DEVICE:
        return str(case["error"]["message"])
    # A trace puts a factory on the CPU, where mpsrun leaves it only if MPS refuses it.
    return next((finding["message"] for finding in case["findings"] if finding["kind"] == "own_cpu_work"), "")


def refusals(pairs: list[Pair], folder: Path, mpsrun: Path = MPSRUN) -> dict[str, str]:
    """The emulator's words for each pair, or "" if it accepts it. One that fails on the CPU too is left out."""
    count = multiprocessing.cpu_count()
    with ThreadPoolExecutor() as pool:
        parts = pool.map(lambda i: run_suite(pairs[i::count], folder / f"suite{i}.json", mpsrun), range(count))
        cases = [case for part in parts for case in part]
    return {case["name"]: refusal_in(case) for case in cases if case["exit_code"] in (0, 1, FAILS_ON_DEVICE)}


def disagreements(pairs: list[Pair], refused: dict[str, str]) -> list[Pair]:
    return [pair for pair in pairs if pair.name in refused and pair.mac_accepts == bool(refused[pair.name])]


def is_explained(pair: Pair) -> bool:
    kind = "refused" if pair.mac_accepts else "missed"
    lines = (line.split() for line in EXPLANATIONS.read_text().splitlines())
    return any(fnmatchcase(pair.name, pattern) for words in lines if words[:1] == [kind] for pattern in words[1:])


def suggested_rules(pairs: list[Pair], missed: list[Pair]) -> list[str]:
    """Blames, for each missed refusal, a kernel that no accepted pair calls: the one that most refused pairs call."""
    accepted = {kernel for pair in pairs if pair.mac_accepts for kernel in pair.kernels}
    blame = Counter(kernel for pair in pairs for kernel in pair.kernels if kernel not in accepted)
    dtypes = defaultdict(set)
    for pair in missed:
        if suspects := [kernel for kernel in pair.kernels if kernel in blame]:
            kernel, dtype = max(suspects, key=blame.__getitem__).split()
            dtypes[kernel].add(dtype)
    return [f"refused {kernel} {','.join(sorted(names))}" for kernel, names in sorted(dtypes.items())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="takes every Nth operator")
    parser.add_argument("--suggest", action="store_true")
    parser.add_argument("--mpsrun", type=Path, default=MPSRUN)
    arguments = parser.parse_args()
    pairs = trace_pairs(arguments.folder, arguments.every)
    refused = refusals(pairs, arguments.folder, arguments.mpsrun)
    found = disagreements(pairs, refused)
    for pair in found:
        print(
            "explained  " if is_explained(pair) else "UNEXPLAINED", pair.name, refused[pair.name][:150] or "is accepted"
        )
    missed = [pair for pair in found if not pair.mac_accepts]
    if arguments.suggest:
        print(*suggested_rules(pairs, missed), sep="\n")
    on_mac = Counter(pair.mac_accepts for pair in pairs if pair.name in refused)
    foreseen = on_mac[False] - len(missed)
    print(f"{foreseen} of {on_mac[False]} refusals are foreseen ({foreseen / on_mac[False]:.1%}).")
    print(f"{len(found) - len(missed)} of {on_mac[True]} pairs that a Mac accepts are refused.")
    sys.exit(0 if all(map(is_explained, found)) else 1)


if __name__ == "__main__":
    main()

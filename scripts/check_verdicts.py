"""Measure the check against the CPU: spoil each kind of kernel in turn, and count the faults that it misses.

    .deps/bin/python scripts/check_verdicts.py build/verdicts [NAME...]
    .deps/bin/python scripts/check_verdicts.py build/verdicts --sound-only --device cuda

A fault is missed if mpsrun exits with 0, and an output is more than twice its rounding away from the eager model's.
That rounding is the error with sound kernels, or what float64 changes in the eager model if that is more. An alarm is a
run with sound kernels that does not exit with 0. Either makes this script exit with 1.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import benchmark_models
import export_pretrained
import numpy as np
import torch
import torchscript

MPSRUN = os.environ.get("MPSRUN_BINARY", str(Path(__file__).parents[1] / "build" / "bin" / "mpsrun"))
PRETRAINED = ["resnet18", "minilm", "distilgpt2", "vit", "detr", "wav2vec2"]
NAMES = [f"pretrained/{name}" for name in PRETRAINED] + [f"random/{name}" for name in benchmark_models.TWELVE]
SPOILT_DTYPES = ["float32", "float16"]
SOUND_DTYPES = [*SPOILT_DTYPES, "bfloat16"]
MISMATCH = 1


@dataclass
class Run:
    exit_code: int
    message: str
    names_a_kernel: bool
    errors: list[float]  # For each output, the largest difference from Python's, over its largest value.


def keep_in_range(model: torch.nn.Module, inputs: list[torch.Tensor]) -> None:
    """Each batch norm is set to divide by its input's size. Left new, some networks give outputs below 1e-8."""

    def measure_input(norm: torch.nn.BatchNorm2d, arguments: tuple[torch.Tensor]) -> None:
        norm.running_var = arguments[0].square().mean().repeat(norm.num_features)

    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(measure_input) for norm in norms]
    if norms:
        model(*inputs)
    for hook in hooks:
        hook.remove()


def save_float64_call(stem: Path, model: torch.nn.Module, inputs: list[torch.Tensor]) -> None:
    widened = {f"arr_{i}": x.double() if x.is_floating_point() else x for i, x in enumerate(inputs)}
    export_pretrained.save_call(Path(f"{stem}.float64"), copy.deepcopy(model).double(), widened)


@torch.no_grad()
def prepare(folder: Path, name: str) -> None:
    """Writes the trace, its inputs and the eager model's outputs, as export_pretrained.py does."""
    stem = folder / name
    if Path(f"{stem}.float64.expected.npz").exists():
        return
    stem.parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    if stem.parent.name == "pretrained":
        subject = export_pretrained.MODELS[stem.name](True)
        model, inputs = subject.model.eval(), list(subject.inputs.values())
    else:
        model, inputs = benchmark_models.MODELS[stem.name](1)
        keep_in_range(model.eval(), inputs)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torchscript.save(torchscript.trace(model, tuple(inputs), check_trace=False), stem.with_suffix(".pt"))
    # Each call has a model of its own, since one model keeps state.
    export_pretrained.save_call(stem, copy.deepcopy(model), {f"arr_{i}": x for i, x in enumerate(inputs)})
    save_float64_call(stem, model, inputs)


def errors_of(saved: Path, expected: Path) -> list[float]:
    pairs = zip(np.load(saved).values(), np.load(expected).values(), strict=True)
    return [float(np.abs(ours - right).max() / np.abs(right).max()) for ours, right in pairs]


def run(stem: Path, device: str, dtype: str, *flags: str, **variables: str) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "outputs.npz")
        command = [MPSRUN, f"{stem}.pt", "-i", f"{stem}.inputs.npz", "-o", str(saved), "-d", device, "--json"]
        command += ["--threads", "1", "--dtype", dtype, *(flags or ["--warmup", "0", "--iterations", "1"])]
        report = json.loads(subprocess.run(command, capture_output=True, env=os.environ | variables).stdout)
        errors = errors_of(saved, Path(f"{stem}.expected.npz")) if report["exit_code"] == 0 else []
    names_a_kernel = any(finding["kind"] == "wrong_kernel" for finding in report["findings"])
    return Run(report["exit_code"], report.get("error", {}).get("message", ""), names_a_kernel, errors)


def outcome_of(spoilt: Run, rounding: Iterable[float]) -> str:
    if spoilt.exit_code == MISMATCH:
        return "seen in a kernel" if spoilt.names_a_kernel else "seen in an output"
    if spoilt.exit_code != 0:
        return "fails"
    is_harmless = all(error <= 2 * allowed for error, allowed in zip(spoilt.errors, rounding, strict=True))
    return "harmless" if is_harmless else "missed"


def measure(stem: Path, dtype: str, device: str, spoils: bool, pool: ThreadPoolExecutor) -> Counter[str]:
    with tempfile.NamedTemporaryFile("r") as listed:
        sound = run(stem, device, dtype, MPSRUN_EMULATOR_KERNELS=listed.name)
        kernels = listed.read().split()
    if sound.exit_code != 0:
        print(f"ALARM {stem} {dtype}: {sound.message}", flush=True)
        return Counter(["alarm"])
    outcomes = Counter(["sound"])
    if spoils and dtype in SPOILT_DTYPES:
        # A plan with a wrong kernel is dropped, and the general graph rounds in another way.
        general = run(stem, device, dtype, "--once")
        # The emulator's float32 can be the CPU's to the last bit.
        of_float32 = errors_of(Path(f"{stem}.expected.npz"), Path(f"{stem}.float64.expected.npz"))
        rounding = [max(errors) for errors in zip(sound.errors, general.errors, of_float32, strict=True)]
        runs = pool.map(lambda kernel: run(stem, device, dtype, MPSRUN_EMULATOR_FAULTS=f"{kernel}=corrupt"), kernels)
        for kernel, spoilt in zip(kernels, runs, strict=True):
            outcome = outcome_of(spoilt, rounding)
            outcomes[outcome] += 1
            if outcome == "missed":
                print(f"MISSED {stem} {dtype} {kernel}: off by {spoilt.errors}, rounding {rounding}", flush=True)
    print(stem.parent.name, stem.name, dtype, f"error {max(sound.errors):.2g}", dict(outcomes), flush=True)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the models are kept")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"the start of any of {', '.join(NAMES)}")
    parser.add_argument("--device", default="mps-emulated", help="only the emulator's kernels can be spoilt")
    parser.add_argument("--sound-only", action="store_true")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    names = [name for name in NAMES if name.startswith(tuple(arguments.names or [""]))]
    if not names:
        parser.error("no model has such a name")
    for name in names:
        prepare(arguments.folder, name)
    spoils = arguments.device == "mps-emulated" and not arguments.sound_only
    with ThreadPoolExecutor(arguments.jobs) as runs, ThreadPoolExecutor(arguments.jobs) as models:
        measured = [
            models.submit(measure, arguments.folder / name, dtype, arguments.device, spoils, runs)
            for name in names
            for dtype in SOUND_DTYPES
        ]
        total = sum((future.result() for future in measured), Counter[str]())
    print("in all", dict(total))
    sys.exit(1 if total["missed"] or total["alarm"] else 0)


if __name__ == "__main__":
    main()

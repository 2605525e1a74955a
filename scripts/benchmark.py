"""Measure mpsrun beside its peers, in one run, at PyTorch's default float32 settings.

    .deps/bin/python -m pip install -r scripts/requirements-benchmark.txt
    .deps/bin/python scripts/benchmark.py --device mps [PART...]

The models have random weights, so nothing is downloaded. Peers take turns, and each figure is the median over the
rounds. The output is Markdown.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from export_pretrained import TextModel
from PIL import Image
from torch import Tensor, nn

SCRIPTS = Path(__file__).parent
MPSRUN = SCRIPTS.parent / "build" / "bin" / "mpsrun"
PEER = [sys.executable, str(SCRIPTS / "benchmark_peer.py")]
MODES = {
    "auto": ["--optimize", "auto"],
    "tune": ["--optimize", "tune"],
    "portable": ["--optimize", "tune", "--portable"],
}


@dataclass
class Setting:
    device: str
    rounds: int
    folder: Path


@dataclass
class Subject:
    model: nn.Module
    inputs: tuple[Tensor, ...]
    path: Path

    @property
    def flags(self) -> list[Any]:
        return [self.path, "-i", self.path.with_suffix(".npz")]


def export(name: str, batch: int, device: str, folder: Path) -> Subject:
    """Traced on the device, since Python cannot move a MiniLM that was traced on the CPU."""
    torch.manual_seed(0)
    if name == "minilm":
        config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
        model: nn.Module = TextModel(transformers.BertModel(config), "last_hidden_state")
        inputs = [torch.randint(1000, 30000, (batch, 128)), (torch.arange(128) < 120).long().repeat(batch, 1)]
    else:
        model, inputs = torchvision.models.get_model(name), [torch.randn(batch, 3, 224, 224)]
    subject = Subject(model.eval().to(device), tuple(tensor.to(device) for tensor in inputs), folder / f"{name}.pt")
    np.savez(subject.path.with_suffix(".npz"), *inputs)
    torch.jit.trace(subject.model, subject.inputs, check_trace=False).save(subject.path)
    return subject


def report_of(*flags: Any) -> Any:
    return json.loads(subprocess.run([MPSRUN, *map(str, flags), "--json"], check=True, stdout=subprocess.PIPE).stdout)


def mpsrun_ms(subject: Subject, device: str, mode: str) -> float:
    return float(report_of("run", *subject.flags, "-d", device, *MODES[mode])["timings"]["device"]["median_ms"])


def call_ms(call: Callable[[], object], device: str) -> float:
    """As mpsrun times it: warmed up, for a second, with the inputs on the device and a wait after each call."""
    times: list[float] = []
    for least, seconds in [(5, 0.25), (3, 1.0)]:
        times, end = [], time.perf_counter() + seconds
        while len(times) < least or time.perf_counter() < end:
            start = time.perf_counter()
            call()
            torch.get_device_module(device).synchronize()
            times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


def in_turns(peers: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    results = [{name: measure() for name, measure in peers.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in peers}


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def print_header(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    print_row(*cells)
    print_row(*["---"] * len(cells))


def compiled(subject: Subject) -> Callable[[], object]:
    return partial(torch.compile(subject.model, mode="reduce-overhead"), *subject.inputs)


def onnx_runtime(subject: Subject) -> Callable[[], object]:
    import onnxruntime

    path = subject.path.with_suffix(".onnx")
    torch.onnx.export(subject.model, subject.inputs, path, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {entry.name: tensor.numpy() for entry, tensor in zip(session.get_inputs(), subject.inputs, strict=True)}
    return partial(session.run, None, feed)


Rival = Callable[[Subject], Callable[[], object]]


def compare_calls(setting: Setting, device: str, names: Iterable[str], batch: int, rivals: dict[str, Rival]) -> None:
    modes = [mode for mode in MODES if mode != "portable" or (device == "cuda" and batch == 1)]
    print_header(f"Batch {batch} on {device}, in ms", "model", "Python", *rivals, *modes)
    results = []
    for name in names:
        subject = export(name, batch, device, setting.folder)
        calls: dict[str, Callable[[], object]] = {
            "Python": partial(torch.jit.load(subject.path).to(device), *subject.inputs)
        }
        calls |= {rival: prepare(subject) for rival, prepare in rivals.items()}
        peers: dict[str, Callable[[], float]] = {peer: partial(call_ms, call, device) for peer, call in calls.items()}
        peers |= {mode: partial(mpsrun_ms, subject, device, mode) for mode in modes}
        results.append(in_turns(peers, setting.rounds))
        print_row(name, *results[-1].values())
    for base in ["Python", *rivals]:
        ratios = (statistics.geometric_mean(result[base] / result[peer] for result in results) for peer in results[0])
        print_row(f"speed over {base}", *ratios)


SMALL = ["resnet50", "mobilenet_v3_small", "minilm"]


def latency(setting: Setting) -> None:
    compare_calls(setting, setting.device, SMALL, 1, {"torch.compile": compiled})


def throughput(setting: Setting) -> None:
    compare_calls(setting, setting.device, ["resnet50"], 64, {})


def cpu(setting: Setting) -> None:
    compare_calls(setting, "cpu", ["resnet18", *SMALL], 1, {"ONNX Runtime": onnx_runtime})


def operators(setting: Setting) -> None:
    print_header("Operators dispatched in a call, with --portable", "model", "as saved", "frozen", "planned")
    for name in SMALL:
        flags = [*export(name, 1, "cpu", setting.folder).flags, "-d", "mps-emulated", "--iterations", 2, "--portable"]
        saved = report_of("bench", *flags, "--optimize", "off", "--profile")["bench"]["profile"]["operators"]
        plan = report_of("run", *flags)["optimization"]
        print_row(name, sum(row["device_calls"] for row in saved), plan["operators_before"], plan["operators_after"])


def whole_process(*command: Any) -> tuple[float, float]:
    """Seconds, and peak MB. A small process starts the command, since a child inherits its parent's peak."""
    text = subprocess.run([*PEER, "measure", *map(str, command)], check=True, stdout=subprocess.PIPE).stdout
    seconds, megabytes = map(float, text.split())
    return seconds, megabytes


def compare_processes(commands: dict[str, list[Any]], rounds: int) -> None:
    results = [{name: whole_process(*command) for name, command in commands.items()} for _ in range(rounds)]
    medians = {name: np.median([result[name] for result in results], axis=0) for name in commands}
    first = next(iter(medians.values()))
    for name, median in medians.items():
        print_row(name, median[0], median[0] / first[0], round(median[1]), median[1] / first[1])


PROCESS_COLUMNS = ["seconds", "over the first", "peak MB", "over the first"]


def startup(setting: Setting) -> None:
    subject = export("resnet18", 1, "cpu", setting.folder)
    print_header("One inference of ResNet-18 on the CPU", "process", *PROCESS_COLUMNS)
    commands = {
        "Python": [*PEER, "once", subject.path, subject.path.with_suffix(".npz")],
        "mpsrun run --once": [MPSRUN, *subject.flags, "-d", "cpu", "--once"],
        "mpsrun --help": [MPSRUN, "--help"],
    }
    compare_processes(commands, 3 * setting.rounds)


def large(setting: Setting) -> None:
    print_header(f"run on {setting.device}, with its comparison", "file", *PROCESS_COLUMNS)
    commands = {}
    for layers in [3, 30]:
        path = setting.folder / f"large{layers}.pt"
        torch.jit.trace(nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(layers))), torch.ones(8, 4096)).save(path)
        commands[f"{path.stat().st_size / 1e6:.0f} MB"] = [
            MPSRUN,
            path,
            "-d",
            setting.device,
            "--iterations",
            3,
            "--warmup",
            1,
        ]
    compare_processes(commands, 1)


def photos(setting: Setting) -> None:
    model, folder = export("resnet18", 1, "cpu", setting.folder).path, setting.folder / "photos"
    folder.mkdir()
    random = np.random.default_rng(0)
    for i in range(2000):
        coarse = Image.fromarray(random.integers(0, 256, (94, 125, 3), dtype=np.uint8))
        coarse.resize((500, 375), Image.Resampling.BICUBIC).save(folder / f"{i}.jpg", quality=90)
    cores = torch.get_num_threads()
    loaders = {
        n: [*PEER, "photos", model, folder, setting.device, n] for n in {max(1, cores // 4), max(1, cores // 2), cores}
    }
    seconds = {n: round(whole_process(*command)[0], 1) for n, command in loaders.items()}
    workers = min(seconds, key=seconds.__getitem__)
    print(f"\nSeconds by the number of workers: {seconds}", flush=True)
    print_header(f"2,000 JPEGs through ResNet-18 on {setting.device}", "process", *PROCESS_COLUMNS)
    flags = ["-d", setting.device, "--batch-size", 32, "--preprocess", "imagenet", "--top", 5, "--no-values", "-q"]
    commands = {
        f"DataLoader, {workers} workers": loaders[workers],
        "mpsrun batch": [MPSRUN, "batch", model, folder, *flags],
    }
    compare_processes(commands, setting.rounds)


def items(setting: Setting) -> None:
    model, commands = setting.folder / "small.pt", {}
    torch.jit.trace(nn.Linear(8, 2), torch.ones(1, 8)).save(model)
    for count in [10_000, 100_000]:
        records = setting.folder / f"{count}.jsonl"
        records.write_text("".join(json.dumps({"id": i, "inputs": {"input": [[i] * 8]}}) + "\n" for i in range(count)))
        commands[f"{count:,}"] = [MPSRUN, "batch", model, records, "-d", "cpu", "-q"]
    print_header("batch over small items on the CPU", "items", *PROCESS_COLUMNS)
    compare_processes(commands, 1)


def growth(setting: Setting) -> None:
    for count in [50, 500]:
        (setting.folder / str(count)).mkdir()
        for i in range(count):
            model = nn.Sequential(nn.Linear(8 + i, 16), nn.ReLU(), nn.Linear(16, 2))
            torch.jit.trace(model, torch.ones(1, 8 + i)).save(setting.folder / str(count) / f"{i}.pt")
    print_header("test over small models on the CPU", "models", *PROCESS_COLUMNS)
    compare_processes({n: [MPSRUN, "test", setting.folder / n, "-d", "cpu"] for n in ["50", "500"]}, 1)

    commands, inputs = {}, setting.folder / "inputs.npz"
    np.savez(inputs, torch.ones(1, 8))
    for count in [1000, 10_000]:
        path = setting.folder / f"deep{count}.pt"
        layers = (layer for _ in range(count // 2) for layer in (nn.Linear(8, 8), nn.ReLU(inplace=True)))
        torch.jit.trace(nn.Sequential(*layers), torch.ones(1, 8), check_trace=False).save(path)
        commands[f"{count:,}"] = [MPSRUN, path, "-d", "mps-emulated", "--iterations", 3, "--warmup", 1]
        commands[f"{count:,}, one call in Python"] = [*PEER, "once", path, inputs]
    print_header("run over a deep graph on the emulator", "operators", *PROCESS_COLUMNS)
    compare_processes(commands, 1)


PARTS = {part.__name__: part for part in [latency, throughput, operators, cpu, startup, large, photos, items, growth]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(PARTS)}")
    parser.add_argument("--device", choices=["mps", "cuda", "cpu"], required=True)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"unknown part: {', '.join(unknown)}")
    report = report_of(SCRIPTS.parent / "models" / "digits.pt", "-d", arguments.device, "--once")
    machine = report["machine"]
    print(f"{report['device']['name']}; {machine['chip']}, {machine['threads']} threads; torch {report['libtorch']}")
    warnings.simplefilter("ignore")
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            PARTS[name](Setting(arguments.device, arguments.rounds, Path(folder)))


if __name__ == "__main__":
    main()

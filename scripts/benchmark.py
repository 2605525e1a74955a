"""Measure mpsrun beside its peers, in one run, at PyTorch's default float32 settings.

    .deps/bin/python -m pip install -r scripts/requirements-benchmark.txt
    .deps/bin/python scripts/benchmark.py --device mps [PART...]

The models have random weights, except in the part `sentences`. Peers take turns. A time is the median over the
rounds, and a ratio is taken within each round. The output is Markdown.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchscript
from benchmark_calls import MODES, MPSRUN, Contest, Times, export, save_pt2, time_models
from benchmark_decoders import FAMILIES, export_step, language_model
from benchmark_memory import peak_unmapped_bytes, save_blocks
from benchmark_models import MODELS, ON_THE_CPU, TRANSFORMERS, TWELVE
from PIL import Image
from torch import nn

SCRIPTS = Path(__file__).parent
PEER = [sys.executable, str(SCRIPTS / "benchmark_peer.py")]


@dataclass
class Setting:
    device: str
    rounds: int
    folder: Path
    models: list[str]  # In place of a part's own, if there are any.
    formats: list[str]
    jobs: int


def report_of(*flags: Any) -> Any:
    return json.loads(subprocess.run([MPSRUN, *map(str, flags), "--json"], check=True, stdout=subprocess.PIPE).stdout)


def with_spread(values: Any) -> str:
    return f"{np.median(values):.3g} ({np.min(values):.3g} to {np.max(values):.3g})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def print_header(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    print_row(*cells)
    print_row(*["---"] * len(cells))


def compare_calls(setting: Setting, names: list[str], batch: int, rivals: list[str], modes: list[str]) -> None:
    names = setting.models or names
    contest = Contest(setting.device, batch, rivals, modes, setting.formats, setting.rounds, setting.folder)
    results: list[Times] = []
    for name, future in zip(names, time_models(names, contest, setting.jobs), strict=True):
        if failure := future.exception():
            print(f"{name} failed: {failure!r}", file=sys.stderr)
            continue
        times = future.result()
        if not results:
            print_header(f"Batch {batch} on {setting.device}, in ms", "model", *times)
        print_row(name, *map(with_spread, times.values()))
        results.append(times)
    if len(results) < len(names):
        sys.exit("There is no mean, since a model failed.")
    for base in results[0]:
        logarithms = ([np.log(times[base] / times[peer]) for times in results] for peer in results[0])
        print_row(f"speed over {base}", *(with_spread(np.exp(np.mean(each, axis=0))) for each in logarithms))


def latency(setting: Setting) -> None:
    compare_calls(setting, TWELVE, 1, ["Python", "Python .pt2", "frozen", "torch.compile"], ["portable", "auto"])


def throughput(setting: Setting) -> None:
    compare_calls(setting, ["resnet50"], 64, ["Python"], ["auto"])


def cpu(setting: Setting) -> None:
    rivals = ["Python", "Python .pt2", "frozen", "ONNX Runtime"]
    compare_calls(replace(setting, device="cpu"), ON_THE_CPU, 1, rivals, ["auto"])


def kernels(setting: Setting) -> None:
    print_header(
        "Kernels in a call under MPS's rules", "model", "file", "general graph", "plan", "share", "seconds to plan"
    )
    shares = []
    for name in setting.models or TWELVE:
        traced = export(name, 1, "cpu", setting.folder)
        for subject in (save_pt2(traced) if suffix == ".pt2" else traced for suffix in setting.formats):
            plan = report_of("run", *subject.flags, "-d", "mps-emulated", "--iterations", 1)["optimization"]
            before, after = plan["kernels_before"], plan["kernels_after"]
            print_row(name, subject.path.suffix, before, after, after / before, plan["seconds"])
            shares += [after / before] if name in TRANSFORMERS else []
    if shares:
        print_row("transformers, geometric mean", "", "", "", statistics.geometric_mean(shares), "")


def mlx(setting: Setting) -> None:
    compare_calls(setting, TWELVE, 1, ["eager"], ["portable", "mlx"])


def primitives(setting: Setting) -> None:
    print_header(f"MLX's primitives in a call on {setting.device}", "model", "file", "regions", "primitives", "check")
    for name in setting.models or TWELVE:
        traced = export(name, 1, "cpu", setting.folder)
        for subject in (save_pt2(traced) if suffix == ".pt2" else traced for suffix in setting.formats):
            timing = ["--iterations", 1, "--warmup", 0]
            report = report_of("run", *subject.flags, "-d", setting.device, *MODES["mlx"], *timing)
            plan = report["optimization"]
            print_row(name, subject.path.suffix, plan["regions"], plan["kernels_after"], report["comparison"]["status"])


def decoders(setting: Setting) -> None:
    """One step with a cache of 1,024 that the model holds. The kernels are counted under MPS's rules."""
    columns = ["general graph", "plan", "share", "regions on MLX", "bytes to or from the host", "state bytes copied"]
    print_header(f"A step of a decoder of 12 layers; MLX on {setting.device}", "family", *columns)
    shares = []
    for family in FAMILIES:
        model = export_step(language_model(family, 12), 1024, True, setting.folder / f"{family}.pt2")
        timing = ["--iterations", 1, "--warmup", 0]
        plan = report_of("run", model, "-d", "mps-emulated", *timing)["optimization"]
        on_mlx = report_of("run", model, "-d", setting.device, *MODES["mlx"], *timing)["optimization"]
        before, after = plan["kernels_before"], plan["kernels_after"]
        moved = (max(plan[key], on_mlx[key]) for key in ["transferred_bytes", "copied_state_bytes"])
        print_row(family, before, after, after / before, on_mlx["regions"], *moved)
        shares.append(after / before)
    print_row("geometric mean", "", "", statistics.geometric_mean(shares), "", "", "")


def memory(setting: Setting) -> None:
    """On the emulator, whose device memory is the process's own, as a Mac's is."""
    items, lengths = setting.folder / "items.jsonl", [2, 3, 4]
    for length in lengths:
        np.save(setting.folder / f"{length}.npy", torch.randn(1, length, 1024))
    records = ({"inputs": {"x": str(setting.folder / f"{length}.npy")}} for length in lengths * 105)
    items.write_text("".join(json.dumps(record) + "\n" for record in records))
    timing = ["--iterations", 3, "--warmup", 1]
    commands = {"run": ["run", *timing], "batch with 3 plans": ["batch", items, "--no-values"]}
    print_header(
        "Peak memory that is not mapped, over the file's size", "file", "command", "engine", "float32", "float16"
    )
    for layers, suffix in [(6, ".pt2"), (6, ".pt"), (96, ".pt2")]:
        path = save_blocks(layers, 1024, setting.folder / f"blocks{suffix}")
        size = path.stat().st_size
        for (name, (command, *flags)), engine in itertools.product(commands.items(), ["libtorch", "mlx"]):
            if name == "run" or (suffix == ".pt2" and size < 1e9):
                words = [MPSRUN, command, path, *flags, "-d", "mps-emulated", "--engine", engine]
                peaks = (peak_unmapped_bytes([*words, *cast]) / size for cast in [[], ["--dtype", "float16"]])
                print_row(f"{suffix} of {size / 1e6:.0f} MB", name, engine, *peaks)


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
    for path in [save_pt2(subject).path, subject.path]:
        print_header(f"One inference of {path.name} on the CPU", "process", *PROCESS_COLUMNS)
        commands = {
            "Python": [*PEER, "once", path, path.with_suffix(".npz")],
            "mpsrun run --once": [MPSRUN, path, "-i", path.with_suffix(".npz"), "-d", "cpu", "--once"],
            "mpsrun --help": [MPSRUN, "--help"],
        }
        compare_processes(commands, 2 * setting.rounds)


def large(setting: Setting) -> None:
    print_header(f"run on {setting.device}, with its comparison", "file", *PROCESS_COLUMNS)
    commands = {}
    for layers, name in [(3, "small.pt"), (30, "large.pt"), (15, "large.pt2")]:
        path, example = setting.folder / name, (torch.ones(8, 4096),)
        model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(layers)))
        if path.suffix == ".pt2":
            torch.export.save(torch.export.export(model, example), path)
        else:
            torchscript.trace(model, example).save(path)
        flags = ["-d", setting.device, "--iterations", 3, "--warmup", 1]
        commands[f"{path.suffix} of {path.stat().st_size / 1e6:.0f} MB"] = [MPSRUN, path, *flags]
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


def sentences(setting: Setting) -> None:
    """The one part that downloads a model. Its sentences are random words, most of them few."""
    name, model = "sentence-transformers/all-MiniLM-L6-v2", setting.folder / "minilm.pt2"
    report_of("export", name, "-o", model, "-q")
    random, words = np.random.default_rng(0), (SCRIPTS.parent / "docs" / "batch.md").read_text().split()
    words = [word for word in words if word.isalpha()]
    commands = {}
    for count in [5000, 50_000]:
        lines = setting.folder / f"{count}.txt"
        lengths = random.lognormal(2.7, 0.6, count).astype(int) + 1
        lines.write_text("".join(" ".join(random.choice(words, length)) + "\n" for length in lengths))
        flags = ["-d", setting.device, "--lines", "--batch-size", 32, "--overwrite", "-q"]
        commands[count] = [MPSRUN, "batch", model, lines, *flags, "--results", lines.with_suffix(".npy")]
    peer = [*PEER, "sentences", name, setting.folder / "5000.txt", setting.device, setting.folder / "peer.npy"]
    print_header(f"5,000 sentences through MiniLM on {setting.device}", "process", *PROCESS_COLUMNS)
    compare_processes({"sentence-transformers": peer, "mpsrun batch": commands[5000]}, setting.rounds)
    compare_processes({"mpsrun batch, of 50,000": commands[50_000]}, 1)


def items(setting: Setting) -> None:
    model, commands = setting.folder / "small.pt", {}
    torchscript.trace(nn.Linear(8, 2), torch.ones(1, 8)).save(model)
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
            torchscript.trace(model, torch.ones(1, 8 + i)).save(setting.folder / str(count) / f"{i}.pt")
    print_header("test over small models on the CPU", "models", *PROCESS_COLUMNS)
    compare_processes({n: [MPSRUN, "test", setting.folder / n, "-d", "cpu"] for n in ["50", "500"]}, 1)

    commands, inputs = {}, setting.folder / "inputs.npz"
    np.savez(inputs, torch.ones(1, 8))
    for count in [1000, 10_000]:
        path = setting.folder / f"deep{count}.pt"
        layers = (layer for _ in range(count // 2) for layer in (nn.Linear(8, 8), nn.ReLU(inplace=True)))
        torchscript.trace(nn.Sequential(*layers), torch.ones(1, 8), check_trace=False).save(path)
        commands[f"{count:,}"] = [MPSRUN, path, "-d", "mps-emulated", "--iterations", 3, "--warmup", 1]
        commands[f"{count:,}, one call in Python"] = [*PEER, "once", path, inputs]
    print_header("run over a deep graph on the emulator", "operators", *PROCESS_COLUMNS)
    compare_processes(commands, 1)


CALL_PARTS = [latency, throughput, kernels, decoders, mlx, primitives, cpu]
PROCESS_PARTS = [startup, large, memory, photos, sentences, items, growth]
PARTS = {part.__name__: part for part in [*CALL_PARTS, *PROCESS_PARTS]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(PARTS)}")
    parser.add_argument("--device", choices=["mps", "cuda", "cpu"], required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model", action="append", default=[], choices=MODELS, help="in place of each part's own")
    parser.add_argument("--format", action="append", choices=[".pt", ".pt2"], help="default: both")
    parser.add_argument("--jobs", type=int, default=1, help="models to make ready at once; each takes several GB")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"unknown part: {', '.join(unknown)}")
    report = report_of(SCRIPTS.parent / "models" / "digits.pt", "-d", arguments.device, "--once")
    machine = report["machine"]
    print(f"{report['device']['name']}; {machine['chip']}, {machine['threads']} threads; torch {report['libtorch']}")
    warnings.simplefilter("ignore")
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            suffixes = arguments.format or [".pt", ".pt2"]
            setting = Setting(
                arguments.device, arguments.rounds, Path(folder), arguments.model, suffixes, arguments.jobs
            )
            PARTS[name](setting)


if __name__ == "__main__":
    main()

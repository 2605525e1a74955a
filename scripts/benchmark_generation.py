"""Generating text beside mlx-lm and transformers, in float16, with random weights in the shapes of real models."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers
from tiny_language_models import save_language_model

SCRIPTS = Path(__file__).parent
MPSRUN = str(SCRIPTS.parent / "build/bin/mpsrun")
SHORT, LONG, NEW_TOKENS = 32, 2048, 128

SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
)
SHAPES = {
    "SmolLM2-135M": ("llama", 576, 1536, 30, 9, 3, 64, 49152),
    "Qwen3-0.6B": ("qwen3", 1024, 3072, 28, 16, 8, 128, 151936),
    "Qwen3-4B": ("qwen3", 2560, 9728, 36, 32, 8, 128, 151936),
}


def text_of(length: int) -> str:
    """Each letter is a token."""
    return ("The owl hunts at night. " * length)[:length]


def save_checkpoint(name: str, folder: Path, device: str) -> None:
    family, *sizes = SHAPES[name]
    options = {"tie_word_embeddings": True, "max_position_embeddings": 8192, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(family, **dict(zip(SIZES, sizes, strict=True)), **options)
    config.rope_theta = config.rope_parameters["rope_theta"]  # mlx-lm looks for it there.
    with torch.device(device):
        save_language_model(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16), folder)


def exported_shape(name: str, folder: Path, device: str) -> Path:
    """The checkpoint's folder, with model.pt2 in it."""
    own = folder / name
    if not (own / "tokenizer.json").exists():
        save_checkpoint(name, own, device)
    if not (own / "model.pt2").exists():
        subprocess.run([MPSRUN, "export", own, "-o", own / "model.pt2", "-q"], check=True)
    return own


def bytes_of_cache(name: str, tokens: int) -> int:
    sizes: dict[str, Any] = dict(zip(SIZES, SHAPES[name][1:], strict=True))
    return int(2 * 2 * sizes["num_hidden_layers"] * sizes["num_key_value_heads"] * sizes["head_dim"] * tokens)


class Server:
    """A process that stays loaded, so that the sides can take turns."""

    def __init__(self, command: list[Any], processes: ExitStack) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process: Any = processes.enter_context(subprocess.Popen(list(map(str, command)), **pipes))

    def generate(self, length: int) -> dict[str, float]:
        return self.ask({"text": text_of(length)})

    def ask(self, record: dict[str, Any]) -> dict[str, float]:
        print(json.dumps(record), file=self.process.stdin, flush=True)
        line = json.loads(self.process.stdout.readline())
        if "error" in line:
            raise RuntimeError(line["error"])
        return dict(line["generation"])


def show_ratio(what: str, ours: list[float], theirs: list[float], unit: str) -> None:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"  {what}: {spread}; {median(ours):.4g} against {median(theirs):.4g} {unit}", flush=True)


def peer_command(peer: str, folder: Path, device: str, count: int) -> list[Any]:
    return [sys.executable, SCRIPTS / "generation_peers.py", peer, folder, device, str(count)]


def measure_speed(folder: Path, device: str, rounds: int) -> None:
    ours = [MPSRUN, "batch", folder / "model.pt2", "-", "-q", "-d", device, "--max-new-tokens", NEW_TOKENS]
    commands = {"mlx": [*ours, "--engine", "mlx"], "libtorch": [*ours, "--engine", "libtorch", "--portable"]}
    commands |= {peer: peer_command(peer, folder, device, NEW_TOKENS) for peer in ("mlx-lm", "transformers")}
    results: dict[tuple[str, int], list[dict[str, float]]] = {}
    with ExitStack() as processes, ThreadPoolExecutor() as threads:
        servers = {side: Server(command, processes) for side, command in commands.items()}
        turns = [*((side, SHORT) for side in servers), ("mlx", LONG), ("mlx-lm", LONG)]
        # Each compiles its kernels first.
        list(
            threads.map(lambda own: [servers[side].generate(length) for side, length in turns if side == own], servers)
        )
        for _ in range(rounds):
            for side, length in turns:
                results.setdefault((side, length), []).append(servers[side].generate(length))

    def rates(side: str, length: int) -> list[float]:
        return [result["tokens_per_second"] for result in results[side, length]]

    def prefill_rates(side: str) -> list[float]:
        return [1000 * LONG / result["first_token_ms"] for result in results[side, LONG]]

    show_ratio("decoding on MLX, over mlx-lm", rates("mlx", SHORT), rates("mlx-lm", SHORT), "tokens/s")
    show_ratio(f"the same after {LONG} tokens", rates("mlx", LONG), rates("mlx-lm", LONG), "tokens/s")
    show_ratio(
        "decoding on libtorch, over transformers", rates("libtorch", SHORT), rates("transformers", SHORT), "tokens/s"
    )
    show_ratio("prefill on MLX, over mlx-lm", prefill_rates("mlx"), prefill_rates("mlx-lm"), "tokens/s")


def run_once(folder: Path, device: str, length: int, count: int, engine: str = "mlx") -> dict[str, Any]:
    flags = ["--engine", engine, "--once", "--json", "--text", text_of(length), "--max-new-tokens", str(count)]
    return dict(json.loads(subprocess.check_output([MPSRUN, folder / "model.pt2", "-d", device, *flags])))


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure_start(folder: Path, device: str, rounds: int) -> None:
    line = json.dumps({"text": text_of(SHORT)}).encode()
    script: Callable[[], object] = partial(
        subprocess.check_output, peer_command("transformers", folder, device, 1), input=line
    )
    sides: list[Callable[[], object]] = [
        partial(run_once, folder, device, SHORT, 1, engine) for engine in ("mlx", "libtorch")
    ]
    mlx, libtorch, theirs = zip(*([seconds_of(work) for work in [*sides, script]] for _ in range(rounds)), strict=True)
    show_ratio("a process up to its first token on MLX, over a transformers script", list(mlx), list(theirs), "s")
    show_ratio("the same on libtorch", list(libtorch), list(theirs), "s")


def measure_memory(name: str, folder: Path, device: str, rounds: int) -> None:
    weights = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    for length in (SHORT, LONG):
        runs = [run_once(folder, device, length, NEW_TOKENS)["generation"] for _ in range(rounds)]
        peaks = [run["peak_device_bytes"] / 1e6 for run in runs]
        needed = (weights + bytes_of_cache(name, length + NEW_TOKENS)) / 1e6
        show_ratio(f"MLX's peak memory after {length} tokens, over weights and cache", peaks, [needed] * rounds, "MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the models")
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument(
        "--parts", nargs="*", choices=["speed", "memory", "start"], default=["speed", "memory", "start"]
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "mps")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.environ.update(MLX_USE_CUDA_GRAPHS="0", HF_HUB_DISABLE_PROGRESS_BARS="1")
    for name in options.models:
        folder = exported_shape(name, options.folder, options.device)
        print(name, flush=True)
        if "speed" in options.parts:
            measure_speed(folder, options.device, options.rounds)
        if "memory" in options.parts:
            measure_memory(name, folder, options.device, options.rounds)
        if "start" in options.parts:
            measure_start(folder, options.device, options.rounds)


if __name__ == "__main__":
    main()

"""Weights in 8 and 4 bits: the size, memory and cost of real models, and quality and speed beside mlx-lm's."""

import argparse
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from benchmark_generation import (
    MPSRUN,
    NEW_TOKENS,
    SHAPES,
    SHORT,
    Server,
    bytes_of_cache,
    exported_shape,
    peer_command,
    show_ratio,
    text_of,
)
from benchmark_memory import peak_unmapped_bytes, save_blocks
from generation_peers import model_of_mlx_lm
from huggingface_hub import snapshot_download

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = [SMOL, "sentence-transformers/all-MiniLM-L6-v2", "openai/whisper-tiny"]
SCHEMES = ["int8", "int4"]
TEXTS = [" ".join(topics[name].split()[:170]) for name in ("objects", "exceptions", "debugger")]


def report_of(*arguments: Any) -> dict[str, Any]:
    return dict(json.loads(subprocess.check_output([MPSRUN, *map(str, arguments), "--json", "-q"])))


def exported(name: str, folder: Path, scheme: str = "") -> Path:
    path = folder / f"{Path(name).name}{scheme}.pt2"
    if not path.exists():
        report_of("export", name, "-o", path, *(["--quantize", scheme] if scheme else []))
    return path


def measure_files(folder: Path) -> None:
    def peak(path: Path, engine: str, *flags: Any) -> int:
        return peak_unmapped_bytes([MPSRUN, path, "-d", "mps-emulated", "--engine", engine, "--once", *flags])

    tiny = save_blocks(1, 64, folder / "tiny.pt2")
    for name in MODELS:
        flags = ["--text", "Hello", "--raw", "--max-new-tokens", 2] if name == SMOL else []
        for scheme in ["", *SCHEMES]:
            path = exported(name, folder, scheme)
            cost = report_of("inspect", path).get("quantization", {}).get("cost", "")
            print(f"{name} {scheme}: {path.stat().st_size / 1e6:.1f} MB {cost}")
            for engine in ("libtorch", "mlx"):
                growth = peak(path, engine, *flags) - peak(tiny, engine)
                print(f"  peak memory on {engine}, beyond a tiny model's: {growth / 1e6:.0f} MB", flush=True)


def divergences_of_mlx_lm(checkpoint: str, lengths: list[int]) -> list[float]:
    import mlx.core as mx
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{checkpoint}/tokenizer.json")
    texts = [tokenizer.encode(text).ids[:length] for text, length in zip(TEXTS, lengths, strict=True)]

    def predictions(*, quantized: bool) -> list[torch.Tensor]:
        model = model_of_mlx_lm(checkpoint, quantized=quantized)
        model.set_dtype(mx.float32)
        logits = (model(mx.array([ids]))[0] for ids in texts)
        return [torch.tensor(np.array(each)).log_softmax(-1) for each in logits]

    pairs = zip(predictions(quantized=False), predictions(quantized=True), strict=True)
    return [(before.exp() * (before - after)).sum(-1).mean().item() for before, after in pairs]


def measure_quality(folder: Path) -> None:
    def show(side: str, divergences: list[float]) -> None:
        print(f"SmolLM2's KL divergence, {side}:", ", ".join(f"{value:.3g}" for value in divergences), flush=True)

    call = [exported(SMOL, folder), "-d", "cpu", "--once", "--raw", "--max-new-tokens", 1]
    for scheme in SCHEMES:
        costs = [report_of(*call, "--quantize", scheme, "--text", text)["quantization"]["cost"] for text in TEXTS]
        show(scheme, [cost["kl_divergence"] for cost in costs])
    lengths = [cost["tokens"] for cost in costs]
    checkpoint = snapshot_download(SMOL, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"])
    show(f"mlx-lm, on the same {lengths} tokens", divergences_of_mlx_lm(checkpoint, lengths))


def measure_speed(name: str, folder: Path, device: str, rounds: int) -> None:
    flags = ["-d", device, "--engine", "mlx", "--max-new-tokens", NEW_TOKENS, "--quantize", "int4"]
    commands = [
        [MPSRUN, "batch", folder / "model.pt2", "-", "-q", *flags],
        peer_command("mlx-lm-int4", folder, device, NEW_TOKENS),
    ]
    with ExitStack() as processes, ThreadPoolExecutor() as threads:
        servers = [Server(command, processes) for command in commands]
        # Each compiles its kernels first.
        list(threads.map(lambda server: server.generate(SHORT), servers))
        turns = [[server.generate(SHORT)["tokens_per_second"] for server in servers] for _ in range(rounds)]
    ours, theirs = map(list, zip(*turns, strict=True))
    show_ratio(f"{name} in 4 bits, decoding on MLX, over mlx-lm", ours, theirs, "tokens/s")
    report = report_of(folder / "model.pt2", *flags, "--once", "--text", text_of(SHORT))
    weights = report["quantization"]["bytes_after"]
    share = (report["generation"]["peak_device_bytes"] - bytes_of_cache(name, SHORT + NEW_TOKENS)) / weights
    print(f"  MLX's peak memory beside the cache, over {weights / 1e9:.2f} GB of weights: {share:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the models")
    parts = ["files", "quality", "speed"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--shape", choices=SHAPES, default="Qwen3-4B", help="of the model that is timed")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "mps")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.environ.update(MLX_USE_CUDA_GRAPHS="0", HF_HUB_DISABLE_PROGRESS_BARS="1")
    options.folder.mkdir(exist_ok=True)
    if "files" in options.parts:
        measure_files(options.folder)
    if "quality" in options.parts:
        measure_quality(options.folder)
    if "speed" in options.parts:
        checkpoint = exported_shape(options.shape, options.folder, options.device)
        measure_speed(options.shape, checkpoint, options.device, options.rounds)


if __name__ == "__main__":
    main()

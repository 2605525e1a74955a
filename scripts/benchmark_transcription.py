"""Whisper beside transformers and faster-whisper, on a recording of one channel of 16 bits at 16 kHz."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from benchmark_generation import MPSRUN, SCRIPTS, Server, seconds_of, show_ratio

PRETRAINED = "openai/whisper-tiny"
TOKENS_IN_WINDOW = 100

# Width, heads, and the layers of the encoder and the decoder. These get random weights, in float16.
SHAPES = {"small": (768, 12, 12, 12), "large-turbo": (1280, 20, 32, 4)}


def save_pretrained(folder: Path) -> None:
    for kind in (transformers.AutoProcessor, transformers.WhisperForConditionalGeneration):
        kind.from_pretrained(PRETRAINED).save_pretrained(folder)


def save_random(name: str, folder: Path, device: str) -> None:
    """It has the tiny model's tokens. Each window gets the same number of them, and no time stamp but its first."""
    tiny = folder.with_name("tiny")
    width, heads, encoder_layers, decoder_layers = SHAPES[name]
    sizes = {"d_model": width, "encoder_layers": encoder_layers, "decoder_layers": decoder_layers}
    for part in ("encoder", "decoder"):
        sizes |= {f"{part}_attention_heads": heads, f"{part}_ffn_dim": 4 * width}
    config = transformers.AutoConfig.from_pretrained(tiny, **sizes)
    with torch.device(device):
        model = transformers.AutoModelForSpeechSeq2Seq.from_config(config, dtype=torch.float16)
    settings = model.generation_config = transformers.GenerationConfig.from_pretrained(tiny)
    settings.suppress_tokens = [settings.eos_token_id, *range(settings.no_timestamps_token_id + 2, config.vocab_size)]
    settings.max_new_tokens = TOKENS_IN_WINDOW
    model.save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained(tiny).save_pretrained(folder)


def peer_command(peer: str, folder: Path, device: str) -> list[Any]:
    return [sys.executable, SCRIPTS / "transcription_peers.py", peer, folder, device]


def measure_speed(folder: Path, recording: Path, options: argparse.Namespace) -> None:
    ours = [MPSRUN, "batch", folder / "model.pt2", "-", "-q", "-d", options.device, "--raw", "--portable", "--engine"]
    commands = {engine: [*ours, engine] for engine in options.engines}
    commands["transformers"] = peer_command("transformers", folder, options.device)
    record = {"inputs": {"audio": str(recording)}}
    with ExitStack() as processes, ThreadPoolExecutor() as threads:
        servers = {side: Server(command, processes) for side, command in commands.items()}
        list(threads.map(lambda server: server.ask(record), servers.values()))  # Each compiles its kernels first.
        rounds = [{side: server.ask(record) for side, server in servers.items()} for _ in range(options.rounds)]

    def figures(side: str, key: str) -> list[float]:
        return [results[side][key] for results in rounds]

    for engine in options.engines:
        for what, key, unit in [
            ("decoding", "tokens_per_second", "tokens/s"),
            ("the time for all of it", "transcription_ms", "ms"),
            ("the number of tokens", "new_tokens", "tokens"),
        ]:
            show_ratio(
                f"{what} on {engine}, over transformers", figures(engine, key), figures("transformers", key), unit
            )


def measure_process(folder: Path, recording: Path, options: argparse.Namespace) -> None:
    if not (folder / "ctranslate2").exists():
        from ctranslate2.converters import TransformersConverter

        TransformersConverter(str(folder), copy_files=["tokenizer.json"]).convert(str(folder / "ctranslate2"))
    ours = [MPSRUN, folder / "model.pt2", "-i", recording, "-d", options.device, "-o", "-"]
    commands = {"mpsrun": ours, "mpsrun --once": [*ours, "--once"]}
    commands |= {peer: peer_command(peer, folder, options.device) for peer in ("faster-whisper", "transformers")}
    run = partial(subprocess.check_output, input=json.dumps({"inputs": {"audio": str(recording)}}).encode())
    rounds = [{side: seconds_of(partial(run, line)) for side, line in commands.items()} for _ in range(options.rounds)]
    script = [times.pop("transformers") for times in rounds]
    for side in rounds[0]:
        show_ratio(f"a process of {side}, over a transformers script", [times[side] for times in rounds], script, "s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the models")
    parser.add_argument("recording", type=Path)
    parser.add_argument("--models", nargs="+", choices=["tiny", *SHAPES], default=["tiny", *SHAPES])
    parser.add_argument("--parts", nargs="*", choices=["speed", "process"], default=["speed"])
    parser.add_argument("--engines", nargs="+", default=["libtorch", "mlx"])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "mps")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.environ.update(MLX_USE_CUDA_GRAPHS="0", HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    if not (options.folder / "tiny").exists():
        save_pretrained(options.folder / "tiny")
    for name in options.models:
        folder = options.folder / name
        if not folder.exists():
            save_random(name, folder, options.device)
        if not (folder / "model.pt2").exists():
            subprocess.run([MPSRUN, "export", folder, "-o", folder / "model.pt2", "-q"], check=True)
        print(name, flush=True)
        if "speed" in options.parts:
            measure_speed(folder, options.recording, options)
        if "process" in options.parts:
            measure_process(folder, options.recording, options)


if __name__ == "__main__":
    main()

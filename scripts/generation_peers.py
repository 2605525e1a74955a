"""The peers of benchmark_generation.py: generation_peers.py transformers|mlx-lm|mlx-lm-int4 FOLDER DEVICE NEW_TOKENS

Each answers a line such as {"text": "..."} as `mpsrun batch` does, with its speed.
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

# From a text to the time of each new token.
Generate = Callable[[str], list[float]]


class Stopwatch:
    """As a streamer, it gets the prompt first."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: Any) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        del self.times[0]


def with_transformers(folder: str, device: str, count: int) -> Generate:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
    model.to(device)

    def generate(text: str) -> list[float]:
        watch = Stopwatch()
        model.generate(**tokenizer(text, return_tensors="pt").to(device), max_new_tokens=count, streamer=watch)
        return watch.times

    return generate


def model_of_mlx_lm(folder: str, *, quantized: bool) -> Any:
    """Its default is 4 bits in groups of 64."""
    import mlx.core as mx
    from mlx_lm.utils import load_model, quantize_model

    model, config = load_model(Path(folder))
    if quantized:
        with redirect_stdout(sys.stderr):
            model, _ = quantize_model(model, config, group_size=None, bits=None)
        mx.eval(model.parameters())
    return model


def with_mlx_lm(folder: str, _device: str, count: int, *, quantized: bool = False) -> Generate:
    import mlx.core as mx
    from mlx_lm.generate import generate_step
    from tokenizers import Tokenizer

    model = model_of_mlx_lm(folder, quantized=quantized)
    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    return lambda text: [
        time.perf_counter() for _ in generate_step(mx.array(tokenizer.encode(text).ids), model, max_tokens=count)
    ]


def main() -> None:
    peer, folder, device, count = sys.argv[1:]
    peers: dict[str, Callable[[str, str, int], Generate]] = {
        "transformers": with_transformers,
        "mlx-lm": with_mlx_lm,
        "mlx-lm-int4": partial(with_mlx_lm, quantized=True),
    }
    generate = peers[peer](folder, device, int(count))
    for line in sys.stdin:
        start = time.perf_counter()
        times = generate(json.loads(line)["text"])
        rate = (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else None
        print(
            json.dumps({"generation": {"first_token_ms": 1000 * (times[0] - start), "tokens_per_second": rate}}),
            flush=True,
        )


if __name__ == "__main__":
    main()

"""The peers of benchmark_transcription.py: transcription_peers.py transformers|faster-whisper FOLDER DEVICE

Each answers a line such as {"inputs": {"audio": "a.wav"}} as `mpsrun batch` does, with its speed.
"""

import json
import sys
import time
import wave
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

Transcribe = Callable[[Any], dict[str, Any]]


class Stopwatch:
    """As a processor of logits, it is called once for each token."""

    def __init__(self) -> None:
        self.calls: list[tuple[int, float]] = []

    def __call__(self, ids: Any, scores: Any) -> Any:
        self.calls.append((ids.size(1), time.perf_counter()))
        return scores

    def tokens_per_second(self) -> float:
        """Without each window's first token, which waits for the encoder."""
        steps = [end - start for (before, start), (after, end) in pairwise(self.calls) if after > before]
        return len(steps) / sum(steps)


def with_transformers(folder: str, device: str) -> Transcribe:
    import transformers

    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model: Any = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype="auto")
    model.to(device)

    def transcribe(samples: Any) -> dict[str, Any]:
        whole = {"truncation": False, "padding": "longest"} if len(samples) > extractor.n_samples else {}
        features = extractor(samples, sampling_rate=16000, return_tensors="pt", **whole)["input_features"]
        start, watch = time.perf_counter(), Stopwatch()
        ids = model.generate(features.to(device, model.dtype), return_timestamps=True, logits_processor=[watch])
        tokenizer.decode(ids[0].tolist(), skip_special_tokens=True)
        speed = {"transcription_ms": 1000 * (time.perf_counter() - start), "new_tokens": len(watch.calls)}
        return speed | {"tokens_per_second": watch.tokens_per_second()}

    return transcribe


def with_faster_whisper(folder: str, device: str) -> Transcribe:
    from faster_whisper import WhisperModel

    model = WhisperModel(f"{folder}/ctranslate2", device, compute_type="float32")

    def transcribe(samples: Any) -> dict[str, Any]:
        segments, _ = model.transcribe(samples, beam_size=1, temperature=0, condition_on_previous_text=False)
        return {"new_tokens": sum(len(segment.tokens) for segment in segments)}

    return transcribe


def main() -> None:
    peer, folder, device = sys.argv[1:]
    transcribe = {"transformers": with_transformers, "faster-whisper": with_faster_whisper}[peer](folder, device)
    for line in sys.stdin:
        with wave.open(json.loads(line)["inputs"]["audio"]) as recording:
            samples = np.frombuffer(recording.readframes(recording.getnframes()), np.int16) / np.float32(32768)
        print(json.dumps({"generation": transcribe(samples)}), flush=True)


if __name__ == "__main__":
    main()

"""Recordings of speech, and what transformers makes of them."""

import shutil
import subprocess

import pytest
import soundfile
import torch

ENGLISH = (
    "The committee met on Tuesday morning to discuss the new library. Several members asked about the cost of the "
    "building. After lunch they walked to the river and looked at the place. A small boat passed under the bridge. "
)
GERMAN = (
    "Guten Morgen, meine Damen und Herren. Heute sprechen wir über das Wetter in Deutschland. Im Norden regnet es den "
    "ganzen Tag, und im Süden scheint die Sonne. Die Kinder spielen im Garten. "
)


def require_program(name):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")


def ffmpeg(*arguments):
    require_program("ffmpeg")
    return subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True, capture_output=True).stdout


def spoken(text, name, voice="en"):
    """At 16 kHz, so that no resampler stands between mpsrun and transformers."""
    require_program("espeak-ng")
    subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", f"{name}.spoken", text], check=True)
    ffmpeg("-i", f"{name}.spoken", "-ar", 16000, name)
    return name


def own_transcript(name, path, **settings):
    """As mpsrun's answer has it, from transformers' long-form decoding."""
    from transformers import AutoFeatureExtractor, AutoTokenizer, WhisperForConditionalGeneration

    samples, rate = soundfile.read(path, dtype="float32")
    extractor, tokenizer = AutoFeatureExtractor.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    whole = {"truncation": False, "padding": "longest"} if len(samples) > extractor.n_samples else {}
    features = extractor(samples, sampling_rate=rate, return_tensors="pt", **whole)["input_features"]
    model = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    result = model.generate(features, return_timestamps=True, return_segments=True, **settings)

    def text_of(tokens):
        words = tokens[tokens <= model.generation_config.no_timestamps_token_id]
        return tokenizer.decode(words, skip_special_tokens=True).strip(" \t\r\n")

    cues = [
        {"start": round(float(part["start"]), 2), "end": round(float(part["end"]), 2), "text": text_of(part["tokens"])}
        for part in result["segments"][0]
    ]
    tokens = result["sequences"][0]
    return {"text": text_of(tokens), "token_ids": tokens.tolist(), "cues": [cue for cue in cues if cue["text"]]}


def transcript_in(report):
    return {key: report["answer"][key] for key in ("text", "token_ids", "cues")}

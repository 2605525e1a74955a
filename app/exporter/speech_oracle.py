"""Holds an export that takes recordings against transformers' pipeline."""

import random
import wave
from functools import partial
from pathlib import Path
from typing import Any

import torch
from agreement import Reference
from binary import Mpsrun, outputs_in
from oracle import Oracle, classes_in, classes_of_pipeline
from subject import Subject, require
from torch import Tensor, nn

SECONDS = {"a short recording": 0.21, "a longer recording": 3.3}
FULL_SCALE = 32768


def made_up_speech(seconds: float, rate: int) -> Tensor:
    """Syllables of a gliding vowel, over noise and a little off zero. In 16 bits."""
    time = torch.arange(int(seconds * rate)) / rate
    phase = 2 * torch.pi * (130 * time + 2 * torch.sin(6 * time))
    vowel = torch.stack([torch.sin(k * phase) / (1 + abs(k - 5)) for k in range(1, 20)]).sum(0)
    signal = 0.08 * vowel * torch.sin(9 * time).clamp(min=0) + 0.01 * torch.randn(len(time)) + 0.02
    return (signal * FULL_SCALE).short()


def write_recording(path: Path, samples: Tensor, rate: int) -> str:
    with wave.open(str(path), "wb") as recording:
        recording.setparams((1, 2, rate, 0, "NONE", ""))
        recording.writeframes(samples.numpy().tobytes())
    return str(path)


def made_up_recordings(
    seconds: dict[str, float], rate: int, mpsrun: Mpsrun
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """With the records that name their files."""
    recordings = {name: made_up_speech(length, rate) for name, length in seconds.items()}
    return recordings, {
        name: {"inputs": {"samples": write_recording(mpsrun.scratch / f"{name}.wav", samples, rate)}}
        for name, samples in recordings.items()
    }


class SoundOracle(Oracle):
    name = "transformers' pipeline"

    def __init__(self, model: Any, extractor: Any) -> None:
        self.model, self.rate = model, extractor.sampling_rate
        self.pipeline = require("transformers").AudioClassificationPipeline(
            model=model, feature_extractor=extractor, device="cpu"
        )

    def classes(self, samples: Tensor) -> tuple[list[str], Tensor]:
        return classes_of_pipeline(self.pipeline((samples / FULL_SCALE).numpy(), top_k=self.model.config.num_labels))

    def scores(self, samples: Tensor) -> list[Tensor]:
        return [self.classes(samples)[1]]

    def compare(self, subject: Subject, mpsrun: Mpsrun) -> None:
        most = subject.preprocessing.get("max-samples")
        seconds = SECONDS | ({"a recording past its limit": most / self.rate + 1} if most else {})
        recordings, records = made_up_recordings(seconds, self.rate, mpsrun)
        for name, line in mpsrun.batch(records, "--top", len(subject.labels)).items():
            labels, scores = classes_in(line)
            self.require_equal(labels, self.classes(recordings[name])[0], name)
            self.require_none(
                Reference(self.model, partial(self.scores, recordings[name]), rtol=1e-4).difference([scores]), name
            )


class Tokens(nn.Module):
    """Each sample of its recording is the index of a frame's token."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, samples: Tensor) -> Tensor:
        return ((samples * FULL_SCALE).round().unsqueeze(2) == torch.arange(self.count)).float()


class SpeechOracle(Oracle):
    name = "transformers' pipeline"

    def __init__(self, model: Any, extractor: Any, tokenizer: Any) -> None:
        self.model, self.rate = model, extractor.sampling_rate
        self.pipeline = require("transformers").AutomaticSpeechRecognitionPipeline(
            model=model, feature_extractor=extractor, tokenizer=tokenizer, device="cpu"
        )

    def logits(self, samples: Tensor) -> list[Tensor]:
        """Those behind the pipeline's text."""
        caught: list[Tensor] = []
        with self.model.register_forward_hook(lambda _model, _inputs, result: caught.append(result.logits)):
            self.pipeline((samples / FULL_SCALE).numpy())
        return caught

    def text(self, tokens: Tensor) -> str:
        return str(self.pipeline.postprocess([{"tokens": tokens.reshape(1, -1).long()}])["text"])

    def compare(self, subject: Subject, mpsrun: Mpsrun) -> None:
        recordings, records = made_up_recordings(SECONDS, self.rate, mpsrun)
        for name, line in mpsrun.batch(records).items():
            reference = Reference(self.model, partial(self.logits, recordings[name]), rtol=1e-4)
            self.require_none(reference.difference(outputs_in(line)), name)
            self.require_equal(line["answer"]["text"], self.text(outputs_in(line)[0].argmax(2)), name)
        self.compare_spelling(subject, mpsrun)

    def compare_spelling(self, subject: Subject, mpsrun: Mpsrun) -> None:
        """A trained model hears few tokens in made-up speech, so these frames are chosen."""
        labels, chance = subject.labels, random.Random(0)
        between = [
            subject.task["blank"],
            *(i for i, label in enumerate(labels) if label == subject.task["word_delimiter"]),
        ]
        indices = range(min(len(labels), FULL_SCALE))
        chosen = chance.sample(indices, min(len(indices), 200)) * 3
        tokens = torch.tensor([i for token in chosen for i in chance.choices([token, token, *between], k=3)])
        path = write_recording(mpsrun.scratch / "tokens.wav", tokens.short(), self.rate)
        probe = mpsrun.with_probe(Tokens(len(labels)), torch.zeros(1, 9), subject.extra_files())
        ((name, line),) = probe.batch({"frames with all kinds of tokens": {"inputs": {"samples": path}}}).items()
        found, right = line["answer"]["text"], self.text(tokens)
        start = max(
            next((i for i, pair in enumerate(zip(found, right, strict=False)) if pair[0] != pair[1]), 0) - 10, 0
        )
        self.require_equal(found[start:], right[start:], name)

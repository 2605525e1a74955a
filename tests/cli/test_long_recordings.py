"""A CTC model takes a recording of any length, and its transcript has cues."""

import json
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from batching import batch
from harness import DEVICE, MPSRUN, invoke, mpsrun, peak_bytes, run
from speaking import ffmpeg
from torch import nn

RATE, FRAME = 1000, 20
TOKENS = ["<pad>", "|", *"abcdefghijklmnopqrstuvwxyz", "-->", "<b>", ".\n\n.", "&", "{\\an8}"]


class Speller(nn.Module):
    """A frame's level is its token's index. Like a real model, it is wrong near the ends of what it gets."""

    def __init__(self, unsure_frames=3):
        super().__init__()
        self.unsure_frames = unsure_frames

    def forward(self, samples):
        levels = samples.unfold(1, FRAME, FRAME).mean(2) * 100
        places = torch.arange(levels.size(1))
        is_unsure = (places < self.unsure_frames) | (places >= levels.size(1) - self.unsure_frames)
        return -(levels.masked_fill(is_unsure, 0).unsqueeze(2) - torch.arange(len(TOKENS))).abs()


def saved(name="model.pt2", samples=None, tokens=TOKENS):
    sizes = None if samples else [{1: torch.export.Dim.AUTO}]
    extras = {"task.json": {"task": "transcribe"}, "labels.json": tokens, "preprocess.json": {"sample-rate": RATE}}
    program = torch.export.export(Speller(), (torch.zeros(1, samples or 999),), dynamic_shapes=sizes)
    torch.export.save(program, name, extra_files={key: json.dumps(value) for key, value in extras.items()})
    return name


def recording(tokens, name="a.wav"):
    """Each token takes a frame, and is followed by a blank one. A number is a pause of so many frames."""
    frames = [0] * 5
    for token in tokens:
        frames += [0] * token if isinstance(token, int) else [TOKENS.index(token.replace(" ", "|")), 0]
    soundfile.write(name, np.repeat([*frames, 0, 0, 0, 0], FRAME) / 100, RATE, "FLOAT")
    return name


def words(count):
    chance = np.random.default_rng(0)
    return " ".join("".join(chance.choice(TOKENS[2:28], chance.integers(1, 9))) for _ in range(count))


@pytest.mark.parametrize("samples", [None, 7000])
@pytest.mark.parametrize("count", [9, 400])
def test_no_word_is_lost_at_a_cut(samples, count):
    model, text = saved(samples=samples), words(count)
    result = run(model, "-i", recording(text))
    (line,) = batch(model, "a.wav").report["results"]
    assert result.report["answer"] == line["answer"]
    assert line["answer"]["text"] == text == " ".join(cue["text"] for cue in line["answer"]["cues"])
    assert max(len(cue["text"]) for cue in line["answer"]["cues"]) <= 84
    assert line["answer"]["cues"][-1]["end"] == pytest.approx((4 + 2 * len(text)) * FRAME / RATE)


def test_saved_outputs_are_those_of_the_whole_recording():
    model, name = saved(), recording(words(400))
    wanted = Speller()(torch.from_numpy(soundfile.read(name, dtype="float32")[0]).unsqueeze(0))
    answer = run(model, "-i", name, "-o", "all.json").report["answer"]
    file = json.loads(Path("all.json").read_text())
    assert file["answer"] == answer
    np.testing.assert_allclose(file["outputs"][0]["values"], wanted, atol=1e-4)
    run(model, "-i", name, "--expect", "all.json")
    run(model, "-i", recording(words(400)[:-1] + "z", "other.wav"), "--expect", "all.json", code=1)
    (line,) = batch(model, name, "--output-dir", "out").report["results"]
    np.testing.assert_allclose(np.load(line["outputs"][0]["file"]), wanted, atol=1e-4)


def test_a_pause_ends_a_cue():
    cues = run(saved(), "-i", recording([*"ab c ", 50, *"d"])).report["answer"]["cues"]
    assert cues == [{"start": 0.1, "end": 0.24, "text": "ab c"}, {"start": 1.3, "end": 1.32, "text": "d"}]


@pytest.mark.skipif(DEVICE != "mps-emulated", reason="needs the emulator's faults")
def test_a_wrong_device_gives_no_transcript():
    result = run(saved(), "-i", recording(words(400)), "-o", "a.txt", faults="aten::abs=corrupt", code=1)
    assert "answer" not in result.report
    assert not Path("a.txt").exists()


@pytest.mark.parametrize("ending", ["srt", "vtt"])
def test_ffmpeg_reads_subtitles_and_their_text_stays_text(ending):
    name = recording([*"a ", "-->", *" b", ".\n\n.", *"c ", 50, "<b>", "&", *"d ", 50, "{\\an8}", *"e"])
    run(saved(), "-i", name, "-o", f"a.{ending}")
    (line,) = batch("model.pt2", name, "--output-dir", "out", "--output-format", ending).report["results"]
    assert Path(line["file"]).read_text() == Path(f"a.{ending}").read_text()
    lines = ffmpeg("-i", f"a.{ending}", "-f", "ass", "-").decode().replace("\u2060", "").splitlines()
    cues = [line.split(",", 9) for line in lines if line.startswith("Dialogue")]
    assert [(cue[1], cue[9]) for cue in cues[:2]] == [("0:00:00.10", r"a --> b.\N.c"), ("0:00:01.42", "<b>&d")]
    assert len(cues) == 3
    assert "an8" in cues[2][9]


def test_a_terminal_shows_the_cues_and_the_progress_and_a_pipe_gets_the_text():
    command = [MPSRUN, saved(), "-i", recording(words(400)), "-d", DEVICE, "--once"]
    assert invoke(*command[1:], "-o", "-").stdout == words(400) + "\n"
    ours, theirs = pty.openpty()
    printed = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, check=True, text=True).stdout
    assert printed.startswith("[0:00] " + words(3))
    assert b"] 0:25/1:2" in os.read(ours, 9999)


def test_memory_does_not_grow_with_the_length():
    model, peaks = saved(), []
    for minutes in (1, 30):
        with soundfile.SoundFile("long.wav", "w", 32000, 1) as file:
            for _ in range(minutes):
                file.write(np.zeros(60 * 32000, np.int16))
        peaks.append(peak_bytes(model, "-i", "long.wav", "-d", "cpu", "--once"))
    assert peaks[1] - peaks[0] < Path("long.wav").stat().st_size / 10


def test_case_and_punctuation_are_no_word_errors():
    spellings = [
        ["STRASSE", "ΟΔΟΣ", "İyi", "don't", "中文", "well"],
        ["Straße,", "οδος", "iyi", "don\u2019t", "中 文", "wall!"],
    ]
    models = [saved(f"{i}.pt2", tokens=[*TOKENS[:2], *own, *TOKENS[8:]]) for i, own in enumerate(spellings)]
    found = mpsrun("compare", *models, "-i", recording("a b c d e f"), "-d", DEVICE).report["compare"]
    assert found["word_errors"] == {"errors": 1, "words": 7}
    silent = ["-i", recording([9]), "-d", DEVICE, "--max-wer", 0]
    assert "nothing to judge" in mpsrun("compare", *models, *silent, code=2).complaint


def test_compare_gives_the_word_error_rate():
    other = saved("other.pt2", tokens=[{"a": "A", "b": "x", "c": "|"}.get(token, token) for token in TOKENS])
    flags = [saved(), other, "-i", recording("ad bee dcd fig " + "go " * 396), "-d", DEVICE]
    found = mpsrun("compare", *flags).report["compare"]
    assert (found["word_errors"], found["word_error_rate"]) == ({"errors": 3, "words": 400}, 3 / 400)
    mpsrun("compare", *flags, "--max-wer", 0.008)
    assert "word error rate" in mpsrun("compare", *flags, "--max-wer", 0.007, code=1).complaint

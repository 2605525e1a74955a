"""Past a limit, input is refused before anything is allocated for it."""

import json
import struct
import wave
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from batching import answers, batch, record
from building import to_bytes, traced
from harness import run
from PIL import Image


@pytest.fixture
def model(save):
    return save(traced(torch.clone, torch.ones(1)))


def refusal(model, *flags, code=2):
    result = run(model, *flags, device="cpu", code=code)
    assert result.report["machine"]["peak_memory_bytes"] < 1.5 * 2**30
    return result.complaint


def test_a_huge_shape(model):
    assert "--limit tensor-bytes=N" in refusal(model, "-i", "100000x100000")
    assert "over the limit of 100" in refusal(model, "-i", "26", "--limit", "tensor-bytes=100")
    run(model, "-i", "25", "--limit", "tensor-bytes=1e2")
    assert "Did you mean 'nesting'?" in run(model, "--limit", "nestng=3", code=2).complaint


def test_a_small_file_that_claims_a_huge_image(model, save):
    Image.new("RGB", (20, 10)).save("a.png")
    data = bytearray(Path("a.png").read_bytes())
    data[16:24] = struct.pack(">II", 60000, 60000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    assert "3600000000 pixels" in refusal(model, "-i", save(bytes(data)))
    assert "image-pixels" in refusal(model, "-i", "a.png", "--resize", 100000)
    assert "image-pixels" in refusal(model, "-i", "a.png", "--limit", "image-pixels=199")


def test_an_archive_that_grows(model, save):
    np.savez_compressed("zeros.npz", np.zeros(10**6, np.float32))
    run(model, "-i", "zeros.npz")
    assert "archive-growth" in refusal(model, "-i", "zeros.npz", "--limit", "archive-growth=1e6")
    padded = save(to_bytes(traced(torch.clone, torch.ones(1))))
    with zipfile.ZipFile(padded, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/extra/zeros", bytes(10**7))
    assert "archive-growth" in refusal(padded, "--limit", "archive-growth=1e6", code=3)


def test_nesting(model):
    assert "--limit nesting=N" in refusal(model, "-i", "[" * 50000)
    deep = torch.ones(1)
    for _ in range(12):
        deep = [deep]
    torch.save(deep, "deep.pt")
    assert "nesting" in refusal(model, "-i", "deep.pt", "--limit", "nesting=10")
    deep.append(deep)
    torch.save(deep, "deep.pt")
    assert "holds itself" in refusal(model, "-i", "deep.pt")
    Path("self.json").write_text('{"x": "self.json"}')
    assert "without end" in refusal(model, "-i", "self.json")


def test_a_long_line_costs_one_item(model):
    Path("items.jsonl").write_text(record(0, x=[1.0]) + record(1, x=[1.0] * 100000) + record(2, x=[2.0]))
    assert (
        "line-bytes"
        in batch(model, "items.jsonl", "--limit", "line-bytes=1000", code=2).report["results"][1]["error"]["hint"]
    )
    assert answers(model, "items.jsonl", "--limit", "line-bytes=1000", code=2) == [[1], 2, [2]]


@pytest.mark.parametrize("unit", ["1", "1x", "1,", "0.5,", "a"])
def test_a_long_value_gets_a_short_message(model, unit):
    Path("long.json").write_text(json.dumps({"x": unit * 500_000 + "y"}))
    assert "is not of type Tensor" in (message := refusal(model, "-i", "long.json"))
    assert len(message) < 400


def test_a_recording_repeated_to_many_channels(model):
    with wave.open("a.wav", "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16000))
    assert "tensor-bytes" in refusal(model, "-i", "a.wav", "--channels", 10**9)

"""Files that the first release's `export` wrote still give their libraries' answers. Never rewrite tests/schema1.

Their models have random weights. answers.json holds what sentence-transformers and transformers' pipelines gave.
"""

import json
import lzma
from pathlib import Path

import numpy as np
import pytest
from batching import answers, batch
from harness import ROOT, run

FOLDER = ROOT / "tests/schema1/exports"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
TEXTS = [FOLDER / "texts.txt", "--lines", "--batch-size", 4]


def unpacked(name):
    Path("model.pt2").write_bytes(lzma.decompress((FOLDER / f"{name}.pt2.xz").read_bytes()))
    return "model.pt2"


def assert_same_classes(top, wanted):
    assert [entry["label"] for entry in top] == [entry["label"] for entry in wanted]
    np.testing.assert_allclose([entry["probability"] for entry in top], [entry["score"] for entry in wanted], 1e-4)


def test_an_embedder():
    found = np.concatenate(answers(unpacked("embedder"), *TEXTS))
    np.testing.assert_allclose(found, ANSWERS["embedder"], atol=1e-5)


def test_a_classifier_of_texts():
    for line, wanted in zip(
        batch(unpacked("classifier"), *TEXTS).report["results"], ANSWERS["classifier"], strict=True
    ):
        assert_same_classes(line["outputs"][0]["top"], wanted)


def test_a_classifier_of_photos():
    result = run(unpacked("photo_classifier"), "-i", FOLDER / "photo.png")
    assert_same_classes(result.outputs["output"]["top"], ANSWERS["photo_classifier"])


def test_a_transcriber():
    assert run(unpacked("transcriber"), "-i", FOLDER / "noise.wav").report["answer"]["text"] == ANSWERS["transcriber"]


@pytest.mark.parametrize("name", ANSWERS)
def test_the_sample_gives_the_outputs_that_the_file_carries(name):
    outputs = run(unpacked(name), "--once").report["comparison"]["outputs"]
    assert [output["status"] for output in outputs if output["against"] == "expected"] == ["match"]

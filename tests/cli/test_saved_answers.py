"""An answer is an output: a file holds it, and a suite demands it."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from batching import batch, folder_of
from building import scripted
from harness import DEVICE, ROOT, invoke, mpsrun, run

CAT, ESPRESSO = "[[9.0, 1.0, 0.0]]", "[[0.0, 1.0, 9.0]]"
LABELS = ["--labels", "labels.txt"]


def doubled(x):
    return x * 2


@pytest.fixture
def classifier(save):
    Path("labels.txt").write_text("cat\ndog\nespresso\n")
    return save(scripted(doubled))


def test_a_json_file_holds_the_label_beside_the_outputs(classifier):
    run(classifier, "-i", CAT, *LABELS, "-o", "out.json")
    saved = json.loads(Path("out.json").read_text())
    assert (saved["answer"], saved["outputs"][0]["values"]) == ({"labels": ["cat"]}, [[18, 2, 0]])
    assert invoke(classifier, "-d", DEVICE, "-i", CAT, *LABELS, "-o", "-").stdout == "cat\n"


@pytest.mark.parametrize("file", ["expected.json", "expected.npz"])
def test_a_failure_names_both_answers(classifier, file):
    def outcome(values, *flags, code):
        case = {"model": classifier, "input": values, "labels": "labels.txt", "expect": file, "device": DEVICE}
        Path("suite.json").write_text(json.dumps({"cases": [case]}))
        return mpsrun("test", "suite.json", *flags, code=code).report["items"][0].get("error", {}).get("message")

    outcome(CAT, "--update", code=0)
    outcome(CAT, code=0)
    assert outcome(ESPRESSO, code=1) == "the answer was cat, is espresso"
    assert "values differ" in outcome("[[8.0, 1.0, 0.0]]", code=1)


def test_an_answer_alone_can_be_expected(classifier):
    Path("answer.json").write_text('{"answer": {"labels": ["cat"]}}')
    run(classifier, "-i", "[[2.0, 1.0, 0.0]]", *LABELS, "--expect", "answer.json")
    for flags in [["--expect", "answer.json"], ["--expect-answer", "cat"]]:
        assert "was cat, is espresso" in run(classifier, "-i", ESPRESSO, *LABELS, *flags, code=1).complaint
    assert "was cat, is nothing" in run(classifier, "-i", CAT, "--expect", "answer.json", code=1).complaint
    for answer in ['{"label": "cat"}', '{"labels": [1]}', '{"score": 1}']:
        Path("answer.json").write_text(f'{{"answer": {answer}}}')
        assert "answer" in run(classifier, "-i", CAT, *LABELS, "--expect", "answer.json", code=2).complaint


def test_an_accent_may_be_typed_in_either_form(classifier):
    Path("labels.txt").write_text("cafe\u0301\ndog\nespresso\n")
    Path("answer.json").write_text('{"answer": {"labels": ["café"]}}')
    run(classifier, "-i", CAT, *LABELS, "--expect", "answer.json", "--expect-answer", "café")
    run(classifier, "-i", CAT, *LABELS, "--expect-answer", "cafe", code=1)


def test_a_damaged_score_is_named(classifier):
    Path("answer.json").write_text('{"answer": {"text": "cat", "score": "n/a"}}')
    assert '"n/a" is not a number' in run(classifier, "-i", CAT, "--expect", "answer.json", code=2).complaint


def test_a_suite_records_and_demands_generated_text():
    case = {"model": str(ROOT / "models/speller.pt2"), "text": "12", "expect": "said.json", "device": DEVICE}
    Path("suite.json").write_text(json.dumps({"cases": [case]}))
    said = mpsrun("test", "suite.json", "--update").report["items"][0]["answer"]["text"]
    mpsrun("test", "suite.json")
    Path("suite.json").write_text(json.dumps({"cases": [case | {"text": "3", "prefix": "1"}]}))
    (item,) = mpsrun("test", "suite.json", code=1).report["items"]
    other = run(case["model"], "--text", "13", "--once").report["answer"]["text"]
    assert item["error"]["message"] == f"the answer was {said}, is {other}"


def small_and_large(x):
    return {"embedding": x.sum(1), "tokens": x}


def test_a_batch_that_writes_one_array_keeps_only_that_output(save):
    items = [torch.randn(1, 300, 4) for _ in range(3)]
    flags = [save(scripted(small_and_large)), folder_of(items), "--results", "out.npy", "--array-output"]
    batch(*flags, "embedding")
    np.testing.assert_allclose(np.load("out.npy"), torch.cat(items).sum(1), atol=1e-4)
    assert sum(file.stat().st_size for file in Path().glob("out.*")) < items[0].nbytes
    assert "--array-output was" in batch(*flags, "tokens", "--resume", code=2).complaint

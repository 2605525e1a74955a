"""What users stored with schema 1 opens in every later release. Never rewrite tests/schema1."""

import json
import shutil
from pathlib import Path

import pytest
from batching import batch, lines_of
from harness import REPORT_SCHEMA, ROOT, mpsrun


@pytest.fixture(autouse=True)
def _stored_files(_in_scratch_folder):
    shutil.copytree(ROOT / "tests/schema1", Path(), dirs_exist_ok=True)


def test_a_suite_and_its_saved_outputs():
    items = mpsrun("test", "suite.json").report["items"]
    assert [item["status"] for item in items] == ["passed", "passed", "passed", "skipped"]


def test_a_report_as_a_baseline():
    REPORT_SCHEMA.validate(json.loads(Path("report.json").read_text()))
    result = mpsrun(
        "bench", "double.pt", "-d", "cpu", "--iterations", 2, "--baseline", "report.json", "--max-slowdown", 1e12
    )
    assert "time_over_baseline" in result.report["bench"]["cases"][0]


def test_batch_results_are_resumed():
    before = lines_of("results.jsonl")
    result = batch("double.pt", "items.jsonl", "--results", "results.jsonl", "--resume", code=2)
    assert (result.report["batch"]["resumed"], result.report["batch"]["failed"]) == (2, 1)
    *kept, added = lines_of("results.jsonl")
    assert (kept, added["id"], added["outputs"][0]["values"]) == (before, "c", [[10, 12]])

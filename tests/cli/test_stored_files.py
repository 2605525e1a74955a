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


TOKENIZER = ["--tokenizer", "tokenizer.json"]
STORED_BATCHES = {
    "rows.npy": ["rows.csv", "--id-column", "id"],
    "texts.npy": ["texts.csv", "--text-column", "text", "--id-column", "id", *TOKENIZER],
    "lines.jsonl": ["lines.txt", "--lines", *TOKENIZER],
    "files.csv": ["files"],
    "records.npy": ["records.jsonl"],
}


def resume(results, **options):
    options = {"code": 2 if results == "records.npy" else 0, "device": "cpu", **options}
    return batch("../double.pt", *STORED_BATCHES[results], "--results", results, "--resume", **options)


def stored_results():
    return {path: path.read_bytes() for path in Path().glob("*.*") if path.suffix != ".inputs"}


@pytest.mark.parametrize("results", STORED_BATCHES)
def test_a_finished_batch_resumes_whole(monkeypatch, results):
    monkeypatch.chdir("batches")
    before = stored_results()
    counts = resume(results).report["batch"]
    assert counts["resumed"] == counts["items"] > 1
    assert stored_results() == before


def test_stored_hashes_still_show_an_edit(monkeypatch):
    monkeypatch.chdir("batches")
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace("5,6", "5,7"))
    assert '"bob" has changed' in resume("rows.npy", code=2).complaint


def test_a_deleted_line_of_a_repeated_id_is_made_again(monkeypatch):
    monkeypatch.chdir("batches")
    before, lines = stored_results(), Path("rows.npy.jsonl")
    lines.write_text(lines.read_text().split("\n", 1)[1])
    assert "items_redone" in resume("rows.npy").kinds
    assert stored_results() == before

"""After --resume, the results are those of one whole run."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from batching import batch, lines_of, record, values_of
from building import scripted
from torch import Tensor, nn

ITEMS = [("ann", 1.0), ("bob", 2.0), ("ann", 3.0), ("cy", 4.0), ("ann", 5.0)]


def double(x):
    return x * 2


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        return self.total.add_(x) * 1


@pytest.fixture(autouse=True)
def _model(_in_scratch_folder):
    scripted(double).save("m.pt")


def resume(items, *flags, results="out.jsonl", piped=False, **options):
    text = "".join(record(name, x=[value]) for name, value in items)
    Path("items.jsonl").write_text(text)
    source = "-" if piped else "items.jsonl"
    return batch("m.pt", source, "--results", results, "--resume", *flags, input=text, device="cpu", **options)


def edit_lines(edit, path="out.jsonl"):
    Path(path).write_text("".join(edit(Path(path).read_text().splitlines(keepends=True))))


def assert_whole(items, path="out.jsonl"):
    lines = lines_of(path)
    assert [(line["id"], *values) for line, values in zip(lines, values_of(lines), strict=True)] == [
        (name, 2 * value) for name, value in items
    ]


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    ("edit", "kept"),
    [
        (lambda lines: lines[1:], 4),
        (lambda lines: [lines[4], "\n", lines[1], lines[0]], 3),
        (lambda lines: ["\ufeff", *(line.replace("\n", "\r\n") for line in reversed(lines))], 5),
        (lambda lines: [json.dumps(json.loads(line)) + "\n" for line in lines], 5),
        (lambda lines: [json.dumps(json.loads(line)) + "\n" for line in lines[1:]], 2),
    ],
    ids=["first deleted", "shuffled", "saved on Windows", "respelled", "respelled and deleted"],
)
def test_lines_find_their_items_and_their_order(edit, kept, piped):
    resume(ITEMS)
    edit_lines(edit)
    assert resume(ITEMS, piped=piped).report["batch"]["resumed"] == kept
    assert_whole(ITEMS)


def test_tables_and_arrays_are_in_the_order_of_the_items():
    for results in ("e.npy", "e.csv"):
        resume(ITEMS[1:], results=results)
        edit_lines(lambda lines: lines[1:], results + ".jsonl")
        resume(ITEMS, results=results)
    names, doubled = [name for name, _ in ITEMS], [2 * value for _, value in ITEMS]
    assert (json.loads(Path("e.ids.json").read_text()), np.load("e.npy").tolist()) == (names, doubled)
    with Path("e.csv").open() as file:
        assert [float(row["output"]) for row in csv.DictReader(file)] == doubled
    Path("e.npy.jsonl").write_text("")
    resume(ITEMS[:2], results="e.npy")
    assert np.load("e.npy").tolist() == doubled[:2]


@pytest.mark.parametrize("piped", [False, True])
def test_changed_items_are_redone_on_request(piped):
    resume(ITEMS)
    changed = [*ITEMS[:2], ("ann", 7.0), *ITEMS[3:]]
    assert "--redo-changed" in resume(changed, piped=piped, code=2).complaint
    assert_whole(ITEMS)
    result = resume(changed, "--redo-changed", piped=piped)
    assert (result.report["batch"]["resumed"], result.report["batch"]["items"]) == (4, 5)
    assert "1 line made again" in result.findings("items_redone")[0]["message"]
    assert_whole(changed)


def test_any_edits_of_items_and_lines_end_as_one_whole_run():
    rng = random.Random(0)
    for _ in range(6):
        items = [("first", 0.0), *((rng.choice("abc"), float(rng.randrange(4))) for _ in range(rng.randrange(4, 12)))]
        resume(items, "--redo-changed")
        assert_whole(items)
        edit_lines(lambda lines: [lines[0], *rng.sample(lines[1:], len(lines) - 3)])


def test_results_without_a_log_redo_a_repeated_id():
    resume(ITEMS)
    Path("out.jsonl.inputs").unlink()
    edit_lines(lambda lines: lines[1:])
    assert "items_redone" in resume(ITEMS).kinds
    assert_whole(ITEMS)


def test_a_pipe_may_bring_only_new_items():
    resume(ITEMS[:2], piped=True)
    resume(ITEMS[3:4], piped=True)
    assert_whole([*ITEMS[:2], ITEMS[3]])


def test_a_carried_state_is_redone_from_the_first_change():
    scripted(Total()).save("m.pt")
    resume(ITEMS, "--carry-state")
    changed = [*ITEMS[:2], ("new", 10.0), *ITEMS[2:]]
    assert resume(changed, "--carry-state", "--redo-changed").report["batch"]["resumed"] == 2
    assert values_of(lines_of("out.jsonl")) == [[1], [3], [13], [16], [20], [25]]


def test_a_new_namesake_takes_no_file_from_a_line():
    resume(ITEMS[2:], "--output-dir", "out")
    resume(ITEMS, "--output-dir", "out", "--redo-changed")
    assert [np.load(line["outputs"][0]["file"]).item() for line in lines_of("out.jsonl")] == [2, 4, 6, 8, 10]


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    ("flags", "kept", "right"), [([], 4, [1, 2, 3, 4, 5]), (["--carry-state"], 2, [1, 3, 6, 10, 15])]
)
def test_a_deleted_output_file_is_made_again(flags, kept, right, piped):
    scripted(Total()).save("m.pt")
    resume(ITEMS, "--output-dir", "out", *flags)
    Path(lines_of("out.jsonl")[2]["outputs"][0]["file"]).unlink()
    assert resume(ITEMS, "--output-dir", "out", *flags, piped=piped).report["batch"]["resumed"] == kept
    assert [np.load(line["outputs"][0]["file"]).item() for line in lines_of("out.jsonl")] == right


def test_resume_replaces_only_the_files_of_its_own_batch():
    resume([("bob", 7.0)], "--output-dir", "out", results="other.jsonl")
    for _ in range(3):
        assert "another result" in resume(ITEMS, "--output-dir", "out", code=9).complaint
    assert np.load(lines_of("other.jsonl")[0]["outputs"][0]["file"]).item() == 14


def test_resume_replaces_the_file_of_an_item_that_was_under_way():
    resume(ITEMS, "--output-dir", "out")
    np.save(lines_of("out.jsonl")[3]["outputs"][0]["file"], np.float32([8.000001]))
    for path in ("out.jsonl", "out.jsonl.inputs"):
        edit_lines(lambda lines: lines[:3], path)
    resume(ITEMS, "--output-dir", "out")
    assert [np.load(line["outputs"][0]["file"]).item() for line in lines_of("out.jsonl")] == [2, 4, 6, 8, 10]


def test_files_inside_json_count_by_their_content(save):
    def weighted(x, weights: list[Tensor]):
        return x * weights[0]

    Path("item.json").write_text('{"x": "x.npy"}')
    command = [save(scripted(weighted)), "item.json", "-i", 'weights=["w.npy"]', "--results", "out.jsonl", "--resume"]
    for name in ("x.npy", "w.npy"):
        np.save(name, np.float32([2]))
    batch(*command)
    np.save("x.npy", np.float32([3]))
    assert "has changed" in batch(*command, code=2).complaint
    np.save("w.npy", np.float32([3]))
    assert "inside --input" in batch(*command, code=2).complaint


@pytest.mark.parametrize("flags", [["--pad"], ["--pad-side", "left"], ["--pad-id", 0], ["--text-input", "x=ids"]])
def test_the_flags_for_text_must_stay_the_same(flags):
    resume(ITEMS[:1])
    assert f"{flags[0]} was null" in resume(ITEMS, *flags, code=2).complaint

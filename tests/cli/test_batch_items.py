"""A batch has one model and one list of items, and an item's line depends on no other item."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from batching import answers, batch, co_process, lines_of, record, records, values_of, wait_for
from building import scripted
from harness import DEVICE, MPS_RULES, invoke
from torch import nn


def half_of(x):
    return x * 0.5


def noisy(x):
    return x + torch.rand_like(x)


class Adds(nn.Module):
    def __init__(self, start):
        super().__init__()
        self.register_buffer("total", torch.tensor([start]))

    def forward(self, x):
        return self.total.add_(x.tanh().sum() if x.size(0) == 2 else x) * 1


@pytest.fixture
def model(save):
    return save(scripted(half_of))


def ask(process, **inputs):
    process.stdin.write(record("any", **inputs))
    return values_of([json.loads(process.stdout.readline())])[0]


@pytest.mark.parametrize("change", ["saved over", "replaced", "deleted"])
def test_the_model_stays_the_same_when_its_file_changes(save, change):
    model = Path(save(scripted(Adds(2.0))))
    with co_process(model, faults="aten::tanh=abort") as process:
        assert ask(process, x=[1.0]) == [3]
        if change != "saved over":
            model.unlink()
        if change != "deleted":
            scripted(Adds(50.0)).save(model)
        # The second item kills the worker, so that a new one loads the model.
        assert [ask(process, x=x) for x in ([1.0], [1.0, 1.0], [1.0])] == [[3], 5, [3]]


@pytest.mark.parametrize(
    "change",
    [Path.unlink, lambda path: path.rename("moved"), lambda path: path.write_text("")],
    ids=["deleted", "moved", "emptied"],
)
def test_results_that_vanish_end_the_batch(model, change):
    results = Path("out.jsonl")
    with co_process(model, "--results", results) as process:
        process.stdin.write(record(0, x=[1.0]))
        wait_for(lambda: results.exists() and results.stat().st_size > 0)
        change(results)
        errors = process.communicate(record(1, x=[1.0]))[1]
        assert (process.returncode, "deleted, moved or changed" in errors) == (9, True)


def write_without_ids(values):
    Path("items.jsonl").write_text("".join(json.dumps({"inputs": {"x": [value]}}) + "\n" for value in values))


@pytest.mark.parametrize(
    ("edited", "cause"), [([8.0, 2.0, 4.0], "has changed"), ([2.0, 6.0], "has changed"), ([2.0], "item is gone")]
)
def test_resume_refuses_a_source_that_was_edited(model, edited, cause):
    write_without_ids([2.0, 4.0])
    batch(model, "items.jsonl", "--results", "out.jsonl")
    write_without_ids(edited)
    assert cause in batch(model, "items.jsonl", "--results", "out.jsonl", "--resume", code=2).complaint
    assert values_of(lines_of("out.jsonl")) == [[1], [2]]


def test_resume_takes_new_items_and_refuses_a_file_that_was_saved_over(model):
    Path("in").mkdir()
    command = [model, "in", "--results", "out.jsonl", "--resume"]
    np.save("in/b.npy", np.float32([2]))
    batch(*command)
    np.save("in/a.npy", np.float32([4]))
    os.utime("in/b.npy", (0, 0))
    batch(*command)
    assert values_of(lines_of("out.jsonl")) == [[2], [1]]

    np.save("in/b.npy", np.float32([6]))
    assert "--redo-changed" in batch(*command, code=2).complaint
    Path("out.jsonl").write_text(Path("out.jsonl").read_text().splitlines(keepends=True)[0])
    batch(*command)
    assert values_of(lines_of("out.jsonl")) == [[2], [3]]


def test_a_carried_state_resumes_only_in_the_same_order(save):
    command = [save(scripted(Adds(0.0))), "items.jsonl", "--carry-state", "--results", "out.jsonl", "--resume"]
    first, second = record("a", x=[1.0]), record("b", x=[2.0])
    Path("items.jsonl").write_text(first + second)
    batch(*command)
    Path("items.jsonl").write_text(second + first)
    assert "has moved" in batch(*command, code=2).complaint


@pytest.mark.parametrize("name", ["out.NPZ", "out.parquet"])
def test_lines_never_get_the_name_of_another_format(model, name):
    assert "--output-dir" in batch(model, records([[1.0]]), "--results", name, code=2).complaint
    assert not Path(name).exists()


@pytest.mark.parametrize("flags", [[], ["--batch-size", 4], ["--shard", "2/2"]])
def test_columns_are_paired_by_name_with_the_first_table(model, flags):
    tables = {
        "a.csv": "height,weight\n2,70\n",
        "b.csv": "\ufeffWeight;Height\r\n70;2\r\n",
        "c.json": '[{"weight": 70, "height": 2}]',
        "d.tsv": "weight\theight\n70\t2\n",
    }
    for name, text in tables.items():
        Path(name).write_bytes(text.encode())
    assert answers(model, *tables, *flags) == [[[1, 35]]] * (2 if "--shard" in flags else 4)


def test_columns_that_cannot_be_paired_are_an_error(model):
    Path("a.csv").write_text("height,weight\n2,70\n")
    Path("b.csv").write_text("weight,age\n70,30\n")
    assert "the first table's are height, weight" in batch(model, "a.csv", "b.csv", code=2).complaint
    assert answers(model, "a.csv", "b.csv", "--columns", "weight") == [[[35]], [[35]]]


@pytest.mark.parametrize("size", [1, 4])
def test_each_clamped_item_says_so(model, size):
    command = [
        model,
        records([[[1e6]], [[2.0]], [[4.0]], [[6.0]], [[-1e6]]]),
        "--dtype",
        "float16",
        "--batch-size",
        size,
    ]
    lines = batch(*command).report["results"]
    assert values_of(lines) == [[[32752]], [[1]], [[2]], [[3]], [[-32752]]]
    kinds = [[finding["kind"] for finding in line.get("findings", [])] for line in lines]
    assert kinds == [["values_clamped"], [], [], [], ["values_clamped"]]
    batch(*command, "--results", "out.csv")
    with Path("out.csv").open() as file:
        assert ["clamped" in row["warning"] for row in csv.DictReader(file)] == [True, False, False, False, True]


def test_random_numbers_follow_the_seed_and_the_id_alone(save):
    model = save(scripted(noisy))

    def noise_by_id(ids, *flags):
        Path("items.jsonl").write_text("".join(record(name, x=[[0.0, 0.0]]) for name in ids))
        lines = batch(model, "items.jsonl", *flags).report["results"]
        return {line["id"]: tuple(values[0]) for line, values in zip(lines, values_of(lines), strict=True)}

    noise = noise_by_id(range(150))
    assert len(set(noise.values())) == 150
    assert noise_by_id(reversed(range(150)), "--batch-size", 4) == noise
    assert noise_by_id(range(150), "--shard", "2/3").items() < noise.items()
    assert not set(noise_by_id(range(150), "--seed", 1).values()) & set(noise.values())


@pytest.mark.skipif(not MPS_RULES, reason="needs MPS's rules")
def test_fallbacks_of_both_branches_are_remembered(save):
    def alternates(x):
        return x.mode(1)[0] if bool(x.sum() > 0) else torch.channel_shuffle(x[:, :, None], 1)[:, 1, 0]

    items = records([[[1.0, 2.0, 1.0]], [[-1.0, -2.0, -1.0]]] * 20)
    process = invoke("batch", save(scripted(alternates)), items, "-d", DEVICE, "-v", check=True)
    assert values_of(map(json.loads, process.stdout.splitlines())) == [[1], [-2]] * 20
    assert process.stderr.count("adapted the model for an item") == 2

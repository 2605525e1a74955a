import csv
import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from batching import answers, batch, lines_of, record, records, values_of
from building import scripted, traced
from harness import DEVICE, MPS_RULES, MPSRUN
from torch import Tensor, nn


class Scale(nn.Module):
    def forward(self, x: Tensor, factor: int = 2):
        return x * factor


def named_outputs(x):
    return {"../a": x, "../A": x + 1}, "=cmd()"


def centre(x):
    return x - x.mean(0)


def pool(x):
    return nn.functional.adaptive_max_pool2d(x, (2, 2))


def rare_branch(x):
    return x.mode(1)[0] if bool(x.sum() > 100) else x.sum(1)


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        self.total += x.sum()
        return self.total


class TotalInList(nn.Module):
    def __init__(self):
        super().__init__()
        self.totals = [torch.zeros(1)]

    def forward(self, x):
        before = self.totals[0] * 1
        self.totals[0].add_(x.sum())
        return before + x.sum()


class TotalInDict(nn.Module):
    def __init__(self):
        super().__init__()
        self.totals = {"all": [torch.zeros(1)]}

    def forward(self, x):
        for totals in self.totals.values():
            totals[0].add_(x.sum())
        return self.totals["all"][0] * 1


class TotalInEitherTuple(nn.Module):
    def __init__(self):
        super().__init__()
        self.gains, self.losses = (torch.zeros(1), 1), (torch.zeros(1), -1)

    def forward(self, x):
        total, sign = self.gains if x.sum() > 0 else self.losses
        total.add_(x.sum() * sign)
        return self.gains[0] - self.losses[0]


class TotalUnderTwoNames(Total):
    def __init__(self):
        super().__init__()
        self.totals = [self.total]

    def forward(self, x):
        self.totals[0].add_(x.sum())
        return self.total * 1


@pytest.fixture
def double(save):
    return save(scripted(Scale()))


def test_folders_files_and_records_in_one_order(double):
    for number, name in enumerate(["in/B.npy", "in/a.npy", "in/sub/c.npy", "alone.npy"]):
        Path(name).parent.mkdir(exist_ok=True)
        np.save(name, np.float32([number]))
    Path("in/.DS_Store").write_bytes(b"\0")
    Path("in/notes.txt").write_text("no numbers here")
    Path("more").write_text("\ufeff" + record(7, x="in/a.npy", factor=5) + '\r\n{"inputs": {"x": [4.5]}}\n{"id": 1,\n')
    result = batch(double, "in", "alone.npy", "more", "absent.npy", "-i", "3", "--results", "in/out.jsonl", code=2)
    lines = lines_of("in/out.jsonl")
    ids = ["in/B.npy", "in/a.npy", "in/notes.txt", "in/sub/c.npy", "alone.npy", 7, "more:3", "more:4", "absent.npy"]
    assert [line["id"] for line in lines] == ids
    assert values_of(lines) == [[0], [3], 2, [6], [9], [5], [13.5], 2, 2]
    assert lines[1]["outputs"] == [{"name": "output", "shape": [1], "dtype": "float32", "values": [3]}]
    assert (result.report["batch"]["items"], result.report["batch"]["failed"]) == (9, 3)
    assert "in/notes.txt" in result.error["message"]


def test_an_empty_folder_is_an_error(double):
    Path("empty").mkdir()
    assert "no items" in batch(double, "empty", code=2).complaint


def test_it_answers_each_line_of_a_pipe_before_the_next(double):
    command = [MPSRUN, "batch", double, "-", "-d", DEVICE, "--batch-size", "8"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        for number in range(5):
            process.stdin.write(record(number, x=[number]))
            assert values_of([json.loads(process.stdout.readline())]) == [[2 * number]]
        process.stdin.close()
        assert (process.stdout.read(), process.wait()) == ("", 0)


def test_head_ends_it_quietly(double):
    script = f'set -o pipefail; "$0" batch {double} {records([[1.0]] * 20000)} -d cpu | head -n 1'
    process = subprocess.run(["bash", "-c", script, MPSRUN], capture_output=True, text=True)
    assert (process.returncode, process.stderr, len(process.stdout.splitlines())) == (0, "", 1)


def test_progress_shows_on_a_terminal_only(double):
    command = [MPSRUN, "batch", double, records([[1.0]] * 50), "-d", "cpu"]
    assert b"/50" not in subprocess.run(command, capture_output=True, check=True).stderr
    screen, terminal = pty.openpty()
    subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True)
    assert b"] 1/50" in os.read(screen, 10000)


@pytest.mark.parametrize("shape", [(1, 4), (3, 4), (4,)])
def test_groups_give_what_items_give_alone(save, shape):
    weight, items = torch.randn(4, 2), torch.randn(21, *shape)
    result = batch(save(traced(lambda x: x @ weight, items[0])), records(items.tolist()), "--batch-size", 4)
    np.testing.assert_allclose(values_of(result.report["results"]), items @ weight, atol=1e-5)
    assert "group_rejected" not in result.kinds


def test_items_of_two_shapes_are_grouped_apart_and_halved_when_memory_runs_out(double):
    items = [[[float(i)] * (1 + i % 2)] for i in range(40)]
    result = batch(double, records(items), "--batch-size", 8, device="mps-emulated", faults="aten::mul=exhaust")
    assert values_of(result.report["results"]) == [[[2 * value for value in item[0]]] for item in items]
    assert result.findings("group_halved")[-1]["message"].endswith("groups now have 2")


@pytest.mark.parametrize("function", [centre, lambda x: x.reshape(1, -1).cumsum(1)], ids=["mixes rows", "baked size"])
def test_a_model_that_cannot_group_runs_items_alone(save, function):
    # The first group's items are equal, and so prove nothing.
    items = torch.cat([torch.zeros(4, 1, 3), torch.randn(12, 1, 3)])
    result = batch(save(traced(function, items[0])), records(items.tolist()), "--batch-size", 4)
    np.testing.assert_allclose(values_of(result.report["results"]), [function(item) for item in items], atol=1e-5)
    assert "group_rejected" in result.kinds


@pytest.mark.parametrize("total", [Total, TotalInList, TotalInDict, TotalInEitherTuple, TotalUnderTwoNames])
def test_state_is_reset_unless_it_is_carried(save, total):
    model, items = save(scripted(total())), records([[1.0]] * 20)
    result = batch(model, items)
    assert (values_of(result.report["results"]), "state_reset" in result.kinds) == ([[1]] * 20, True)
    assert answers(model, items, "--carry-state") == [[i + 1] for i in range(20)]


def test_chunks_of_one_item_share_their_state(save):
    model, items = save(scripted(Total())), records([[1.0, 2, 3, 4, 5], [1.0, 1]])
    assert answers(model, items, "--chunk", 2) == [[[3], [10], [15]], [[2]]]


def test_a_wrong_device_is_caught_by_the_sample_and_then_trusted_no_more(save):
    def gated(x):
        return x.tanh() if bool(x.sum() > 0) else x

    model, items = save(scripted(gated)), records([[-1.0]] * 5 + [[1.0]] * 3)
    found = answers(model, items, "--check-every", 5, device="mps-emulated", faults="aten::tanh=corrupt", code=1)
    assert found == [[-1]] * 5 + [1] * 3


@pytest.mark.skipif(not MPS_RULES, reason="needs MPS's rules")
@pytest.mark.parametrize(("function", "last"), [(pool, torch.rand(1, 5, 5)), (rare_branch, torch.full((1, 4, 4), 9.0))])
def test_a_later_item_gets_the_fallback_that_it_needs(save, function, last):
    items = [*torch.rand(4, 1, 4, 4), last, torch.rand(1, 4, 4)]
    result = batch(save(scripted(function)), records([item.tolist() for item in items]))
    for found, item in zip(values_of(result.report["results"]), items, strict=True):
        np.testing.assert_allclose(found, function(item), rtol=1e-5)
    assert "cpu_fallback" in result.kinds


def test_ids_choose_no_path_and_share_no_file(save):
    ids = [
        "../../escape",
        "/etc/passwd",
        "a",
        "A",
        "a",
        "a/b",
        "a_b",
        "\u00e9",
        "e\u0301",
        "",
        "..",
        "x" * 500,
        1,
        "1",
        "\0",
    ]
    Path("items.jsonl").write_text("".join(record(name, x=[float(i)]) for i, name in enumerate(ids)))
    lines = batch(save(scripted(named_outputs)), "items.jsonl", "--output-dir", "deep/out").report["results"]
    files = [Path(output["file"]) for line in lines for output in line["outputs"][:2]]
    assert sorted(files) == sorted(Path("deep/out").iterdir())
    assert len({file.name.lower() for file in files}) == 2 * len(ids)
    assert [np.load(file).item() for file in files] == [i + step for i in range(len(ids)) for step in (0, 1)]
    assert [line["id"] for line in lines] == ids


def test_text_in_a_table_stays_text(save):
    Path("items.jsonl").write_text(record("=1+1", x=[-1.0]) + record('a,"b"\nc', x="@absent"))
    batch(save(scripted(named_outputs)), "items.jsonl", "--results", "out.csv", code=2)
    with Path("out.csv").open(newline="") as file:
        header, first, second = csv.reader(file)
    assert header == ["id", "output.0.../a", "output.0.../A", "output.1", "error"]
    assert first == ["'=1+1", "-1.0", "0.0", "'=cmd()", ""]
    assert second[:4] == ['a,"b"\nc', "", "", ""]


def test_lines_hold_the_top_classes(double):
    Path("labels").write_text("cat\ndog\n")
    (line,) = batch(double, records([[[0.0, 9.0]]]), "--labels", "labels", "--top", 1, "--no-values").report["results"]
    assert (line["outputs"][0]["top"][0]["label"], "values" in line["outputs"][0]) == ("dog", False)


@pytest.mark.skipif(not shutil.which("parcat"), reason="needs GNU parallel, and not that of moreutils")
def test_shards_under_gnu_parallel_cover_each_item_once(double):
    items = records([[float(i)] for i in range(10)])
    job = f"{MPSRUN} batch {double} {items} -d cpu -q --shard {{}}/3 --results {{}}.jsonl --resume"
    subprocess.run(
        ["parallel", "--will-cite", "--sshlogin", "2/:", "--retries", "2", job, ":::", "1", "2", "3"], check=True
    )
    assert [[line["id"] for line in lines_of(f"{k}.jsonl")] for k in "123"] == [[0, 3, 6, 9], [1, 4, 7], [2, 5, 8]]
    assert "K from 1" in batch(double, "items.jsonl", "--shard", "0/3", code=2).complaint

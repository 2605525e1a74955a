"""A batch survives bad items, dead workers, its own death and a full disk."""

import platform
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from batching import answers, batch, lines_of, record, records, values_of, wait_for
from building import scripted
from harness import DEVICE, MPSRUN
from torch import nn


def moody(x):
    if bool(x.sum() == 13):
        raise ValueError("unlucky")
    if bool(x.sum() == 20):
        return x.tanh()
    if bool(x.sum() == 30):
        return x + 7 % (x.dim() - 2)
    return x * 2


class MoodyTotal(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        self.total += x.tanh().sum() if bool(x.sum() == 20) else x.sum()
        return self.total


def double(x):
    return x * 2


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(("fault", "flags", "code"), [("abort", [], 5), ("hang", ["--timeout", 4], 7)])
def test_a_bad_item_gets_an_error_line_and_the_rest_go_on(save, size, fault, flags, code):
    numbers = [0.5] * 9 + [20, 13] + [0.25] * 80
    items = records([[[float(number), 0]] for number in numbers])
    options = {"device": "mps-emulated", "faults": f"aten::tanh={fault}", "code": code}
    found = answers(save(scripted(moody)), items, "--batch-size", size, *flags, **options)
    assert found == [[[1, 0]]] * 9 + [code, 6] + [[[0.5, 0]]] * 80


@pytest.mark.parametrize("text", ['[\n{"inputs": {"x": [1]}}\n]\n', '{"inputs": {"x": [1]}}\r' * 2])
def test_records_that_are_not_one_to_a_line(save, text):
    Path("items.jsonl").write_bytes(text.encode())
    lines = batch(save(scripted(moody)), "items.jsonl", code=2).report["results"]
    assert "Each line holds one whole record" in lines[0]["error"]["hint"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps an integer division by zero")
def test_an_item_that_crashes_the_cpu_too_is_exit_6(save):
    assert answers(save(scripted(moody)), records([[[30.0]], [[1.0]]]), code=6) == [6, [[2]]]


def test_a_carried_state_survives_a_dead_worker_and_a_resume(save):
    model, numbers = save(scripted(MoodyTotal())), [[1.0]] * 30 + [[20.0]] + [[1.0]] * 9
    flags = [records(numbers), "--carry-state", "--results", "out.jsonl"]
    options = {"device": "mps-emulated", "faults": "aten::tanh=abort", "code": 5}
    wanted = [[i] for i in range(1, 31)] + [5] + [[i] for i in range(31, 40)]
    batch(model, *flags, **options)
    assert values_of(lines_of("out.jsonl")) == wanted
    Path("out.jsonl").write_bytes(Path("out.jsonl").read_bytes()[:-300])
    batch(model, *flags, "--resume", **options)
    assert values_of(lines_of("out.jsonl")) == wanted


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_resume_finishes_a_killed_batch(save, stop, code):
    model, text = save(scripted(double)), [record(i % 150, x=[float(i)]) for i in range(300)]
    flags = ["-", "--results", "out.jsonl", "--output-dir", "out", "--resume"]
    with subprocess.Popen([MPSRUN, "batch", model, "-d", DEVICE, *flags], stdin=subprocess.PIPE, text=True) as process:
        process.stdin.writelines(text[:200])
        process.stdin.flush()
        wait_for(lambda: Path("out.jsonl").exists() and Path("out.jsonl").stat().st_size > 1000)
        assert "another mpsrun" in batch(model, *flags, input="", code=9).complaint
        process.send_signal(stop)
        assert process.wait() == code
    assert batch(model, *flags, input="".join(text)).report["batch"]["resumed"] > 0
    assert [np.load(line["outputs"][0]["file"]).item() for line in lines_of("out.jsonl")] == list(range(0, 600, 2))
    assert len(list(Path("out").glob("[!.]*"))) == 300


@pytest.mark.parametrize("flags", [[], ["--output-dir", "out"]])
def test_resume_finishes_after_a_full_disk(save, flags):
    model, items = save(scripted(double)), records([[1.0] * (2000 if i == 5 else 1) for i in range(10)])

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    batch(model, items, "--results", "out.jsonl", *flags, preexec_fn=fill_disk, code=9)
    assert [line["id"] for line in lines_of("out.jsonl")] == list(range(5))
    batch(model, items, "--results", "out.jsonl", *flags, "--resume")
    assert [(line["id"], "outputs" in line) for line in lines_of("out.jsonl")] == [(i, True) for i in range(10)]
    assert not list(Path().rglob("*.partial"))


def test_results_are_neither_mixed_nor_lost(save):
    model, other, flags = save(scripted(double)), save(scripted(moody)), [records([[1.0]]), "--results", "out.jsonl"]
    batch(model, *flags)
    before = Path("out.jsonl").read_bytes()
    assert "--overwrite" in batch(model, *flags, code=2).complaint
    assert "another model" in batch(other, *flags, "--resume", code=2).complaint
    assert "--dtype was" in batch(model, *flags, "--resume", "--dtype", "float16", code=2).complaint
    assert "--mean was" in batch(model, *flags, "--resume", "--mean", 1, code=2).complaint
    assert "none of its ids" in batch(model, save(torch.ones(1)), *flags[1:], "--resume", code=2).complaint
    assert "would overwrite" in batch(model, "out.jsonl", *flags[1:], "--overwrite", code=2).complaint
    batch("mistyped.pt", *flags, "--overwrite", code=3)
    assert batch(model, *flags, "--resume", "--batch-size", 2).report["batch"]["resumed"] == 1
    assert Path("out.jsonl").read_bytes() == before
    batch(model, *flags, "--overwrite", "--dtype", "float16")
    assert [line["outputs"][0]["dtype"] for line in lines_of("out.jsonl")] == ["float16"]


def test_a_mistyped_output_ends_the_batch(save):
    result = batch(save(scripted(double)), records([[1.0], [2.0]]), "--ignore-output", "outptu", code=2)
    assert (result.error["message"], result.report["results"]) == ("there is no output named 'outptu'", [])


@pytest.mark.parametrize("line", ["[]", '{"id":0,"exit_code":1e99}', '{"id":0,"exit_code":2,"error":{"message":3}}'])
def test_results_that_were_edited_are_not_resumed(save, line):
    command = [save(scripted(double)), records([[1.0]]), "--results", "out.jsonl"]
    batch(*command)
    Path("out.jsonl").write_text(line + "\n")
    assert "line 1 is not a result" in batch(*command, "--resume", code=2).complaint

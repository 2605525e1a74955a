"""A batch ends, with one right line for each item, whatever comes in whatever order."""

import json
import os
import random
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from batching import answers, batch, co_process, record, records, values_of
from building import scripted

SHAPES = [(1, 2), (1, 2, 2), (1, 3), (2,), (3, 2)]
BAD_RECORDS = ['{"id": "cut', '{"inputs": {"x": "@absent.npy"}}', '{"inputs": {"x": "empty.npy"}}', '{"inputs": 1}']


def doubles(x):
    if x.size(-1) == 5:
        raise ValueError("five")
    return x.tanh() if x.size(-1) == 6 else x * 2


@pytest.fixture
def model(save):
    Path("empty.npy").touch()
    return save(scripted(doubles))


def test_shapes_that_alternate(model):
    assert answers(model, records([[[1.0]], [[[2.0]]], [[3.0]]]), "--batch-size", 8) == [[[2]], [[[4]]], [[6]]]


def test_an_unreadable_item_among_good_ones(model):
    assert answers(model, records([[[1.0]], "empty.npy", [[3.0]]]), "--batch-size", 8, code=2) == [[[2]], 2, [[6]]]


def random_job(rng):
    """Pairs of a record, and its values or exit code."""
    shapes = rng.sample(SHAPES, rng.randint(1, len(SHAPES)))
    weights = [*(rng.choice([1, 10, 100]) for _ in shapes), rng.choice([0, 5, 50]), rng.choice([0, 5])]
    job = []
    for i in range(rng.choice([1, 7, 60, 400])):
        (kind,) = rng.choices([*shapes, "bad", "refused"], weights)
        if kind == "bad":
            job.append((rng.choice(BAD_RECORDS) + "\n", 2))
        elif kind == "refused":
            job.append((record(i, x=[[1.0] * 5]), 6))
        else:
            item = torch.full(kind, float(i))
            job.append((record(i, x=item.tolist()), (item * 2).tolist()))
    for _ in range(rng.choice([0, 0, 1, 2])):
        job.insert(rng.randint(0, len(job)), (record("crashes", x=[[1.0] * 6]), 5))
    return job


def write_in_bursts(pipe, text, rng):
    with pipe:
        while text:
            length = rng.choice([1, 30, 500, 20000])
            pipe.write(text[:length])
            pipe.flush()
            text = text[length:]
            time.sleep(rng.choice([0, 0, 0.02]))


def kill_worker(process):
    for worker in subprocess.run(["pgrep", "-P", str(process.pid)], capture_output=True).stdout.split():
        with suppress(ProcessLookupError):
            os.kill(int(worker), signal.SIGKILL)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MPSRUN_TEST_PIPELINES", "24"))))
def test_random_orders_of_shapes_bad_items_slow_pipes_and_deaths(model, seed):
    rng = random.Random(seed)
    job = random_job(rng)
    text = "".join(line for line, _ in job)
    # A kill from outside is charged to an item only if that one is under suspicion already.
    kills_after = None if any(wanted == 5 for _, wanted in job) else rng.choice([None, rng.randrange(len(job))])
    flags = ["--batch-size", rng.choice([1, 2, 3, 8, 64]), "--threads", rng.choice([1, 2, 5])]
    if rng.random() < 0.5:
        Path("items.jsonl").write_text(text)
        flags, text = ["items.jsonl", *flags], ""

    with co_process(model, *flags, faults="aten::tanh=abort") as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        threading.Thread(target=write_in_bursts, args=(process.stdin, text, random.Random(seed))).start()
        lines = []
        for line in process.stdout:
            if len(lines) == kills_after:
                kill_worker(process)
            lines.append(json.loads(line))
            time.sleep(rng.choices([0, 0.1], [50, 1])[0])
        code = process.wait()
        watchdog.cancel()
    assert values_of(lines) == [wanted for _, wanted in job]
    assert code == next((wanted for _, wanted in job if isinstance(wanted, int)), 0)


def test_a_slow_reader_uses_up_no_items_time(model):
    items = records([[[1.0] * 5000]] * 100)
    with co_process(model, items, "--timeout", 4) as process:
        process.stdin.close()
        first = process.stdout.readline()
        time.sleep(5)
        assert values_of(map(json.loads, [first, *process.stdout])) == [[[2] * 5000]] * 100


def test_groups_that_kill_workers_are_given_up(save):
    def crashes_in_a_group(x):
        ones = torch.ones(x.size(0), 2, 2, device=x.device).squeeze(0)
        return x * 2, ones @ ones  # Alone this is mm, and in a group bmm.

    model, items = save(scripted(crashes_in_a_group)), records([[[float(i)]] for i in range(300)])
    result = batch(model, items, "--batch-size", 4, device="mps-emulated", faults="aten::bmm=abort")
    assert values_of(result.report["results"]) == [[[2 * i]] for i in range(300)]
    assert "items_run_alone" in result.kinds

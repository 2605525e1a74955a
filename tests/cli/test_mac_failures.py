"""How Metal fails, planted in the emulator: lost command buffers, traps, and memory that only grows."""

import os
import threading
from pathlib import Path

import pytest
import torch
from batching import batch, record, records, values_of
from building import traced
from harness import line_of, run


def wave(x):
    return x.sin() + 1


@pytest.fixture
def model(save):
    return save(traced(wave, torch.ones(1)))


@pytest.mark.parametrize("size", [1, 4])
def test_a_failed_command_buffer_is_no_answer(model, size):
    values = [1.0, 2.0, 3.0, 4.0, 5.0, 13.0, 6.0, 7.0, 8.0]
    flags = [records([[value] for value in values]), "--batch-size", size]
    result = batch(model, *flags, device="mps-emulated", faults="aten::sin=lose-buffer", code=5)
    wanted = [5 if value == 13 else pytest.approx([wave(torch.tensor(value)).item()]) for value in values]
    assert values_of(result.report["results"]) == wanted
    assert "command buffer exited" in result.stderr


def test_run_fails_on_one_too(model):
    result = run(model, "-i", "[13.0]", device="mps-emulated", faults="aten::sin=lose-buffer", code=5)
    assert "command buffer" in result.complaint


def test_a_trap_keeps_its_line(model):
    result = run(model, "--once", "--fallback", "error", device="mps-emulated", faults="aten::sin=trap", code=5)
    assert line_of(wave, "sin") in str(result.report)


@pytest.mark.parametrize("size", [1, 3])
def test_a_worker_that_has_grown_is_replaced_and_no_item_is_lost(model, size):
    values = [float(i) for i in range(600)]
    flags = [records([[value] for value in values]), "--batch-size", size, "--limit", "memory-growth=40000000"]
    result = batch(model, *flags, device="mps-emulated", faults="aten::sin=leak")
    assert "worker_renewed" in result.kinds
    assert [value for (value,) in values_of(result.report["results"])] == pytest.approx(
        wave(torch.tensor(values)).tolist(), abs=1e-6
    )
    assert "worker_renewed" not in batch(model, *flags, device="mps-emulated").kinds


def test_a_batch_ends_with_its_named_pipe(model):
    os.mkfifo("items.jsonl")
    writer = threading.Thread(target=Path("items.jsonl").write_text, args=[record(0, x=[0.0])])
    writer.start()
    assert values_of(batch(model, "items.jsonl").report["results"]) == [[1]]
    writer.join()

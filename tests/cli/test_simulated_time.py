"""What mpsrun concludes from times. They come from the clock in tests/simulated_time.cpp, and are the same anywhere."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch
from building import scripted, traced
from harness import MPSRUN, mpsrun
from test_plans import Attention

simulate = partial(mpsrun, binary=Path(MPSRUN).parents[1] / "tests/simulated/bin/mpsrun")
EMULATOR = ["-d", "mps-emulated"]
ROW = 100


def cpu_ms(rows):
    return 0.01 + 1e-3 * rows * ROW


def device_ms(rows):
    return 1 + 1e-5 * rows * ROW


@pytest.fixture
def model(save):
    return save(traced(torch.tanh, torch.ones(1, ROW)))


@pytest.mark.parametrize("rows", [1, 100])
def test_a_speed_up_with_and_without_transfers(model, rows):
    result = simulate("run", model, *EMULATOR, "-i", f"{rows}x{ROW}")
    timings = result.report["timings"]
    assert timings["cpu"]["median_ms"] == pytest.approx(cpu_ms(rows), 1e-3)
    assert timings["device"]["median_ms"] == pytest.approx(device_ms(rows), 1e-3)
    assert timings["speedup"] == pytest.approx(cpu_ms(rows) / device_ms(rows), 1e-3)
    assert timings["transfer_ms"] >= 2 * device_ms(rows)
    assert timings["speedup_with_transfer"] == pytest.approx(
        cpu_ms(rows) / (device_ms(rows) + timings["transfer_ms"]), 1e-3
    )
    assert ("cpu_faster" in result.kinds) == (rows == 1)


@pytest.mark.parametrize(
    ("flag", "met", "missed"), [("--max-ms", 1.2, 1.0), ("--min-speedup", 9, 9.2)], ids=["latency", "speed-up"]
)
def test_a_budget(model, flag, met, missed):
    command = ["run", model, *EMULATOR, "-i", f"100x{ROW}", flag]
    simulate(*command, met)
    simulate(*command, missed, code=8)
    assert "speed_not_checked" in mpsrun(*command, missed, "--iterations", 1).kinds


def test_the_crossover_counts_transfers(save):
    model = save(traced(lambda x: x.tanh().sin().cos().exp(), torch.ones(1, ROW)))
    report = simulate("bench", model, *EMULATOR, "--batch-sizes", "1,16,256,512").report
    speedups = [case["speedup"]["value"] for case in report["bench"]["cases"] if "speedup" in case]
    assert speedups == pytest.approx([cpu_ms(rows) / device_ms(rows) for rows in (1, 16, 256, 512)], 1e-3)
    assert speedups[1] > 1
    assert [crossover["batch_size"] for crossover in report["bench"]["crossovers"]] == [256]


def test_the_first_call_and_the_latency_are_of_one_size(model):
    result = simulate("bench", model, *EMULATOR, "--batch-sizes", "1,1000")
    assert result.report["timings"]["first_call_ms"] == pytest.approx(device_ms(1), 1e-3)
    assert result.report["timings"]["device"]["median_ms"] == pytest.approx(device_ms(1), 1e-3)
    assert not result.kinds & {"timing_noise", "timing_drift", "debug_build"}


@pytest.mark.parametrize(("machine", "kind"), [("drift", "timing_drift"), ("noise", "timing_noise")])
def test_an_unsteady_machine_is_noticed(model, machine, kind):
    assert kind in simulate("bench", model, *EMULATOR, "-i", f"10x{ROW}", env={"MPSRUN_TEST_MACHINE": machine}).kinds


def test_tuning_keeps_the_fastest_candidate(save):
    report = simulate("run", save(scripted(Attention())), *EMULATOR, "-i", "2x5x16", "--optimize", "tune").report
    candidates = report["optimization"]["candidates"]
    fastest = min(candidates, key=lambda candidate: candidate["median_ms"])
    assert len(candidates) == 4
    assert report["optimization"]["steps"] == fastest["steps"]
    assert report["timings"]["device"]["median_ms"] == pytest.approx(fastest["median_ms"], 1e-3)


def test_a_baseline_without_rounds_gets_no_interval(model, save):
    Path("before.json").write_text(json.dumps(simulate("run", model, *EMULATOR).report))
    slower = save(traced(lambda x: x.tanh().sin(), torch.ones(1, ROW)))
    for candidate, ratio, code in [(model, 1, 0), (slower, 2, 8)]:
        result = simulate("bench", candidate, *EMULATOR, "--baseline", "before.json", code=code)
        assert result.report["bench"]["cases"][-1]["time_over_baseline"] == {"value": pytest.approx(ratio, 1e-3)}


def test_the_real_program_has_no_such_clock(model):
    assert b"MPSRUN_TEST_MACHINE" not in (Path(MPSRUN).parents[1] / "libexec/mpsrun-worker").read_bytes()
    timings = mpsrun("run", model, *EMULATOR, "--iterations", 1, env={"MPSRUN_TEST_MACHINE": "drift"}).report["timings"]
    assert not {"device", "speedup", "transfer_ms"} & set(timings)

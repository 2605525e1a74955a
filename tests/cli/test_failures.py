"""However a run ends, there is a report, the right exit code, and no process left."""

import os
import platform
import resource
import signal
import subprocess
from functools import partial

import pytest
import torch
from awkward_models import linear
from building import scripted, traced
from harness import DEVICE, MPS_RULES, MPSRUN, Result, line_of, run

emulate = partial(run, device="mps-emulated")


def endless(x):
    print("looping")
    while bool(x.sum() == x.sum()):
        x = x.sin()
    return x


def modulo_zero(x):
    return x + 7 % (x.dim() - 1)


def picky(x):
    if x.size(0) != 5:
        raise ValueError("five rows, please")
    return x.mm(x)


def squash(x):
    return x.tanh()


@pytest.mark.parametrize("flags", [[], ["--once"]])
def test_an_error_on_the_cpu_gives_its_cause_and_line(save, flags):
    model = save(scripted(picky))
    result = run(model, "-i", "2x2", *flags, code=6)
    assert result.error["message"] == "ValueError: five rows, please"
    assert (result.error["where"], result.error["fails_on_cpu"]) == (line_of(picky, "raise"), True)

    result = run(model, "-i", "5x2", *flags, code=6)
    assert result.error["message"].removeprefix("mm: ").startswith("mat1 and mat2 shapes cannot be multiplied")
    assert result.error["where"] == line_of(picky, "mm")
    assert len(result.stderr.splitlines()) <= 4


def test_an_error_in_a_trace_gives_its_line(save):
    def square(x):
        return x.mm(x)

    assert run(save(traced(square, torch.ones(2, 2))), "-i", "2x3", code=6).error["where"] == line_of(square, "mm")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps on % 0")
@pytest.mark.parametrize("flags", [[], ["--once"]])
def test_a_crash_on_the_cpu(save, flags):
    result = run(save(scripted(modulo_zero)), "-i", "3", *flags, code=6)
    assert "SIGFPE" in result.error["message"]
    assert result.error["where"] == line_of(modulo_zero, "%")


@pytest.mark.parametrize("flags", [[], ["--once"]])
def test_an_abort_on_the_device(save, flags):
    result = emulate(save(scripted(squash)), "-i", "3", *flags, faults="aten::tanh=abort", code=5)
    assert result.error["message"] == "abort (SIGABRT) while running on mps-emulated"
    assert (result.error["where"], result.error["fails_on_cpu"]) == (line_of(squash, "tanh"), False)
    assert result.inputs["x"]["shape"] == [3]


def test_a_hang_on_the_device(save):
    result = emulate(save(scripted(squash)), "-i", "3", "--timeout", 5, faults="aten::tanh=hang", code=7)
    assert result.error["message"] == "the time limit of 5 s passed while running on mps-emulated"
    assert result.error["where"] == line_of(squash, "tanh")


def test_an_endless_loop(save):
    assert "time limit of 2 s" in run(save(scripted(endless)), "-i", "3", "--timeout", 2, code=7).error["message"]


@pytest.mark.parametrize("fault", ["aten::mm=refuse", "aten::mm=corrupt", "aten::mm=abort"])
def test_a_device_that_fails_its_probe_is_never_swapped(save, fault):
    result = emulate(save(linear()), faults=fault, code=4)
    assert "outputs" not in result.report


@pytest.mark.skipif(platform.system() == "Darwin", reason="a Mac may have MPS")
def test_mps_is_absent_without_a_mac(save):
    assert "mps-emulated" in run(save(linear()), device="mps", code=4).complaint


def test_an_absent_cuda_device(save):
    assert "cuda:99" in run(save(linear()), device="cuda:99", code=4).complaint


@pytest.mark.skipif(not MPS_RULES, reason="the device has the operator")
def test_fallback_error_names_the_operator(save):
    result = run(
        save(traced(lambda x: x.mode(0).values, torch.ones(3, 3))),
        "--fallback",
        "error",
        code=5,
        env={"PYTORCH_ENABLE_MPS_FALLBACK": "1"},
    )
    assert "aten::mode" in result.error["message"]


def group_is_gone(process):
    try:
        os.killpg(process.pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.fixture
def looping(save):
    """mpsrun in a process group of its own, once the model is in its loop."""
    command = [MPSRUN, save(scripted(endless)), "-i", "3", "-d", DEVICE, "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        assert process.stderr.readline() == "looping\n"
        yield process
        process.kill()


@pytest.mark.parametrize(
    ("send", "number", "code"),
    [
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGINT, 130),
        (os.kill, signal.SIGTERM, 143),
        (os.killpg, signal.SIGTERM, 143),
    ],
)
def test_a_signal_ends_in_a_report(looping, send, number, code):
    send(looping.pid, number)
    stdout, stderr = looping.communicate(timeout=30)
    result = Result(subprocess.CompletedProcess([], looping.returncode, stdout, stderr))
    assert result.code == code
    assert "while running on the CPU" in result.error["message"]
    assert group_is_gone(looping)


def test_the_worker_follows_a_killed_mpsrun(looping):
    looping.kill()
    # The pipe ends only when the worker, which shares it, has ended too.
    assert looping.communicate(timeout=30) == ("", "")


def test_a_failed_write_keeps_the_old_file(save, tmp_path):
    model = save(scripted(squash))
    (tmp_path / "out.npy").write_bytes(b"old")
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (2000, 2000))
    assert (
        "File too large"
        in run(model, "-i", "9000", "-o", "out.npy", device="cpu", preexec_fn=limit, code=9).error["message"]
    )
    assert {path.name for path in tmp_path.iterdir()} == {model, "out.npy"}
    assert (tmp_path / "out.npy").read_bytes() == b"old"

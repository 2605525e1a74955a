"""Each fault ends in a message, its exit code, a valid report, no process and no half-written file."""

import json
import os
import random
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchscript
from building import rewritten, scripted, to_bytes, traced
from harness import DEVICE, MPSRUN, invoke, mpsrun, run
from torch import nn


def files_here():
    return {path.name for path in Path().iterdir()}


@pytest.fixture
def model(save):
    return save(traced(nn.Linear(3, 2), torch.ones(1, 3)))


def test_a_damaged_model_is_refused_or_gives_the_same_result():
    layer = scripted(nn.Sequential(nn.Linear(3, 2), nn.ReLU()))
    extras = {"preprocess.json": '{"columns": "c,b,a"}'}
    whole, chance = (
        to_bytes(layer, lambda module, file: torchscript.save(module, file, _extra_files=extras)),
        random.Random(0),
    )
    Path("x.csv").write_text("a,b,c\n1,2,3\n")
    np.save("right.npy", layer(torch.tensor([[3.0, 2, 1]])).detach())
    index = whole.index(b"PK\x01\x02")
    cases = []
    for number in range(600):
        damaged = bytearray(whole)
        if number % 6 == 0:
            del damaged[chance.randrange(len(whole)) :]
        else:
            # Half of the flips hit the index, which has no checksum.
            damaged[chance.randrange(index if number % 2 else 0, len(whole))] ^= 1 << chance.randrange(8)
        Path(f"{number}.pt").write_bytes(damaged)
        cases.append({"model": f"{number}.pt"})
    Path("suite.json").write_text(
        json.dumps({"defaults": {"input": "x.csv", "expect": "right.npy", "timeout": 20}, "cases": cases})
    )
    items = mpsrun("test", "suite.json", "-d", "cpu", code=3).report["items"]
    assert [item for item in items if item["exit_code"] not in (0, 3)] == []
    assert all(item["exit_code"] == 3 for item in items[::6])


def test_weights_that_the_index_calls_a_folder(model):
    damaged = bytearray(Path(model).read_bytes())
    entry = damaged.rindex(b"PK\x01\x02", 0, damaged.rindex(b"/data/0"))
    external_attributes, dos_folder = 38, 0x10
    damaged[entry + external_attributes] |= dos_folder
    Path(model).write_bytes(damaged)
    assert "data/0 is marked as a folder" in run(model, code=3).complaint


STAGES = {
    "probing the device": (1, 4),
    "loading the model": (2, 3),
    "preparing the inputs": (3, 2),
    "running on the CPU": (4, 6),
    "adapting the model": (5, 10),
    f"running on {DEVICE}": (6, 5),
    "comparing the outputs": (7, 10),
    "writing the outputs": (9, 9),
}


@pytest.mark.parametrize("stage", STAGES)
def test_a_worker_that_is_killed(model, stage):
    number, code = STAGES[stage]
    result = run(model, "-o", "out.npy", env={"MPSRUN_WORKER_DIES_AT": str(number)}, code=code)
    assert result.error["message"] == f"killed (SIGKILL), as when memory runs out, while {stage}"
    assert files_here() == {model}


def test_a_worker_that_is_killed_while_planning_costs_only_the_plan(model):
    result = run(model, "-o", "out.npy", env={"MPSRUN_WORKER_DIES_AT": "8"})
    assert result.findings("plan_abandoned")[0]["message"].endswith("while optimising the model")
    assert (result.status, files_here()) == ("match", {model, "out.npy"})


def greedy(x):
    return x.new_ones(1 << 30, 1 << 10).sum()


@pytest.mark.skipif(sys.platform != "linux" or DEVICE == "cuda", reason="needs a limit on address space")
def test_host_memory_runs_out(save):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (64 << 30, 64 << 30))

    assert "smaller batch" in run(save(scripted(greedy)), "-i", "1", preexec_fn=limit_memory, code=6).complaint


def test_device_memory_runs_out(save):
    result = run(save(traced(torch.tanh, torch.ones(3))), device="mps-emulated", faults="aten::tanh=exhaust", code=5)
    assert ("Invalid buffer size" in result.complaint, "smaller batch" in result.complaint) == (True, True)


@pytest.mark.parametrize("flags", [[], ["--json"]])
@pytest.mark.parametrize("command", ["run", "check", "test"])
def test_a_closed_pipe_is_no_failure(model, command, flags):
    subjects = {"run": [model, "--once"], "check": [model, model], "test": [".", "-d", "cpu", "--junit", "new.xml"]}
    reader, writer = os.pipe()
    os.close(reader)
    process = subprocess.run([MPSRUN, command, *subjects[command], *flags], stdout=writer, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (0, b"")


def test_mpsrun_killed_in_mid_write_leaves_no_part_of_a_file(save):
    model = save(traced(torch.clone, torch.ones(1)))
    command = [MPSRUN, model, "-d", "cpu", "--once", "-i", "50000000:ones", "-o", "out.npy"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while process.poll() is None and files_here() == {model}:
            pass
        process.kill()
        # The pipe ends with the worker.
        process.communicate(timeout=60)
    assert files_here() == {model} or np.load("out.npy").sum(dtype=float) == 50000000
    assert files_here() <= {model, "out.npy"}


@pytest.mark.parametrize(
    "flags",
    [
        ["run", "-o", "{}/a.npy"],
        ["fix", "-o", "{}/a.pt"],
        ["bench", "--html", "{}/a"],
        ["diff", "--repro", "{}/a"],
        ["batch", "x.npy", "--results", "{}/a"],
        ["batch", "x.npy", "--output-dir", "{}/a"],
        ["test", "--junit", "{}/a"],
    ],
    ids=lambda flags: f"{flags[0]} {flags[-2]}",
)
def test_a_folder_that_cannot_be_written(model, flags):
    # No permission stops root, but Linux lets nobody make a file in /proc.
    folder = "/proc" if os.geteuid() == 0 else "closed"
    Path("closed").mkdir(mode=0o555)
    np.save("x.npy", np.ones((1, 3), np.float32))
    faults = {"MPSRUN_EMULATOR_FAULTS": "aten::addmm=corrupt"} if flags[0] == "diff" else {}
    subject = "." if flags[0] == "test" else model
    result = mpsrun(
        flags[0], subject, "-d", "mps-emulated", *(flag.format(folder) for flag in flags[1:]), env=faults, code=9
    )
    assert folder in result.error["message"]


def test_paths_in_any_script_and_a_locale_with_decimal_commas(model):
    folder = Path("мои модели [1]/日本 '語'")
    folder.mkdir(parents=True)
    moved = Path(model).rename(folder / "é ü.pt")
    (folder / "a=b.csv").write_text("0.5,1.25,2\n")
    environment = {"LC_ALL": "de_DE.UTF-8"}
    if sys.platform == "linux" and Path("/usr/share/i18n/locales/de_DE").exists():
        subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", "./de_DE.UTF-8"], check=True)
        environment["LOCPATH"] = str(Path.cwd())
    run(moved, "-i", folder / "a=b.csv", "-o", folder / "выход.csv", "--atol", "0.001", env=environment)
    found = np.loadtxt(folder / "выход.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(found, torchscript.load(moved)(torch.tensor([0.5, 1.25, 2])).detach(), atol=1e-3)


def test_runs_that_write_one_file_leave_one_of_theirs(save):
    model = save(traced(torch.clone, torch.ones(1)))
    commands = [
        [MPSRUN, model, "-d", "cpu", "--once", "-q", "-i", f"4000000:{n}..{n}", "-o", "out.npy"] for n in range(4)
    ]
    assert [process.wait() for process in [subprocess.Popen(command) for command in commands]] == [0] * 4
    assert (np.load("out.npy").shape, len(np.unique(np.load("out.npy")))) == ((4000000,), 1)
    assert files_here() == {model, "out.npy"}


def loud(x):
    print("PRINTED")
    if x.dim() == 2:
        raise ValueError("RAISED")
    return {"KEY": x}


def test_a_models_bytes_stay_text_everywhere(save):
    def hostile(name, data):
        for word in [b"PRINTED", b"RAISED", b"KEY"] if name.endswith(".py") else []:
            data = data.replace(word, rb"<i>\033[2J\302\233\377|")
        return data

    model = save(rewritten(scripted(loud), hostile))
    bench = ["bench", model, "-d", "cpu", "--iterations", 2, "--html", "a.html", "--markdown", "a.md"]
    for command in [
        [*bench, "-i", "2", "--batch-sizes", "2"],
        ["run", model, "-i", "2x2"],
        ["inspect", model, "--run", "--code", "-i", "2"],
    ]:
        process = invoke(*command, errors="strict")
        assert "<i>\\x1b[2J\\x9b\ufffd|" in process.stderr
        assert not {"\x1b", "\x9b"} & set(process.stdout + process.stderr)
    assert run(model, "-i", "2x2", errors="strict", code=6).error["message"] == "ValueError: <i>\x1b[2J\x9b\ufffd|"
    for page in ["a.html", "a.md"]:
        assert "<i>" not in Path(page).read_text()

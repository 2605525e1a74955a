"""diff names the operator that is wrong, and run --repair works around it."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torchscript
from awkward_models import CASES
from building import scripted, traced
from harness import assert_saved, diff, invoke, line_of, run
from torch import nn

emulate = partial(run, device="mps-emulated")
diff_emulated = partial(diff, device="mps-emulated")


class Loops(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells = nn.ModuleList(
            [nn.Sequential(nn.Linear(6, 6), nn.Identity()), nn.Sequential(nn.Linear(6, 6), nn.Tanh())]
        )

    def forward(self, x):
        for step in range(x.size(0)):
            if step > 0:
                for cell in self.cells:
                    x = cell(x)
        return x.sigmoid()


def test_names_the_first_wrong_operator_in_a_scripted_loop(save):
    model, faults = save(scripted(Loops())), "aten::tanh=corrupt,aten::sigmoid=corrupt"
    assert "mpsrun diff" in emulate(model, "-i", "3x6", faults=faults, code=1).error["hint"]
    result = diff_emulated(model, "-i", "3x6", faults=faults, code=1)
    divergence = result.report["divergence"]
    assert (divergence["op"], divergence["module"]) == ("aten::tanh", "cells.1.1")
    assert divergence["where"] == line_of(Loops, "cell(x)")
    assert divergence["inputs"] == [{"shape": [3, 6], "strides": [6, 1], "offset": 0, "dtype": "float32"}]
    assert divergence["max_abs_error"] > 0.5
    assert [finding["op"] for finding in result.findings("also_diverges")] == ["aten::sigmoid"]
    assert (
        "cells.1.1"
        in invoke("diff", model, "-i", "3x6", "-d", "mps-emulated", env={"MPSRUN_EMULATOR_FAULTS": faults}).stdout
    )


@pytest.mark.parametrize("name", CASES)
def test_blames_nothing_on_a_sound_device(save, name):
    case = CASES[name]
    x = case.example()
    result = diff(save(case.build(x)), "-i", save(x), *case.flags)
    assert "divergence" not in result.report
    assert result.report["operators_checked"] > 0


def test_drift_is_not_blamed(save):
    def amplifies(x):
        return (x.tanh() * 1e6).sin()

    result = diff_emulated(save(traced(amplifies, torch.ones(50))), faults="aten::tanh=drift", code=1)
    assert "divergence" not in result.report
    assert "every operator agrees" in result.error["message"]


def test_a_sum_that_cancels_is_not_blamed(save):
    model = save(traced(lambda x: (x - x.mean(1, keepdim=True)).sum(1) + 1, torch.ones(8, 3000)))
    assert "divergence" not in diff(model).report


def transposes(x):
    return x.t()[1:].tanh() + x.sum().tanh()


def test_a_fault_that_only_strides_expose_and_its_repro(save, tmp_path):
    fault = "aten::tanh=corrupt-strided"
    result = diff_emulated(save(traced(transposes, torch.ones(3, 4))), "--repro", "bug", faults=fault, code=1)
    layout = {"shape": [3, 3], "strides": [1, 4], "offset": 1, "dtype": "float32"}
    assert result.report["divergence"]["inputs"] == [layout]

    again = ["bug/model.pt", "-i", "bug/inputs.npz"]
    assert emulate(*again, "--expect", "bug/expected.npz").status == "match"
    assert diff_emulated(*again, faults=fault, code=1).report["divergence"]["inputs"] == [layout]
    script = Path("bug/repro.py").read_text()
    assert "emulator, not on a GPU" in script
    (tmp_path / "bug" / "repro.py").write_text(script.replace('"mps"', '"cpu"'))
    assert (
        "torch.tanh"
        in subprocess.run([sys.executable, "bug/repro.py"], capture_output=True, text=True, check=True).stdout
    )


def test_a_repro_with_lists_and_plain_arguments(save):
    model = save(traced(lambda x: torch.cat([x, x.sin()], 1), torch.ones(2, 2)))
    diff_emulated(model, "--repro", "bug", "--dtype", "bfloat16", faults="aten::cat=corrupt", code=1)
    assert list(np.load("bug/inputs.npz")) == ["tensors0", "tensors1"]
    assert emulate("bug/model.pt", "-i", "bug/inputs.npz", "--expect", "bug/expected.npz").status == "match"


def test_a_repro_replaces_no_file_of_the_users(save):
    torchscript.save(traced(transposes, torch.ones(3, 4)), "model.pt")
    assert "would overwrite" in diff("model.pt", "--repro", ".", code=9).error["message"]


def normalizes(x):
    energy = (x * 300).pow(2).mean(1, keepdim=True)
    return x * energy.rsqrt() * 300


def test_the_first_overflow_in_half_and_its_repair(save):
    x = torch.randn(2, 16)
    arguments = [save(traced(normalizes, x)), "-i", save(x), "--dtype", "float16"]
    divergence = diff(*arguments, code=1).report["divergence"]
    assert (divergence["kind"], divergence["op"]) == ("overflow", "aten::pow")
    assert divergence["where"] == line_of(normalizes, "pow")

    result = run(*arguments, "--repair", "-o", "out.npz")
    assert result.report["repair_flags"][:2] == ["--float32-op", f"aten::pow@{divergence['where']}"]
    assert result.outputs["output"]["dtype"] == "float16"
    assert_saved("out.npz", normalizes(x), 4e-3)


def test_the_first_nan_in_half(save):
    def underflows(x):
        tiny = x.exp() * 1e-9
        return tiny / tiny

    divergence = diff(save(traced(underflows, torch.ones(4))), "--dtype", "float16", code=1).report["divergence"]
    assert (divergence["kind"], divergence["op"]) == ("nan", "aten::div")


@pytest.mark.parametrize(
    ("fault", "flags", "remedy"),
    [
        ("corrupt-strided", [], "--contiguous-op"),
        ("corrupt-half", ["--dtype", "float16"], "--float32-op"),
        ("corrupt", [], "--cpu-op"),
        ("nan", ["--dtype", "float16"], "--cpu-op"),
    ],
)
def test_repair_takes_the_mildest_remedy_and_its_flags_repeat_it(save, fault, flags, remedy):
    def in_place(x):
        y = x.sin()
        y[:, 1].tanh_()
        return y

    x = torch.randn(3, 4)
    arguments, faults = [save(scripted(in_place)), "-i", save(x), *flags], f"aten::tanh={fault}"
    repaired = emulate(*arguments, "--repair", "-o", "out.npz", faults=faults).report["repair_flags"]
    assert repaired[-2:] == [remedy, f"aten::tanh_@{line_of(in_place, 'tanh_')}"]
    assert_saved("out.npz", in_place(x), 2e-3)
    assert emulate(*arguments, *repaired, faults=faults).status == "match"


def test_repair_changes_nothing_that_matches_and_admits_defeat(save):
    model = save(traced(lambda x: (x.tanh() * 1e6).sin(), torch.ones(50)))
    assert "repair_flags" not in emulate(model, "--repair").report
    assert "no remedy" in emulate(model, "--repair", faults="aten::tanh=drift", code=1).error["hint"]

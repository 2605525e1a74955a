"""check tells on any machine what MPS would do, and lists everything at once."""

import runpy

import pytest
import torch
from awkward_models import Factories, linear, wide_linear
from building import scripted, traced
from harness import DOCUMENTED_KINDS, invoke, line_of, mpsrun
from torch import nn
from torch.nn import functional


def check(*arguments, code=0):
    (item,) = mpsrun("check", *arguments, code=code).report["items"]
    assert item["exit_code"] == code
    assert {finding["kind"] for finding in item["findings"]} <= DOCUMENTED_KINDS
    assert item["device"]["emulated"]
    assert "timings" not in item
    return item


def places(item, kind):
    return [(finding.get("op"), finding["where"]) for finding in item["findings"] if finding["kind"] == kind]


def troubled(x):
    x = x + torch.ones(x.shape)
    if x.size(0) > 100:
        x = torch.channel_shuffle(x, 1)
        x = functional.pdist(x)
    modes = x.mode(0)[0]
    return modes.double().sum()


def test_lists_everything_at_once_with_what_to_change(save):
    item = check(save(scripted(troubled)), "-i", "3x3", code=5)
    assert places(item, "default_device") == [("aten::ones", line_of(troubled, "ones"))]
    assert places(item, "cpu_fallback") == [("aten::mode", line_of(troubled, "mode(0)"))]
    assert places(item, "float64") == [("aten::to", line_of(troubled, "double"))]
    assert places(item, "untaken_branch") == [
        ("aten::channel_shuffle", line_of(troubled, "shuffle")),
        ("aten::pdist", line_of(troubled, "pdist")),
    ]
    assert all("In Python" in finding["hint"] for finding in item["findings"] if "op" in finding)
    assert [item["check"][key] for key in ["ran", "run_works", "plain_works"]] == [True, False, False]
    assert "plain_move_fails" in {finding["kind"] for finding in item["findings"]}


def test_says_when_it_could_only_scan(save):
    model = save(scripted(troubled))
    item = check(model, code=5)
    assert item["check"]["ran"] is False
    assert "scan_only" in {finding["kind"] for finding in item["findings"]}
    assert [op for op, _ in places(item, "cpu_fallback")] == ["aten::channel_shuffle", "aten::pdist", "aten::mode"]
    check(model, "--float64", "cast")
    check(model, "--float64", "cpu", "--fallback", "error", code=5)
    assert "as far as a scan can tell" in invoke("check", model).stdout


@pytest.mark.parametrize("inputs", [[], ["-i", "3x6"]])
def test_strict_passes_only_a_plain_move(save, inputs):
    model = save(scripted(Factories()))
    assert check(model, *inputs)["check"]["plain_works"] is False
    assert check(model, *inputs, "--strict", code=5)["check"]["run_works"] is True
    assert check(save(scripted(nn.Tanh())), *inputs, "--strict")["check"]["plain_works"] is True


@pytest.mark.parametrize("inputs", [[], ["-i", "3x3"]])
def test_the_verdict_names_the_one_flag_that_helps(save, inputs):
    model = save(scripted(troubled))
    assert check(model, *inputs, code=5)["check"]["run_works_with"] == "--float64 cast"
    assert "mpsrun run works only with --float64 cast" in invoke("check", model, *inputs).stdout
    forbidding = [model, *inputs, "--fallback", "error"]
    assert check(*forbidding, "--float64", "cast", code=5)["check"]["run_works_with"] == "--fallback cpu"
    assert "run_works_with" not in check(*forbidding, code=5)["check"]


def modes(x):
    return x.mode(0)[0]


def widens(x):
    return x.double()


@pytest.mark.parametrize(("function", "flags"), [(modes, ["--cpu-op", "mode"]), (widens, ["--float64", "cast"])])
def test_no_flag_makes_a_scan_pass_a_plain_move(save, function, flags):
    assert check(save(scripted(function)), *flags, "--strict", code=5)["check"]["run_works"] is True


def test_a_repair_is_not_quoted_as_the_cause_of_a_failure(save):
    message = check(save(scripted(modes)), "--strict", code=5)["error"]["message"]
    assert message.endswith("fails: the device cannot run aten::mode as the model calls it")


def test_nobody_is_told_to_edit_a_library(save, tmp_path):
    source = tmp_path / "site-packages" / "masking.py"
    source.parent.mkdir()
    source.write_text("import torch\ndef masked(x):\n    return (x + torch.ones(x.shape)).mode(0)[0]\n")
    findings = check(save(traced(runpy.run_path(str(source))["masked"], torch.ones(3, 3))))["findings"]
    repairs = [(f["kind"], f["where"], f.get("hint")) for f in findings if "op" in f]
    assert repairs == [("baked_device", "masking.py:3", None), ("cpu_fallback", "masking.py:3", None)]


def test_finishes_every_model_and_exits_as_the_first_that_failed(save):
    models = [save(linear()), save(wide_linear(None)), save(b"junk"), save(linear())]
    items = mpsrun("check", *models, code=5).report["items"]
    assert [(item["name"], item["exit_code"]) for item in items] == list(zip(models, [0, 5, 3, 0], strict=True))


def test_the_version_of_macos_matters(save):
    arguments = [save(scripted(nn.Conv1d(1, 1, 3))), "-i", "1x1x70000"]
    assert places(check(*arguments), "needs_newer_macos")
    assert places(check(*arguments, "--macos", "15.0.1"), "cpu_fallback")
    assert check(*arguments, "--macos", "15.1", "--strict")["findings"] == []
    assert "macOS 14" in mpsrun("check", *arguments, "--macos", "13", code=2).error["message"]


def test_warns_of_kernels_that_can_be_silently_wrong(save):
    def hazards(x):
        y = functional.silu(x.t())
        return torch.where(y > 0, x.t(), y), functional.adaptive_max_pool2d(x[None], 2)

    model = save(traced(hazards, torch.ones(4, 6)))
    assert [op for op, _ in places(check(model), "silent_hazard")] == [
        "aten::silu",
        "aten::where",
        "aten::adaptive_max_pool2d",
    ]
    item = check(model, "--macos", "15", "--contiguous-op", "where")
    assert [op for op, _ in places(item, "silent_hazard")] == ["aten::adaptive_max_pool2d"]


HIDING = [
    lambda x: functional.adaptive_avg_pool3d(x[None, None], 2),
    lambda x: torch.linalg.svdvals(x),
    lambda x: torch.linalg.eigvalsh(x),
    lambda x: torch.linalg.eigvals(x).abs().sum(),
    lambda x: torch.linalg.matrix_rank(x),
    lambda x: torch.linalg.lstsq(x, x)[0],
    lambda x: torch.matrix_exp(x),
    lambda x: x.put(x[0].long() * 0, x[0] * 0),
    lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 0, 0, 255),
]


@pytest.mark.parametrize("key", ["mps", "privateuse1"])
@pytest.mark.parametrize("function", HIDING)
def test_the_scan_and_the_emulator_agree_on_what_composites_hide(save, monkeypatch, function, key):
    monkeypatch.setenv("MPSRUN_EMULATOR_KEY", key)
    model = save(traced(function, torch.randn(4, 4)))
    foreseen = {
        entry["op"] for entry in mpsrun("inspect", model).report["inspection"]["operators"] if not entry["on_mps"]
    }
    assert foreseen == {op for op, _ in places(check(model), "cpu_fallback")}

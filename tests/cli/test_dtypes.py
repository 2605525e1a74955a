"""Dtypes are checked against the model and the device, and cast only on request."""

import numpy as np
import pytest
import torch
from awkward_models import Timesteps, linear, wide_linear, widens
from building import exported, scripted, traced
from harness import MPS_RULES, assert_saved, line_of, run
from torch import nn

NO_FLOAT64 = pytest.mark.skipif(not MPS_RULES, reason="the device has float64")


@NO_FLOAT64
def test_float64_weights_are_refused_by_name(save):
    result = run(save(wide_linear(None)), "-i", "3x6", code=5)
    messages = [finding["message"] for finding in result.findings("float64")]
    assert messages == ["weight weight is float64", "weight bias is float64", "input input is float64"]
    assert "--float64 cast" in result.complaint
    assert result.error["fails_on_cpu"] is False


@NO_FLOAT64
@pytest.mark.parametrize("flags", [[], ["--once"]])
def test_a_float64_cast_is_refused_by_line(save, flags):
    result = run(save(traced(widens, torch.ones(3, 6))), *flags, code=5)
    (offender,) = result.findings("float64")
    assert (offender["op"], offender["where"]) == ("aten::to", line_of(widens, "double()"))


@NO_FLOAT64
def test_float64_state_and_constants_are_refused(save):
    class Accumulates(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(6, dtype=torch.float64))

        def forward(self, x):
            return self.total.add_(x)

    assert "total" in run(save(scripted(Accumulates())), "-i", "6", code=5).findings("float64")[0]["message"]
    table = torch.rand(6, dtype=torch.float64)
    frozen = save(traced(lambda x: x * table, torch.ones(6)))
    assert "constant" in run(frozen, code=5).findings("float64")[0]["message"]
    assert run(frozen, "--float64", "cast").outputs["output"]["dtype"] == "float32"


def test_float64_is_left_alone_on_a_device_that_has_it(save):
    result = run(save(wide_linear(None)), "-i", "3x6", "--float64", "cast", device="cpu")
    assert result.outputs["output"]["dtype"] == "float64"
    assert result.report["comparison"]["precision"] == "float64"


@NO_FLOAT64
def test_the_comparison_shows_what_narrowing_costs(save):
    model = save(traced(lambda x: (x.double() + 1e9) - 1e9, torch.ones(6)))
    assert run(model, "--float64", "cast", code=1).status == "mismatch"
    assert run(model, "--float64", "cpu").status == "match"


def test_a_float64_input_to_a_float32_model_is_narrowed(save):
    model, x = linear(), np.random.default_rng(0).random((3, 6))
    result = run(save(model), "-i", save(x), "-o", "out.npz")
    assert result.findings("input_narrowed")[0]["severity"] == "warning"
    assert result.inputs["input"]["dtype"] == "float32"
    assert_saved("out.npz", model(torch.tensor(x).float()))


def test_a_narrower_input_is_widened(save):
    assert "input_widened" in run(save(linear()), "-i", "3x6:float16").kinds


@pytest.mark.parametrize("flags", [[], ["--once"]])
def test_an_input_of_the_wrong_kind_is_named(save, flags):
    result = run(save(linear()), "-i", "3x6:int64", *flags, code=2)
    assert result.error["message"] == "input input is int64, but aten::linear needs float32"
    result = run(save(scripted(nn.Embedding(5, 2))), "-i", "3:float32", *flags, code=2)
    assert "needs int64" in result.error["message"]


def test_an_input_is_not_narrowed_to_half_unasked(save):
    model = save(scripted(nn.Linear(6, 2).half()))
    assert "--dtype float16" in run(model, "-i", "3x6:float32", code=2).complaint
    assert run(model, "-i", "3x6:float32", "--dtype", "float16").outputs["output"]["dtype"] == "float16"
    assert run(model, "-i", "3x6", "--dtype", "float32").outputs["output"]["dtype"] == "float32"


def test_a_model_that_converts_its_input_is_left_to_do_so(save):
    class Converts(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(6, 2)

        def forward(self, x):
            if not x.is_floating_point():
                x = x / 255
            return self.layer(x)

    assert run(save(scripted(Converts())), "-i", "3x6:uint8").status == "match"


def test_weights_that_disagree_are_named(save):
    result = run(save(scripted(nn.Sequential(nn.Linear(6, 9), nn.Linear(9, 1).half()))), "-i", "3x6", code=6)
    assert result.findings("mixed_dtypes")[0]["message"] == "weight 1.weight is float16, and most weights are float32"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_dtype_reaches_tensors_that_the_graph_makes(save, dtype):
    class Makes(Timesteps):
        def forward(self, x):
            steps = torch.arange(x.size(1)) / 7
            return self.project((x.float() + steps + torch.ones(x.shape)).to(self.project.bias.dtype)), x.argmax(0)

    result = run(save(scripted(Makes())), "-i", "3x6", "--dtype", dtype)
    assert [output["dtype"] for output in result.report["outputs"]] == [dtype, "int64"]
    assert result.report["comparison"]["precision"] == dtype
    assert result.report["comparison"]["outputs"][0]["max_abs_error"] > 0


def test_masks_stay_finite_in_half(save):
    def attend(x):
        lowest = torch.finfo(torch.float32).min
        return (x + (x < 0).float() * lowest).masked_fill(x > 1, -1e9).softmax(1)

    x = torch.tensor([[0.5, -1.0, 2.0, 0.25]])
    result = run(save(traced(attend, x)), "-i", save(x), "--dtype", "float16", "-o", "out.npz")
    assert "values_clamped" in result.kinds
    assert_saved("out.npz", attend(x), 1e-3)


def test_overflow_in_half_is_a_mismatch(save):
    result = run(save(traced(lambda x: (x + 20).exp(), torch.ones(4))), "--dtype", "float16", code=1)
    assert "infinity on only one side" in result.error["message"]


class ForceField(nn.Module):
    """It takes a gradient in float64, and may hold that dtype in an attribute."""

    def __init__(self, converts):
        super().__init__()
        self.layer, self.precision, self.converts = nn.Linear(3, 1).double(), torch.float64, converts

    def forward(self, x):
        if self.converts:
            x = x.to(self.precision).detach()
        x.requires_grad_(True)
        force = torch.autograd.grad([self.layer(x.sin()).sum()], [x])[0]
        assert force is not None
        return force


@NO_FLOAT64
@pytest.mark.parametrize("policy", ["cast", "cpu"])
@pytest.mark.parametrize("converts", [True, False])
def test_float64_in_a_model_that_calls_autograd(save, converts, policy):
    model, x = ForceField(converts), torch.randn(2, 3, dtype=torch.float32 if converts else torch.float64)
    run(save(scripted(model)), "-i", save(x), "--float64", policy, "-o", "out.npz")
    assert_saved("out.npz", model(x))


@NO_FLOAT64
def test_a_dtype_that_the_model_picks_by_its_device(save):
    def picks(x):
        return x.sin().to(torch.float64 if x.is_cpu else x.dtype)

    x = torch.randn(2, 3)
    assert run(save(scripted(picks)), "-i", save(x), "-o", "out.npz").status == "match"
    assert_saved("out.npz", picks(x))


def test_a_cast_is_reported(save):
    assert "bfloat16" in run(save(linear()), "--dtype", "bfloat16").findings("dtype_cast")[0]["message"]


@NO_FLOAT64
def test_a_narrowed_model_takes_the_path_of_float64(save):
    class AnswersInKind(nn.Module):
        def forward(self, x):
            total, mask = x.double().sum(0), (x > 0).int()
            return (total, mask) if x.dtype == torch.float64 else (total.to(x.dtype), mask.to(x.dtype))

    x = torch.randn(3, 2).double()
    result = run(save(scripted(AnswersInKind())), "-i", save(x), "--float64", "cast", "-o", "out.npz")
    assert [output["dtype"] for output in result.outputs.values()] == ["float32", "int32"]
    assert_saved("out.npz", AnswersInKind()(x))


@NO_FLOAT64
def test_float64_that_a_model_takes_to_the_cpu_stays_there(save):
    class CountsCells(nn.Module):
        def forward(self, x):
            cells = (x.cpu().abs() * 2).ceil().long()
            return x * cells.to(x.device)

    x = torch.randn(3, 2).double()
    run(save(scripted(CountsCells())), "-i", save(x), "--float64", "cpu", "--optimize", "off", "-o", "out.npz")
    assert_saved("out.npz", CountsCells()(x))


@NO_FLOAT64
def test_float64_on_the_cpu_takes_the_branch_of_its_device(save):
    class Branches(nn.Module):
        def forward(self, x):
            y = x * 2
            return y.square() if y.device.type == "cpu" else y * y, y.neg() if y.is_cpu else 0 - y

    x = torch.randn(3).double()
    run(save(scripted(Branches())), "-i", save(x), "--float64", "cpu", "-o", "out.npz")
    assert_saved("out.npz", Branches()(x))


@pytest.mark.parametrize("engine", ["libtorch", "mlx"])
def test_a_float64_table_that_an_export_makes_on_the_cpu_needs_no_flag(save, engine):
    def add_positions(x):
        return x + torch.arange(x.size(0), dtype=torch.float64, device="cpu").sin().float()

    path, x = save(exported(add_positions, torch.ones(4), dynamic_shapes=[{0: torch.export.Dim.AUTO}])), torch.ones(5)
    run(path, "-i", save(x), "--engine", engine, "--optimize", "off", "-o", "out.npz")
    assert_saved("out.npz", add_positions(x))


@NO_FLOAT64
def test_the_remedy_for_float64_is_one_that_helps(save):
    class Scales(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.ones(2).double()

        def forward(self, x):
            return x * self.scale

    def remedies(model):
        return [finding.get("hint", "") for finding in run(save(model), "-i", "2", code=5).findings("float64")]

    assert "model.float() leaves it alone" in remedies(scripted(Scales().float()))[0]
    assert remedies(exported(torch.sin, torch.ones(2).double())) == ["In Python, export it from an example in float32."]

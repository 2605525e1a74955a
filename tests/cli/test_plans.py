"""Plans: what they fold and fuse, and that they never serve a call that they were not made for."""

import numpy as np
import pytest
import torch
from batching import batch, calls_of_plans, records, values_of
from building import scripted, traced
from harness import DEVICE, mpsrun, run
from torch import Tensor, nn


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(16, 16, bias=bias) for bias in (True, False, True))

    def heads(self, x):
        return x.view(x.size(0), x.size(1), 2, x.size(2) // 2).transpose(1, 2)

    def forward(self, x):
        length = x.size(1)
        mask = torch.zeros(length, length, device=x.device)
        mask.masked_fill_(torch.ones(length, length, device=x.device).triu(1).to(torch.bool), -1e9)
        scores = self.heads(self.query(x)) @ self.heads(self.key(x)).transpose(-1, -2) / 8**0.5 + mask
        return (scores.softmax(-1) @ self.heads(self.value(x))).float().contiguous()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(
            nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU6(True), nn.Conv2d(8, 16, 3, 2, 1, groups=2)
        )
        self.shortcut, self.head = nn.Conv2d(8, 16, 1, 2), nn.Linear(256, 2048)

    def forward(self, x):
        y = self.main(x)
        y += self.shortcut(x)
        return nn.functional.gelu(self.head(y.relu_().view(-1, 256)))


def shape_arithmetic(x: Tensor, repeats: int):
    for _ in range(repeats):
        if x.dim() == 2 and int(torch.tensor(x.size(1), device=x.device).item()) > 2:
            x = (x * 1.0).to(x.dtype).sin()
    return x


def selects(x):
    kept = x[x > 0]
    return kept.sum() * kept.size(0) + torch.arange(int(x.argmax()) + 1, device=x.device).size(0)


def branches(x):
    y = x.cos() if bool(x.sum() > 0) else x.sin()[:2]
    return y * y.size(0)


def writes(x):
    total = torch.zeros(x.size(0) + 1, device=x.device)
    copy = total.clone()
    total[1:] += x
    pieces = [total]
    while bool(pieces[-1].abs().sum() < 20):
        pieces.append(pieces[-1] * 2 + 1)
    return total + copy + len(pieces)


def operators_of(model, *flags):
    report = mpsrun("bench", model, "-d", DEVICE, "--profile", "--iterations", 2, "--warmup", 0, *flags).report
    calls = "cpu_calls" if DEVICE == "cpu" else "device_calls"
    return {row["name"]: row[calls] for row in report["bench"]["profile"]["operators"] if row[calls]}


@pytest.mark.parametrize(
    "export", [scripted, lambda model: traced(model, torch.ones(2, 5, 16))], ids=["script", "trace"]
)
def test_attention_becomes_one_projection_and_one_kernel(save, export):
    assert operators_of(save(export(Attention())), "-i", "2x5x16", "--portable") == {
        "aten::linear": 1,
        "aten::split_with_sizes": 1,
        "aten::reshape": 3,
        "aten::transpose": 3,
        "aten::scaled_dot_product_attention": 1,
    }


def test_shapes_loops_casts_and_read_backs_are_folded(save):
    assert operators_of(save(scripted(shape_arithmetic)), "-i", "2x3", "-i", 4) == {"aten::sin": 4}


@pytest.mark.parametrize("device", sorted({"cpu", DEVICE}))
@pytest.mark.parametrize("flags", [[], ["--optimize", "tune"], ["--optimize", "tune", "--portable"]])
def test_no_candidate_disagrees_with_the_reference(save, device, flags):
    plan = run(save(traced(Block(), torch.ones(4, 8, 8, 8))), *flags, device=device).report["optimization"]
    assert [candidate for candidate in plan["candidates"] if "dropped" in candidate] == []
    steps = {step for candidate in plan["candidates"] for step in candidate["steps"]}
    timed = "tune" in flags and device != "mps-emulated"
    assert any("median_ms" in candidate for candidate in plan["candidates"]) == timed
    assert ("graph replay" in steps) == (device == "cuda" and "--portable" not in flags)
    assert ("prepacked weights" in steps) == (
        device == "cpu" and "--portable" not in flags and torch.backends.mkldnn.is_available()
    )


def test_tuning_stops_at_its_budget_and_off_makes_no_plan(save):
    model = save(traced(Block(), torch.ones(4, 8, 8, 8)))
    assert (
        len(run(model, "--optimize", "tune", "--tune-seconds", 0, device="cpu").report["optimization"]["candidates"])
        == 1
    )
    assert "optimization" not in run(model, "--optimize", "off").report


def test_tune_prints_flags_that_repeat_its_choice(save):
    model = save(traced(Block(), torch.ones(4, 8, 8, 8)))
    tuned = run(model, "--optimize", "tune", device="cpu").report["optimization"]
    assert (
        run(model, *tuned["flags"], device="cpu").report.get("optimization", {"steps": []})["steps"] == tuned["steps"]
    )


def test_flags_choose_the_steps(save):
    model = save(traced(Block(), torch.ones(4, 8, 8, 8)))
    flags = ["--portable", "--with-step", "channels-last"]
    assert "channels-last" in run(model, *flags).report["optimization"]["steps"]
    tuned = run(model, "--optimize", "tune", "--portable", "--without-step", "channels-last", device="cpu")
    assert not any("channels-last" in candidate["steps"] for candidate in tuned.report["optimization"]["candidates"])
    assert "optimization" not in run(model, "--without-step", "fixed-shapes").report
    assert "fused-attention" in run(model, "--with-step", "attention", code=2).complaint


@pytest.mark.parametrize("fault", ["corrupt", "refuse"])
def test_a_plan_that_the_device_gets_wrong_is_dropped(save, fault):
    faults = f"aten::scaled_dot_product_attention={fault}"
    result = run(save(scripted(Attention())), "-i", "2x5x16", device="mps-emulated", faults=faults)
    assert (result.status, result.report["optimization"]["steps"]) == ("match", ["fixed shapes"])
    assert "dropped" in result.report["optimization"]["candidates"][0]


@pytest.mark.parametrize(
    "function", [selects, branches, writes, lambda x: x * x.size(0) + x.flip(0)], ids=lambda f: f.__name__
)
def test_a_plan_keeps_nothing_of_the_values_or_shapes_that_it_was_made_with(save, function):
    model = traced(function, torch.ones(4)) if function.__name__ == "<lambda>" else scripted(function)
    items = [*torch.randn(130, 4), *torch.randn(5, 6), *torch.randn(20, 4)]
    result = batch(save(model), records([item.tolist() for item in items]), "--check-every", 1000)
    assert calls_of_plans(result) == (50, 0)
    for found, item in zip(values_of(result.report["results"]), items, strict=True):
        np.testing.assert_allclose(found, function(item), rtol=1e-5, atol=1e-5)


def test_the_outputs_that_are_saved_and_compared_are_those_of_the_plan(save):
    """The emulator's softmax drifts a little, and only the general graph calls it."""
    model, x = Attention().eval(), torch.randn(2, 5, 16)
    flags = [save(scripted(model)), "-i", save(x), "-o", "out.npy"]
    options = {"device": "mps-emulated", "faults": "aten::_softmax=drift"}
    results = {}
    for name, more in {"plan": [], "general": ["--optimize", "off"]}.items():
        report = run(*flags, *more, **options).report
        error = np.abs(np.load("out.npy") - model(x).detach().numpy()).max()
        assert report["comparison"]["outputs"][0]["max_abs_error"] == pytest.approx(error, abs=2e-7)
        results[name] = np.load("out.npy")
    assert not np.array_equal(results["plan"], results["general"])

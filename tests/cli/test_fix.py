"""A fixed file runs after a plain load and .to(), and is otherwise the same model."""

from pathlib import Path

import pytest
import torch
import torchscript
from awkward_models import CASES, wide_linear
from building import scripted, traced
from harness import DEVICE, REAL_DEVICE, assert_saved, mpsrun, run, tensor_leaves
from torch import Tensor, nn


def fix(model, *flags, faults="", code=0):
    return mpsrun(
        "fix", model, "-o", "fixed.pt", "-d", DEVICE, *flags, code=code, env={"MPSRUN_EMULATOR_FAULTS": faults}
    )


@pytest.mark.parametrize("name", CASES)
def test_needs_no_repair_afterwards(save, name):
    case = CASES[name]
    x = case.example()
    model = save(case.build(x))
    expected = torchscript.load(model, map_location="cpu")(x.clone())
    fix(model, "-i", save(x), *case.flags)

    if "--dtype" in case.flags or "cast" in case.flags:
        x = x.to(torch.float16 if "--dtype" in case.flags else torch.float32)
    in_python = torchscript.load("fixed.pt").to(REAL_DEVICE)(x.clone().to(REAL_DEVICE))
    for ours, theirs in zip(tensor_leaves(in_python), tensor_leaves(expected), strict=True):
        torch.testing.assert_close(ours.cpu().to(theirs.dtype), theirs, atol=case.tolerance, rtol=case.tolerance)

    result = run("fixed.pt", "-i", save(x), "--strict", "--fallback", "error", "-o", "out.npz", device="mps-emulated")
    assert_saved("out.npz", expected, case.tolerance)
    # A list that holds state cannot be a buffer; the fixed code moves its items itself.
    repairs = {finding["kind"] for finding in result.report["findings"] if finding["severity"] == "repaired"}
    assert repairs == ({"moved_attribute"} if name in {"stateful", "state_in_list"} else set())


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 3)
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight = self.embed.weight
        self.memory = torch.zeros(3)
        self.labels = ["no", "yes"]

    def forward(self, ids, gain: float = 2.0):
        self.memory += self.embed(ids).sum(0) * gain
        return self.head(self.memory) + self.embed.weight.t()[0]

    @torch.jit.export
    def reset(self):
        self.memory = torch.zeros(3)

    @torch.jit.export
    def commonest(self, ids: Tensor):
        return self.embed(ids.mode(0)[0]).double().cumsum(0).float() + self.memory


def test_keeps_methods_state_defaults_attributes_and_extra_files():
    original, ids = Stream().requires_grad_(False), torch.tensor([1, 1, 4])
    scripted(original).save("model.pt", _extra_files={"config.json": b"{\xff}"})
    before = Path("model.pt").read_bytes()
    fix("model.pt", "-i", "3")
    assert Path("model.pt").read_bytes() == before

    extra = {"config.json": b""}
    fixed = torchscript.load("fixed.pt", _extra_files=extra).to(REAL_DEVICE)
    assert (extra["config.json"], fixed.labels) == (b"{\xff}", ["no", "yes"])
    assert [name for name, buffer in fixed.named_buffers() if buffer.numel() > 3] == ["embed_weight"]
    for call in (
        lambda m, i: m(i),
        lambda m, i: m(ids=i, gain=0.5),
        lambda m, i: m.commonest(i),
        lambda m, i: m.reset(),
        lambda m, i: m(i),
        lambda m, i: m.reset(),
        lambda m, i: m(i),
    ):
        torch.testing.assert_close(call(fixed, ids.to(REAL_DEVICE)), call(original, ids), check_device=False)
    run("fixed.pt", "--method", "commonest", "-i", "3:int64", "--call", "reset", "--strict", device="mps-emulated")


def test_branches_that_were_not_run_are_repaired_too(save):
    def by_size(x):
        return x.mode(0)[0] + torch.ones(1) if x.size(0) > 5 else x.sin()

    fix(save(scripted(by_size)), "-i", "2x2")
    assert run("fixed.pt", "-i", "9x2", "--strict", device="mps-emulated").status == "match"


@pytest.mark.skipif(DEVICE != "mps-emulated", reason="plants a fault in the emulator")
def test_a_workaround_goes_into_the_file(save):
    model, fault = (
        save(traced(nn.Sequential(nn.Conv1d(2, 2, 1), nn.ReLU()), torch.ones(1, 2, 4))),
        "aten::_convolution=corrupt",
    )
    fix(model, faults=fault, code=1)
    assert not Path("fixed.pt").exists()
    fix(model, "--repair", faults=fault)
    assert run("fixed.pt", "--strict", faults=fault).status == "match"


def test_hazards_that_remain_are_repeated_and_the_verified_shapes_are_named(save):
    def hazards(x):
        return torch.where(x.t() > 0, x.t(), 0.0), nn.functional.adaptive_max_pool2d(x[None], 2)

    model = save(traced(hazards, torch.ones(4, 6)))
    result = fix(model)
    assert "for x as float32 4x6 only" in result.findings("verified")[0]["message"]
    assert {finding["op"] for finding in result.findings("workaround")} == {"aten::where"}
    assert [finding["op"] for finding in result.findings("silent_hazard")] == ["aten::adaptive_max_pool2d"]


def test_a_failure_writes_nothing_and_the_original_is_safe(save):
    Path("fixed.pt").write_bytes(b"earlier")
    fix(save(wide_linear(None)), code=5)
    assert "-i input=SHAPE" in fix(save(scripted(nn.Tanh())), code=2).error["hint"]
    assert Path("fixed.pt").read_bytes() == b"earlier"
    assert "would overwrite" in fix("./fixed.pt", code=2).error["message"]


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(64, 2, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x)[0]


def test_large_weights_that_are_cast_go_into_the_file(save):
    model, x = Attends().eval(), torch.randn(2, 5, 64)
    assert "training_mode" not in fix(save(scripted(model)), "-i", save(x), "--dtype", "float16").kinds
    torch.testing.assert_close(torchscript.load("fixed.pt")(x.half()).float(), model(x), atol=5e-3, rtol=0)

"""Kernels that some Macs get wrong. `OP=known` gives the emulator that fault, whatever its rule's versions say."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torchscript
from building import exported, scripted, traced
from harness import DEVICE, MPSRUN, assert_saved, mpsrun, run
from torch import nn
from torch.nn import functional

EMULATOR = ["-d", "mps-emulated"]
emulate = partial(run, device="mps-emulated")
# Its emulator counts as hardware, and so gets the probes.
as_hardware = partial(emulate, binary=Path(MPSRUN).parents[1] / "tests/simulated/bin/mpsrun")

WEIGHT, BIAS = torch.randn(6, 8), torch.randn(6)
INDICES = torch.tensor([0, 2, 2])


def biased(x):
    return functional.linear(x, WEIGHT, BIAS)


def on_its_transpose(x):
    x = x.bfloat16()
    return functional.linear(x, x[0].t()).float()


def index_added(x):
    target = x.clone()
    target.permute(1, 0, 2).index_add_(0, INDICES, x[:, :3].permute(1, 0, 2))
    return target


def normalized_in_half(x):
    return functional.layer_norm(x.half(), [8], WEIGHT[0], WEIGHT[1])


# The operator, its kernel on the emulator, a call that meets the fault, its input, and a macOS that has the fault.
FAULTS = {
    "bias": ("linear", "linear", biased, torch.randn(2, 5, 8), 26),
    "transposed weight": ("linear", "linear", on_its_transpose, torch.randint(-3, 4, (2, 8, 8)).float(), 27),
    "where": ("where", "where", lambda x: torch.where(x.t() > 0, x.t(), -x.t() / 2), torch.randn(4, 6), 15),
    "silu": ("silu", "silu", lambda x: functional.silu(x.t()), torch.randn(4, 6), 14),
    "index_add": ("index_add", "index_add", index_added, torch.randn(2, 4, 5), 14),
    "norm": ("layer_norm", "native_layer_norm", normalized_in_half, torch.randn(4, 8), 15),
    "kernel": (
        "conv",
        "convolution",
        lambda x: functional.conv1d(x, x[:, :, :3].transpose(0, 1)),
        torch.randn(3, 3, 9),
        15,
    ),
}
each_fault = pytest.mark.parametrize(("operator", "kernel", "function", "x", "macos"), FAULTS.values(), ids=FAULTS)


def planted(kernel):
    return f"aten::{kernel}=known,aten::_{kernel}=known"


def avoided(result):
    return " ".join(finding["op"] for finding in result.findings("workaround"))


def assert_gives(path, expected):
    tolerance = 1e-5 if expected.dtype == torch.float32 else 2e-3
    assert_saved(path, expected.float(), tolerance)


@each_fault
def test_run_and_batch_avoid_it_unasked_and_say_so(save, operator, kernel, function, x, macos):
    model, flags = save(exported(function, x)), ["--macos", macos]
    for mode in (["--once"], []):
        result = emulate(model, *flags, *mode, "-o", "out.npz", faults=planted(kernel))
        assert_gives("out.npz", function(x))
        assert operator in avoided(result)
    assert result.report["optimization"]["steps"]

    faults = {"MPSRUN_EMULATOR_FAULTS": planted(kernel)}
    result = mpsrun("batch", model, save(x), *EMULATOR, *flags, "--results", "out.npy", env=faults)
    np.testing.assert_allclose(np.load("out.npy").reshape(function(x).shape), function(x).float(), atol=2e-3)
    assert operator in avoided(result)


@each_fault
@pytest.mark.parametrize("output", ["fixed.pt", "fixed.pt2"])
def test_check_names_it_and_a_fixed_file_is_right_on_any_mac(save, operator, kernel, function, x, macos, output):
    def hazards(model, *flags):
        (item,) = mpsrun("check", model, *flags).report["items"]
        return " ".join(finding["op"] for finding in item["findings"] if finding["kind"] == "silent_hazard")

    model = save(exported(function, x))
    assert operator in hazards(model, "--macos", macos)
    # fix holds the file against the CPU after a plain move, which no workaround of mpsrun's own helps.
    faults = {"MPSRUN_EMULATOR_FAULTS": planted(kernel)}
    assert operator in avoided(mpsrun("fix", model, "-o", output, "--macos", macos, *EMULATOR, env=faults))
    assert hazards(output) == ""
    mpsrun("fix", model, "-o", output, *EMULATOR)
    assert hazards(output) == ""
    run(output, "-o", "out.npz", "--once", "-i", save(x))
    assert_gives("out.npz", function(x))


def test_a_workaround_is_only_made_where_the_fault_is(save):
    matrix, batch = save(exported(biased, torch.randn(5, 8))), save(exported(biased, torch.randn(2, 5, 8)))
    assert avoided(emulate(matrix, "--macos", 26)) == avoided(emulate(batch, "--macos", 15)) == ""
    assert (
        avoided(as_hardware(batch, "--macos", 15)) == avoided(mpsrun("fix", batch, "-o", "a.pt", "--macos", 15)) == ""
    )


@pytest.mark.parametrize("name", ["bias", "silu", "index_add"])
def test_a_probe_finds_a_fault_whose_rule_is_stale(save, name):
    operator, kernel, function, x, _ = FAULTS[name]
    model, flags = save(exported(function, x)), ["--macos", 15]
    emulate(model, *flags, faults=planted(kernel), code=1)
    assert operator in avoided(as_hardware(model, *flags, "--once", "-o", "out.npz", faults=planted(kernel)))
    assert_gives("out.npz", function(x))


def test_a_fault_inside_a_composite_is_avoided_for_any_later_size(save):
    def gram(x):
        return torch.einsum("bik,bjk->bij", x, x)

    short, long = torch.randn(1, 16, 8), torch.randn(1, 16, 32769) / 100
    model = save(traced(gram, short))
    result = emulate(model, "-i", save(long), "--once", "-o", "out.npz")
    assert_saved("out.npz", gram(long), 1e-4)
    assert [finding["op"] for finding in result.findings("cpu_fallback")] == ["aten::einsum"]
    emulate(model, "-i", save(long), "--once", "--fallback", "error", code=5)

    mpsrun("batch", model, *[save(short) for _ in range(5)], save(long), *EMULATOR, "--results", "out.npy")
    np.testing.assert_allclose(np.load("out.npy")[-1].reshape(1, 16, 16), gram(long), atol=1e-4)


def viewed(x):
    return functional.silu(x.transpose(1, 2)).transpose(1, 2).view(-1)


def written_through_reshape(x):
    chosen = torch.where(x.transpose(1, 2) > 0, x[:, 0].unsqueeze(2), 0.0)
    chosen.transpose(1, 2).flatten().clamp_(max=0.0)
    return chosen


def laid_out_by_its_last_operand(x):
    chosen = torch.where(x[0, 0].unsqueeze(1) > 0, x[0, :, 0], x.transpose(1, 2))
    chosen.transpose(1, 2).flatten().clamp_(max=0.0)
    return chosen


def into_an_empty_tensor(x):
    chosen = x.new_empty(0)
    torch.where(x.transpose(1, 2) > 0, x.transpose(1, 2), x[0, 0, 0], out=chosen)
    return chosen.transpose(1, 2).view(-1)


@pytest.mark.parametrize("function", [viewed, written_through_reshape, laid_out_by_its_last_operand])
@pytest.mark.parametrize("file", [traced, exported])
def test_a_workaround_keeps_the_layout_of_a_result(save, function, file):
    x, faults = torch.randn(2, 4, 6), f"{planted('silu')},{planted('where')}"
    model, given = save(file(function, x)), save(x)
    emulate(model, "-i", given, "--macos", 14, "--once", "-o", "out.npz", faults=faults)
    assert_saved("out.npz", function(x))

    fixed = "fixed" + Path(model).suffix
    # With these inputs the write changes nothing, so fix's own check cannot see it get lost.
    assert "silent_hazard" not in mpsrun("fix", model, "-i", save(-x.abs()), "-o", fixed, *EMULATOR).kinds
    plain = torch.export.load(fixed).module() if file is exported else torchscript.load(fixed)
    torch.testing.assert_close(plain(x), function(x))


def test_a_workaround_lays_out_an_empty_out_as_libtorch_does(save):
    x = torch.randn(2, 4, 6)
    emulate(save(scripted(into_an_empty_tensor)), "-i", save(x), "--once", "-o", "out.npz", faults=planted("where"))
    assert_saved("out.npz", into_an_empty_tensor(x))


def test_a_fixed_file_still_runs_whole_on_mlx(save):
    _, _, function, x, _ = FAULTS["where"]
    mpsrun("fix", save(exported(function, x)), "-o", "fixed.pt2", *EMULATOR)
    run("fixed.pt2", "--engine", "mlx", "--fallback", "error")


def test_fixed_torchscript_keeps_biases_apart_for_ranks_that_were_not_run(save):
    layer, x = nn.Linear(8, 6), torch.randn(2, 5, 8)
    assert "linear" in avoided(mpsrun("fix", save(scripted(layer)), "-i", "5x8", "-o", "fixed.pt", *EMULATOR))
    emulate("fixed.pt", "-i", save(x), "--once", "-o", "out.npz", faults=planted("linear"))
    assert_saved("out.npz", layer(x))


def test_a_fixed_program_keeps_the_bias_apart_in_a_branch_that_was_not_run(save):
    def model(x):
        return torch.cond(x.sum() > 0, biased, lambda y: y[..., :6] * 2, (x,))

    x = torch.rand(2, 5, 8)
    assert "linear" in avoided(mpsrun("fix", save(exported(model, -x)), "-o", "fixed.pt2", *EMULATOR))
    result = emulate("fixed.pt2", "-i", save(x), "--once", "-o", "out.npz", faults=planted("linear"))
    assert_saved("out.npz", biased(x))
    assert not avoided(result)


def copies_between_gaps(x):
    kept = torch.zeros(12).cpu()
    kept[::2].copy_(x[::2])
    return kept


def scales_by_element(x):
    return x * torch.linspace(1, 9, 9).cpu()[4]


@pytest.mark.parametrize(("kernel", "function"), [("copy_", copies_between_gaps), ("mul", scales_by_element)])
def test_placement_avoids_the_faults_of_mixed_devices(save, kernel, function):
    model, x = save(scripted(function)), torch.randn(12)
    (item,) = mpsrun("check", model, "-i", "12").report["items"]
    assert [finding["op"] for finding in item["findings"] if finding["kind"] == "silent_hazard"] == [f"aten::{kernel}"]
    emulate(model, "-i", save(x), "--once", "-o", "out.npz", faults=planted(kernel))
    assert_saved("out.npz", function(x))
    mpsrun("fix", model, "-i", "12", "-o", "fixed.pt", *EMULATOR, env={"MPSRUN_EMULATOR_FAULTS": planted(kernel)})


def test_a_quantized_layer_keeps_its_bias_apart_in_a_fixed_file(save):
    model = save(exported(nn.Linear(64, 64), torch.randn(2, 5, 64)))
    faults = {"MPSRUN_EMULATOR_FAULTS": planted("linear")}
    for output in ("fixed.pt", "fixed.pt2"):
        assert "linear" in avoided(mpsrun("fix", model, "--quantize", "int8", "-o", output, "--macos", 26, env=faults))


def probes_of(result):
    return result.report["doctor"]["devices"][0]["probes"]


def test_doctor_runs_every_probe():
    probes = probes_of(mpsrun("doctor", "-d", DEVICE))
    rules = (Path(__file__).parents[2] / "lib/worker/device/rules.txt").read_text()
    assert len(probes) == rules.count("    probe ")
    if DEVICE != "mps":
        assert [probe for probe in probes if probe["result"] in ("wrong", "crash") and not probe["avoided"]] == []


def test_each_probe_meets_its_own_fault():
    kernels = "linear where silu index_add native_layer_norm convolution scaled_dot_product_attention copy_ mul mm bmm"
    faults = ",".join(f"aten::{kernel}=known" for kernel in [*kernels.split(), "adaptive_max_pool2d"])
    result = mpsrun("doctor", *EMULATOR, env={"MPSRUN_EMULATOR_FAULTS": faults})
    passed = {probe["op"] for probe in probes_of(result) if probe["result"] not in ("wrong", "crash")}
    assert passed <= {"aten::constant_pad_nd"}, "only that one has no kernel of its own on the emulator"
    assert probes_of(result)[-1]["result"] == "crash"
    assert any("192934" in finding["message"] for finding in result.findings("silent_hazard"))


@pytest.mark.parametrize("kernel", ["addmm", "bmm", "convolution", "native_layer_norm", "_softmax"])
def test_doctor_does_not_call_a_device_usable_whose_common_kernels_are_wrong(kernel):
    result = mpsrun("doctor", *EMULATOR, env={"MPSRUN_EMULATOR_FAULTS": f"aten::{kernel}=corrupt"}, code=4)
    assert "came out wrong" in result.complaint

"""Every awkward model runs on the device, and gives what Python gives on the CPU."""

import numpy as np
import pytest
import torch
import torchscript
from awkward_models import CASES, Chatty, Factories, LooseTensors, adds_ones
from building import as_if_saved_on, scripted, traced
from harness import DEVICE, MPS_RULES, assert_saved, invoke, line_of, run
from torch import nn
from torchvision.models.detection.transform import GeneralizedRCNNTransform

ON_EMULATOR = pytest.mark.skipif(DEVICE != "mps-emulated", reason="tests the emulator")


def prepare(name, save):
    case = CASES[name]
    x = case.example()
    model = save(case.build(x))
    expected = torchscript.load(model, map_location="cpu")(x.clone())
    return case, [model, "-i", save(x), *case.flags], expected


@pytest.mark.parametrize("name", CASES)
def test_gives_the_cpus_outputs(name, save):
    case, arguments, expected = prepare(name, save)
    result = run(*arguments, "-o", "out.npz")
    assert result.status == "match"
    assert_saved("out.npz", expected, case.tolerance)
    wanted = case.findings | (case.mps_findings if MPS_RULES else set())
    assert wanted <= result.kinds
    if MPS_RULES:
        assert ("cpu_fallback" in result.kinds) == ("cpu_fallback" in wanted)


@pytest.mark.parametrize("name", CASES)
def test_unfrozen_and_on_the_key_that_macs_emulate_with(name, save):
    case, arguments, expected = prepare(name, save)
    run(*arguments, "--optimize", "off", "--once", "-o", "out.npz", env={"MPSRUN_EMULATOR_KEY": "privateuse1"})
    assert_saved("out.npz", expected, case.tolerance)


@ON_EMULATOR
@pytest.mark.parametrize("key", ["mps", "privateuse1"])
@pytest.mark.parametrize("name", CASES)
def test_strict_passes_only_what_a_plain_move_runs(name, key, save):
    case, arguments, _ = prepare(name, save)
    result = run(*arguments, "--strict", env={"MPSRUN_EMULATOR_KEY": key}, code=0 if case.plain_works else 5)
    if not case.plain_works:
        assert 'plain load and .to("mps") fails' in result.error["message"]


def test_a_trace_made_on_a_gpu_runs_anywhere(save):
    x = torch.randn(3, 6)
    model = save(as_if_saved_on("cuda:7", traced(adds_ones, x)))
    for device in ("cpu", DEVICE):
        result = run(model, "-i", save(x), "-o", "out.npz", device=device)
        assert "baked_device" in result.kinds
        assert_saved("out.npz", x + 1)


def test_repairs_name_their_tensors_and_lines(save):
    (moved,) = run(save(scripted(LooseTensors())), "-i", "3x6").findings("moved_attribute")
    assert "7 tensors" in moved["message"]
    assert "basis" in moved["message"]

    made = run(save(scripted(Factories())), "-i", "3x6").findings("default_device")
    assert {"op": "aten::zeros", "where": line_of(Factories, "torch.zeros")}.items() <= made[0].items()

    (baked,) = run(save(traced(adds_ones, torch.ones(3, 6)))).findings("baked_device")
    assert baked["where"] == line_of(adds_ones, "torch.ones")


class Resizes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.transform = GeneralizedRCNNTransform(8, 10, [0.0], [1.0])

    def forward(self, x):
        return self.transform([x])[0].tensors


def test_freezing_ends_on_a_graph_that_libtorch_never_finds_finished(save):
    x = torch.rand(1, 3, 6)
    model = scripted(Resizes())
    assert "not_frozen" not in run(save(model), "-i", save(x), "--timeout", 60, "-o", "out.npz").kinds
    assert_saved("out.npz", model(x))


def doubles_its_list(xs: list[torch.Tensor]):
    for x in xs:
        x.mul_(2)
    return xs[0] + xs[1]


def test_a_list_of_inputs_that_the_model_changes_is_restored(save):
    result = run(save(scripted(doubles_its_list)), "-i", "[[1.0],[2.0]]", "--iterations", 5, "-o", "out.npy")
    assert (result.status, np.load("out.npy").tolist()) == ("match", [6])


def test_what_the_model_prints_goes_once_to_standard_error(save):
    process = invoke(save(scripted(Chatty())), "-i", "3x6", "-d", DEVICE, "--iterations", 5)
    assert "said by the model" not in process.stdout
    assert process.stderr == "said by the model\n"


def test_batch_norms_are_folded_only_in_eval_mode(save):
    x = torch.randn(4, 3, 8, 8) + 3
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))
    training = save(torchscript.trace(network.train(), x, check_trace=False))
    result = run(training, "-i", save(x), "-o", "out.npy")
    assert "training_mode" in result.kinds
    assert abs(np.load("out.npy").mean()) < 1e-3

    # A folded batch norm never reaches the device, so spoiling its kernel changes nothing.
    evaluating, fault = save(traced(network, x)), "aten::native_batch_norm=corrupt"
    assert run(evaluating, device="mps-emulated", faults=fault).status == "match"
    assert run(evaluating, "--optimize", "off", device="mps-emulated", faults=fault, code=1).status == "mismatch"


def test_a_model_saved_in_training_mode_runs_in_eval_mode(save):
    x = torch.randn(3, 6)
    result = run(save(torchscript.script(torch.nn.Dropout(0.5))), "-i", save(x), "-o", "out.npz")
    assert "eval_mode" in result.kinds
    assert_saved("out.npz", x)


def count_slowly(total):
    for _ in range(200_000):
        total.add_(1)
    return total


class ForgetsItsFork(nn.Module):
    def forward(self, x):
        total = torch.zeros_like(x)
        future = torchscript.fork(count_slowly, total)
        if bool(x.isnan().any()):
            return torchscript.wait(future)
        return total.clone()


def test_no_fork_outlives_the_reference_call(save):
    result = run(save(scripted(ForgetsItsFork())), "-i", "1", "--optimize", "off", device="cpu")
    assert result.status == "match"
    assert result.outputs["output"]["preview"] == [200_000]

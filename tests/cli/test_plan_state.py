"""A model with state gets a plan, which carries that state as Python does."""

import copy

import pytest
import torch
from batching import assert_as_in_python, batch, calls_of_plans, folder_of
from building import exported, scripted
from harness import DEVICE, run
from torch import nn

DEVICES = sorted({"cpu", DEVICE})


class Policy(nn.Module):
    """Its state is in buffers, which it writes in place."""

    def __init__(self, layers=1):
        super().__init__()
        self.memory, self.actor = nn.LSTM(4, 8, layers), nn.Linear(8, 2)
        self.register_buffer("hidden", torch.zeros(layers, 1, 8))
        self.register_buffer("cell", torch.zeros(layers, 1, 8))

    def forward(self, x):
        y, (hidden, cell) = self.memory(x.unsqueeze(0), (self.hidden, self.cell))
        self.hidden[:] = hidden
        self.cell[:] = cell
        return self.actor(y.squeeze(0))


class Listener(nn.Module):
    """Its state is in attributes, which are empty until the first call."""

    def __init__(self):
        super().__init__()
        self.memory = nn.GRU(6, 8, 2, bias=False, batch_first=True)
        self.context, self.hidden, self.last_width = torch.zeros(0), torch.zeros(0), 0

    def forward(self, x):
        if self.last_width != x.size(1):
            self.context = torch.zeros(1, 2, device=x.device)
            self.hidden = torch.zeros(2, 1, 8, device=x.device)
        x = torch.cat([self.context, x], 1)
        y, self.hidden = self.memory(x.unsqueeze(1), self.hidden)
        self.context, self.last_width = x[:, -2:], x.size(1) - 2
        return y


class SwitchesOnValues(nn.Module):
    def __init__(self):
        super().__init__()
        self.kept, self.factor = torch.ones(2), 1

    def forward(self, x):
        if bool(x.sum() > 3):
            self.kept, self.factor = x[0, : 3 - self.factor], 3 - self.factor
        return x * self.factor + self.kept.size(0) + self.kept.sum()


class AttendsAfterCounting(nn.Module):
    """Its guard measures inside the graph, and so speaks only after the count has risen."""

    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x):
        self.count.add_(1)
        y = (x + 9).log().view(1, 1, 2, 2)
        return (y @ y.transpose(2, 3)).softmax(-1) @ y + self.count


MODELS = {
    "policy": Policy,
    "deep_policy": lambda: Policy(2),
    "listener": Listener,
    "switches": SwitchesOnValues,
    "attends": AttendsAfterCounting,
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_a_carried_state_passes_through_the_plan(save, name, device):
    model = MODELS[name]().eval()
    items = list(torch.randn(260, 1, 4))
    items[250][0, 0] = -10
    file = save(scripted(copy.deepcopy(model)))
    result = batch(file, folder_of(items), "--carry-state", device=device, env={"NVIDIA_TF32_OVERRIDE": "0"})
    assert [candidate.get("dropped") for candidate in result.report["optimization"]["candidates"]] == [None]
    served, refused = calls_of_plans(result)
    assert served > 10 * refused
    assert_as_in_python(result, model, items)


@pytest.mark.parametrize("device", DEVICES)
def test_an_exported_policy_carries_its_state(save, device):
    model, items = Policy(2).eval(), list(torch.randn(120, 1, 4))
    with torch.no_grad():
        file = save(exported(copy.deepcopy(model), items[0]))
    result = batch(file, folder_of(items), "--carry-state", device=device, env={"NVIDIA_TF32_OVERRIDE": "0"})
    assert [candidate.get("dropped") for candidate in result.report["optimization"]["candidates"]] == [None]
    assert calls_of_plans(result) == (20, 0)
    assert_as_in_python(result, model, items)


@pytest.mark.parametrize("name", MODELS)
def test_without_carrying_each_item_starts_from_the_saved_state(save, name):
    model, items = MODELS[name]().eval(), list(torch.randn(110, 1, 4))
    result = batch(save(scripted(copy.deepcopy(model))), folder_of(items), env={"NVIDIA_TF32_OVERRIDE": "0"})
    assert calls_of_plans(result) == (10, 0)
    assert_as_in_python(result, lambda item: copy.deepcopy(model)(item), items)


@pytest.mark.parametrize("export", [scripted, lambda model: exported(model, torch.ones(1, 4))], ids=["script", "pt2"])
def test_run_times_the_first_call_through_a_plan_with_cells(save, export):
    with torch.no_grad():
        flags = [save(export(Policy())), "-i", "1x4", "--iterations", 3]
    # MPS has no cells.
    assert "fused operators" not in run(*flags, "--portable", device="cpu").report["optimization"]["steps"]
    result = run(*flags, "--without-step", "vendor-kernels", device="cpu")
    steps = ["fixed shapes", "pure updates", "fused operators"]
    assert (result.status, result.report["optimization"]["steps"]) == ("match", steps)

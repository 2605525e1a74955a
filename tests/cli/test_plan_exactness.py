"""A plan keeps the model's meaning, for odd items too, and one that fails costs only speed."""

import pytest
import torch
from batching import assert_as_in_python, batch, calls_of_plans, folder_of
from building import exported, scripted, traced
from harness import DEVICE, run
from torch import nn
from torch.nn import functional

NAN, INFINITY = float("nan"), float("inf")
DEVICES = sorted({"cpu", DEVICE})


def planned_batch(save, model, shape, odd_items, *flags, **options):
    """The odd items come before the plan is made, and after it."""
    items = [*torch.rand(50, *shape), *odd_items, *torch.rand(60, *shape), *odd_items, torch.rand(shape)]
    file = save(scripted(model))
    result = batch(file, folder_of(items), *flags, env={"NVIDIA_TF32_OVERRIDE": "0"}, **options)
    assert_as_in_python(result, model, items)
    return result


def steps_of(result):
    plan = result.report["optimization"]
    assert [candidate for candidate in plan["candidates"] if "dropped" in candidate] == []
    assert calls_of_plans(result)[0] > (10 if "batch" in result.report else 0)
    return plan["steps"]


def with_first(value, shape):
    item = torch.rand(shape)
    item.view(-1)[0] = value
    return item


def masked_attention(x):
    mask = torch.zeros_like(x).masked_fill(x < 0, float("-inf"))
    return (x @ x.transpose(-1, -2) / 2 + mask).softmax(-1) @ x


def softly_masked_attention(x):
    return (x @ x.transpose(-1, -2) / 2 + (x < 0) * -1e9).softmax(-1) @ x


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", [masked_attention, softly_masked_attention])
def test_fused_attention_keeps_nan_and_masked_rows(save, model, device):
    odd = [torch.tensor([[[1.0, 2], [-1, -2]]]), *(with_first(value, (1, 2, 2)) for value in (NAN, INFINITY, 1e25))]
    assert "fused attention" in steps_of(planned_batch(save, model, (1, 2, 2), odd, device=device))


def with_scaled_queries(x):
    return functional.scaled_dot_product_attention(
        (x * 0.5).transpose(1, 2), x.transpose(1, 2), x.transpose(1, 2), scale=1.0
    )


def with_scaled_keys_too(x):
    scaled = x * 0.5
    return functional.scaled_dot_product_attention(scaled, scaled, x, scale=1.0)


def with_another_factor(x):
    return functional.scaled_dot_product_attention(x * 3.0, x, x, scale=1.0)


@pytest.mark.parametrize("model", [with_scaled_queries, with_scaled_keys_too, with_another_factor])
def test_attention_takes_over_only_the_usual_scale_of_its_queries(save, model):
    steps = steps_of(planned_batch(save, model, (1, 2, 3, 4), []))
    assert ("fused attention" in steps) == (model is with_scaled_queries)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("activation", [nn.ReLU, nn.ReLU6, nn.Hardswish, nn.Hardsigmoid, nn.SiLU, nn.GELU])
def test_fused_activations_keep_nan(save, activation, device):
    model = nn.Sequential(nn.Conv2d(2, 2, 1), activation(), nn.Conv2d(2, 2, 1), activation())
    odd = [with_first(value, (1, 2, 1, 2)) for value in (NAN, INFINITY, -INFINITY)]
    steps = steps_of(planned_batch(save, model, (1, 2, 1, 2), odd, device=device))
    assert ("prepacked weights" in steps) == (device == "cpu" and torch.backends.mkldnn.is_available())


def test_nan_that_the_model_makes_of_finite_inputs_is_kept(save):
    class TakesLogarithm(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Conv2d(1, 1, 1)

        def forward(self, x):
            return self.layer((x + 1).log()).relu()

    assert steps_of(planned_batch(save, TakesLogarithm(), (1, 1, 1, 2), [with_first(-2, (1, 1, 1, 2))], device="cpu"))


def writes_through_type_as(x):
    return x.type_as(torch.ones(1, device=x.device)).relu_() + x


def writes_through_dropout(x):
    y = x * 2
    return functional.dropout(y, 0.5, False).relu_() + y


def writes_to_one_of_two_equal_tensors(x):
    return x.tanh().type_as(x).add_(x.tanh()).add_(x.tanh())


def writes_through_reshape(x):
    y = x * 2
    return y.reshape(-1).relu_() + y


def wraps_around(x):
    return (x.int() * 3).mul_(x.long()).float()


def rounds_to_half(x):
    return (x.half() * 2).add_(x).float()


def tells_zeros_apart(x):
    return 1 / (x + (x.size(0) - 1))


@pytest.mark.parametrize(
    "model",
    [
        writes_through_type_as,
        writes_through_dropout,
        writes_to_one_of_two_equal_tensors,
        writes_through_reshape,
        wraps_around,
        rounds_to_half,
        tells_zeros_apart,
    ],
)
def test_writes_and_dtypes_keep_their_meaning(save, model):
    odd = [torch.tensor([[value]]) for value in (-100.0, 40000.0, -0.0)]
    assert steps_of(planned_batch(save, model, (1, 1), odd))


def writes_after_a_loop_without_turns(x):
    total = torch.ones(1, 1, device=x.device)
    for _ in range(int(x.sum() >= 0)):
        total = total + x
    return total.mul_(2) + x


def writes_to_what_the_last_turn_made(x):
    total, carried = x * 1, x * 1
    for _ in range(int(x.sum() < 0) + 1):
        total = total + carried.mul_(2)
        carried = torch.ones(1, 1, device=x.device)
    return total


def updates_or_replaces(x):
    total, carried = x * 1, x * 1
    for turn in range(int(x.sum() < 0) + 2):
        if turn == 0:
            carried = torch.ones(1, 1, device=x.device)
        else:
            total = total + carried.mul_(2)
    return total


def updates_or_swaps(x):
    other, carried = x * 3, x * 1
    for turn in range(int(x.sum() < 0) + 2):
        if turn == 0:
            carried = other
        else:
            carried.add_(1)
    return other + x * 3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "model",
    [writes_after_a_loop_without_turns, writes_to_what_the_last_turn_made, updates_or_replaces, updates_or_swaps],
)
def test_a_tensor_that_a_loop_hands_on_to_a_write_is_made_anew(save, model, device):
    odd = [torch.tensor([[-1.0]])] * 3
    assert steps_of(planned_batch(save, model, (1, 1), odd, device=device))


class ReadsOnlyTheOtherName(nn.Module):
    """Nothing reads the written tensor again, so the write looks dead."""

    def __init__(self, alias, writes_to_source):
        super().__init__()
        self.alias, self.writes_to_source = alias, writes_to_source

    def forward(self, x):
        source = x.reshape(-1, 2) - 0.5
        result = self.alias(source)
        written, read = (source, result) if self.writes_to_source else (result, source)
        written.relu_()
        return read * 3


@pytest.mark.parametrize("writes_to_source", [True, False])
@pytest.mark.parametrize(
    "alias",
    [lambda x: torch.dropout(x, 0.5, False), torch.atleast_2d, lambda x: torch.einsum("ij->ji", x)],
    ids=["dropout", "atleast_2d", "einsum"],
)
def test_an_export_keeps_a_write_that_only_an_alias_shows(save, alias, writes_to_source):
    model, items = ReadsOnlyTheOtherName(alias, writes_to_source), list(torch.rand(120, 1, 2))
    result = batch(save(exported(model, items[0])), folder_of(items))
    assert_as_in_python(result, model, items)
    assert steps_of(result)


class ReadsStrides(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 8), nn.Linear(2, 8)

    def forward(self, x):
        first = self.first(x)
        return first.as_strided([2, 2], [8, 1]) + first.stride(0) + self.second(x).sum()


def test_strides_that_are_read_stay(save):
    assert "merged projections" not in steps_of(planned_batch(save, ReadsStrides(), (2, 2), []))


class WithoutGradients(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, x):
        with torch.no_grad():
            return self.layer(x)


def test_a_with_block(save):
    assert steps_of(run(save(scripted(WithoutGradients())), "-i", "2x8"))
    assert steps_of(planned_batch(save, WithoutGradients(), (2, 8), []))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_a_residual_without_a_relu_is_prepacked(save):
    layer = nn.Conv2d(3, 3, 1).requires_grad_(False)
    model = save(traced(lambda x: layer(x) + x, torch.rand(1, 3, 32, 32)))
    assert "prepacked weights" in steps_of(run(model, device="cpu"))


def plain_attention(x):
    return (x @ x.transpose(-1, -2) / 8).softmax(-1) @ x


def test_an_abort_while_planning_costs_only_the_plan(save):
    options = {"device": "mps-emulated", "faults": "aten::scaled_dot_product_attention=abort"}
    result = run(save(scripted(plain_attention)), "-i", "1x2x4x8", **options)
    assert (result.status, "plan_abandoned" in result.kinds) == ("match", True)
    assert "plan_abandoned" in planned_batch(save, plain_attention, (1, 2, 4, 8), [], **options).kinds

"""Which items of a batch are compared with the CPU. The emulator's faults here show only in some shapes or late."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from batching import answers, assert_as_in_python, batch, calls_of_plans, folder_of, record, records, values_of
from building import scripted, traced
from harness import run
from torch import Tensor, nn

on_emulator = partial(batch, device="mps-emulated")
STRIDED_TANH = "aten::tanh=corrupt-strided"


def across_rows(x):
    return x.t().tanh().t()


def test_the_first_item_of_a_new_shape_is_checked(save):
    items = [*torch.randn(8, 1, 4), torch.randn(3, 4), torch.randn(1, 4)]
    model = save(scripted(across_rows))
    assert batch(model, folder_of(items)).report["batch"]["checked"] == 4
    found = values_of(on_emulator(model, "items", faults=STRIDED_TANH, code=1).report["results"])
    assert [value == 1 for value in found] == [False] * 8 + [True, False]


def test_the_first_group_of_each_size_and_the_first_call_of_a_plan_are_checked(save):
    model, items = save(scripted(across_rows)), folder_of(torch.randn(120, 1, 4))
    assert batch(model, items, "--batch-size", 50).report["batch"]["checked"] == 3 + 1
    result = batch(model, items)
    assert (result.report["batch"]["checked"], calls_of_plans(result)) == (3 + 1, (20, 0))


def test_a_partial_group_takes_a_size_that_has_been_checked(save):
    # The wide items are too far apart to share a group. The last six run as two groups of three.
    items = [torch.randn(1, width) for width in [3] * 3 + [2] * 96 + [3] * 6]
    result = batch(save(scripted(across_rows)), folder_of(items), "--batch-size", 8)
    assert_as_in_python(result, across_rows, items)
    assert result.report["batch"]["checked"] == 3 + 1


def test_a_faint_fault_in_a_group_costs_only_the_group(save):
    def faint(x):
        return x + 3 + x.t().tanh().t() / 50

    items = torch.rand(12, 1, 8)
    flags = [save(scripted(faint)), folder_of(items), "--batch-size", 4, "--dtype", "float16"]
    result = on_emulator(*flags, faults=STRIDED_TANH)
    assert "group_rejected" in result.kinds
    np.testing.assert_allclose(values_of(result.report["results"]), [faint(item) for item in items], atol=0.004)


def test_nan_in_an_item_that_is_not_due_is_checked(save):
    def gated(x):
        return x.tanh() if bool(x.sum() > 0) else x

    items = records([[-1.0]] * 6 + [[1.0]])
    assert answers(save(scripted(gated)), items, device="mps-emulated", faults="aten::tanh=nan", code=1)[-1] == 1


@pytest.mark.parametrize("gap", [-torch.inf, torch.nan])
def test_a_mask_or_a_gap_in_every_output_excuses_no_other_nan(save, gap):
    def with_gap(x):
        return torch.cat([(x * x).softmax(0), torch.full_like(x[:1], gap)])

    # In float16 the last item's square overflows.
    items = folder_of([torch.tensor([100.0, 1.0])] * 8 + [torch.tensor([300.0, 1.0])])
    result = batch(save(traced(with_gap, torch.ones(2))), items, "--dtype", "float16", code=1)
    assert ["error" in line for line in result.report["results"]] == [False] * 8 + [True]
    assert result.report["batch"]["checked"] == 3 + 1


def test_an_item_that_is_nan_on_the_cpu_too_excuses_no_later_one(save):
    items = folder_of(torch.tensor([value, 1.0]) for value in [torch.nan, 100, 100, 100, 300])
    model = save(traced(lambda x: (x * x).softmax(0), torch.ones(2)))
    assert values_of(batch(model, items, "--dtype", "float16", code=1).report["results"])[-1] == 1


def test_an_item_with_far_larger_values_is_checked(save):
    def normalized(x, rate):
        return x / (x * x).sum().sqrt() + rate * 0

    # The last item's norm overflows in float16, and its output is zeros.
    Path("items.jsonl").write_text(
        "".join(record(i, x=[x, x], rate=[16000.0]) for i, x in enumerate([1.0] * 6 + [400.0]))
    )
    result = batch(save(scripted(normalized)), "items.jsonl", "--dtype", "float16", code=1)
    assert values_of(result.report["results"])[-1] == 1


def in_a_branch(x):
    return x.tanh() if bool(x.sum() > 0) else x * 2


def in_a_loop(x):
    for _ in range(int(x.sum() > 0)):
        x = x.tanh()
    return x


def in_a_selection(x):
    return x[x > 0].tanh().sum() + x


@pytest.mark.parametrize("function", [in_a_branch, in_a_loop, in_a_selection])
@pytest.mark.parametrize("before", [5, 110])
def test_the_first_item_on_a_new_path_through_the_graph_is_checked(save, function, before):
    flags = [save(scripted(function)), folder_of([*-torch.ones(before, 4), *torch.ones(3, 4)])]
    found = values_of(on_emulator(*flags, faults="aten::tanh=corrupt", code=1).report["results"])
    assert [value == 1 for value in found] == [False] * before + [True] * 3


@pytest.mark.parametrize("engine", ["libtorch", "mlx"])
@pytest.mark.parametrize("function", [in_a_branch, in_a_selection])
def test_each_path_is_checked_once(save, function, engine):
    items = folder_of([*-torch.ones(5, 4), *torch.ones(3, 4)])
    assert batch(save(scripted(function)), items, "--engine", engine).report["batch"]["checked"] == 3 + 1


def test_a_resumed_batch_remembers_that_the_device_was_wrong(save):
    flags = [save(scripted(in_a_branch)), folder_of([torch.ones(4), *-torch.ones(9, 4)]), "--results", "r.jsonl"]
    on_emulator(*flags, faults="aten::tanh=corrupt", code=1)
    Path("r.jsonl").write_text(Path("r.jsonl").read_text().splitlines(keepends=True)[0])
    assert on_emulator(*flags, "--resume", code=1).report["batch"]["checked"] == 9


def test_the_report_has_the_largest_error_of_any_checked_item(save):
    items = [torch.tensor([1.0003]), torch.tensor([1.0])]
    result = batch(save(traced(torch.neg, torch.ones(1))), folder_of(items), "--dtype", "float16")
    assert result.report["comparison"]["outputs"][0]["max_abs_error"] == pytest.approx(0.0003, rel=0.01)


def test_chunks_of_a_model_that_draws_numbers_are_checked(save):
    def with_layer_drop(x):
        return x.tanh() + (torch.rand([]) > 2) + torch.rand_like(x) / 100

    flags = [save(scripted(with_layer_drop)), folder_of(torch.randn(1, 1, 40)), "--chunk", 16, "--dtype", "float16"]
    assert batch(*flags).status == "match"
    assert on_emulator(*flags, faults="aten::tanh=corrupt", code=1).status == "mismatch"


class Total(nn.Module):
    """Its tanh is met only by a large item, and its state shows in the output only one call later."""

    total: Tensor

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        before = self.total.clone()
        self.total.add_(x.tanh() if bool(x.sum() > 5) else x)
        return before


def test_a_carried_state_is_checked_after_its_first_items(save):
    items = [torch.tensor([9.0 if i == 40 else 0.01]) for i in range(45)]
    arguments = [save(scripted(Total())), folder_of(items), "--carry-state"]
    assert_as_in_python(batch(*arguments), Total(), items)
    found = values_of(on_emulator(*arguments, faults="aten::tanh=corrupt", code=1).report["results"])
    assert [value == 1 for value in found] == [i >= 40 for i in range(45)]


class Average(nn.Module):
    """In bfloat16 its steps become too small to count, and each is within rounding. It is slow on the CPU."""

    mean: Tensor

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.full((1,), 4.0))

    def forward(self, x):
        for _ in range(2000):
            x = x.abs()
        return self.mean.add_(x / 100) * 1


def test_a_state_that_drifts_is_followed_to_the_end_or_a_warning_says_where_that_stopped(save):
    flags = [save(scripted(Average())), records([[0.5]] * 250), "--carry-state", "--dtype", "bfloat16"]
    assert batch(*flags, device="cpu").findings("state_not_followed")[0]["severity"] == "warning"
    assert batch(*flags, "--check-every", 1, device="cpu", code=1).status == "mismatch"


class SumOfSquares(nn.Module):
    """It draws a number, so the CPU cannot follow it. Its state shows only in the next output."""

    total: Tensor

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        before = self.total * (torch.rand(1) < 2)
        self.total.add_(x * x)
        return before


class LargeCache(nn.Module):
    """It draws a number, so the CPU cannot follow it."""

    cache: Tensor

    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(300_000))

    def forward(self, x):
        if bool(x.sum() > 0):
            self.cache[:1] = x.tanh()
        return x * (torch.rand(1) < 2)


def test_a_new_branch_is_checked_beside_a_large_state(save):
    flags = [save(scripted(LargeCache())), records([[-1.0]] * 6 + [[1.0], [-1.0]]), "--carry-state"]
    lines = on_emulator(*flags, faults="aten::tanh=corrupt", code=1).report["results"]
    assert ["error" in line for line in lines] == [False] * 6 + [True] * 2


class Bookkeeper(nn.Module):
    """Its state has memory that nothing has written, rounded values, a dtype and a device's name."""

    levels: Tensor
    by_device: dict[str, Tensor]

    def __init__(self):
        super().__init__()
        self.register_buffer("levels", torch.zeros(64, dtype=torch.int32))
        self.cache, self.dtype_seen, self.by_device = torch.zeros(1), 0, {}

    def forward(self, x):
        self.cache = (x.new_full([64, 64], float("nan")) * 2).new_empty([64, 64])
        self.cache[0] = x
        self.levels.copy_((x.tanh() * 1000).round())
        self.dtype_seen = x.dtype
        self.by_device[str(x.device)] = x + 1
        return self.cache[0] * 2


@pytest.mark.parametrize("flags", [[], ["--dtype", "bfloat16"]])
def test_state_that_is_meant_to_differ_is_a_mismatch_only_by_a_wrong_kernel(save, flags):
    model, items = save(scripted(Bookkeeper())), folder_of(torch.randn(3, 64))
    for command in [
        partial(on_emulator, model, items, "--carry-state"),
        partial(run, model, "-i", "64", device="mps-emulated"),
    ]:
        assert command(*flags).status == "match"
        assert "state.levels" in command(*flags, faults="aten::tanh=corrupt", code=1).complaint


def test_a_step_that_overflows_the_state_is_checked(save):
    flags = [save(scripted(SumOfSquares())), records([[100.0]] * 9), "--carry-state", "--dtype", "float16"]
    lines = batch(*flags, code=1).report["results"]
    assert ["error" in line for line in lines] == [False] * 6 + [True] * 3


class Walk(nn.Module):
    """The CPU cannot follow it, so only single steps are checked."""

    place: Tensor

    def __init__(self):
        super().__init__()
        self.register_buffer("place", torch.zeros(20))

    def forward(self, x):
        self.place.add_(torch.randn_like(self.place) + (x.tanh() if bool(x.sum() > 5) else x))
        return self.place.clone()


def test_a_random_state_is_checked_step_by_step_and_trusted_no_more_once_it_is_wrong(save):
    items = folder_of(torch.tensor([9.0 if i == 30 else 0.0]) for i in range(33))
    arguments = [save(scripted(Walk())), items, "--carry-state", "--check-every", 10, "--dtype", "float16"]
    assert batch(*arguments).report["batch"]["checked"] == 6
    lines = on_emulator(*arguments, faults="aten::tanh=corrupt", code=1).report["results"]
    assert ["error" in line for line in lines] == [False] * 30 + [True] * 3
    assert "0030.npy" in lines[-1]["error"]["message"]


def test_a_sound_recurrent_state_in_half_precision_raises_no_alarm(save):
    class Cell(nn.Module):
        hidden: Tensor

        def __init__(self):
            super().__init__()
            self.cell = nn.GRUCell(4, 32)
            self.register_buffer("hidden", torch.zeros(1, 32))

        def forward(self, x):
            self.hidden.copy_(self.cell(x, self.hidden))
            return self.hidden.clone()

    flags = [save(scripted(Cell())), folder_of(torch.randn(130, 1, 4)), "--carry-state", "--check-every", 7]
    for dtype in ["float16", "bfloat16"]:
        assert calls_of_plans(batch(*flags, "--dtype", dtype)) == (30, 0)


def test_the_calls_that_a_plan_refuses_are_counted(save):
    def attends(x):
        return (x @ x.transpose(-1, -2) / 2).softmax(-1) @ x

    items = [*torch.rand(104, 1, 2, 4, 8), torch.full((1, 2, 4, 8), float("inf"))]
    result = batch(save(scripted(attends)), folder_of(items))
    assert result.report["plans"] == [{"inputs": "float32 1x2x4x8", "served": 4, "refused": 1}]


def test_shapes_that_find_no_time_for_a_check_are_counted(save):
    def slow(x):
        for _ in range(3000):
            x = x.sin()
        return x

    result = batch(save(scripted(slow)), records([[1.0] * size for size in range(1, 301)]), device="cpu")
    checked = result.report["batch"]["checked"]
    assert f"check {300 - checked} shapes" in result.findings("shapes_unchecked")[0]["message"]


def test_a_tie_in_a_group_ends_no_grouping(save):
    def best(x):
        return x.tanh().argmax(1)

    flags = [save(scripted(best)), folder_of(torch.ones(8, 1, 6)), "--batch-size", 4]
    assert on_emulator(*flags, faults="aten::tanh=drift").kinds & {"tie", "group_rejected"} == {"tie"}


def test_a_faint_fault_is_seen_in_a_long_recording(save):
    def faint(x):
        return x + 3 + x.tanh() / 50

    flags = [save(scripted(faint)), folder_of(torch.rand(1, 1, 800)), "--chunk", 8, "--dtype", "float16"]
    assert batch(*flags).status == "match"
    assert "wrong_kernel" in on_emulator(*flags, faults="aten::tanh=corrupt", code=1).kinds


def gated_tanh(x):
    return x.tanh() * (x[:, :1] > 0)


def branching_tanh(x):
    return x.tanh() if bool(x.sum() > 0) else x * 0


@pytest.mark.parametrize(("function", "shift"), [(gated_tanh, 1), (branching_tanh, 0)])
def test_first_items_that_hide_a_fault_end_no_checks(save, function, shift):
    model = save(scripted(function) if shift == 0 else traced(lambda x: function(x) + shift, torch.ones(1, 4)))
    items = folder_of([*torch.zeros(5, 1, 4), *torch.ones(2, 1, 4)])
    found = values_of(on_emulator(model, items, faults="aten::tanh=corrupt", code=1).report["results"])
    assert [value == 1 for value in found] == [False] * 5 + [True] * 2

"""Each value has a tolerance of its own, and an error beyond rounding is traced to its kernel."""

from functools import partial

import numpy as np
import pytest
import torch
from building import exported, scripted, traced
from harness import diff, run
from torch import nn
from torch.nn import functional

emulate = partial(run, device="mps-emulated")
WRONG_SIGMOID = "aten::sigmoid=corrupt"
PLACES = torch.arange(12)

# Each hides the scores in x[:, 8:] beside values of another size.
NEIGHBOURS = {
    "boxes": lambda x: torch.cat([x[:, :8].abs() * 600, x[:, 8:].sigmoid()], 1),
    "one_score": lambda x: torch.cat([x[:, :11].abs() * 600 + 50, x[:, 11:].sigmoid()], 1),
    "scaled": lambda x: torch.where(PLACES < 8, x, x.sigmoid()) * torch.where(PLACES < 8, 900.0, 1.0),
    "two_masks": lambda x: x.sigmoid() - (PLACES < 3) * 2e4 - (PLACES < 5) * 3e4,
    "high_masks": lambda x: x.sigmoid() + (1 - (PLACES >= 5).float()) * 6e4,
    "time_stamp": lambda x: torch.cat([x[:, :1] + 6e4, x[:, 1:].sigmoid()], 1),
}


@pytest.mark.parametrize(("rows", "dtype"), [(1, "float32"), (5, "float16")])
@pytest.mark.parametrize("name", NEIGHBOURS)
def test_large_values_hide_no_error_in_small_ones(save, name, rows, dtype):
    x = torch.randn(rows, 12)
    flags = [save(traced(NEIGHBOURS[name], x)), "-i", save(x), "--dtype", dtype]
    right = NEIGHBOURS[name](x)
    np.save("right.npy", right)
    assert run(*flags, "--expect", "right.npy").status == "match"
    assert emulate(*flags, faults=WRONG_SIGMOID, code=1).status == "mismatch"

    right[0, -1] += 0.01 if dtype == "float32" else 0.2
    np.save("wrong.npy", right)
    leaf = run(*flags, "--expect", "wrong.npy", "--once", code=1).report["comparison"]["outputs"][0]
    assert (leaf["differing"], leaf["atol"] < 0.1) == (1, True)


EXTREME_MASKS = {
    "filled": lambda x: x.sigmoid().masked_fill(PLACES < 3, -1e9),
    "added": lambda x: x.sigmoid() + (PLACES < 3) * torch.finfo(torch.float32).min,
    "two_added": lambda x: x.sigmoid() + (PLACES < 3) * -1e9 + (PLACES < 5) * -1e9,
}


@pytest.mark.parametrize("name", EXTREME_MASKS)
def test_a_mask_that_float16_clamps_is_no_mismatch_and_hides_none(save, name):
    flags = [save(traced(EXTREME_MASKS[name], torch.randn(2, 12))), "--dtype", "float16"]
    assert run(*flags).status == "match"
    assert emulate(*flags, faults=WRONG_SIGMOID, code=1).status == "mismatch"


@pytest.mark.parametrize(
    "body", [lambda x: x - (PLACES < 3) * 1e6, lambda x: x - 1e9, lambda x: x - (x * 0 + (PLACES < 3) * 20.0).exp()]
)
def test_other_values_beyond_float16_are_a_mismatch(save, body):
    assert run(save(traced(body, torch.randn(2, 12))), "--dtype", "float16", code=1).status == "mismatch"


class Remembers(nn.Module):
    last: torch.Tensor

    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.zeros(8))

    def forward(self, x):
        output = x + self.last
        self.last.copy_(x.sigmoid())
        return output


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("make", [lambda model, _: scripted(model), exported], ids=["script", "export"])
def test_a_wrong_state_is_a_mismatch_although_the_first_output_is_right(save, make, dtype):
    flags = [save(make(Remembers(), torch.randn(8))), "-i", "8", "--dtype", dtype]
    assert [leaf["name"] for leaf in run(*flags).report["comparison"]["outputs"]] == ["output"]
    assert "state.last does not match" in emulate(*flags, faults=WRONG_SIGMOID, code=1).complaint
    assert emulate(*flags, "--repair", faults=WRONG_SIGMOID).status == "match"
    assert emulate(*flags, "--ignore-output", "state", faults=WRONG_SIGMOID).status == "match"


def test_the_float_kernels_of_a_quantized_model_are_checked(save):
    layer = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(16, 8), nn.Sigmoid()))
    layer.register_forward_hook(lambda _, __, output: output + 500)
    flags = [save(traced(layer, torch.randn(6, 16)))]
    assert emulate(*flags).status == "match"
    assert "wrong_kernel" in emulate(*flags, faults=WRONG_SIGMOID, code=1).kinds


def test_one_layer_that_gives_values_of_two_sizes(save):
    layer, x = nn.Linear(16, 5), torch.randn(1, 16)
    layer.weight.data[:4] *= 1000
    wrong = layer(x).detach() + torch.tensor([0, 0, 0, 0, 0.02])
    np.save("wrong.npy", wrong)
    assert "1 of 5" in run(save(traced(layer, x)), "-i", save(x), "--expect", "wrong.npy", code=1).complaint


class NearZero(nn.Module):
    """Each output has values that are small by chance, or at a kink or a step."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 64))

    def forward(self, x):
        y = self.layers(x)
        steps = (y.abs() * 60).round() + (PLACES[:1] * 0 + torch.arange(64) % 2) * 300
        return y, y.relu(), torch.where(y > 0, y, 0), (y * 4).softmax(1), functional.gelu(y * 6), y - y.mean(0), steps


@pytest.mark.parametrize("engine", ["libtorch", "mlx"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.usefixtures("without_tf32")
def test_rounding_near_zero_raises_no_alarm(save, dtype, engine):
    x = torch.randn(200, 64)
    # In float32, a step is more than any tolerance.
    ignored = ["--ignore-output", 6] if dtype == "float32" else []
    result = run(save(traced(NearZero(), x)), "-i", save(x), "--dtype", dtype, "--engine", engine, *ignored)
    assert (result.status, "wrong_kernel" in result.kinds) == ("match", False)
    assert result.report["plans"][0]["served"] == 1
    assert dtype == "float32" or result.report["comparison"]["kernels_checked"] > 10


def faint(x):
    return x + 3 + x.sigmoid() / 50


def test_a_wrong_kernel_is_seen_although_the_output_stays_within_its_tolerance(save):
    flags = [save(traced(faint, torch.ones(4, 8))), "-i", save(torch.rand(4, 8)), "--dtype", "float16"]
    assert emulate(*flags).status == "match"
    result = emulate(*flags, faults=WRONG_SIGMOID, code=1)
    assert result.findings("wrong_kernel")[0]["op"] == "aten::sigmoid"
    (leaf,) = result.report["comparison"]["outputs"]
    assert leaf["max_abs_error"] < 0.03
    assert emulate(*flags, "--atol", leaf["passing_atol"], faults=WRONG_SIGMOID).status == "match"
    assert emulate(*flags, "--repair", faults=WRONG_SIGMOID).report["repair_flags"][1].startswith("aten::sigmoid")


def test_a_wrong_kernel_that_changes_nothing_is_a_warning(save):
    model = save(traced(lambda x: (x + x.sigmoid() * 0).exp().exp(), torch.ones(4, 8)))
    result = emulate(model, "-i", save(torch.rand(4, 8) + 1), "--dtype", "float16", faults=WRONG_SIGMOID)
    assert (result.status, result.findings("wrong_kernel")[0]["severity"]) == ("match", "warning")


def test_large_integers_are_held_to_their_true_difference(save):
    model = save(traced(lambda x: x.long() + 2**60, torch.ones(2)))
    np.save("near.npy", np.full(2, 2**60 + 101))
    flags = [model, "-i", "2:ones", "--expect", "near.npy", "--once", "--atol"]
    assert (run(*flags, 99, code=1).status, run(*flags, 100).status) == ("mismatch", "match")


def test_nan_from_the_device_is_a_mismatch_whatever_the_task(save):
    model = save(traced(lambda x: x.sigmoid(), torch.ones(1, 3, 4, 4)))
    assert "NaN" in emulate(model, "--task", "segment", faults="aten::sigmoid=nan", code=1).complaint


RANDOM = {
    "noise": lambda x: x.sigmoid() + torch.randn_like(x),
    "transposed_noise": lambda x: x.sigmoid() + torch.randn_like(x.t()).t(),
    "in_place": lambda x: x.sigmoid() * torch.empty_like(x).uniform_(1, 2),
    "dropout": lambda x: functional.dropout(x.sigmoid(), 0.5, training=True),
    "coins": lambda x: torch.bernoulli(x.sigmoid() / 2),
    "tokens": lambda x: torch.multinomial((x.sigmoid() * 20).softmax(1), 3),
    "shuffled": lambda x: x.sigmoid()[torch.randperm(16)],
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", RANDOM)
def test_a_random_model_is_checked_value_by_value(save, name, dtype):
    x = torch.randn(16, 24)
    convert = exported if dtype == "float16" else traced
    flags = [save(convert(RANDOM[name], x)), "-i", save(x), "--dtype", dtype]
    (leaf,) = run(*flags).report["comparison"]["outputs"]
    assert (leaf["status"], leaf["message"]) == ("match", "with the CPU's random numbers")
    assert emulate(*flags, faults=WRONG_SIGMOID, code=1).status == "mismatch"


def test_a_draw_that_nothing_uses_shifts_no_later_one(save):
    def wasteful(x):
        torch.rand(7)
        return x.sigmoid() + torch.rand_like(x)

    model = save(scripted(wasteful))
    assert run(model, "-i", "4x8", "--dtype", "float16").status == "match"
    assert emulate(model, "-i", "4x8", faults=WRONG_SIGMOID, code=1).status == "mismatch"


def test_a_generator_with_another_distribution_is_wrong(save):
    model, options = save(traced(RANDOM["noise"], torch.ones(2, 3))), {"faults": "aten::normal_=corrupt", "code": 1}
    assert "distribution" in emulate(model, **options).findings("wrong_kernel")[0]["message"]
    assert diff(model, device="mps-emulated", **options).report["divergence"]["op"] == "aten::randn_like"


@pytest.mark.parametrize(("offset", "dtype"), [(100, "float16"), (-20, "bfloat16")])
def test_a_wrong_choice_among_close_scores_is_no_tie(save, offset, dtype):
    x = torch.randn(8, 16) / 2
    flags = [save(traced(lambda x: (x + offset).argmax(1), x)), "-i", save(x), "--dtype", dtype]
    assert run(*flags).status == "match"
    assert "tie" not in emulate(*flags, faults="aten::argmax=corrupt", code=1).kinds


def test_close_values_in_a_max_pools_window_tie(save):
    def unpooled(x):
        return functional.max_unpool2d(*functional.max_pool2d(x, 2, return_indices=True), 2)

    x = torch.rand(1, 2, 8, 8) / 1000 + 1
    assert "tie" in run(save(scripted(unpooled)), "-i", save(x), "--dtype", "float16").kinds


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_log_probability_of_a_sure_class_raises_no_alarm(save, dtype):
    layer, x = nn.Linear(32, 32).requires_grad_(False), torch.randn(256, 32)
    model = save(traced(lambda x: (layer(x) * 15).log_softmax(1), x))
    assert run(model, "-i", save(x), "--dtype", dtype).status == "match"

"""Where MLX's meaning differs from ATen's, and what the operator samples leave out. Python gives the right value."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from building import exported, traced
from harness import assert_saved, run
from torch import nn
from torch.nn import functional

ODD = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 2.5, -2.5, 0.5, 1e-20, 88.0, -88.0, 1e20, -1e20, 3.0]
pytestmark = pytest.mark.usefixtures("without_tf32")


def odd_values():
    return torch.tensor(ODD).reshape(4, 4)


def ties():
    return torch.tensor([[1.0, 3, 3, 0, 0], [2, math.nan, 5, math.nan, 2], [0, 0, 0, 0, 0]])


def integers():
    return torch.tensor([[-7, -1, 0, 2**40], [5, 3, -4, 9]])


def heads():
    return torch.randn(2, 4, 5, 8)


def images():
    return torch.randn(2, 4, 7, 9)


def attend_with_closed_row(x):
    return functional.scaled_dot_product_attention(x, x, x, (torch.arange(5) != 2)[:, None] & (x[0, 0, :, 0] < 9))


def attend_with_lowest_row(x):
    mask = torch.where(x[0, 0, :, :1] > 0, torch.finfo().min, 0.0).expand(5, 5)
    return functional.scaled_dot_product_attention(x, x, x, mask)


def sample_at_odd_places(x):
    grid = torch.cat([x[:, :2].flatten(1), odd_values().reshape(1, -1).expand(2, -1)], 1).reshape(2, 1, -1, 2)
    choices = product(["bilinear", "nearest"], ["zeros", "border"], [False, True])
    return tuple(functional.grid_sample(x, grid, *choice) for choice in choices)


def pool_in_many_ways(x):
    choices = [(3, 2, 1), (2, 2, 0, 1, True), ((1, 3), 2, (0, 1), 2), (4, 3, 2, 1, True)]
    return tuple(functional.max_pool2d(x, *choice) for choice in choices)


def write_through_views(x):
    y = x * 2
    row = y[0]
    y.add_(1)
    row.mul_(3)
    y.t()[1].neg_()
    return y, row + y[0]


POINTWISE = """abs acos asinh atan ceil cos erf exp expm1 floor frac isfinite isnan log log1p neg reciprocal relu
round rsqrt sigmoid sign sqrt tanh trunc nan_to_num"""
ACTIVATIONS = "elu hardsigmoid hardtanh leaky_relu logsigmoid relu6 selu softplus"
BINARY = "add mul div maximum minimum eq lt ge logical_and"


def each_of(names, apply):
    return lambda x: tuple(apply(name, x) for name in names.split())


CASES = {
    "pointwise": (each_of(POINTWISE, lambda name, x: getattr(torch, name)(x)), odd_values),
    "activations": (each_of(ACTIVATIONS, lambda name, x: getattr(functional, name)(x)), odd_values),
    "binary": (each_of(BINARY, lambda name, x: getattr(torch, name)(x.view(-1, 1), x.view(1, -1))), odd_values),
    "reductions": (each_of("sum mean amax amin logsumexp cumsum", lambda name, x: getattr(x, name)(1)), odd_values),
    "softmax": (lambda x: (x.softmax(1), x.log_softmax(1)), odd_values),
    "pooled_nan": (lambda x: functional.max_pool2d(x[None, None], 2, 1), odd_values),
    "max_pools": (pool_in_many_ways, images),
    "grid_sample": (sample_at_odd_places, images),
    "two_reductions": (lambda x: (*torch.var_mean(x, 1), *torch.std_mean(x), *x.aminmax(dim=1)), images),
    "cosine_similarity": (lambda x: functional.cosine_similarity(x, x[0].relu()), images),
    "empty_constant": (lambda x: torch.cat([torch.zeros(4, 0), x], 1), odd_values),
    "ties": (lambda x: (x.argmax(1), x.argmin(1), *x.max(1), *x.sort(dim=1, descending=True, stable=True)), ties),
    "topk": (lambda x: tuple(x.topk(3, 1)), images),
    "integers": (
        lambda x: (x.sum(), x // 2, x % -3, x.div(-2, rounding_mode="trunc"), (x > 0).sum(1), x / 2, x.round() + 1),
        integers,
    ),
    "signs_of_zero": (lambda x: (1 / (x.trunc() * 0 // 2), 1 / (x.trunc() * 2).fmod(2)), images),
    "half_and_number": (lambda x: x.half() * x.sum().sign(), images),
    "closed_row": (attend_with_closed_row, heads),
    "lowest_row": (attend_with_lowest_row, heads),
    "oblong_causal": (lambda x: functional.scaled_dot_product_attention(x[:, :, :3], x, x, is_causal=True), heads),
    "grouped_heads": (lambda x: functional.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True), heads),
    "negative_index": (lambda x: x[(x[0, 0, 0] > 0).long() - 1], images),
    "written_views": (write_through_views, odd_values),
    "lstm": (lambda: nn.LSTM(9, 5, 2, batch_first=True, bidirectional=True), lambda: images()[0]),
    "gru": (lambda: nn.GRU(9, 5, 2), lambda: images()[0]),
    "transposed_convolution": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), images),
    "uneven_padding": (lambda: nn.Conv2d(4, 4, (2, 4), padding="same", groups=4), images),
    "convolution_3d": (lambda: nn.Conv3d(1, 3, 2, padding=1), lambda: images()[:, None]),
    "group_norm": (lambda: nn.GroupNorm(2, 4), images),
    "resize": (lambda: nn.Upsample((10, 6), mode="bilinear"), images),
}


@pytest.mark.parametrize("convert", [traced, exported])
@pytest.mark.parametrize("name", CASES)
def test_gives_pythons_result_without_a_fallback(save, name, convert):
    model, make_input = CASES[name]
    model, x = model() if model.__code__.co_argcount == 0 else model, make_input()
    with torch.no_grad():
        expected = model(x)
    run(save(convert(model, x)), "-i", save(x), "--engine", "mlx", "--fallback", "error", "--once", "-o", "out.npz")
    assert_saved("out.npz", expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_powers_of_odd_values(save, dtype):
    def model(x):
        return tuple((x.to(dtype) ** exponent).float() for exponent in (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3))

    x = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 4.0, -4.0])
    run(save(exported(model, x)), "--engine", "mlx", "--fallback", "error", "--once", "-o", "out.npz")
    assert_saved("out.npz", model(x))


def divisions(x):
    a, b = x[:, None], x[x.size(0) // 2 :]
    by_tensor = a // b, a.div(b, rounding_mode="trunc"), a % b, a.fmod(b)
    return *by_tensor, x // 100, x % 100, x.fmod(100), x.div(100, rounding_mode="trunc")


def other_integer_operators(x):
    top = torch.iinfo(x.dtype).max
    elementwise = x.abs(), -x, x * x, x**3, x + top, 5 - x, x.sign(), x.floor(), x.trunc(), x.clamp(3, top - 1), ~x
    ordered = x.sort(descending=True)[0], x.argmax(), x.argmin(), x.amax(), x == top - 1, x.maximum(x.flip(0))
    return *elementwise, *ordered, x.sum(), x.cumsum(0), x.prod(), functional.hardtanh(x, 1, top - 1), x.char()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64], ids=str)
def test_integers_at_the_ends_of_their_range(save, dtype):
    def model(x):
        return *divisions(x), *other_integer_operators(x)

    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    divisors = [least, -100, -3, 2, 100, most] if least else [1, 2, 3, 100, 254, 255]
    x = torch.tensor([least + 1, least + 18, most - 1, -1 if least else 7, 0, 5, *divisors], dtype=dtype)
    run(save(exported(model, x)), "--engine", "mlx", "--fallback", "error", "--once", "-o", "out.npz")
    for i, (found, wanted) in enumerate(zip(np.load("out.npz").values(), model(x), strict=True)):
        np.testing.assert_array_equal(found, wanted, f"output {i}", strict=True)


LONG_SUMS = {
    "reductions": lambda x: (x.sum(), x.mean((0, 2, 3)), x.view(-1, 3).sum(0), x.var(), x.norm(), x.logsumexp((2, 3))),
    "running": lambda x: x.view(3, -1).cumsum(1)[:, ::9973],
    "softmax": lambda x: (x.flatten().softmax(0)[:9] * 1e6, x.flatten().log_softmax(0)[:9]),
    "pools": lambda x: (functional.adaptive_avg_pool2d(x, 1), functional.adaptive_avg_pool1d(x.flatten(2), 2)),
    "norms": lambda x: [
        normalized[..., :2, :9]
        for normalized in (
            functional.group_norm(x, 1),
            functional.instance_norm(x),
            functional.layer_norm(x, x.shape[1:]),
            functional.rms_norm(x, x.shape[1:]),
        )
    ],
    "cosine": lambda x: functional.cosine_similarity(x.view(1, -1), x.view(1, -1) + 1),
    "einsum": lambda x: torch.einsum("bchw->c", x),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_sum_of_millions_keeps_its_precision(save, name):
    """Most terms are equal, so the roundings of a plain loop would not cancel."""
    model, x = LONG_SUMS[name], torch.where(torch.rand(1, 3, 999, 1001) < 0.9, 0.7, 0.1)
    run(save(exported(model, x)), "--engine", "mlx", "--once", "-o", "out.npz", device="cpu")
    assert_saved("out.npz", model(x.double()), 1e-4)

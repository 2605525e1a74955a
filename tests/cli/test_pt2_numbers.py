"""An export's arithmetic on plain numbers is Python's, and constants that differ stay apart."""

import math

import numpy as np
import pytest
import torch
import torchscript
from batching import batch, folder_of
from building import exported, scripted
from harness import mpsrun, run, tensor_leaves
from torch import nn
from torch.export import Dim


def assert_identical(found, wanted):
    """Down to the dtype and the sign of each zero."""
    for array, tensor in zip(found, tensor_leaves(wanted), strict=True):
        np.testing.assert_array_equal(array, tensor.numpy(), strict=True)
        assert np.array_equal(np.signbit(array[array == 0]), np.signbit(tensor.numpy()[array == 0]))


def of_integers(x):
    a, b, rows = x[0].item(), x[1].item(), x.size(0)
    numbers = [3**rows, (-1) ** (rows * 3), a // b, a % b, a >> (rows * 2), 1 << rows, torch.sym_max(a, b), -b]
    return [x[:1] * 0 + number for number in numbers]


def of_floats(x):
    a, b = x[0].item(), x[1].item()
    numbers = [a % b, a / b, torch.sym_max(a, b), torch.sym_min(a, b), -a]
    return [torch.ones_like(x[:1]) * number for number in numbers]


INTEGERS = [[2**62 + 1, 2**62 + 3], [-(2**60) - 1, 7], [2**53 + 1, -(2**62) - 5]]
FLOATS = [[1.0, 0.1], [1e-20, 1.0], [-4.0, 2.0], [4.0, -2.0], [math.nan, 1.0], [1.0, math.nan], [-0.0, 3.0], [1e30, 7]]


@pytest.mark.parametrize(
    ("model", "items"),
    [
        (of_integers, [torch.tensor(pair + [0] * 37) for pair in INTEGERS]),
        (of_floats, list(torch.tensor(FLOATS, dtype=torch.float64))),
    ],
    ids=["integers", "floats"],
)
def test_arithmetic_is_pythons(save, model, items):
    path = save(exported(model, torch.ones(3, dtype=items[0].dtype), dynamic_shapes=[{0: Dim.AUTO}]))
    lines = batch(path, folder_of(items), "--output-dir", "out", device="cpu").report["results"]
    for line, item in zip(lines, items, strict=True):
        assert_identical([np.load(output["file"]) for output in line["outputs"]], model(item))


@pytest.mark.parametrize(
    ("compute", "values", "cause"),
    [
        (lambda a, b: a * a * a % 10, [2**30, 1], "64 bits"),
        (lambda a, b: (a + b) // 4, [2**62, 2**62], "64 bits"),
        (lambda a, b: (a << 40) >> 40, [2**30, 1], "64 bits"),
        (lambda a, b: a**3 % 10, [2**30, 1], "64 bits"),
        (lambda a, b: torch.sym_int(a * b), [math.nan, 1.0], "64 bits"),
        (lambda a, b: a / b, [1.0, 0.0], "by zero"),
    ],
)
def test_what_64_bits_cannot_hold_is_an_error(save, compute, values, cause):
    x = torch.tensor(values)
    path = save(exported(lambda x: x + compute(x[0].item(), x[1].item()), torch.ones_like(x)))
    assert cause in run(path, "-i", save(x), code=6).complaint


def has_both_zeros(x):
    zeros = torch.zeros(2)
    return x * 0.0, x * -0.0, x * torch.zeros(2), x * -zeros, torch.full_like(x, -0.0), x * torch.tensor([-0.0, 0.0])


def has_idle_operands(x):
    whole, negative_zero = x.long(), x * -0.0
    return whole / 1, whole * 1.0, whole + 0.0, (x > 0) * 1, negative_zero + 0.0, negative_zero - 0, whole**1.0


def has_two_layouts(x):
    square = torch.arange(4.0).view(2, 2)
    return [(table * x).as_strided([4], [1]) for table in (square, square.t().contiguous().t())]


@pytest.mark.parametrize("model", [has_both_zeros, has_idle_operands, has_two_layouts])
def test_constants_that_only_compare_equal_stay_apart(save, model):
    x = torch.ones(2)
    path = save(exported(model, x))
    mpsrun("fix", path, "-o", "fixed.pt")
    assert_identical([leaf.numpy() for leaf in tensor_leaves(torchscript.load("fixed.pt")(x))], model(x))
    for file, *flags in [[path], [path, "--engine", "mlx"], ["fixed.pt"]]:
        run(file, "-i", save(x), *flags, "-o", "out.npz")
        assert_identical(np.load("out.npz").values(), model(x))


def test_a_scripts_attributes_stay_apart_too(save):
    class Signs(nn.Module):
        def __init__(self):
            super().__init__()
            self.plus, self.minus, self.width = 0.0, -0.0, 2

        def forward(self, x):
            return x * self.plus, x * self.minus, x * torch.zeros(self.width), x * -torch.zeros(self.width)

    x = torch.ones(2)
    run(save(scripted(Signs())), "-i", save(x), "-o", "out.npz")
    assert_identical(np.load("out.npz").values(), Signs()(x))

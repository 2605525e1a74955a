"""How `export` tells rounding from a difference."""

import pytest
import torch
from agreement import Reference
from torch import nn


@pytest.fixture
def reference():
    """Its outputs are a large value, a small one, and one that is nearly 0 since large numbers cancel."""
    model = nn.Sequential(nn.Linear(3, 4, bias=False), nn.Linear(4, 3, bias=False)).requires_grad_(False)
    model[0].weight.copy_(torch.tensor([[1e6, 0, 0], [0, 1e-3, 0], [0, 0, 100], [0, 0, 100.001]]))
    model[1].weight.copy_(torch.tensor([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 1]]))
    return Reference(model, lambda: [model(torch.ones(3))])


@pytest.mark.parametrize(
    ("errors", "named"),
    [
        ([1, 1e-9, 2e-5], None),
        ([0, 2e-5, 0], "0.00102 in place of 0.001, as value 1"),
        ([1e3, 0, 0], "value 0"),
        ([0, 0, 0.1], "value 2"),
        ([0, torch.nan, 0], "nan in place of"),
    ],
)
def test_each_value_has_a_tolerance_of_its_own(reference, errors, named):
    difference = reference.difference([reference.outputs[0] + torch.tensor(errors)])
    assert named in difference if named else difference is None


def test_a_shape_is_named(reference):
    assert reference.difference([torch.ones(1, 2)]) == "the shape 1x2 in place of 3"

"""State whose parts share memory, or take each other's values, is carried as in Python."""

import pytest
import torch
from batching import assert_as_in_python, batch, folder_of
from building import exported, scripted
from harness import mpsrun
from torch import nn


class WritesToARow(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.zeros(3, 2))
        self.register_buffer("row", self.table[1])

    def forward(self, x):
        before = self.table.sum(0)
        self.row.add_(x)
        return self.table.sum(0) + before


class ReadsAColumn(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.zeros(2, 2))
        self.column = nn.Parameter(self.table[:, 1])

    def forward(self, x):
        self.table.add_(x)
        return self.column * 2


class Rotates(nn.Module):
    def __init__(self):
        super().__init__()
        for i, name in enumerate("abc"):
            self.register_buffer(name, torch.tensor([i + 1.0, 0]))

    def forward(self, x):
        oldest = self.c.clone()
        self.c.copy_(self.b.view(1, 2)[0])
        self.b.copy_(self.a)
        self.a.copy_(x)
        return oldest, self.b, self.c


class Swaps(Rotates):
    def forward(self, x):
        y = self.a * x - self.b
        self.a, self.b = self.b, self.a
        return y


def decomposed(model):
    return exported(model, torch.ones(2), decomposed=True)


def as_exported(model):
    return exported(model, torch.ones(2))


def small_whole_numbers(count):
    return list(torch.randint(-2, 3, (count, 2)).float())


@pytest.mark.parametrize("engine", ["libtorch", "mlx"])
@pytest.mark.parametrize(
    ("kind", "convert"),
    [
        (WritesToARow, scripted),
        (WritesToARow, as_exported),
        (ReadsAColumn, scripted),
        (ReadsAColumn, as_exported),
        (Rotates, decomposed),
        (Swaps, scripted),
    ],
)
def test_through_the_general_graph_and_a_plan(save, kind, convert, engine):
    items = small_whole_numbers(110)
    result = batch(save(convert(kind())), folder_of(items), "--carry-state", "--engine", engine)
    assert result.report["optimization"]["steps"]
    assert_as_in_python(result, kind(), items)


@pytest.mark.parametrize("kind", [WritesToARow, ReadsAColumn])
def test_after_a_cast_and_when_fixed(save, kind):
    items, path = small_whole_numbers(5), save(scripted(kind()))
    assert_as_in_python(batch(path, folder_of(items), "--carry-state", "--dtype", "float16"), kind(), items)
    mpsrun("fix", path, "-i", "2", "-o", "fixed.pt")
    assert_as_in_python(batch("fixed.pt", "items", "--carry-state"), kind(), items)

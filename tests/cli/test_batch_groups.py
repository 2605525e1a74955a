"""Items share a call only where that is known to give each what it gives alone."""

import numpy as np
import pytest
import torch
import torchvision
from batching import assert_as_in_python, batch, folder_of, records, values_of
from building import scripted, traced
from harness import DEVICE, line_of
from torch import nn
from torch.nn import functional

# Each of these gives the right rows for the first groups, whose values are small.
ITEMS = [torch.tensor([[0.01 * i, 0.0]]) for i in range(1, 10)] + [torch.tensor([[255.0, 61.0]]), torch.ones(1, 2)]


def branches(x):
    return x / 255 if bool(x.max() > 1) else x


def loops(x):
    while bool((x > 1).any()):
        x = x / 2
    return x


def reduces(x):
    return x / x.max().clamp(min=1.0)


def selects(x):
    return x[x > 0]


def flags(x):
    return x * 2, bool(x.sum() > 100)


def counts(x):
    return x * (x > 1).sum(0).clamp(min=1)


def scales_by_size(x):
    return x + (x > 1) * x.size(0)


def numbers_rows(x):
    return x + (x > 1) * torch.arange(x.size(0), device=x.device)[:, None]


def attends_across(x):
    return x + (x @ x.t() > 100).float() @ x


def takes_first(x):
    return torch.where(x > 1, x[:1], x)


def sorts(x):
    return x.sort(0)[0]


def writes_first(x):
    y = x.clone()
    y[0].clamp_(max=1)
    return y


def uses_batch_statistics(x):
    return functional.batch_norm(x[:, None], None, None, training=True)


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize(
    ("function", "op", "text"),
    [
        (branches, "max", "x.max"),
        (loops, "any", ".any"),
        (reduces, "max", "x.max"),
        (selects, "index", "x["),
        (flags, "sum", "x.sum"),
        (counts, "sum", ".sum"),
        (scales_by_size, "mul", "x.size"),
        (numbers_rows, "mul", "arange"),
        (attends_across, "matmul", "@"),
        (takes_first, "slice", "x[:1]"),
        (sorts, "sort", "x.sort"),
        (writes_first, "select", "y[0]"),
        (uses_batch_statistics, "batch_norm", "functional"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_what_looks_across_items_runs_them_alone_and_is_named(save, function, op, text, size):
    result = batch(save(scripted(function)), folder_of(ITEMS), "--batch-size", size)
    assert_as_in_python(result, function, ITEMS)
    finding = result.findings("group_rejected")[0]
    assert (finding["op"], finding["where"]) == (f"aten::{op}", line_of(function, text))


def test_a_plain_output_that_counts_rows_is_that_of_one_item(save):
    def sized(x):
        return x * 2, x.size(0), x.sum(1).shape[0] > 1, torch.zeros(x.size(0), 3)

    assert_as_in_python(batch(save(scripted(sized)), folder_of(ITEMS), "--batch-size", 4), sized, ITEMS)


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2)

    def forward(self, x):
        x = x.transpose(0, 1)
        return self.attention(x, x, x)[0].transpose(0, 1)


class Recurs(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True)

    def forward(self, x):
        outputs, (hidden, _) = self.layer(x)
        return outputs[:, -1], hidden


def encoder():
    return nn.Sequential(nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2))


def vision_transformer():
    model = torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=5)
    nn.init.normal_(model.heads.head.weight)
    return model


ORDINARY = {
    "resnet": (lambda: torchvision.models.resnet18(num_classes=5), (1, 3, 32, 32)),
    "mobilenet": (lambda: torchvision.models.mobilenet_v3_small(num_classes=5), (1, 3, 32, 32)),
    "shufflenet": (lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=5), (1, 3, 32, 32)),
    "vision transformer": (vision_transformer, (1, 3, 32, 32)),
    "swin": (
        lambda: torchvision.models.SwinTransformer([4, 4], 8, [2, 2], [2, 2], [3, 3], num_classes=5),
        (1, 3, 32, 32),
    ),
    "encoder": (encoder, (1, 5, 8)),
    "attention": (Attends, (1, 5, 8)),
    "lstm": (Recurs, (1, 5, 8)),
}


@pytest.mark.parametrize("is_scripted", [True, False], ids=["script", "trace"])
@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.parametrize("device", sorted({"cpu", DEVICE}))
def test_ordinary_networks_are_grouped(save, name, is_scripted, device):
    build, shape = ORDINARY[name]
    model, items = build().eval(), list(torch.randn(11, *shape))
    file = save(scripted(model) if is_scripted else traced(model, items[0]))
    result = batch(file, folder_of(items), "--batch-size", 4, device=device, env={"NVIDIA_TF32_OVERRIDE": "0"})
    assert result.findings("group_rejected") == []
    assert_as_in_python(result, model, items)


def test_a_device_that_is_wrong_only_for_groups_ends_grouping(save):
    def columns(x):
        return x.t().tanh().t()  # One row is contiguous, transposed too.

    items = list(torch.randn(12, 1, 3))
    options = {"device": "mps-emulated", "faults": "aten::tanh=corrupt-strided"}
    result = batch(save(scripted(columns)), folder_of(items), "--batch-size", 4, **options)
    assert_as_in_python(result, columns, items)
    assert result.status == "match"
    assert "other outputs in a group than alone" in result.findings("group_rejected")[0]["message"]


def test_an_item_that_fails_in_a_group_fails_alone(save):
    table = nn.Embedding(3, 2).requires_grad_(False)
    model, ids = save(traced(lambda x: table(x), torch.zeros(1, 1, dtype=torch.long))), [0, 1, 7, 2, 0, 1, 2, 0, 9, 1]
    result = batch(model, records([[[i]] for i in ids]), "--batch-size", 4, device="mps-emulated", code=6)
    for found, i in zip(values_of(result.report["results"]), ids, strict=True):
        np.testing.assert_allclose(found, table.weight[i][None, None] if i < 3 else 6, rtol=1e-6)
    assert "group_rejected" not in result.kinds

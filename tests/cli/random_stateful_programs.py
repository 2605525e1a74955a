"""Seeded random models with caches and other state, which tempt a plan to read a value before or after its time."""

import random

import torch
from building import exported, scripted
from torch import nn

ITEM_SHAPE = (1, 2, 1, 4)
SMALL, LARGE = 6, 4200  # A cache of the second size is over 64 KB.

# Every expression gives a tensor of the input's shape. {a} and {b} are earlier values, and `at` is a position.
READS = [
    "self.layer({a})",
    "({a} * 0.5 + {b}).tanh()",
    "{a}.clone()",
    "self.total * 1",
    "self.total.clone()",
    "self.total",
    "self.last.view(1, 2, 1, 4)",
    "self.last.t().t()[None, :, None]",
    "self.keys[:, :, 1:2]",
    "self.keys[:, :, :6].mean(2, keepdim=True)",
    "self.keys.index_select(2, at)",
    "self.layers[1, :, 2].reshape(1, 2, 1, 4)",
    "self.layers[0, :, :6].sum(1)[None, :, None] / 6",
    "torch.nn.functional.scaled_dot_product_attention({a}, self.keys, self.values, self.places <= at)",
    "({a} @ self.keys.transpose(2, 3) / 2).softmax(-1) @ self.values",
    "({a} @ self.keys[:, :, :6].transpose(2, 3) / 2).softmax(-1) @ self.values[:, :, :6]",
]
# Each keeps the state bounded. Cloning a source keeps it from overlapping its target.
WRITES = [
    "self.keys.index_copy_(2, at, {a}.tanh())",
    "self.keys.index_copy_(2, at, {a}.tanh())",
    "self.values.index_copy_(2, at, {a}.clone())",
    "self.values[:, :, at] = {a}.tanh()",
    "self.keys[:, :, 1:2] = {a}.sin()",
    "self.keys[0, 1, 3] = {a}[0, 0, 0].cos()",
    "self.keys[:, :, :5] = self.keys[:, :, 1:6].clone()",
    "self.values.index_add_(2, at, {a}.tanh() / 50)",
    "self.values.transpose(1, 2)[:, 2] = {a}[:, :, 0].tanh()",
    "self.layers[0][:, at] = {a}[0].tanh()",
    "self.layers[1].index_copy_(1, at, {a}[0].tanh())",
    "self.layers[1, :, 2:3] *= 0.5",
    "self.total.mul_(0.5).add_({a}.tanh())",
    "self.total.copy_({a}.clone())",
    "self.total[:] = self.last.view(1, 2, 1, 4)",
    "self.last.copy_(self.total.view(2, 4))",
    "self.last[0].zero_()",
    "self.last.fill_(0.25)",
    "self.last.masked_fill_({a}.reshape(2, 4) > 0.5, -1.0)",
    "x.mul_(0.5)",
    "x[:, 0] = {a}[:, 1].tanh()",
]


class Remembering(nn.Module):
    def __init__(self, capacity):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        for name, shape in {"keys": (1, 2, capacity, 4), "values": (1, 2, capacity, 4)}.items():
            self.register_buffer(name, torch.randn(shape))
        self.register_buffer("layers", torch.randn(2, 2, capacity, 4))
        self.register_buffer("total", torch.randn(ITEM_SHAPE))
        self.register_buffer("last", torch.randn(2, 4))
        self.register_buffer("count", torch.zeros(1, dtype=torch.long))
        self.register_buffer("places", torch.arange(capacity)[None])


class RandomStatefulProgram:
    """An item that holds a value below -9 makes its last output NaN, which guards notice only after the call."""

    def __init__(self, seed):
        self.seed, rng = seed, random.Random(seed)
        self.capacity = LARGE if seed % 2 == 1 else SMALL
        names = ["x"]
        lines = ["odd = (x + 9).log()", rng.choice(["x.clamp_(-3, 3)", "x = x.clamp(-3, 3)"]), "at = self.count % 6"]
        count = rng.randint(5, 10)
        for position in range(count):
            operands = {"a": rng.choice(names), "b": rng.choice(names)}
            if position == count // 2 or rng.random() < 0.45:
                lines.append(rng.choice(WRITES).format(**operands))
            else:
                lines.append(f"v{len(names)} = {rng.choice(READS).format(**operands)}")
                names.append(f"v{len(names)}")
        lines.insert(rng.randint(3, len(lines)), "self.count.add_(1)")
        outputs = [*names[1:], "self.total + self.last.view(1, 2, 1, 4)"]
        outputs.append("self.keys[:, :, :6] + self.values[:, :, :6] + self.layers[:, :, :6].sum(0)")
        if rng.random() < 0.5:
            outputs = [*outputs[: rng.randint(1, len(outputs))], "(odd @ odd.transpose(2, 3)).softmax(-1) @ odd"]
        body = [*lines, f"return {', '.join(outputs)},"]
        self.source = "\n".join(["def forward(self, x):", *(f"    {line}" for line in body), ""])

    def instance(self, methods):
        torch.manual_seed(self.seed)
        return type(f"Stateful{self.seed}", (Remembering,), methods)(self.capacity).eval()

    def python_model(self):
        functions = {"torch": torch}
        exec(self.source, functions)
        return self.instance({"forward": functions["forward"]})

    def saved_model(self):
        """Scripted, exported, or exported and decomposed."""
        form = self.seed // 2 % 3
        if form > 0:
            with torch.no_grad():
                return exported(self.python_model(), torch.randn(ITEM_SHAPE), decomposed=form == 2)
        model = scripted(self.instance({}))
        model.define(self.source)
        return model

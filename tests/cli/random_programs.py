"""Seeded random models that tempt a plan or a group to change their meaning, and items that would show it."""

import random

import torch
from building import exported, scripted, traced
from torch import nn

ITEM_SHAPE = (1, 4, 8)

# Every expression gives a float32 tensor of the input's shape. {a}, {b} and {c} are earlier values.
LAYERS = [
    "self.query({a})",
    "self.key({a}) * self.value({a}).sigmoid()",
    "self.key({a}).relu() + self.query({a})",
    "self.norm({a} + {b})",
    "self.first({a}.reshape(-1, 2, 4, 4)).relu().reshape(-1, 4, 8)",
    "self.second(self.first({a}.reshape(-1, 2, 4, 4)).relu_()).flatten(1).view(-1, 4, 8)",
    "(self.first({a}.reshape(-1, 2, 4, 4)) + {b}.reshape(-1, 2, 4, 4)).relu().reshape(-1, 4, 8)",
    "(self.second({a}.reshape(-1, 2, 4, 4)) + {b}.reshape(-1, 2, 4, 4)).reshape(-1, 4, 8)",
    "torch.nn.functional.hardtanh(self.first({a}.reshape(-1, 2, 4, 4)), 0.0, 6.0).reshape(-1, 4, 8)",
    "torch.nn.functional.hardswish(self.statistics(self.first({a}.reshape(-1, 2, 4, 4)))).reshape(-1, 4, 8)",
    "({a} @ {b}.transpose(-1, -2) / 8).softmax(-1) @ {c}",
    "(self.query({a}) @ self.key({a}).transpose(1, 2) * 0.25 + self.causal).softmax(2) @ self.value({a})",
    "({a} @ {a}.transpose(1, 2) / 8 + torch.where(x[:, :, :4] < 0, self.never, 0.0)).softmax(-1) @ {b}",
    "({a} @ {b}.transpose(1, 2) / 8 + (x[:, None, :, 0] < 0).float() * -1e9).softmax(-1) @ x",
]
SPELLED_OUT = [
    "self.table[0] * ({a} * torch.rsqrt({a}.pow(2).mean(-1, keepdim=True) + 1e-3))",
    "({a} - {a}.mean(1, keepdim=True)) / ({a}.var(1, False, True) + 1e-2).sqrt()",
    "0.5 * {a} * (1 + torch.tanh(0.7978845608 * ({a} + 0.044715 * {a}.pow(3))))",
    "{a} * (1 + torch.erf({a} / 1.4142135624)) / 2",
    "{a} * {a}.sigmoid()",
    "{a} * ({a} + 3).clamp(0, 6) / 6",
    "{a}.tanh() * {b} + {c}",
    "self.value({a} * 0.5) * self.table[1] + self.table[2]",
    "torch.addmm(self.table[0], {a}.reshape(-1, 8), self.key.weight).view(-1, 4, 8)",
    "self.second({a}.reshape(-1, 2, 1, 1)).reshape(-1, 4, 8)",
    "{a} * self.table.cos() + torch.cat([-{a}[:, :, 4:], {a}[:, :, :4]], 2) * self.table.sin()",
    "{a}.roll(1, 1).reshape(-1, 2, 2, 8).transpose(1, 2).reshape(-1, 4, 8)",
    "(({a} / 8) @ {b}.transpose(1, 2) + self.table[:, :4]).masked_fill(x[:, None, :, 0] < 0, -1e9).softmax(2) @ {c}",
]
ARITHMETIC = [
    "{a} + {b}",
    "{a} * 1 + 0",
    "{a}.tanh() * {b}",
    "({a} * 0.5).relu()",
    "{a}.cumsum(-1) / 4",
    "{a} - {b}.mean(1, keepdim=True)",
    "torch.cat([{a}[:, 2:], {b}[:, :2]], 1)",
    "{a}.transpose(0, 1).reshape(-1, 8).softmax(1).view(4, -1, 8).transpose(0, 1)",
    "{a}.masked_fill({b} > 0.25, -1.0)",
    "torch.where({a}.isnan(), {b}, {c})",
    "{a}.clone()",
    "torch.zeros_like({a})",
    "torch.ones(x.size(0), 4, 8, device=x.device)",
    "self.table.expand(x.size(0), 4, 8) * 2",
]
MIXED_DTYPES = [
    "{a}.double().tanh().float()",
    "({a} * 1).add_({b}.double())",
    "(x.half() * 2).add_(x).float() + {a}",
    "(x.nan_to_num(0.0).clamp(-5e4, 5e4).int() * 3).mul_(x.nan_to_num(0.0).clamp(-5e4, 5e4).long()).float()",
    "({a} > 0.25).to(torch.uint8).sub_(({b} > 0.25).to(torch.uint8)).float() / 255",
]
ACROSS_ITEMS = [
    "{a} / {b}.abs().max().clamp(min=1.0)",
    "{a} - {b}.mean(0)",
    "{a}.flip(0)",
    "{a}.flatten().roll(1).view(-1, 4, 8)",
    "{a} * x.size(0)",
    "{a} + torch.arange(x.size(0), device=x.device).view(-1, 1, 1)",
    "{a}[:1].expand_as(x) * 1",
    "{a} + x[x > 1.5].numel()",
    "{a} * float(x.isnan().any())",
    "{a} + {b}.stride(1) / 8",
]
VIEWS = [
    "{a}[:, :]",
    "{a}.transpose(1, 2).transpose(1, 2)",
    "{a}.reshape(-1, 32).view(-1, 4, 8)",
    "{a}.contiguous()",
    "{a}.float()",
    "{a}.type_as(self.table)",
    "{a}.detach()",
    "torch.dropout({a}, 0.5, False)",
]
WRITES = [
    "{a}.relu_()",
    "{a}.mul_(0.5)",
    "{a}.add_({b}.tanh())",
    "{a}[:, 1].tanh_()",
    "{a}[:, :, 2] = {b}.mean(2)",
    "{a}.masked_fill_({b} < -0.25, 0.0)",
    "{a}.type_as(self.table).sigmoid_()",
]
CONDITIONS_ON_SHAPES = ["x.size(1) == 4", "x.dim() == 2"]
CONDITIONS_ACROSS_ITEMS = ["x.size(0) == 1", "bool({a}.max() > 1.25)", "bool({a}.isnan().any())", "bool(x.sum() < 0)"]
PLAIN_OUTPUTS = ["bool(x.max() > 100)", "x.size(0)", "int((x > 0).sum())"]
OUTPUTS_OF_ANY_LENGTH = ["x[x > 1.5]", "(x[:, 0, 0] > 0).nonzero()"]


class Weights(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(8, 8, bias=bias) for bias in (True, False, True))
        self.first, self.second = nn.Conv2d(2, 2, 3, padding=1), nn.Conv2d(2, 2, 1)
        self.norm, self.statistics = nn.LayerNorm(8), nn.BatchNorm2d(2)
        self.statistics.running_mean.normal_()
        self.register_buffer("table", torch.randn(4, 8))
        self.register_buffer("causal", torch.full((4, 4), -torch.inf).triu(1))
        self.register_buffer("never", torch.tensor(-torch.inf))
        self.requires_grad_(False)


class RandomProgram:
    """Half of them are scripted. Of each kind, half never look across a batch's items."""

    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        self.is_scripted, self.keeps_items_apart = seed % 2 == 0, seed % 4 < 2
        self.expressions = [LAYERS, LAYERS, SPELLED_OUT, ARITHMETIC, MIXED_DTYPES, VIEWS]
        self.conditions = CONDITIONS_ON_SHAPES
        if not self.keeps_items_apart:
            self.expressions = [*self.expressions, ACROSS_ITEMS]
            self.conditions = CONDITIONS_ON_SHAPES + CONDITIONS_ACROSS_ITEMS
        names = ["x", "y"]
        body = [*self.statements(names, 1, self.rng.randint(3, 9)), f"    return {self.outputs(names)},"]
        self.source = "\n".join(["def forward(self, x):", "    y = x.tanh()", *body, ""])

    def filled(self, patterns, names):
        # Recent values are preferred, so that they form chains.
        a, b, c = self.rng.choices(names, [1 + position**2 for position in range(len(names))], k=3)
        return self.rng.choice(patterns).format(a=a, b=b, c=c)

    def outputs(self, names):
        outputs = [names[-1], *self.rng.sample(names, 2)]
        if not self.keeps_items_apart and self.rng.random() < 0.3:
            outputs.append(self.rng.choice(OUTPUTS_OF_ANY_LENGTH + (PLAIN_OUTPUTS if self.is_scripted else [])))
        return ", ".join(outputs)

    def statements(self, names, depth, count):
        indent = "    " * depth
        for _ in range(count):
            kind = self.rng.choices(["value", "write", "block"], [7, 2, 1.5 * (depth < 3)])[0]
            if kind == "write":
                yield indent + self.filled(WRITES, names)
            elif kind == "block":
                yield from self.block(names, depth)
            else:
                value = self.filled(self.rng.choice(self.expressions), names)
                target = self.rng.choice(names[1:]) if depth > 1 else f"v{len(names)}"
                yield f"{indent}{target} = {value}"
                names += [] if target in names else [target]

    def block(self, names, depth):
        indent, condition = "    " * depth, self.filled(self.conditions, names)
        kind = self.rng.choice(["if", "for", "while", "with"])
        if kind == "while":
            yield f"{indent}turns{depth} = 0"
            yield f"{indent}while turns{depth} < 2 and {condition}:"
            yield f"{indent}    turns{depth} += 1"
        else:
            yield (
                indent + {"if": f"if {condition}:", "for": "for _ in range(2):", "with": "with torch.no_grad():"}[kind]
            )
        yield from self.statements(names, depth + 1, 2)
        if kind == "if":
            yield f"{indent}else:"
            yield from self.statements(names, depth + 1, 1)

    def python_model(self):
        torch.manual_seed(self.seed)
        functions = {"torch": torch}
        exec(self.source, functions)
        return type(f"Program{self.seed}", (Weights,), {"forward": functions["forward"]})()

    def torchscript(self, device="cpu"):
        if not self.is_scripted:
            return traced(self.python_model().to(device), torch.randn(ITEM_SHAPE).to(device))
        torch.manual_seed(self.seed)
        # A scripted class takes only one forward.
        model = scripted(type(f"Program{self.seed}", (Weights,), {})().to(device))
        model.define(self.source)
        return model

    def exported(self, device="cpu"):
        """Every other one is decomposed."""
        model, example = self.python_model().to(device), torch.randn(2, *ITEM_SHAPE[1:]).to(device)
        return exported(model, example, decomposed=self.seed % 2 == 1, dynamic_shapes=[{0: torch.export.Dim.AUTO}])


def ordinary_items(count):
    """Their first column is positive, so that it masks no whole row."""
    items = torch.randn(count, *ITEM_SHAPE)
    items[..., 0].abs_()
    return list(items)


def odd_items():
    def with_one(value):
        (item,) = ordinary_items(1)
        item.view(-1)[torch.randint(32, ())] = value
        return item

    (ordinary,) = ordinary_items(1)
    whole = [torch.zeros(ITEM_SHAPE), torch.full(ITEM_SHAPE, torch.nan), -ordinary.abs(), ordinary * 1e4]
    return whole + [with_one(value) for value in (torch.nan, torch.inf, -torch.inf, 4e4, 1e12, -1e25)]

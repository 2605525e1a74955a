"""Random small graphs of views, in-place operators, branches, loops, casts and factories keep the CPU's results."""

import random

import pytest
import torch
import torchscript
from building import scripted
from harness import DEVICE, assert_saved, mpsrun, run
from torch import nn

# Every expression gives a 4x4 float32 tensor. {a} and {b} are earlier values.
FRESH = [
    "{a}.sin() + {b}",
    "{a} @ self.weight * 0.25",
    "{a}.cumsum(1).tanh()",
    "{a}.sigmoid().logit_()",
    "torch._add_relu_({a}.sigmoid(), {b})",
    "torch.take({a}, torch.arange(16).flip(0)).view(4, 4)",
    "torch.cat([{a}[:2], {b}[2:]])",
    "torch.stack([t.cos() for t in {a}.unbind(1)])",
    "torch.where(torch.eye(4) > 0, {a}, self.loose)",
    "torch.full([4, x.size(1)], 0.5)",
    "torch.arange(16, device=x.device).view(4, 4) / 8",
    "({a}.cpu().double() * 1.5).float().to(x.device)",
    "{a}.double().cos().float()",
    "{a} * torch.tensor(x.size(0)).rsqrt()",
    "self.table[x.size(0) - 3] * 1.5",
    "{a}.index_put([torch.tensor([1, 3])], {b}[:2])",
    "{a}.clone()",
]
VIEWS = ["{a}.t()", "{a}[:, :]", "{a}.unsqueeze(0)[0]", "{a}.contiguous()", "{a}.float()", "[{a}, {b}][x.size(0) - 4]"]
WRITES = [
    "{a}.tanh_()",
    "{a}[1].mul_(0.5)",
    "{a}[:, 2] = {b}.mean(1)",
    "{a}.add_({b}.sin())",
    "{a}.add_({b}.double().cos())",
    "{a}.put_(torch.tensor([5]), {b}.sum().tanh().view(1))",
    "self.state.copy_({a}.cos())",
    "kept.append({a})",
]
CPU_OPS = ["sin", "tanh", "cumsum", "add", "mul", "cat", "where", "copy", "matmul", "clone", "full", "stack", "cos"]


def statements(rng, names, depth, count):
    names, indent = list(names), "    " * depth
    for _ in range(count):
        operands = {"a": rng.choice(names), "b": rng.choice(names)}
        kind = rng.choices(["fresh", "view", "write", "branch", "loop"], [5, 2, 4, depth < 3, depth < 3])[0]
        if kind == "write":
            yield indent + rng.choice(WRITES).format(**operands)
        elif kind in ("fresh", "view"):
            # Inside a block, assigning to an outer name makes the block return the value.
            target = rng.choice(names[2:]) if depth > 1 and rng.random() < 0.6 else f"v{depth}_{len(names)}"
            yield f"{indent}{target} = " + rng.choice(FRESH if kind == "fresh" else VIEWS).format(**operands)
            names += [] if target in names else [target]
        elif kind == "loop":
            yield f"{indent}for _ in range(x.size(0) - 2):"
            yield from statements(rng, names, depth + 1, 3)
        else:
            yield f"{indent}if x.size(0) == {rng.choice([4, 5])}:"
            yield from statements(rng, names, depth + 1, 3)
            yield f"{indent}else:"
            yield from statements(rng, names, depth + 1, 2)
    if depth == 1:
        yield f"    return [{', '.join(names)}] + kept"


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4), requires_grad=False)
        self.register_buffer("state", torch.randn(4, 4))
        self.loose = torch.randn(4, 4)
        self.table = [torch.randn(4, 4), torch.randn(4, 4)]


@pytest.mark.parametrize("seed", range(40))
def test_every_pass_keeps_the_cpus_results(save, seed):
    rng = random.Random(seed)
    body = statements(rng, ["x", "self.state", "y", "z"], 1, 14)
    source = "\n".join(["def forward(self, x):", "    y, z = x.cos(), x.sin()", "    kept = [x.abs()]", *body, ""])
    print(source)
    holder = scripted(type(f"Holder{seed}", (Holder,), {})())  # A scripted class takes only one forward.
    holder.define(source)
    x = torch.randn(4, 4)
    model = save(holder)
    with torch.jit.optimized_execution(False):
        expected = torchscript.load(model)(x.clone())

    def some(flag):
        return [word for op in rng.sample(CPU_OPS, 3) for word in (flag, op)]

    common = [model, "-i", save(x), "--float64"]
    for flags in (
        ["cpu"],
        ["cast", *some("--cpu-op")],
        ["cpu", "--optimize", "off", *some("--cpu-op"), *some("--contiguous-op")],
    ):
        run(*common, *flags, "--once", "-o", "out.npz")
        assert_saved("out.npz", expected, 1e-4)

    mpsrun("fix", *common, "cpu", *some("--cpu-op"), "-o", "fixed.pt", "-d", DEVICE)
    run("fixed.pt", "-i", save(x), "--strict", "--once", "-o", "out.npz")
    assert_saved("out.npz", expected, 1e-4)

"""However a model spells a norm, an activation or attention, its plan has few kernels and Python's results."""

import math

import pytest
import torch
import transformers
from batching import assert_as_in_python, batch, calls_of_plans, folder_of
from building import exported, traced
from harness import DEVICE, assert_saved, run
from torch import nn
from torch.nn import functional

SHAPE = (1, 4, 8)
ON_CUDA = DEVICE == "cuda"


class Spelled(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.register_buffer("weight", torch.rand(8) + 0.5)
        self.register_buffer("matrix", torch.randn(8, 8) / 3)
        self.register_buffer("angles", torch.randn(4, 8))
        self.register_buffer("bias", torch.randn(2, 4, 4))
        self.register_buffer("later", torch.ones(4, 4).triu(1).bool())

    def forward(self, x):
        return self.body(self, x)


def heads(x):
    return x.view(1, 4, 2, 4).transpose(1, 2)


def rotated_halves(x):
    half = x.size(-1) // 2
    return torch.cat([-x[..., half:], x[..., :half]], -1)


def rotated_neighbours(x):
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


def norm_of_half(m, x):
    wide = x.half().float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).half()


def channels_first_norm(m, x):
    centred = x - x.mean(1, keepdim=True)
    return m.weight[:4, None] * (centred / torch.sqrt(centred.pow(2).mean(1, keepdim=True) + 1e-6)) + m.weight[4:, None]


def quick_gelu(m, x):
    y = m.first(x)
    return m.second(y * torch.sigmoid(1.702 * y))


def biased_attention(m, x):
    scores = (heads(x) * 0.5) @ heads(x).transpose(-2, -1) + m.bias
    return scores.masked_fill(m.later, torch.finfo(torch.float32).min).softmax(-1) @ heads(x)


def windowed_attention(m, x):
    windows = x.view(1, 2, 2, 2, 4)
    return (windows @ windows.transpose(-2, -1) + m.bias[:, None, :2, :2]).softmax(-1) @ windows


def grouped_attention(m, x):
    shared = heads(x)[:, :, None].expand(1, 2, 2, 4, 4).reshape(1, 4, 4, 4)
    queries = x.view(1, 4, 2, 4)
    return (queries @ shared.transpose(2, 3) / 2).softmax(-1) @ shared


def shifted_windows(m, x):
    mask = x.new_zeros(4, 1)
    mask[2:] = -1.0
    return x.roll(1, 1).view(1, 2, 2, 8).transpose(1, 2).reshape(1, 4, 8) + mask.view(2, 2).t().reshape(4, 1) * 2


# With the kernels that are left, a guard's among them.
SPELLINGS = {
    "llama_norm": (lambda m, x: m.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)), 1),
    "weight_first_norm": (lambda m, x: m.weight * x / ((x * x).sum(-1, keepdim=True) / 8 + 1e-5).sqrt(), 1),
    "norm_of_half": (norm_of_half, 2),
    "layer_norm": (lambda m, x: (x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5) ** 0.5 * m.weight + 1, 1),
    "channels_first_norm": (channels_first_norm, 1),
    "tanh_gelu": (lambda m, x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))), 1),
    "erf_gelu": (lambda m, x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))), 1),
    "swish": (lambda m, x: x / (1 + torch.exp(-x)), 1),
    "hardswish": (lambda m, x: x * functional.relu6(x + 3) / 6, 1),
    "hardsigmoid": (lambda m, x: (x + 3).clamp(0, 6) / 6, 1),
    "quick_gelu": (quick_gelu, 3),
    "multiply_add": (lambda m, x: x * m.angles + m.weight, 1),
    "layer_scale": (lambda m, x: m.weight[:, None] * m.first(x).transpose(1, 2) - 2, 1),
    "addmm": (lambda m, x: torch.addmm(m.weight, x.view(4, 8), m.matrix) * (x @ m.matrix).view(4, 8), 2),
    "rotary_halves": (lambda m, x: x * m.angles.cos() + rotated_halves(x) * m.angles.sin(), 2),
    "rotary_neighbours": (lambda m, x: rotated_neighbours(x) * m.angles.sin() + m.angles.cos() * x, 2),
    "biased_attention": (biased_attention, 1),
    "windowed_attention": (windowed_attention, 1),
    "grouped_attention": (grouped_attention, 2 if ON_CUDA else 1),
    "shifted_windows": (shifted_windows, 2),
}
FORMS = {
    "trace": traced,
    "export": exported,
    "decomposed": lambda model, example: exported(model, example, decomposed=True),
}


def odd_items():
    items = [torch.randn(SHAPE) for _ in range(5)]
    for item, value in zip(items, [math.nan, math.inf, -math.inf, 1e25, -30.0], strict=True):
        item[0, 1, 2] = value
    return [*items, torch.zeros(SHAPE)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", SPELLINGS)
def test_few_kernels_are_left(save, name, form):
    body, kernels = SPELLINGS[name]
    result = run(save(FORMS[form](Spelled(body), torch.randn(SHAPE))), "--portable")
    plan = result.report["optimization"]
    assert (result.status, plan["candidates"][0].get("dropped"), plan["kernels_after"]) == ("match", None, kernels)
    assert calls_of_plans(result) == (1, 0)


@pytest.mark.parametrize("device", sorted({"cpu", DEVICE}))
@pytest.mark.parametrize("name", [name for name in SPELLINGS if name != "norm_of_half"])
def test_odd_items_get_pythons_results(save, name, device):
    model = Spelled(SPELLINGS[name][0]).eval()
    items = [*torch.randn(105, *SHAPE), *odd_items()]
    flags = ["--check-every", 1000, "--with-step", "merged-projections"]
    result = batch(save(traced(model, items[0])), folder_of(items), *flags, device=device)
    assert result.report["optimization"]["kernels_after"] < result.report["optimization"]["kernels_before"]
    assert calls_of_plans(result)[0] >= 5
    assert_as_in_python(result, model, items)


class Rotates(nn.Module):
    """Three heads of a query and one or three of a key, each of 8 features."""

    def __init__(self, tokens, heads_first, rotate, key_heads=1):
        super().__init__()
        self.heads_first, self.rotate = heads_first, rotate
        self.query, self.key, self.value = nn.Linear(8, 24), nn.Linear(8, 8 * key_heads, False), nn.Linear(8, 8)
        self.register_buffer("angles", torch.randn((tokens, 8) if heads_first else (tokens, 1, 8)))

    def embed(self, projected, rotate, angles):
        x = projected.unflatten(-1, (-1, 8))
        x = x.transpose(1, 2) if self.heads_first else x
        return x * angles.cos() + rotate(x) * angles.sin()

    def embed_key(self, x):
        return self.embed(self.key(x), self.rotate, self.angles)

    def forward(self, x):
        return self.embed(self.query(x), self.rotate, self.angles), self.embed_key(x), self.value(x)


def kernels_of_checked_plan(save, model, x, form="trace"):
    result = run(save(FORMS[form](model, x)), "-i", save(x), "--portable", "-o", "out.npz")
    assert result.report["optimization"]["candidates"][0].get("dropped") is None
    assert_saved("out.npz", [output.detach() for output in model(x)])
    return result.report["optimization"]["kernels_after"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("tokens", [1, 3])
@pytest.mark.parametrize(("heads_first", "rotate"), [(True, rotated_halves), (False, rotated_neighbours)])
def test_a_query_and_its_key_are_rotated_together(save, heads_first, rotate, tokens, form):
    assert kernels_of_checked_plan(save, Rotates(tokens, heads_first, rotate), torch.randn(2, tokens, 8), form) == 3


@pytest.mark.parametrize(
    "embed_key",
    [
        lambda m, x: m.embed(m.key(x), rotated_neighbours, m.angles),
        lambda m, x: m.embed(m.key(x), m.rotate, m.angles / 2),
        lambda m, x: m.embed(m.key(x.flip(1)), m.rotate, m.angles),
        lambda m, x: m.embed(m.key(x).roll(8, -1), m.rotate, m.angles),
        lambda m, x: m.embed(m.key(x).view(2, 3, 3, 8).transpose(1, 2).flatten(2), m.rotate, m.angles),
    ],
    ids=["other pairs", "other angles", "other input", "heads moved", "other axis"],
)
def test_a_key_that_is_rotated_otherwise_keeps_its_own_way(save, embed_key):
    model = Rotates(3, True, rotated_halves, key_heads=3)
    model.embed_key = lambda x: embed_key(model, x)
    assert kernels_of_checked_plan(save, model, torch.randn(2, 3, 8)) > 3


def test_angles_for_each_head_are_kept(save):
    model = Rotates(3, True, rotated_halves, key_heads=3)
    model.angles = torch.randn(3, 3, 8)
    assert kernels_of_checked_plan(save, model, torch.randn(2, 3, 8)) == 5


def as_heads(x):
    return x.unflatten(-1, (-1, 8)).transpose(1, 2)


def in_blocks(x):
    return [as_heads(part) for part in x.split([24, 16, 32], -1)]


def interleaved(x):
    return x.unflatten(-1, (3, 24)).transpose(1, 2).chunk(3, -1)


class CutsAndRotates(nn.Module):
    """One layer gives the query, the key and the value. Their first `width` features are rotated."""

    def __init__(self, tokens, cut, width=8, epsilons=None):
        super().__init__()
        self.cut, self.width, self.layer = cut, width, nn.Linear(8, 72)
        self.norms = nn.ModuleList([nn.RMSNorm(8, eps) for eps in epsilons] if epsilons else [nn.Identity()] * 2)
        for weight in self.norms.parameters():
            nn.init.normal_(weight)
        self.register_buffer("angles", torch.randn(tokens, width))

    def embed(self, heads):
        x, rest = heads[..., : self.width], heads[..., self.width :]
        x = x * self.angles.cos() + rotated_halves(x) * self.angles.sin()
        return x if self.width == 8 else torch.cat([x, rest], -1)

    def forward(self, x):
        query, key, value = self.cut(self.layer(x))
        return self.embed(self.norms[0](query)), self.embed(self.norms[1](key)), value


@pytest.mark.parametrize("tokens", [1, 3])
@pytest.mark.parametrize("cut", [in_blocks, interleaved, lambda x: interleaved(x)[::-1]])
@pytest.mark.parametrize(
    ("width", "epsilons", "kernels"), [(8, None, 3), (4, None, 4), (8, [0.5, 0.5], 5), (4, [0.5, 0.5], 6)]
)
def test_heads_of_one_tensor_share_their_norm_rotation_and_concatenation(save, tokens, cut, width, epsilons, kernels):
    model = CutsAndRotates(tokens, cut, width, epsilons)
    assert kernels_of_checked_plan(save, model, torch.randn(2, tokens, 8), "export") == kernels


@pytest.mark.parametrize(
    ("cut", "epsilons"),
    [
        (in_blocks, [0.5, 0.1]),
        (lambda x: [as_heads(x[..., :24]), as_heads(x[..., 16:40]), x], [0.5, 0.5]),
        (lambda x: [as_heads(x[..., :24]), as_heads(x[..., 28:52]), x], [0.5, 0.5]),
        (lambda x: [as_heads(x[..., :8]), as_heads(x[..., 64:]), x], [0.5, 0.5]),
    ],
    ids=["other epsilon", "a head in common", "out of step", "far apart"],
)
def test_heads_that_cannot_share_keep_their_own_norm_and_rotation(save, cut, epsilons):
    assert kernels_of_checked_plan(save, CutsAndRotates(3, cut, 8, epsilons), torch.randn(2, 3, 8), "export") == 7


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_plan_in_half_keeps_as_few_kernels_as_in_float32(save, dtype):
    config = transformers.CLIPVisionConfig(
        hidden_size=64, intermediate_size=128, num_attention_heads=2, num_hidden_layers=4, image_size=64
    )
    encoder = transformers.CLIPVisionModel(config).eval()
    with torch.no_grad():
        model = save(torch.export.export(encoder, (torch.randn(1, 3, 64, 64),)))
    full, half = (run(model, *flags).report["optimization"]["kernels_after"] for flags in [[], ["--dtype", dtype]])
    assert half <= full + 1  # float16 clamps once.

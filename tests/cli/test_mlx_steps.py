"""The ways in which the lowering to MLX saves steps. Each must leave Python's result as it is."""

import math
import random

import pytest
import torch
from building import exported, traced
from harness import assert_saved, mpsrun, run
from torch import nn
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("without_tf32")


@pytest.fixture
def kernels_of(save):
    """Checks the outputs too."""

    def count(model, x, convert=traced, tolerance=1e-5):
        flags = ["--engine", "mlx", "--fallback", "error", "--iterations", 1, "--warmup", 0, "-o", "out.npz"]
        result = run(save(convert(model, x)), "-i", save(x), *flags)
        with torch.no_grad():
            assert_saved("out.npz", model(x), tolerance)
        return result.report["optimization"]["kernels_after"]

    return count


def random_view(x, chance):
    axis = chance.randrange(x.dim())
    match chance.choice(["permute", "permute", "reshape", "reshape", "slice", "slice", "select", "expand", "flip"]):
        case "permute":
            return x.permute(chance.sample(range(x.dim()), x.dim()))
        case "reshape":
            sizes, count = [], math.prod(map(int, x.shape))
            for _ in range(chance.randrange(4)):
                sizes.append(chance.choice([size for size in range(1, 7) if count % size == 0]))
                count //= sizes[-1]
            return x.reshape(chance.sample([*sizes, count], len(sizes) + 1))
        case "slice":
            start = chance.randrange((int(x.shape[axis]) + 1) // 2)
            return x[(slice(None),) * axis + (slice(start, None, chance.choice([1, 1, 2])),)]
        case "select" if x.dim() > 2:
            return x.select(axis, -1)
        case "expand" if x.dim() < 4:
            return x.expand(2, *x.shape)
    return x.flip(axis)


@pytest.mark.parametrize("seed", range(3))
def test_chains_of_views_keep_each_element_in_its_place(kernels_of, seed):
    def views(x):
        chance, outputs = random.Random(seed), []
        for base in [x @ x[0].T, x @ x.mT, x.transpose(0, 2).abs(), x.mT.reshape(-1, 4)] * 15:
            for _ in range(chance.randrange(2, 7)):
                base = random_view(base, chance)
            outputs += [base, base.sum(-1), base @ base.transpose(0 if base.dim() == 1 else -2, -1)]
        return tuple(outputs)

    # Whole numbers, so that the sums are exact.
    kernels_of(views, torch.randint(-4, 5, (4, 6, 12)).float(), exported, tolerance=0)


def test_patches_become_tokens_and_an_image_again(kernels_of):
    patches, norm, token = nn.Conv2d(3, 6, 2, 2), nn.LayerNorm(6), torch.randn(2, 1, 6)

    def embed(x):
        pixels = patches(x)
        tokens = norm(torch.cat([token, pixels.flatten(2).transpose(1, 2)], 1))
        return tokens, tokens[:, 1:].transpose(1, 2).reshape(2, 6, 4, 3).relu(), pixels.reshape(2, 3, 24).relu()

    kernels_of(embed, torch.randn(2, 3, 6, 8), exported)


@pytest.mark.parametrize("shape", [(5, 6), (1, 5, 6), (1, 2, 5, 6), (1, 6)])
def test_a_product_adds_a_residual_unless_it_is_read_again(kernels_of, shape):
    layer, x = nn.Linear(6, 6, bias=False), torch.randn(shape)

    def with_its_product(x):
        product = layer(x)
        return x + product, product

    assert kernels_of(lambda x: layer(x + layer(x)) + x, x, exported) == 2
    assert kernels_of(with_its_product, x, exported) == 3


def test_sums_with_products_of_other_kinds(kernels_of):
    layer, to_one = nn.Linear(6, 6, bias=False), nn.Linear(6, 1)

    def sums(x):
        twice, matrix = layer(x), x[0]
        return (
            twice + twice,
            layer(x) + x[:, :1],
            layer(x) + x[:, :1].expand(1, 6, 6),
            layer(x) + x.mT,
            layer(x).add(x, alpha=3),
            layer(x) + (x > 0),
            matrix @ matrix[:, :1] + matrix[:, 2:3],
            torch.addmv(matrix[:, 1], matrix, matrix[0]),
            torch.baddbmm(matrix[:, :1], x, x[..., :1]),
            to_one(x),
        )

    kernels_of(sums, torch.randn(1, 6, 6), exported)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(("kind", "pixels"), [(nn.Conv1d, (7,)), (nn.Conv2d, (7, 5)), (nn.Conv3d, (2, 7, 5))])
def test_pointwise_convolutions(kernels_of, kind, pixels, batch):
    options = [{}, {"stride": 2}, {"padding": 1}, {"bias": False, "dilation": 2}, {"padding": "same"}]
    layers = [kind(4, 6, 1, **each) for each in options] + [kind(4, 1, 1)]
    if kind is not nn.Conv3d:  # MLX has no groups there.
        layers.append(kind(4, 6, 1, groups=2))
    kernels_of(lambda x: tuple(layer(x) for layer in layers), torch.randn(batch, 4, *pixels), exported)


def test_a_pointwise_convolution_on_the_cpu(save):
    model, x = nn.Conv2d(4, 6, 1), torch.randn(1, 4, 3, 5)
    run(save(traced(model, x)), "-i", save(x), "--engine", "mlx", "-o", "out.npz", device="cpu")
    assert_saved("out.npz", model(x).detach())


def test_a_pointwise_convolution_adds_its_own_bias(kernels_of):
    # The second kernel puts the channels first again.
    assert kernels_of(nn.Conv2d(4, 6, 1), torch.randn(1, 4, 3, 5)) == 2


class Attention(nn.Module):
    """Four heads of 8, which is a size that Metal has no kernel for."""

    def __init__(self, shared_heads=4, bias=True, **options):
        super().__init__()
        self.sizes, self.options = [32, 8 * shared_heads, 8 * shared_heads], options
        self.project, self.join = nn.Linear(32, sum(self.sizes), bias), nn.Linear(32, 32, bias)

    def forward(self, x):
        heads = [part.unflatten(-1, (-1, 8)).transpose(1, 2) for part in self.project(x).split(self.sizes, -1)]
        attended = functional.scaled_dot_product_attention(*heads, enable_gqa=True, **self.options)
        return self.join(attended.transpose(1, 2).flatten(2))


def test_attention_over_one_sequence_is_two_products_and_a_softmax(kernels_of):
    assert kernels_of(Attention(attn_mask=torch.randn(5, 5)), torch.randn(1, 5, 32), exported) <= 5


@pytest.mark.parametrize("shared_heads", [4, 2, 1])
@pytest.mark.parametrize(("batch", "tokens"), [(1, 5), (1, 1), (3, 5)])
def test_attention_under_each_kind_of_mask(kernels_of, batch, tokens, shared_heads):
    shapes = [(1, tokens), (tokens, 1), (tokens, tokens), (4, 1, tokens), (batch, 4, tokens, tokens)]
    masks = [torch.randn(shape) for shape in shapes]
    options = [{"scale": 0.7, "bias": False}, {"is_causal": True}]
    options += [{"attn_mask": each} for mask in masks for each in (mask, mask > -0.5)]
    layers = [Attention(shared_heads, **each) for each in options]
    kernels_of(lambda x: tuple(layer(x) for layer in layers), torch.randn(batch, tokens, 32), exported)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_row_under_a_low_mask_keeps_its_scores_in_half(kernels_of, dtype, batch):
    mask = torch.tensor([torch.finfo(dtype).min, -10000, 0, -math.inf]).to(dtype)[:, None].repeat(1, 4)

    def attend(x):
        x = x.to(dtype)
        return functional.scaled_dot_product_attention(x, -x, x, mask).float()

    x = 1.5 + torch.randn(batch, 1, 4, 64) / 4
    kernels_of(attend, x, exported, tolerance=8 * torch.finfo(dtype).eps)


def test_a_causal_mask_hides_a_later_key_that_is_nan(kernels_of):
    x = torch.randn(3, 1, 2, 5, 8)
    x[1, :, :, -1] = math.nan
    kernels_of(lambda x: functional.scaled_dot_product_attention(*x, is_causal=True), x, exported)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    "squeeze",
    [nn.AdaptiveAvgPool2d(1), lambda x: x.mean((2, 3), True), lambda x: x.sum((2, 3), True) / 0],
    ids=["pooled", "mean", "infinite"],
)
def test_a_squeeze_and_excite_gate(kernels_of, squeeze, batch):
    first, gate = nn.Conv2d(3, 8, 3), nn.Sequential(nn.Conv2d(8, 4, 1), nn.Tanh(), nn.Conv2d(4, 8, 1), nn.Sigmoid())

    def excite(x):
        image = first(x)
        return image * gate(squeeze(image))

    kernels_of(excite, torch.randn(batch, 3, 6, 7), exported)


def test_views_of_a_transposed_result_do_not_copy_it(save):
    def rows(x):
        y = x.transpose(0, 1).relu()
        return torch.stack([y[i, :, 1:] for i in range(64)])

    x = torch.randn(16, 64, 64)
    flags = [save(traced(rows, x)), "-i", save(x), "-d", "cpu", "--engine", "mlx", "--iterations", 2, "--warmup", 0]
    assert mpsrun("bench", *flags).report["bench"]["cases"][-1]["peak_tensor_bytes"] < 10 * x.nbytes


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_tokens_are_checked_without_a_kernel(kernels_of, dtype):
    table = nn.Embedding(5, 3)
    assert kernels_of(lambda x: table(x.view(1, -1)), torch.tensor([[0, 4], [2, 1]], dtype=dtype), exported) <= 2


def test_an_index_that_picks_all_in_order_is_no_kernel(kernels_of):
    rows, columns, x = torch.arange(3)[:, None], torch.arange(4), torch.randn(3, 4)
    last_two_swapped, from_the_end, in_columns = torch.tensor([0, 1, 3, 2]), columns - 4, columns[:, None]
    in_a_row = torch.arange(3)

    def others(x):
        return x[rows, last_two_swapped], x[in_a_row, in_columns], x[:, from_the_end], x[rows, columns[:2]]

    assert kernels_of(lambda x: x[rows, columns] @ x.T, x) == 1
    kernels_of(others, x)


def test_results_wait_for_readers_that_come_many_steps_later(kernels_of):
    def long_way_round(x):
        kept = [x]
        for i in range(150):
            _, middle, last = kept[-1].roll(i, 1).repeat(3, 1).chunk(3)
            kept.append((middle * middle + last + kept[i // 2]).remainder(7))
        return *kept[::30], torch.arange(3.0), kept[-1].T

    kernels_of(long_way_round, torch.randint(7, (2, 5)).float(), exported, tolerance=0)


def test_a_long_sum_keeps_few_terms_waiting(save):
    terms, x = 1000, torch.randn(128, 128)
    model = traced(lambda x: sum((x * i).softmax(-1) for i in range(terms)), x)
    flags = [save(model), "-i", save(x), "-d", "cpu", "--engine", "mlx", "--iterations", 2, "--warmup", 0]
    report = mpsrun("bench", *flags, env={"MLX_DISABLE_COMPILE": "1"}).report
    assert report["bench"]["cases"][-1]["peak_tensor_bytes"] < terms * x.nbytes / 2


class NormsFirst(nn.Module):
    """A block whose residual is the result of a norm, as BERT's is."""

    def __init__(self, ending, bias=1.0):
        super().__init__()
        self.ending, self.norm = ending, nn.LayerNorm(8)
        self.widen, self.gate, self.narrow = nn.Linear(8, 12), nn.Linear(8, 12, False), nn.Linear(12, 8)
        self.again = nn.Linear(8, 8)
        nn.init.uniform_(self.norm.weight, 0.5, 1.5)
        nn.init.normal_(self.norm.bias)
        nn.init.uniform_(self.narrow.bias, -bias, bias)

    def forward(self, x):
        normed = self.norm(x)
        return self.ending(self, normed, self.narrow(self.widen(normed) * self.gate(normed)))


def test_a_product_adds_the_residual_of_a_norm_despite_its_bias(kernels_of):
    x = torch.randn(1, 5, 8)
    moved, too_large_to_move = (NormsFirst(lambda m, normed, y: y + normed, bias) for bias in (1, 1e4))
    assert kernels_of(moved, x) < kernels_of(too_large_to_move, x)


@pytest.mark.parametrize(
    "ending",
    [
        lambda m, normed, y: (normed + y, normed),
        lambda m, normed, y: (normed + y, y),
        lambda m, normed, y: (normed + y, normed + m.again(normed.tanh())),
        lambda m, normed, y: (normed + y, m.again(normed)),
        lambda m, normed, y: (normed + m.again(normed)) * y,
        lambda m, normed, y: normed.add(y, alpha=2),
        lambda m, normed, y: normed[:, :1] + y,
        lambda m, normed, y: y + m.norm(normed.tanh()),
    ],
    ids=["norm read", "layer read", "two sums", "later layer", "own input", "factor", "broadcast", "later norm"],
)
def test_other_readers_of_such_a_norm_get_its_own_result(save, ending):
    model, x = NormsFirst(ending), torch.randn(1, 5, 8)
    result = run(save(traced(model, x)), "-i", save(x), "--engine", "mlx", "-o", "out.npz")
    assert result.report["optimization"]["candidates"][0].get("dropped") is None
    with torch.no_grad():
        assert_saved("out.npz", model(x))


@pytest.mark.parametrize("flags", [[], ["--without-step", "bundled-primitives"]])
def test_bundles_are_a_step_that_can_be_left_out(save, flags):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 3)), torch.randn(2, 8)
    result = run(save(exported(model, x)), "-i", save(x), "--engine", "mlx", "-o", "out.npz", *flags)
    assert ("bundled primitives" in result.report["optimization"]["steps"]) == (not flags)
    assert_saved("out.npz", model(x))


def test_tune_races_bundles_against_mlxs_own_evaluation(save):
    flags = ["-i", "2x8", "--engine", "mlx", "--optimize", "tune"]
    plan = run(save(traced(nn.Linear(8, 8), torch.ones(2, 8))), *flags, device="cpu").report["optimization"]
    timed = [candidate["steps"] for candidate in plan["candidates"] if "median_ms" in candidate]
    assert {"bundled primitives" in steps for steps in timed if steps} == {True, False}

"""--engine mlx under each command."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from awkward_models import CASES
from batching import assert_as_in_python, batch, folder_of, records, values_of
from building import exported, scripted, traced
from harness import DEVICE, MPSRUN, REAL_DEVICE, assert_saved, diff, invoke, line_of, mpsrun, run
from torch import nn
from torch.nn import functional

MLX = ["--engine", "mlx"]
ON_EMULATOR = pytest.mark.skipif(DEVICE != "mps-emulated", reason="needs planted faults")
pytestmark = pytest.mark.usefixtures("without_tf32")


def small_network():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Hardswish(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 3), nn.GELU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).eval()


def with_a_gap(x):
    x = (x * 2).sin()
    x = x.lgamma()
    return (x + 1).tanh()


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 4)
        self.head = nn.Linear(4, 2)
        self.register_buffer("hidden", torch.zeros(1, 4))
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.hidden = self.cell(x, self.hidden)
        y = self.head(self.hidden) + self.calls
        self.calls.add_(1)
        return y


class Halves(nn.Module):
    def forward(self, x):
        while bool(x.abs().max() > 1):
            x = x / 2
        return x.cos() if bool(x.sum() > 0) else x.lgamma()


@pytest.mark.parametrize("convert", [traced, exported])
def test_a_network_is_one_region_and_gives_pythons_outputs(save, convert):
    model, x = small_network(), torch.randn(2, 3, 12, 12)
    result = run(save(convert(model, x)), "-i", save(x), *MLX, "--fallback", "error", "-o", "out.npz")
    assert result.status == "match"
    assert result.report["engine"] == {"name": "mlx", "version": "0.32.5"}
    assert result.report["optimization"]["regions"] == 1
    assert_saved("out.npz", model(x))


def test_fusion_leaves_fewer_kernels_and_the_same_outputs(save, monkeypatch):
    def chain(x):
        return ((x * 0.123456789 + 1).tanh() * x).relu()

    x = torch.randn(4, 5)
    flags = [save(traced(chain, x)), "-i", save(x), *MLX, "-o", "out.npz"]
    assert run(*flags, device="cpu").report["optimization"]["kernels_after"] > 5
    monkeypatch.delenv("MLX_DISABLE_COMPILE")
    # The second makes sure that the output is contiguous.
    assert run(*flags, device="cpu").report["optimization"]["kernels_after"] == 2
    assert_saved("out.npz", chain(x), 1e-6)


@pytest.mark.parametrize("function", [lambda x: x**4, lambda x: x**-1, lambda x: x.remainder(0.7), torch.exp2])
def test_what_metal_would_fuse_with_a_fast_function_is_a_kernel_of_its_own(save, monkeypatch, function):
    def chain(x):
        return function(x * 2 - 1).tanh() + 1

    x = torch.randn(4, 5)
    monkeypatch.delenv("MLX_DISABLE_COMPILE")
    result = run(save(traced(chain, x)), "-i", save(x), *MLX, "-o", "out.npz", device=REAL_DEVICE)
    # One before it, one after it, and one that makes the output contiguous.
    assert result.report["optimization"]["kernels_after"] == 4
    assert_saved("out.npz", chain(x))


def test_a_remainder_in_half_precision_rounds_its_divisor_first(save):
    x = torch.tensor([1.0, 2.0, 0.35]).half()
    run(save(traced(lambda x: x % 0.1, x)), "-i", save(x), *MLX, "--once", "-o", "out.npz")
    assert_saved("out.npz", x % 0.1)


def test_log1p_keeps_its_digits_in_a_fused_kernel(save, monkeypatch):
    x = torch.tensor([1e-30, 1e-9, -3e-8, 2e-7, 1e-4, -0.999, -1, -2, 3e38, torch.inf, torch.nan, 0])
    monkeypatch.delenv("MLX_DISABLE_COMPILE")
    run(save(traced(torch.log1p, x)), "-i", save(x), *MLX, "--once", "-o", "out.npy", device=REAL_DEVICE)
    np.testing.assert_allclose(np.load("out.npy"), x.log1p(), rtol=1e-6)


def test_a_chain_with_more_operands_than_metal_takes_is_not_fused(save, monkeypatch):
    def choose(x):
        y = x[0]
        for i in range(1, 37, 3):
            y = torch.where(x[i] > x[i + 1], y, x[i + 2])
        return y

    x = torch.randn(37, 5)
    monkeypatch.delenv("MLX_DISABLE_COMPILE")
    result = run(save(traced(choose, x)), "-i", save(x), *MLX, "-o", "out.npz", device="cpu")
    assert result.report["optimization"]["kernels_after"] >= 24
    assert_saved("out.npz", choose(x), 0)


def attends_to_positive_keys(x):
    return nn.functional.scaled_dot_product_attention(x, x, x, x[..., :4] > 0)


def attends_under_two_fixed_masks(x):
    is_open = torch.ones(4, 4, dtype=torch.bool)
    x = nn.functional.scaled_dot_product_attention(x, x, x, is_open.tril())
    return nn.functional.scaled_dot_product_attention(x, x, x, is_open.tril(-1))


@pytest.mark.parametrize("model", [attends_to_positive_keys, attends_under_two_fixed_masks])
def test_a_wholly_masked_row_gives_zeros_among_calls_without_one(save, model):
    items = list(torch.rand(24, 1, 2, 4, 8) + 0.1)
    for number in (2, 5, 6, 7, 9, 14, 22):
        items[number][0, 1, 3] *= -1
    result = batch(save(traced(model, items[0])), folder_of(items), *MLX, "--fallback", "error")
    assert_as_in_python(result, model, items)


def test_attention_takes_more_kernels_only_for_a_wholly_masked_row(save):
    x = torch.rand(1, 2, 4, 8) + 0.1
    model = save(traced(attends_to_positive_keys, x))
    open_rows, closed_rows = (run(model, "-i", save(value), *MLX).report["optimization"] for value in (x, -x))
    assert open_rows["kernels_after"] < closed_rows["kernels_after"]


def test_one_wholly_masked_row_does_not_slow_the_calls_after_it(save):
    def attends_to_earlier_positive_keys(x):
        return nn.functional.scaled_dot_product_attention(x, x, x, (x[..., :1].mT > 0).expand(1, 1, 4, 4).tril())

    def kernels_for(x):
        return run(model, "-i", save(x), *MLX).report["optimization"]["kernels_after"]

    unpadded = torch.rand(1, 1, 4, 8) + 0.1
    model = save(traced(attends_to_earlier_positive_keys, unpadded))
    # The check of the plan also moves the one key that is open, and so closes the first row.
    padded = -unpadded
    padded[0, 0, 0, 0] = 1
    assert kernels_for(padded) == kernels_for(unpadded)


@pytest.mark.parametrize("name", [name for name in CASES if name != "needs_gradients"])
def test_awkward_models_give_the_cpus_outputs(save, name):
    case = CASES[name]
    x = case.example()
    flags = case.flags if "--float64" in case.flags else [*case.flags, "--float64", "cpu"]
    assert run(save(case.build(x)), "-i", save(x), *MLX, *flags).status == "match"


def test_autograd_is_refused(save):
    assert "autograd" in run(save(CASES["needs_gradients"].build(None)), "-i", "3x6", *MLX, code=5).complaint


def test_what_is_left_runs_between_regions_and_is_named(save):
    x = torch.rand(3, 4)
    flags = [save(traced(with_a_gap, x)), "-i", save(x), *MLX]
    result = run(*flags, "-o", "out.npz")
    (fallback,) = result.findings("cpu_fallback")
    assert (fallback["op"], fallback["where"]) == ("aten::lgamma", line_of(with_a_gap, "lgamma"))
    assert result.report["optimization"]["regions"] == 2
    assert_saved("out.npz", with_a_gap(x))
    assert "with mlx cannot run aten::lgamma" in run(*flags, "--fallback", "error", code=5).complaint
    run(*flags, "--fallback", "error", "--cpu-op", "lgamma")


def test_float64_follows_its_flag(save):
    x = torch.randn(3, 4)
    flags = [save(traced(lambda x: x.double().cumsum(1).float(), x)), "-i", save(x), *MLX]
    assert "--float64 cast" in run(*flags, code=5).complaint
    assert run(*flags, "--float64", "cast").kinds & {"float64_narrowed", "cpu_fallback"} == {"float64_narrowed"}
    assert "cpu_fallback" in run(*flags, "--float64", "cpu").kinds


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 4e-3), ("bfloat16", 3e-2)])
def test_runs_in_half(save, dtype, tolerance):
    model, x = small_network(), torch.randn(2, 3, 12, 12)
    result = run(
        save(exported(model, x)), "-i", save(x), *MLX, "--dtype", dtype, "--fallback", "error", "-o", "out.npz"
    )
    assert result.outputs["output"]["dtype"] == dtype
    assert_saved("out.npz", model(x), tolerance)


def test_only_convolutions_take_tf32_and_only_where_libtorchs_do(save, monkeypatch):
    convolutions, product = nn.Sequential(nn.Conv2d(64, 64, 3), nn.Conv2d(64, 64, 1)), nn.Linear(64, 64)

    def both(x):
        return convolutions(x), product(x)

    x = torch.randn(1, 64, 16, 64)
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")
    flags = [save(exported(both, x)), "-i", save(x), "-o", "out.npz"]
    of_libtorch, of_mlx = (run(*flags, *engine).report["comparison"]["precision"] for engine in ([], MLX))
    assert of_mlx == of_libtorch
    convolved, multiplied = map(torch.from_numpy, np.load("out.npz").values())
    assert torch.allclose(multiplied, product(x), atol=1e-5)
    assert torch.allclose(convolved, convolutions(x), atol=1e-5) == (of_mlx == "float32")
    assert run(save(exported(product, x)), *MLX).report["comparison"]["precision"] == "float32"


@pytest.mark.parametrize("size", [1, 4])
def test_a_batch_of_more_shapes_than_are_kept(save, size):
    model = small_network()
    items = [torch.randn(1, 3, 8 + i % 40, 8) for i in range(90)] + [torch.randn(1, 3, 8, 8) for _ in range(120)]
    result = batch(save(scripted(model)), folder_of(items), *MLX, "--batch-size", size, "--fallback", "error")
    assert_as_in_python(result, model, items)
    assert "group_rejected" not in result.kinds


@ON_EMULATOR
def test_the_first_group_comes_from_mlx_too(save):
    flags = [records([[1.0]] * 4), *MLX, "--batch-size", 4, "--ignore-output", "output"]
    result = batch(save(traced(lambda x: x.exp(), torch.ones(1))), *flags, faults="aten::exp=corrupt")
    assert values_of(result.report["results"]) == [pytest.approx([torch.e / 2])] * 4


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("index_from", [lambda x: x, lambda x: x.clamp(-9, 9)], ids=["input", "computed"])
@pytest.mark.parametrize(("look_up", "lowest"), [(lambda i, table: table[i], -5), (functional.embedding, 0)])
def test_an_index_out_of_range_fails_its_item_alone(save, look_up, lowest, index_from, dtype):
    weights, indices = torch.randn(5, 2), [0, 1, 2, 3, 5, 4, -6, -5, -1, 2**31 - 1]
    model = save(exported(lambda x: look_up(index_from(x), weights)[1], torch.zeros(2, dtype=dtype)))
    result = batch(model, records([[0, i] for i in indices]), *MLX, code=6)
    wanted = [pytest.approx(weights[i].tolist()) if lowest <= i < 5 else 6 for i in indices]
    assert values_of(result.report["results"]) == wanted


def test_state_is_carried_into_a_plan(save):
    model, items = Remembers(), [torch.randn(1, 3) for _ in range(120)]
    result = batch(save(scripted(model)), folder_of(items), *MLX, "--carry-state", "--fallback", "error")
    assert result.report["optimization"]["regions"] == 1
    assert_as_in_python(result, model, items)


def test_branches_and_loops_follow_each_items_values(save):
    items = [torch.tensor([value, 0.25]) for value in (0.5, 9.0, 100.0, 3.0, -7.0, 1.5)]
    flags = [save(scripted(Halves())), folder_of(items), *MLX]
    result = batch(*flags)
    assert_as_in_python(result, Halves(), items)
    assert [finding["op"] for finding in result.findings("cpu_fallback")] == ["aten::lgamma"]
    refused = values_of(batch(*flags, "--fallback", "error", code=5).report["results"])
    assert [value == 5 for value in refused] == [False, False, False, False, True, False]


def test_random_numbers_are_pythons(save):
    def noisy(x):
        return x.exp() + torch.rand_like(x)

    x = torch.randn(5)
    run(save(traced(noisy, x)), "-i", save(x), *MLX, "--seed", 3, "--once", "-o", "out.npz")
    torch.manual_seed(3)
    assert_saved("out.npz", noisy(x))


@ON_EMULATOR
def test_diff_finds_the_operator_inside_a_region_and_repair_moves_it(save):
    x = torch.rand(3, 4)
    flags = [save(traced(with_a_gap, x)), "-i", save(x), *MLX]
    assert diff(*flags).report["operators_checked"] == 5
    divergence = diff(*flags, faults="aten::sin=corrupt", code=1).report["divergence"]
    assert (divergence["op"], divergence["where"]) == ("aten::sin", line_of(with_a_gap, "sin"))
    repaired = run(*flags, "--repair", "-o", "out.npz", faults="aten::sin=corrupt")
    assert repaired.report["repair_flags"] == ["--cpu-op", f"aten::sin@{divergence['where']}"]
    assert_saved("out.npz", with_a_gap(x))


def test_bench_sets_the_engines_side_by_side_and_profiles_regions(save):
    flags = ["bench", save(traced(with_a_gap, torch.rand(3, 4))), "-d", "cpu", "--iterations", 2, "--warmup", 0]
    report = mpsrun(*flags, "--engine", "libtorch,mlx", "--profile").report
    assert [(case["device"], case["engine"]) for case in report["bench"]["cases"]] == [
        ("cpu", "libtorch"),
        ("cpu", "mlx"),
    ]
    roles = [row["role"] for row in report["bench"]["profile"]["operators"] if row["device_calls"]]
    assert sorted(roles) == ["fallback", "mlx", "mlx"]

    Path("libtorch.json").write_text(json.dumps(mpsrun(*flags).report))
    assert "no case with the same" in mpsrun(*flags, *MLX, "--baseline", "libtorch.json", code=2).complaint


def test_tune_races_mlx_unless_an_engine_is_named(save):
    flags = [save(traced(small_network(), torch.randn(1, 3, 12, 12))), "--optimize", "tune"]

    def rivals(*more):
        candidates = run(*flags, *more, device="cpu").report["optimization"]["candidates"]
        return [candidate for candidate in candidates if candidate.get("steps") == ["mlx"]]

    assert [rival["median_ms"] > 0 for rival in rivals()] == [True]
    assert rivals("--engine", "libtorch") == []


def test_check_compare_and_test_take_the_engine(save):
    model = save(exported(with_a_gap, torch.rand(3, 4)))
    assert mpsrun("check", model, *MLX, "--fallback", "error", code=5).report["items"][0]["check"]["run_works_with"]
    sides = mpsrun(
        "compare", model, model, "-d", DEVICE, "--flags-b", "--engine mlx", "--max-error", 1e-5, "--iterations", 2
    )
    assert [side["engine"] for side in sides.report["compare"]["models"]] == ["libtorch", "mlx"]
    Path("suite.json").write_text(
        json.dumps({"schema": 1, "cases": [{"model": model, "engine": "mlx"}, {"name": "usual", "model": model}]})
    )
    cases = mpsrun("test", "suite.json", "-d", DEVICE).report["items"]
    assert [case["engine"]["name"] for case in cases] == ["mlx", "libtorch"]


def test_mlx_on_a_cpu_is_not_called_a_gpu(save):
    model = save(exported(with_a_gap, torch.rand(3, 4)))
    assert "with MLX 0.32.5, on the CPU" in invoke(model, "-d", "mps-emulated", *MLX, "--once").stdout
    assert run(model, *MLX, device="cpu").report["device"]["type"] == "cpu"


def test_a_build_without_mlx_says_so_and_runs_the_rest(save):
    built = Path(MPSRUN).parents[1]
    shutil.copytree(built / "bin", "bin")
    shutil.copytree(built / "libexec", "libexec", ignore=shutil.ignore_patterns("mpsrun-mlx*"))
    model, binary = save(exported(with_a_gap, torch.rand(3, 4))), "bin/mpsrun"
    assert "cannot load MLX" in run(model, *MLX, binary=binary, code=4).complaint
    assert run(model, "--optimize", "tune", device="cpu", binary=binary).report["engine"]["name"] == "libtorch"
    assert not mpsrun("doctor", binary=binary).report["doctor"]["mlx"]["usable"]


def test_doctor_tests_the_handlers():
    mlx = mpsrun("doctor", "-d", "cpu", "--self-test").report["doctor"]["mlx"]
    assert mlx["mlx_version"] == "0.32.5"
    assert mlx["self_test"]["disagreements"] == []
    assert mlx["self_test"]["agreed"] > 800


@pytest.mark.skipif(sys.platform != "linux", reason="reads the log of glibc's loader")
def test_mlx_is_loaded_only_when_asked_for_and_libtorch_keeps_its_blas(save):
    model = save(exported(nn.Linear(64, 64), torch.rand(64, 64)))

    def bindings(engine):
        run(
            model,
            "--engine",
            engine,
            device="cpu",
            env={"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": f"{Path.cwd()}/{engine}"},
        )
        lines = (line.split() for log in Path().glob(f"{engine}.*") for line in log.read_text().splitlines())
        return {(words[3], words[6]) for words in lines if words[1:3] == ["binding", "file"]}

    def is_of_mlx(path):
        return "mlx" in "".join(Path(path).parts[-2:])

    assert not any(is_of_mlx(provider) for _, provider in bindings("libtorch"))
    users_of_mlx = {user for user, provider in bindings("mlx") if is_of_mlx(provider)}
    assert users_of_mlx
    assert [user for user in users_of_mlx if not is_of_mlx(user)] == []


class Joins(nn.Module):
    def forward(self, a, b, c, d, e):
        return a, b[-2:] + a.sum(), c[-2:] * d, e[-2:].abs()


def test_large_and_small_inputs_side_by_side_are_each_calls_own(save):
    def item(number):
        large = [torch.randn(rows, 1000) for rows in (400, 600, 100)]
        return torch.rand(3) > 0.5, large[0], large[1], torch.tensor(number), large[2]

    items = [item(number) for number in range(6)]
    Path("items").mkdir()
    for number, inputs in enumerate(items):
        np.savez(f"items/{number}.npz", **dict(zip("abcde", inputs, strict=True)))
    batch(save(traced(Joins(), *items[0])), "items", *MLX, "--output-dir", "out")
    for number, inputs in enumerate(items):
        saved = [torch.from_numpy(np.load(path)) for path in sorted(Path("out").glob(f"{number}_*"))]
        torch.testing.assert_close(saved, Joins()(*inputs))

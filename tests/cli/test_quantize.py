"""--quantize rounds the right weights, and each engine gives what Python gives for the rounded ones."""

import copy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchscript
from batching import as_array, batch, record
from benchmark_memory import Blocks, peak_unmapped_bytes
from building import exported, scripted, traced
from decoders import ENGINES
from harness import DEVICE, MPSRUN, REAL_DEVICE, assert_saved, diff, mpsrun, run
from quantizing import SCHEMES, Layers, after_plain_move, fix, stored_weights, widened, with_weights_of
from torch import Tensor, nn
from torch.export import Dim

ANY_SIZES = {"dynamic_shapes": [{0: Dim.AUTO, 1: Dim.AUTO}]}
only_on_emulator = pytest.mark.skipif(DEVICE != "mps-emulated", reason="is about the emulator")


def ids(*sizes):
    return torch.randint(75, sizes)


@pytest.fixture(scope="module", params=SCHEMES)
def layers(request, tmp_path_factory):
    """The scheme, a folder with each form of the file, the original, and the eager model with rounded weights."""
    torch.manual_seed(0)
    folder, model = tmp_path_factory.mktemp("layers"), Layers().eval().requires_grad_(False)
    torch.export.save(exported(model, ids(2, 5), **ANY_SIZES), folder / "exported.pt2")
    torch.export.save(exported(model, ids(2, 5), decomposed=True, **ANY_SIZES), folder / "decomposed.pt2")
    traced(model, ids(2, 5)).save(folder / "traced.pt")
    scripted(model).save(folder / "scripted.pt")
    fix(folder / "exported.pt2", "--quantize", request.param, output=folder / "stored.pt2")
    fix(folder / "traced.pt", "--quantize", request.param, "-i", "2x5:int64", output=folder / "stored.pt")
    rounded = copy.deepcopy(model)
    names = with_weights_of(folder / "stored.pt2", rounded)
    assert set(names) == {"down", *(f"{name}.weight" for name in ["embed", "query", "key", "value", "up", "odd"])}
    return request.param, folder, model, rounded


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "name", ["exported.pt2", "decomposed.pt2", "traced.pt", "scripted.pt", "stored.pt2", "stored.pt"]
)
def test_gives_the_eager_models_outputs_for_the_rounded_weights(save, layers, name, engine):
    scheme, folder, _, rounded = layers
    flags = [] if name.startswith("stored") else ["--quantize", scheme]
    x = ids(3, 7)
    result = run(folder / name, "-i", save(x), *flags, "--engine", engine, "--fallback", "error", "-o", "out.npz")
    assert_saved("out.npz", rounded(x), 1e-4)
    assert result.report["comparison"]["precision"] == "float32"
    assert result.report["quantization"]["is_stored"] == (not flags)
    assert "merged projections" in result.report["optimization"]["steps"]
    # One weight has 100 columns, which no kernel takes.
    widened_layers = 1 if scheme == "int8" or engine == "mlx" else 6
    assert f" {widened_layers} quantized layer" in result.findings("no_quantized_kernel")[0]["message"]


@pytest.mark.parametrize("flags", [["--optimize", "off"], ["--dtype", "float16"], ["--dtype", "bfloat16"]], ids=str)
@pytest.mark.parametrize("engine", ENGINES)
def test_unfrozen_and_in_half_precision(save, layers, engine, flags):
    scheme, folder, _, rounded = layers
    x = ids(2, 9)
    run(
        folder / "exported.pt2",
        "-i",
        save(x),
        "--quantize",
        scheme,
        *flags,
        "--engine",
        engine,
        "-o",
        "out.safetensors",
    )
    (found,) = pytest.importorskip("safetensors.torch").load_file("out.safetensors").values()
    assert (found - rounded(x)).norm() < 4 * torch.finfo(found.dtype).eps * rounded(x).norm()


class SideBySide(nn.Module):
    """In 8 bits, their rows are one group or two. Each has its own input, so that they are not merged."""

    def __init__(self, outputs):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(columns, outputs) for columns in (64, 128, 256))

    def forward(self, x):
        return tuple(layer(x[i, :, : layer.in_features]) for i, layer in enumerate(self.layers))


@pytest.mark.parametrize("rows", [1, 18])
@pytest.mark.parametrize("outputs", [100, 128], ids=["part of a tile", "a whole tile"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_layers_of_any_size_in_half_precision_on_mlx(save, scheme, outputs, rows):
    model, x = SideBySide(outputs).requires_grad_(False), torch.randn(3, rows, 256)
    fix(save(exported(model, x)), "--quantize", scheme, output="stored.pt2")
    assert len(with_weights_of("stored.pt2", model)) == 3
    run("stored.pt2", "-i", save(x), "--engine", "mlx", "--dtype", "float16", "--once", "-o", "out.npz")
    for found, wanted in zip(np.load("out.npz").values(), model(x), strict=True):
        assert (torch.from_numpy(found) - wanted).norm() < 4 * torch.finfo(torch.float16).eps * wanted.norm()


def test_the_files_run_in_python_and_hold_each_weight_once(layers):
    scheme, folder, _, rounded = layers
    x = ids(4, 3)
    torch.testing.assert_close(after_plain_move(folder / "stored.pt2", x), [rounded(x)], atol=1e-4, rtol=1e-4)
    script = torchscript.load(folder / "stored.pt").to(REAL_DEVICE)
    torch.testing.assert_close(script(x.to(REAL_DEVICE)).cpu(), rounded(x), atol=1e-4, rtol=1e-4)
    for weights in [stored_weights(folder / "stored.pt2").values(), list(script.buffers())]:
        assert len([weight for weight in weights if not weight.is_floating_point()]) == 7
        assert max(weight.numel() for weight in weights if weight.is_floating_point()) < 1000
    codes = stored_weights(folder / "stored.pt2")["query.weight_codes"]
    assert codes.nbytes == 64 * 64 // (1 if scheme == "int8" else 2)


def test_each_weight_is_within_half_a_step(layers):
    scheme, folder, model, _ = layers
    original, found = model.query.weight, widened(stored_weights(folder / "stored.pt2"), "query.weight")
    groups = original.view(-1, 64 if scheme == "int8" else 32)
    steps = groups.abs().amax(1) / 127 if scheme == "int8" else (groups.amax(1) - groups.amin(1)) / 14
    errors = (found - original).view_as(groups).abs()
    # In 4 bits the step is fitted to zero, which may leave the far end of a group a little further out.
    assert errors.amax(1).le(steps * (0.501 if scheme == "int8" else 1)).all()
    assert 0.2 < (errors.mean(1) / steps).mean() < 0.26


def test_groups_of_items_stay_apart(save, layers):
    scheme, folder, _, rounded = layers
    items = [ids(1, 6) for _ in range(8)]
    Path("items.jsonl").write_text("".join(record(i, ids=save(item)) for i, item in enumerate(items)))
    result = batch(folder / "exported.pt2", "items.jsonl", "--quantize", scheme, "--batch-size", 4)
    assert not result.kinds & {"group_rejected", "items_run_alone"}
    for line, item in zip(result.report["results"], items, strict=True):
        torch.testing.assert_close(
            torch.tensor(as_array(line["outputs"][0])).float(), rounded(item), atol=1e-4, rtol=1e-4
        )
    assert result.report["quantization"]["cost"]["items"] == 8


def test_a_batch_is_not_resumed_with_other_weights(save, layers):
    scheme, folder, _, _ = layers
    items = [folder / "exported.pt2", save(ids(1, 6)), "--results", "results.jsonl"]
    batch(*items, "--quantize", scheme)
    assert "--quantize" in batch(*items, "--resume", code=2).complaint


@pytest.mark.parametrize("command", ["check", "diff", "bench"])
def test_the_other_commands_tell_the_cost(layers, command):
    scheme, folder, _, _ = layers
    flags = {"check": [], "diff": ["-d", DEVICE], "bench": ["-d", DEVICE, "--iterations", 2, "--warmup", 0]}[command]
    result = mpsrun(command, folder / "exported.pt2", "--quantize", scheme, *flags)
    report = result.report["items"][0] if command == "check" else result.report
    assert 0.98 < report["quantization"]["cost"]["min_cosine"] < 1


@only_on_emulator
def test_mps_gets_its_8_bit_kernel_and_a_fault_of_it_is_found(save):
    model = save(exported(nn.Linear(64, 96), torch.randn(2, 64)))
    fault = "aten::_weight_int8pack_mm=corrupt"
    run(model, "--quantize", "int8", faults=fault, code=1)
    assert run(model, "--quantize", "int8", "--repair", faults=fault).status == "match"
    result = diff(model, "--quantize", "int8", "--repro", "bug", faults=fault, code=1)
    assert result.report["divergence"]["op"] == "mpsrun::packed_linear"
    assert b"mpsrun" not in torchscript.load("bug/model.pt").code.encode()


@only_on_emulator
@pytest.mark.parametrize(
    ("rows", "columns", "stride", "cause"), [(33, 32, 1, "of 32"), (32, 48, 1, "of 32"), (32, 32, 2, "")]
)
def test_the_emulator_enforces_what_the_kernel_demands(save, rows, columns, stride, cause):
    class Direct(nn.Module):
        def __init__(self):
            super().__init__()
            self.codes = nn.Buffer(torch.randint(-9, 9, (rows, columns), dtype=torch.int8))
            self.scales = nn.Buffer(torch.rand(rows * stride))

        def forward(self, x):
            return torch._weight_int8pack_mm(x, self.codes, self.scales[::stride])

    model = save(exported(Direct(), torch.randn(2, columns)))
    if cause:
        assert cause in run(model).findings("cpu_fallback")[0]["message"]
    else:
        run(model, "--optimize", "off", code=1)


class Awkward(nn.Module):
    """Only `plain` may be rounded."""

    def __init__(self):
        super().__init__()
        self.plain, self.summed, self.changed, self.broken = (nn.Linear(64, 64) for _ in range(4))
        self.router, self.narrow = nn.Linear(64, 64), nn.Linear(16, 512)
        self.requires_grad_(False)
        self.broken.weight[3, 5] = torch.inf
        self.other = torch.randn(64, 64)

    def forward(self, x: Tensor):
        self.changed.weight.mul_(2)
        self.other = self.other + 1
        chosen = self.router(x).softmax(-1).topk(3)[1]
        summed = self.summed(x) + self.summed.weight.sum()
        unrounded = [chosen, summed, self.changed(x), x @ self.other, self.broken(x), self.narrow(x[:, :16])]
        return unrounded, self.plain(x) / self.plain.weight.size(0)


def test_weights_that_would_gain_nothing_or_cost_too_much_are_left_alone(save):
    model, x = Awkward(), torch.randn(2, 64)
    result = run(save(scripted(model)), "-i", save(x), "--quantize", "int8", "-o", "o.pt")
    assert result.report["quantization"]["weights_in_8_bits"] == 1
    *unrounded, plain = torch.load("o.pt").values()
    torch.testing.assert_close(unrounded, model(x)[0], atol=1e-4, rtol=1e-4)
    assert not plain.allclose(model(x)[1])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_weight_with_the_worst_outliers_gets_more_bits(save, scheme):
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(24))).requires_grad_(False)
    model[7].weight[:, 3] *= 20
    model[9].weight[:, 3] *= 5
    fix(save(exported(model, torch.randn(2, 64))), "--quantize", scheme)
    weights = stored_weights("fixed.pt2")
    coarsest = torch.int8 if scheme == "int8" else torch.uint8
    spared = [i for i in range(24) if weights.get(f"{i}.weight_codes", torch.zeros(0)).dtype != coarsest]
    assert spared == ([7] if scheme == "int8" else [7, 23])


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_zeros_constants_and_tiny_rows_keep_their_values(save, scheme, dtype):
    layer = nn.Linear(64, 64, bias=False).requires_grad_(False)
    layer.weight[0], layer.weight[1], layer.weight[2] = 0, 0.5, -0.25
    layer.weight[3] *= 1e-3
    layer.weight[4] = layer.weight[4].abs() + 5
    fix(save(exported(layer.to(dtype), torch.randn(2, 64, dtype=dtype))), "--quantize", scheme)
    found, original = widened(stored_weights("fixed.pt2"), "weight"), layer.weight.float()
    assert ((found - original).abs().amax(1) <= original.abs().amax(1) * (0.01 if scheme == "int8" else 0.14)).all()


def test_a_model_without_such_layers_is_told(save):
    result = run(save(exported(nn.Conv2d(16, 32, 3), torch.randn(1, 16, 5, 5))), "--quantize", "int4")
    assert "quantization" not in result.report
    assert "no floating weight" in result.findings("unused_flag")[0]["message"]


class Rescales(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes, self.scales = nn.Buffer(torch.randint(-99, 99, (64, 64)).char()), nn.Buffer(torch.rand(64, 1))
        self.by_column = nn.Buffer(torch.rand(64))

    def forward(self, x):
        self.scales.mul_(2)
        weights = [self.codes.float() * self.scales, self.codes.float() * self.by_column, (self.codes * 3).float()]
        weights += [
            (self.codes.half() * 0.37).float(),
            (self.codes.float() * 0.1 - 2).t(),
            self.codes.float() * 0.1 + 2,
        ]
        return [nn.functional.linear(x, weight) for weight in weights]


@pytest.mark.parametrize("engine", ENGINES)
def test_arithmetic_on_codes_keeps_its_meaning(save, engine):
    model, x = Rescales(), torch.randn(2, 64)
    path = save(exported(copy.deepcopy(model), x))
    run(path, "-i", save(x), "--engine", engine, "-o", "out.npz")
    assert_saved("out.npz", model(x), 5e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("scheme", SCHEMES)
def test_memory_grows_by_little_more_than_the_file(save, scheme):
    peaks, sizes = {}, []
    for count in [1, 5]:
        original = save(exported(Blocks(count, 2048), torch.randn(1, 4, 2048)))
        fix(original, "--quantize", scheme)
        sizes.append(Path("fixed.pt2").stat().st_size)
        ways = [("libtorch", original, "--quantize", scheme), *((engine, "fixed.pt2") for engine in ENGINES)]
        for way, (engine, *model) in enumerate(ways):
            flags = ["-d", "mps-emulated", "--engine", engine, "--warmup", 0, "--iterations", 1]
            peaks.setdefault(way, []).append(peak_unmapped_bytes([MPSRUN, *model, *flags]))
    growth = {way: (large - small) / (sizes[1] - sizes[0]) for way, (small, large) in peaks.items()}
    assert max(growth.values()) < 1.3, growth

"""Weights are mapped from the file and exist once, and a file that changes gives an error."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from batching import assert_as_in_python, batch, calls_of_plans, record, wait_for
from benchmark_memory import Blocks, peak_unmapped_bytes
from building import exported, rewritten, scripted, traced
from harness import MPSRUN, assert_saved, mpsrun, run
from torch import nn
from torch.export.pt2_archive._package import package_pt2

ENGINES = ["libtorch", "mlx"]
only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@only_on_linux
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("flags", "share"), [([], 1), (["--dtype", "float16"], 0.5)], ids=["float32", "float16"])
def test_each_further_weight_is_held_once(save, engine, flags, share):
    peaks, sizes = [], []
    for layers in [2, 12]:
        file = save(exported(Blocks(layers, 512), torch.randn(1, 4, 512)))
        timing = ["--warmup", 0, "--iterations", 1]
        peaks.append(peak_unmapped_bytes([MPSRUN, file, "-d", "mps-emulated", "--engine", engine, *flags, *timing]))
        sizes.append(Path(file).stat().st_size)
    assert (peaks[1] - peaks[0]) / (sizes[1] - sizes[0]) < 1.25 * share


@pytest.mark.parametrize("engine", ENGINES)
def test_the_general_graph_and_every_plan_read_the_merged_weights_rightly(save, engine, without_tf32):
    model = Blocks(2, 64).eval()
    file = save(exported(model, torch.randn(1, 4, 64), dynamic_shapes=[{1: torch.export.Dim.AUTO}]))
    kinds = [torch.randn(1, length, 64) for length in [2, 3, 5, 7]]
    order = [0] * 102 + [1] * 102 + [2, 3, 0, 1]
    files = [save(item) for item in kinds]
    Path("items.jsonl").write_text("".join(record(i, x=files[kind]) for i, kind in enumerate(order)))
    result = batch(file, "items.jsonl", "--engine", engine)
    assert "merged projections" in result.report["optimization"]["steps"]
    assert calls_of_plans(result) == (6, 0)
    assert_as_in_python(result, model, [kinds[kind] for kind in order])


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("first", torch.zeros(100, 100))
        self.register_buffer("second", torch.zeros(100, 100))

    def forward(self, x):
        self.first.add_(x)
        return self.first - self.second


@pytest.mark.parametrize("export", [scripted, lambda model: exported(model, torch.ones(1))], ids=["script", "pt2"])
def test_a_write_to_a_mapped_buffer_reaches_no_equal_buffer_and_not_the_file(save, export):
    file = save(export(Counts()))
    before = Path(file).read_bytes()
    run(file, "-i", save(torch.ones(1)), "-o", "out.npz")
    assert_saved("out.npz", torch.ones(100, 100))
    assert Path(file).read_bytes() == before


def test_an_archive_that_another_tool_has_packed_is_read_in_place_of_mapped(save):
    model, x = Blocks(1, 64).eval(), torch.randn(1, 4, 64)
    Path("repacked.pt2").write_bytes(rewritten(exported(model, x), lambda _, data: data, torch.export.save))
    run("repacked.pt2", "-i", save(x), "-o", "out.npz")
    assert_saved("out.npz", model(x), 1e-4)


def overwrite_a_weight(path, weight):
    """As `cp -p` would, it keeps the size and the time."""
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(weight.detach().numpy().tobytes()))
        file.write(bytes(weight.nbytes))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def is_mapped(path):
    for listing in Path("/proc").glob("[0-9]*/maps"):
        with suppress(OSError):
            if str(path) in listing.read_text():
                return True
    return False


@only_on_linux
@pytest.mark.parametrize("export", [exported, traced])
@pytest.mark.parametrize("change", [overwrite_a_weight, lambda path, _: os.truncate(path, 100)], ids=["write", "cut"])
def test_a_file_that_changes_after_it_was_loaded_is_an_error(save, export, change):
    model = nn.Linear(64, 64)
    file = Path(save(export(model, torch.ones(1, 64)))).absolute()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, file, "--iterations", 100_000, code=3)
        wait_for(lambda: is_mapped(file))
        change(file, model.weight)
    assert "changed while it was in use" in running.result().complaint


@pytest.mark.parametrize("dtype", [[], ["--dtype", "bfloat16"]])
def test_a_batch_norm_is_folded_into_a_kernel_that_stays_in_the_file(save, dtype, without_tf32):
    model, x = nn.Sequential(nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32), nn.ReLU()).eval(), torch.randn(1, 32, 5, 5)
    nn.init.uniform_(model[1].running_var, 0.5, 2)
    nn.init.normal_(model[1].running_mean)
    result = run(save(exported(model, x)), "-i", save(x), "-o", "out.npz", *dtype)
    assert result.report["optimization"]["kernels_before"] == 2
    assert_saved("out.npz", model(x), 3e-2 if dtype else 1e-4)


class Decode(nn.Module):
    def __init__(self, shared):
        super().__init__()
        self.shared = shared

    def forward(self, code, shift):
        return self.shared(code + shift)


def test_method_chooses_among_the_programs_of_a_file(save):
    layer, x = nn.Linear(4, 4), torch.randn(1, 4)
    package_pt2(
        "two.pt2", exported_programs={"encode": exported(layer, x), "decode": exported(Decode(layer), x, x + 1)}
    )
    run("two.pt2", "--method", "encode", "-i", save(x), "-o", "encoded.npz")
    assert_saved("encoded.npz", layer(x))
    run("two.pt2", "--method", "decode", "-o", "decoded.npz")
    assert_saved("decoded.npz", layer(2 * x + 1))
    signatures = ["encode(input: Tensor)", "decode(code: Tensor, shift: Tensor)"]
    assert all(signature in run("two.pt2", code=2).complaint for signature in signatures)
    methods = mpsrun("inspect", "two.pt2").report["inspection"]["methods"]
    assert sorted(method["signature"] for method in methods) == sorted(signatures)


def test_the_program_called_model_is_the_default(save):
    layer, x = nn.Linear(4, 4), torch.randn(1, 4)
    package_pt2("two.pt2", exported_programs={"decode": exported(Decode(layer), x, x + 1), "model": exported(layer, x)})
    run("two.pt2", "-o", "out.npz")
    assert_saved("out.npz", layer(x))


def test_a_program_is_chosen_by_its_own_name_first(save):
    layers, x = {name: nn.Linear(4, 4) for name in ["a.b", "a_b", "model", "x.y_z", "x_y.z"]}, torch.randn(1, 4)
    package_pt2("all.pt2", exported_programs={name: exported(layer, x) for name, layer in layers.items()})
    for name in ["a_b", "model"]:
        run("all.pt2", "--method", name, "-i", save(x), "-o", f"{name}.npz")
        assert_saved(f"{name}.npz", layers[name](x))
    assert "several programs" in run("all.pt2", "--method", "x_y_z", code=3).complaint

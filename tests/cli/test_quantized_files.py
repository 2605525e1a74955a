"""Files that torchao and PT2E have quantized give what Python gives."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from building import exported
from decoders import ENGINES
from harness import assert_saved, run
from quantizing import after_plain_move, fix
from torch import nn
from torch.export import Dim

ANY_BATCH = {"dynamic_shapes": [{0: Dim.AUTO}]}


def weights_only():
    from torchao.quantization import Int8WeightOnlyConfig, IntxWeightOnlyConfig, MappingType, PerAxis, PerGroup

    return {
        "int8": Int8WeightOnlyConfig(),
        "int8 in groups": Int8WeightOnlyConfig(granularity=PerGroup(32)),
        "int4": IntxWeightOnlyConfig(torch.int4, PerGroup(32)),
        "int4 with zero points": IntxWeightOnlyConfig(torch.int4, PerGroup(64), MappingType.ASYMMETRIC),
        "int8 with zero points": IntxWeightOnlyConfig(torch.int8, PerAxis(0), MappingType.ASYMMETRIC),
        "int3 in small groups": IntxWeightOnlyConfig(torch.int3, PerGroup(16)),
    }


def dynamic():
    from torchao.quantization import (
        Int8DynamicActivationInt8WeightConfig,
        Int8DynamicActivationIntxWeightConfig,
        PerGroup,
    )

    return {
        "int4": Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)),
        "int8": Int8DynamicActivationInt8WeightConfig(),
    }


def with_recipe(recipe):
    from torchao.quantization import quantize_

    model = nn.Sequential(nn.Linear(128, 96)).eval()
    quantize_(model, recipe)
    return model


def saved_plainly(save, model, x):
    return save(exported(model, x, **ANY_BATCH).run_decompositions({}))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "name", ["int8", "int8 in groups", "int4", "int4 with zero points", "int8 with zero points", "int3 in small groups"]
)
def test_torchaos_weights_stay_small_and_get_the_kernels(save, name, engine):
    model, x = with_recipe(weights_only()[name]), torch.randn(3, 5, 128)
    path = saved_plainly(save, model, torch.randn(2, 5, 128))
    result = run(path, "-i", save(x), "--engine", engine, "--fallback", "error", "-o", "out.npz")
    assert_saved("out.npz", model(x))
    has_kernel = name == "int8" if engine == "libtorch" else name != "int3 in small groups"
    assert ("no_quantized_kernel" not in result.kinds) == has_kernel
    assert "no floating weight" in run(path, "--quantize", "int8").findings("unused_flag")[0]["message"]


@pytest.mark.parametrize("engine", ENGINES)
def test_torchaos_embeddings(save, engine):
    from torchao.quantization import quantize_

    model, ids = nn.Sequential(nn.Embedding(100, 64)).eval(), torch.randint(100, (2, 5))
    quantize_(model, weights_only()["int4"], lambda layer, _: isinstance(layer, nn.Embedding))
    run(saved_plainly(save, model, ids), "-i", save(ids), "--engine", engine, "-o", "out.npz")
    assert_saved("out.npz", model(ids))


def assert_same_but_for_a_few_steps(path, expected):
    """A device may round an input that lies between two codes the other way, which changes its row."""
    found = next(iter(np.load(path).values()))
    assert np.isclose(found, expected.detach(), atol=1e-5, rtol=1e-5).mean() > 0.9
    np.testing.assert_allclose(found, expected.detach(), atol=0.02 * float(expected.abs().max()))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["int4", "int8"])
def test_torchaos_dynamic_recipes(save, name, engine):
    model, x = with_recipe(dynamic()[name]), torch.randn(7, 5, 128) + 1
    x[0, 0], x[1, 1] = 0, x[1, 1].abs() + 1
    result = run(saved_plainly(save, model, torch.randn(2, 5, 128)), "-i", save(x), "--engine", engine, "-o", "out.npz")
    assert result.status == "match"
    assert_same_but_for_a_few_steps("out.npz", model(x))


def after_pt2e(model, x, folds=True, **settings):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**settings))
    prepared = prepare_pt2e(exported(model, x, **ANY_BATCH).module(), quantizer)
    prepared(x)
    return torch.export.export(convert_pt2e(prepared, fold_quantize=folds), (x,), **ANY_BATCH)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"is_per_channel": True},
        {"is_per_channel": True, "is_dynamic": True},
        {"is_per_channel": True, "folds": False},
    ],
    ids=str,
)
def test_pt2es_files(save, settings, engine, without_tf32):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 64))
    program, x = after_pt2e(model, torch.randn(16, 3, 6, 6), **settings), torch.randn(40, 3, 6, 6)
    assert "quantized_decomposed" in program.graph_module.code
    result = run(save(program), "-i", save(x), "--engine", engine, "--fallback", "error", "-o", "out.npz")
    assert result.report["comparison"]["precision"] == "8-bit quantized"
    assert_same_but_for_a_few_steps("out.npz", program.module()(x))


def test_such_files_can_be_fixed(save):
    x = torch.randn(8, 128)
    for path in [saved_plainly(save, with_recipe(dynamic()["int4"]), x), save(after_pt2e(nn.Linear(128, 64), x))]:
        fix(path)
        torch.testing.assert_close(
            after_plain_move("fixed.pt2", x, device="cpu"), after_plain_move(path, x, device="cpu")
        )


def test_pickled_weights_are_told_the_line_that_makes_them_plain(save):
    model, x = with_recipe(weights_only()["int8"]), torch.randn(2, 128)
    path = save(exported(model, x))
    line = run(path, code=3).error["hint"].splitlines()[-1]
    subprocess.run([sys.executable, "-c", f"path = {path!r}; {line}"], check=True)
    run("plain.pt2", "-i", save(x), "-o", "out.npz")
    assert_saved("out.npz", model(x))

"""A model that is too large for the GPU is refused before it gets there."""

import re

import pytest
import torch
from building import exported, traced
from decoders import Attender
from harness import DEVICE, mpsrun, run
from torch import nn

MEGABYTE = 2**20


@pytest.fixture
def model(save):
    """4 MiB in float32, of which one layer is called twice."""
    layers = [nn.Linear(512, 512, bias=False) for _ in range(4)]
    return save(exported(nn.Sequential(*layers, layers[0]), torch.randn(1, 512)))


def limited_to(megabytes):
    return ["--limit", f"gpu-memory={int(megabytes * MEGABYTE)}"]


@pytest.mark.parametrize("mode", [["--once"], []], ids=["once", "compared"])
@pytest.mark.parametrize("engine", ["libtorch", "mlx"])
@pytest.mark.parametrize(
    ("megabytes", "flag"), [(3.9, "--dtype float16"), (2, "--quantize int8"), (1, "--quantize int4")]
)
def test_the_hint_names_the_mildest_flag_that_makes_it_fit(model, mode, engine, megabytes, flag):
    flags = [*mode, "--engine", engine, *limited_to(megabytes)]
    assert re.search(r"With (\S+ \S+)", run(model, *flags, code=5).complaint)[1] == flag
    run(model, *flags, *flag.split())


def test_what_fits_runs_and_the_cpu_has_no_limit(model):
    run(model, "--once", *limited_to(4))
    assert "--device cpu" in run(model, "--once", *limited_to(0.5), code=5).complaint
    run(model, "--once", *limited_to(0.5), device="cpu")


@pytest.mark.parametrize("mode", [["--once"], []], ids=["once", "compared"])
def test_the_cpu_does_not_run_a_model_that_is_refused(save, mode):
    """The CPU would find that the index is out of range."""
    model = save(exported(nn.Embedding(1024, 1024), torch.tensor([0])))
    inputs = [*mode, "-i", save(torch.tensor([1024]))]
    assert "out of range" in run(model, *inputs, code=6).complaint
    result = run(model, *inputs, *limited_to(3), code=5)
    assert "too_large" in result.kinds
    assert "fails_on_cpu" not in result.error


def test_nor_does_it_generate_with_one():
    result = run(Attender().saved(), "--text", "owl", *limited_to(0.001), "-v", code=5)
    assert "too_large" in result.kinds
    assert result.stderr.count("started a worker") == 1


def test_a_batch_ends_before_its_first_item(model, save):
    items = [save(torch.randn(1, 512)) for _ in range(3)]
    result = mpsrun("batch", model, *items, "-d", DEVICE, *limited_to(3), code=5)
    assert "--dtype float16" in result.complaint
    assert result.report["batch"]["items"] == 0
    mpsrun("batch", model, *items, "-d", DEVICE, *limited_to(3), "--dtype", "float16")


def test_parts_of_one_storage_and_small_layers_count(save):
    layers = [nn.Linear(32, 32, bias=False) for _ in range(64)]
    for layer, weight in zip(layers, torch.randn(64, 32, 32) / 6, strict=True):
        layer.weight = nn.Parameter(weight)
    model = save(traced(nn.Sequential(*layers), torch.randn(1, 32)))
    run(model, "--once", *limited_to(0.24), code=5)
    run(model, "--once", *limited_to(0.26))


def test_no_flag_is_named_that_would_not_help(save):
    model = save(traced(nn.LSTM(256, 256), torch.randn(2, 1, 256)))
    assert "--device cpu" in run(model, "--once", *limited_to(0.9), code=5).complaint

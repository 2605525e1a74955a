"""--optimize tune chooses the engine of a batch, and of a generation."""

import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from building import traced
from decoders import SPELLER, generate
from harness import DEVICE, MPSRUN, mpsrun
from torch import nn

TUNE = ["--optimize", "tune"]
SLOW_ENGINES = pytest.mark.parametrize(("slow", "winner"), [("libtorch", "mlx"), ("mlx", "libtorch")])


@pytest.fixture
def simulate():
    """The mpsrun with a simulated clock, which gets MLX here."""
    build, tree = Path(MPSRUN).parents[1], Path("simulated").absolute()
    shutil.copytree(build / "tests/simulated", tree)
    (tree / "libexec/mpsrun-mlx.so").symlink_to(build / "libexec/mpsrun-mlx.so")
    return partial(mpsrun, binary=tree / "bin/mpsrun")


def winner_of(result):
    (finding,) = result.findings("engine_chosen")
    assert re.search(r"chose (\w+):", finding["message"])[1] == result.report["engine"]["name"]
    return result.report["engine"]["name"]


@SLOW_ENGINES
def test_a_batch_takes_the_faster_engine(simulate, save, slow, winner):
    model, items = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), torch.randn(6, 1, 8)
    command = ["batch", save(traced(model, items[0])), *map(save, items), "-d", "mps-emulated", "--results", "out.npy"]
    machine = {"MPSRUN_TEST_MACHINE": f"slow {slow}"}
    assert winner_of(simulate(*command, *TUNE, env=machine)) == winner
    np.testing.assert_allclose(np.load("out.npy").reshape(6, 1, 8), model(items).detach(), atol=1e-6)
    for flags in ([], [*TUNE, "--engine", "libtorch"], [*TUNE, "--tune-seconds", 0]):
        assert "engine_chosen" not in simulate(*command, *flags, "--overwrite", env=machine).kinds


def test_a_bad_first_item_does_not_end_the_race(save):
    model = save(traced(torch.tanh, torch.ones(1, 4)))
    result = mpsrun("batch", model, save(b"junk"), save(torch.ones(1, 4)), "-d", "cpu", *TUNE, code=2)
    assert ["error" in line for line in result.report["results"]] == [True, False]
    winner_of(result)


@SLOW_ENGINES
def test_a_generation_takes_the_faster_engine(simulate, slow, winner):
    machine = {"MPSRUN_TEST_MACHINE": f"slow {slow}"}
    result = simulate(SPELLER, "--text", "42", "-d", "mps-emulated", *TUNE, env=machine)
    assert (winner_of(result), result.report["answer"]["text"]) == (winner, "forty-two")
    Path("prompts.jsonl").write_text('{"text": "42"}\n')
    result = simulate("batch", SPELLER, "prompts.jsonl", "-d", "mps-emulated", *TUNE, env=machine)
    assert (winner_of(result), result.report["results"][0]["answer"]["text"]) == (winner, "forty-two")


def test_only_hardware_is_raced():
    result = generate(SPELLER, "--text", "42", *TUNE)
    assert result.report["answer"]["text"] == "forty-two"
    assert ("engine_chosen" in result.kinds) == (DEVICE != "mps-emulated")

"""A decoder's cache stays on the device, is updated in place, and gives what transformers gives."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from batching import as_array, batch, calls_of_plans, folder_of
from benchmark_decoders import export_step, language_model
from building import scripted
from harness import DEVICE, Result, assert_saved, invoke, run
from torch import nn
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

ENGINES = ["libtorch", "mlx"]
TOKENS = 130


def tokens(count):
    return torch.randint(3, 1000, (count, 1, 1))


def assert_logits_of_transformers(lines, model, ids):
    with torch.no_grad():
        wanted = model(ids.view(1, -1)).logits[0]
    found = np.concatenate([as_array(line["outputs"][0])[0] for line in lines])
    np.testing.assert_allclose(found, wanted, 1e-3, 1e-4)


def assert_one_step_on_the_device(plan, engine):
    assert "pure updates" in plan["steps"]
    assert [candidate.get("dropped") for candidate in plan["candidates"]] == [None]
    assert plan["transferred_bytes"] == 0
    assert plan["copied_state_bytes"] <= 64  # Only a position is written anew.
    assert engine == "libtorch" or plan["regions"] == 1


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_carried_cache_gives_the_logits_of_the_whole_text(family, engine, without_tf32):
    model, ids = language_model(family, 2), tokens(TOKENS)
    with torch.no_grad():
        file = export_step(model, 160, True, Path("step.pt2"))
    result = batch(file, folder_of(ids), "--carry-state", "--engine", engine, "--fallback", "error")
    assert_one_step_on_the_device(result.report["optimization"], engine)
    assert calls_of_plans(result) == (TOKENS - 100, 0)
    assert_logits_of_transformers(result.report["results"], model, ids)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_step_whose_caches_are_inputs_loses_half_of_its_kernels(engine, without_tf32):
    with torch.no_grad():
        file = export_step(language_model("qwen3", 2), 64, False, Path("step.pt2"))
    result = run(file, "--engine", engine, "--fallback", "error")
    plan = result.report["optimization"]
    assert_one_step_on_the_device(plan, engine)
    assert {"merged projections", "fused operators", "fused attention"} <= set(plan["steps"])
    assert engine == "mlx" or plan["kernels_after"] <= plan["kernels_before"] / 2


@pytest.mark.parametrize("engine", ENGINES)
def test_a_cache_in_constants_that_has_two_names(save, engine, without_tf32):
    model, ids, position = language_model("llama", 2), torch.tensor([[5]]), torch.tensor([0])
    sizes = {"batch_size": 1, "max_cache_len": 16, "device": "cpu"}
    model.generation_config = transformers.GenerationConfig(cache_implementation="static", cache_config=sizes)
    model.generation_config.use_cache = True
    with torch.no_grad():
        wanted = model(ids, use_cache=False).logits
        wrapper = TorchExportableModuleWithStaticCache(model)
        program = torch.export.export(wrapper, (), {"input_ids": ids, "cache_position": position}, strict=False)
    result = run(save(program), "--engine", engine, "-o", "logits.npz")
    assert_one_step_on_the_device(result.report["optimization"], engine)
    assert_saved("logits.npz", wanted, 1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_no_item_gets_an_answer_from_a_cache_that_is_full(engine, without_tf32):
    model, ids = language_model("llama", 1), tokens(TOKENS)
    with torch.no_grad():
        file = export_step(model, 120, True, Path("step.pt2"))
    flags = ["--carry-state", "--engine", engine, "--check-every", 10**6]
    lines = Result(invoke("batch", file, folder_of(ids), "-d", DEVICE, *flags, "--json")).report["results"]
    assert ["outputs" in line for line in lines] == [True] * 120 + [False] * 10
    assert_logits_of_transformers(lines[:120], model, ids[:120])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_bad_token_leaves_the_cache_as_it_was(engine, without_tf32):
    model, ids = language_model("llama", 1), tokens(TOKENS)
    ids[110] = 5000
    with torch.no_grad():
        file = export_step(model, 160, True, Path("step.pt2"))
    lines = batch(file, folder_of(ids), "--carry-state", "--engine", engine, code=6).report["results"]
    assert "outputs" not in lines.pop(110)
    assert_logits_of_transformers(lines, model, torch.cat([ids[:110], ids[111:]]))


class ReadsBeforeItWrites(nn.Module):
    """A second try of a call would read what the first one has written."""

    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.randn(1, 1, 5000, 64))

    def forward(self, x):
        y = (x.log() @ self.keys.transpose(2, 3)).softmax(-1) @ self.keys
        self.keys[:, :, 1:2] = x
        return y


def test_guards_that_would_need_a_copy_of_a_cache_cost_their_step(save):
    plan = run(save(scripted(ReadsBeforeItWrites())), "-i", save(torch.rand(1, 1, 1, 64) + 1)).report["optimization"]
    assert "need a copy" in plan["candidates"][0]["dropped"]
    assert "pure updates" in plan["steps"]
    assert "fused attention" not in plan["steps"]
    assert plan["copied_state_bytes"] == 0

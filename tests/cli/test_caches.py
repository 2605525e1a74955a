"""A decoder's cache stays on the device, is updated in place, and gives what transformers gives."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from batching import as_array, batch, calls_of_plans, folder_of
from benchmark_decoders import export_step, language_model
from building import scripted, traced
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
    if (DEVICE, engine) == ("cuda", "libtorch"):
        pytest.skip("an index out of range ends the process")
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


class CountsBeforeItFails(nn.Module):
    """Random numbers keep the CPU from following it, so that only the device meets a bad item."""

    def __init__(self, draws):
        super().__init__()
        self.draws = draws
        self.register_buffer("calls", torch.zeros(1))
        self.table = nn.Embedding(10, 4)

    def forward(self, ids):
        self.calls.add_(1)
        noise = torch.rand(1) if self.draws else torch.zeros(1)
        return self.table(ids) + self.calls + noise.floor()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("draws", [False, True])
def test_a_write_before_a_failure_counts_as_it_does_in_python(save, draws, engine):
    model, ids = CountsBeforeItFails(draws), torch.ones(6, 1, dtype=torch.long)
    ids[3] = 50
    flags = ["--carry-state", "--engine", engine, "--check-every", 10**6]
    lines = batch(save(scripted(model)), folder_of(ids), *flags, device="mps-emulated", code=6).report["results"]
    assert ["outputs" in line for line in lines] == [True, True, True, False, True, True]
    np.testing.assert_allclose(as_array(lines[5]["outputs"][0])[0], model.table.weight[1].detach() + 6, 1e-6)


class WritesOnRequest(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("memory", torch.ones(4))

    def forward(self, x, writes: bool):
        if writes:
            self.memory.copy_(x)
        return (x * self.memory).relu()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_plan_that_only_reads_the_state_sees_what_another_call_wrote(save, engine):
    records = [{"inputs": {"x": save(torch.full([4], 3.0)), "writes": i == 110}} for i in range(115)]
    Path("items.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    result = batch(save(scripted(WritesOnRequest())), "items.jsonl", "--carry-state", "--engine", engine)
    assert calls_of_plans(result) == (14, 0)
    assert [as_array(line["outputs"][0])[0] for line in result.report["results"]] == [3] * 110 + [9] * 5


def test_an_update_of_a_transposed_tensor_comes_back_in_order(save):
    def updated(x):
        return torch.select_scatter(x.t() * 2, x[:, 0], 0, 1)

    x = torch.randn(3, 5)
    flags = ["-i", save(x), "--engine", "mlx", "--fallback", "error", "-o", "y.npy"]
    run(save(traced(updated, x)), *flags)
    np.testing.assert_array_equal(np.load("y.npy"), updated(x))

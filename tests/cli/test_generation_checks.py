"""A device that is wrong never gives a wrong text."""

from pathlib import Path

import pytest
import torch
from decoders import ENGINES, SPELLER, Attender, generate, ids_of, text_of, with_extras
from harness import diff, mpsrun
from torch import nn

EMULATOR = {"device": "mps-emulated"}
PROMPT = ["--text", "thequick", "--max-new-tokens", 12]


def test_auto_takes_mlx_on_a_gpu_only():
    assert generate(SPELLER, "--text", "1", **EMULATOR).report["engine"]["name"] == "mlx"
    assert generate(SPELLER, "--text", "1", "--engine", "auto", device="cpu").report["engine"]["name"] == "libtorch"


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("fault", ["corrupt", "nan"])
def test_wrong_logits_give_no_text(engine, fault):
    Path("answer.txt").write_text("earlier")
    flags = [*PROMPT, "--engine", engine, "-o", "answer.txt"]
    result = generate(Attender().saved(), *flags, faults=f"aten::tanh={fault}", code=1, **EMULATOR)
    assert result.status == "mismatch"
    assert "answer" not in result.report
    assert Path("answer.txt").read_text() == "earlier"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_wrong_kernel_shows_in_half_precision(dtype):
    generate(Attender().saved(), *PROMPT, "--dtype", dtype, faults="aten::tanh=corrupt", code=1, **EMULATOR)


def test_nan_is_an_error_without_the_check_too():
    generate(Attender().saved(), *PROMPT, "--once", faults="aten::tanh=nan", code=1, **EMULATOR)
    assert "NaN" in generate(Attender(torch.log).saved(), *PROMPT, "--once", code=6).error["message"]


# libtorch's emulator sees only the kernels under a linear layer.
@pytest.mark.parametrize("fault", ["corrupt", "nan", "refuse", "abort"])
def test_auto_goes_on_with_libtorch_where_mlx_fails(fault):
    model = Attender()
    result = generate(model.saved(), *PROMPT, faults=f"aten::linear={fault}", **EMULATOR)
    assert ids_of(result) == model.greedy("thequick", 12)
    assert (result.report["engine"]["name"], result.status) == ("libtorch", "match")
    assert result.findings("engine_changed")


def test_auto_leaves_a_model_to_libtorch_that_mlx_cannot_take_whole():
    model = Attender(lambda x: (x.abs() + 1).lgamma())
    result = generate(model.saved(), *PROMPT, **EMULATOR)
    assert ids_of(result) == model.greedy("thequick", 12)
    assert "lgamma" in result.findings("engine_changed")[0]["message"]
    named = generate("model.pt2", *PROMPT, "--engine", "mlx", **EMULATOR)
    assert (ids_of(named), named.report["engine"]["name"]) == (ids_of(result), "mlx")
    assert named.findings("cpu_fallback")


def test_a_wrong_plan_is_given_up():
    model = Attender(lambda x: x * x.sigmoid())
    result = generate(model.saved(), *PROMPT, "--engine", "libtorch", faults="aten::silu=corrupt", **EMULATOR)
    assert ids_of(result) == model.greedy("thequick", 12)
    assert result.findings("plan_abandoned")


def test_a_wrong_choice_of_token_is_found():
    flags = [*PROMPT, "--engine", "libtorch", "--temperature", 1]
    result = generate(Attender().saved(), *flags, faults="aten::exp=corrupt", code=1, **EMULATOR)
    assert "chosen another token" in result.error["message"]


class Interleaved(Attender):
    """Its own graph has no `cat`, so that only the growth of its cache does."""

    def forward(self, ids, start, rows, caches):
        positions = start + torch.arange(ids.size(1))
        x = self.embedding(ids)
        caches[0].index_copy_(2, positions, self.project(x)[:, None, :, :32])
        seen = torch.arange(caches[0].size(2)) <= positions[:, None]
        return self.head((x + seen.float() @ caches[0][0, 0, :, :16] / 20)[:, rows])


def test_a_failure_that_shows_late_is_not_covered_up():
    class Lookup(Attender):
        def forward(self, ids, start, rows, caches):
            # Its table ends after the checked tokens. MLX tells that only when it is asked.
            return super().forward(ids, start, rows, caches) + self.embedding(start + rows).sum(1, True)

    result = generate(Lookup().saved(), "--text", "a", "--max-new-tokens", 40, code=5, **EMULATOR)
    assert "out of range" in result.error["message"]


def test_a_fault_at_a_later_size_of_cache_ends_the_text_there():
    model = Interleaved()
    flags = ["--text", "ab" * 120, "--engine", "libtorch", "--optimize", "off", "--max-new-tokens", 30]
    result = generate(model.saved(), *flags, faults="aten::cat=corrupt", code=1, **EMULATOR)
    assert "copied a cache wrongly" in result.error["message"]
    assert ids_of(result) == model.greedy("ab" * 120, 17)


def test_after_a_later_fault_of_mlx_the_text_goes_on_whole():
    model = Interleaved()
    flags = ["--text", "ab" * 120, "--max-new-tokens", 30]
    result = generate(model.saved(), *flags, faults="aten::cat=corrupt", **EMULATOR)
    assert ids_of(result) == model.greedy("ab" * 120, 30)
    assert result.findings("engine_changed")


@pytest.mark.parametrize("engine", ENGINES)
def test_diff_names_the_operator_and_repair_works_around_it(engine):
    model, options = Attender(), {"faults": "aten::tanh=corrupt", **EMULATOR}
    divergence = diff(model.saved(), *PROMPT, "--engine", engine, code=1, **options).report["divergence"]
    assert (divergence["op"], divergence["token"]) == ("aten::tanh", 0)
    assert diff("model.pt2", *PROMPT, "--engine", engine).report["operators_checked"] > 20
    repaired = generate("model.pt2", *PROMPT, "--engine", engine, "--repair", **options)
    assert ids_of(repaired) == model.greedy("thequick", 12)
    assert "--cpu-op" in repaired.report["repair_flags"]


@pytest.mark.parametrize("engine", ENGINES)
def test_experts_that_tie_are_no_fault(engine):
    class Tied(nn.Module):
        def forward(self, x):
            chosen = (x * 0).topk(3).indices
            return x + x.gather(-1, chosen).sum(-1, keepdim=True)

    result = generate(Attender(Tied()).saved(), *PROMPT, "--engine", engine)
    assert result.status == "match"
    if engine == "mlx":
        assert result.findings("tie")


def test_check_generates_too():
    (item,) = mpsrun("check", SPELLER, "--text", "42").report["items"]
    assert (item["check"]["run_works"], item["answer"]["text"]) == (True, "for")
    stuck = with_extras(SPELLER, generation_config={"guidance_scale": 2})
    assert "guidance_scale" in mpsrun("check", stuck, code=2).report["items"][0]["error"]["message"]


def test_a_fixed_file_still_generates():
    mpsrun("fix", SPELLER, "-o", "fixed.pt")
    assert text_of(generate("fixed.pt", "--text", "42")) == "forty-two"

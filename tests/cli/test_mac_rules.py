"""The emulator against PyTorch's expectations of real Macs, and what mpsrun does about each known fault."""

from functools import partial
from pathlib import Path

import check_mps_rules
import pytest
import torch
import torch.utils.mkldnn
import torchscript
from building import scripted, traced
from harness import MPSRUN, assert_saved, mpsrun, run
from torch import nn
from torch.nn import functional

emulate = partial(run, device="mps-emulated")
TORCH = tuple(map(int, torch.__version__.split(".")[:2]))


def until(*version):
    return pytest.mark.skipif(version < TORCH, reason="mended in this version of PyTorch")


def test_a_slice_of_pytorchs_samples_is_refused_as_on_a_mac():
    folder = Path("samples").absolute()
    pairs = check_mps_rules.trace_pairs(folder, 16)
    refused = check_mps_rules.refusals(pairs, folder, MPSRUN)
    assert {pair.mac_accepts for pair in pairs if pair.name in refused} == {True, False}
    assert [
        pair.name for pair in check_mps_rules.disagreements(pairs, refused) if not check_mps_rules.is_explained(pair)
    ] == []


def closed_row(x):
    mask = torch.zeros(4, 4).index_fill(0, torch.tensor([1]), torch.finfo(torch.float32).min)
    return functional.scaled_dot_product_attention(x, x, x, mask)


def strided_attention(x):
    x = x.transpose(1, 2)
    return functional.scaled_dot_product_attention(x, x, x)


LONG = torch.randn(2, 40000) / 200


@pytest.mark.parametrize(
    ("function", "shape", "kind"),
    [
        pytest.param(closed_row, (1, 2, 4, 8), "silent_hazard", marks=until(2, 15)),
        pytest.param(strided_attention, (2, 2, 3, 4, 8), "cpu_fallback", marks=until(2, 14)),
        pytest.param(lambda x: functional.linear(x, LONG), (1, 40000), "cpu_fallback", marks=until(2, 13)),
        pytest.param(
            lambda x: functional.pad(x, [0, 0, 0, 0, 1, 1]), (1, 1, 2, 256, 256), "cpu_fallback", marks=until(2, 13)
        ),
        (lambda x: functional.adaptive_max_pool2d(x, 8), (1, 1, 4, 4), "cpu_fallback"),
    ],
)
def test_check_names_a_known_fault_and_run_and_fix_avoid_it(save, function, shape, kind):
    x = torch.randn(shape)
    model, given = save(traced(function, x)), save(x)
    assert kind in mpsrun("check", model, "-i", given).kinds
    mpsrun("fix", model, "-i", given, "-o", "fixed.pt")
    assert kind not in mpsrun("check", "fixed.pt", "-i", given).kinds
    for arguments in ([model], [model, "--once"], ["fixed.pt", "--strict"]):
        emulate(*arguments, "-i", given, "-o", "out.npz")
        assert_saved("out.npz", function(x), 1e-4)


def test_a_fallback_that_libtorch_makes_by_itself_is_a_finding(save):
    model = save(traced(nn.Embedding(5, 3, max_norm=1.0), torch.tensor([1, 2])))
    (finding,) = emulate(model, "-i", "[1,2]", "--once").findings("cpu_fallback")
    assert (finding["op"], finding["severity"]) == ("aten::embedding_renorm_", "warning")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_check_fails_a_model_that_needs_onednn_where_macos_lacks_it(save):
    model = traced(torch.utils.mkldnn.to_mkldnn(nn.Sequential(nn.Linear(8, 4))), torch.ones(1, 8))
    is_lacking = TORCH < (2, 16)
    assert (
        "not_on_macos" in mpsrun("check", save(model), "-i", "1x8", code=5 if is_lacking else 0).kinds
    ) == is_lacking


@pytest.mark.skipif("fbgemm" not in torch.backends.quantized.supported_engines, reason="needs FBGEMM")
@pytest.mark.parametrize(("dtype", "code"), [(torch.qint8, 0), (torch.float16, 5)], ids=str)
def test_check_fails_a_quantized_script_only_if_its_weights_need_fbgemm(save, dtype, code):
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 4)), dtype=dtype)
    assert ("not_on_macos" in mpsrun("check", save(scripted(model)), "-i", "1x8", code=code).kinds) == (code == 5)


def test_check_warns_of_a_fork(save):
    model = save(traced(lambda x: torchscript.wait(torchscript.fork(torch.neg, x)), torch.ones(2)))
    (item,) = mpsrun("check", model).report["items"]
    assert [finding["op"] for finding in item["findings"] if finding["kind"] == "silent_hazard"] == ["prim::fork"]


@until(2, 15)
def test_a_mask_that_is_raised_is_reported_and_one_of_bools_is_not(save):
    def under_bools(x):
        return functional.scaled_dot_product_attention(x, x, x, x[..., :4] > -9)

    x = torch.randn(1, 2, 4, 8)
    assert "workaround" in emulate(save(traced(closed_row, x)), "--once").kinds
    assert "workaround" not in emulate(save(traced(under_bools, x)), "--once").kinds

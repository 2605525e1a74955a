"""What the device cannot run goes to the CPU, alone, and the report says so."""

from functools import partial
from pathlib import Path

import pytest
import torch
from building import scripted, traced
from harness import DEVICE, MPSRUN, assert_saved, line_of, run
from torch import nn
from torch.ao.nn import quantized
from torch.nn import functional

emulate = partial(run, device="mps-emulated")


def three_refusals(x):
    modes = x.round().mode(0).values
    distances = functional.pdist(x)
    return modes.sum() + distances.sum() + functional.adaptive_max_pool2d(x[None], 2)


def test_each_fallback_has_its_line_and_its_share(save):
    fallbacks = emulate(save(traced(three_refusals, torch.ones(3, 5)))).findings("cpu_fallback")
    assert [(finding["op"], finding["where"]) for finding in fallbacks] == [
        ("aten::mode", line_of(three_refusals, "mode(0)")),
        ("aten::pdist", line_of(three_refusals, "pdist")),
        ("aten::adaptive_max_pool2d", line_of(three_refusals, "adaptive")),
    ]
    assert "aten::_pdist_forward" in fallbacks[1]["message"]
    assert 0 < sum(finding["cpu_time_share"] for finding in fallbacks) < 1
    assert not any("time_share" in finding for finding in fallbacks)


@pytest.mark.skipif(DEVICE in ("cpu", "mps-emulated"), reason="needs a real GPU")
def test_a_real_device_prices_a_fallback(save):
    (fallback,) = run(save(traced(lambda x: x.sin().cos(), torch.ones(4))), "--cpu-op", "cos").findings("cpu_fallback")
    assert 0 < fallback["time_share"] < 1


def test_fallback_error_lists_all_at_once(save):
    result = emulate(save(traced(three_refusals, torch.ones(3, 5))), "--fallback", "error", code=5)
    assert result.error["message"].endswith("cannot run aten::mode, aten::pdist, aten::adaptive_max_pool2d")
    assert [finding["severity"] for finding in result.findings("unsupported_operator")] == ["error"] * 3


@pytest.mark.parametrize("flags", [[], ["--once"]])
def test_a_refusal_that_no_table_foresaw(save, flags):
    x = torch.randn(5)
    result = emulate(
        save(traced(lambda x: x.tanh() + 1, x)), "-i", save(x), "-o", "out.npz", *flags, faults="aten::tanh=refuse"
    )
    assert "planted fault" in result.findings("cpu_fallback")[0]["message"]
    assert_saved("out.npz", x.tanh() + 1)


def test_an_integer_matrix_product_that_cuda_refuses(save):
    x = torch.arange(9).reshape(3, 3)
    result = run(save(traced(lambda x: functional.linear(x, x), x)), "-i", save(x), "-o", "out.npz")
    assert ("cpu_fallback" in result.kinds) == (DEVICE != "cpu")
    assert_saved("out.npz", x @ x.T)


def test_refusals_are_sought_in_the_branch_that_the_device_takes(save):
    def by_device(x):
        if x.device.type == "cpu":
            return x.double().sort(0)[0][0].float()
        return x[:1].mode(0)[0] * 0 + x.amin(0)

    assert [finding["op"] for finding in emulate(save(scripted(by_device)), "-i", "3x3").findings("cpu_fallback")] == [
        "aten::mode"
    ]


def through_views(x):
    y = x.sin()
    row = y[1]
    row.tanh_()
    z = y.cumsum(0)
    z.t()[0].add_(row)
    torch.mul(z, 2, out=y)
    return row, z


@pytest.mark.parametrize("op", ["tanh", "aten::cumsum", "select", "add_", "mul", "aten::sin.default"])
def test_cpu_op_keeps_the_meaning_of_views_and_in_place_operators(save, op):
    x = torch.randn(3, 3)
    result = run(save(scripted(through_views)), "-i", save(x), "--cpu-op", op, "--fallback", "error", "-o", "out.npz")
    assert "unused_flag" not in result.kinds
    assert_saved("out.npz", through_views(x))


def test_cpu_op_avoids_a_wrong_kernel_on_one_line(save):
    def twice(x):
        first = x.tanh()
        return first, (x + 1).tanh()

    model, fault = save(traced(twice, torch.ones(4))), "aten::tanh=corrupt"
    result = emulate(model, "--cpu-op", f"tanh@{line_of(twice, 'first =')}", faults=fault, code=1)
    assert [leaf["status"] for leaf in result.report["comparison"]["outputs"]] == ["match", "mismatch"]
    assert "unused_flag" in emulate(model, "--cpu-op", "tahn").kinds


def test_a_custom_operator_with_only_a_cpu_kernel(save):
    library = Path(MPSRUN).parents[1] / "tests" / "libcustom_operator.so"
    torch.ops.load_library(library)
    x = torch.randn(4)
    model = save(traced(lambda x: torch.ops.acme.triple(x.sin()).cos(), x))
    result = run(model, "-i", save(x), "--load-library", library, "-o", "out.npz")
    assert [finding["op"] for finding in result.findings("cpu_fallback")] == ["acme::triple"] * (DEVICE != "cpu")
    assert_saved("out.npz", (x.sin() * 3).cos())


@pytest.mark.parametrize("make_layer", [lambda: quantized.Conv2d(4, 2, 3), lambda: quantized.Linear(5, 2)])
def test_a_layer_with_packed_weights_stays_on_the_cpu(save, make_layer):
    if torch.backends.quantized.engine == "none":
        torch.backends.quantized.engine = "qnnpack"
    layer, x = make_layer(), torch.rand(1, 4, 5, 5)
    layer.set_weight_bias(torch.quantize_per_tensor(torch.rand(layer.weight().shape), 0.01, 0, torch.qint8), None)
    model = nn.Sequential(quantized.Quantize(0.1, 0, torch.quint8), layer, quantized.DeQuantize())
    result = run(save(scripted(model)), "-i", save(x), "-o", "out.npz")
    assert any(finding["op"].startswith("quantized::") for finding in result.findings("cpu_fallback"))
    assert_saved("out.npz", model(x))


def test_sparse_and_statically_quantized_work(save):
    def sparse(x):
        return torch.sparse.mm(x.relu().to_sparse(), x).sin()

    def in_eight_bits(x):
        return torch.quantize_per_tensor(x.sin(), 0.1, 10, torch.quint8).relu().dequantize().cos()

    for function in (sparse, in_eight_bits):
        x = torch.randn(4, 4)
        result = emulate(save(scripted(function)), "-i", save(x), "-o", "out.npz")
        assert not {"aten::sin", "aten::cos"} & {finding["op"] for finding in result.findings("cpu_fallback")}
        assert_saved("out.npz", function(x))


class Encodes(nn.Module):
    def __init__(self, mask_kind, **options):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
        self.mask_kind = mask_kind

    def forward(self, x):
        masks = {"src_mask": torch.ones(5, 5).triu(1).bool(), "src_key_padding_mask": x[..., 0] > 1}
        return self.layer(x, **{name: mask for name, mask in masks.items() if name in self.mask_kind})


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 4, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x, key_padding_mask=x[..., 0] > 1)


@pytest.mark.parametrize(
    "module",
    [
        lambda: Encodes([], activation="gelu", norm_first=True),
        lambda: Encodes(["src_mask"]),
        lambda: Encodes(["src_key_padding_mask"]),
        lambda: Encodes(["src_mask", "src_key_padding_mask"]),
        Attends,
    ],
)
def test_fused_transformer_operators_are_replaced_and_not_moved(save, module):
    x = torch.randn(5, 5, 8)
    model = traced(module(), x)
    result = emulate(save(model), "-i", save(x), "--fallback", "error", "-o", "out.npz")
    assert "equivalent" in result.kinds
    with torch.no_grad():
        assert_saved("out.npz", model(x))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_operators_are_replaced(save):
    from torch.utils import mkldnn

    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            layers = nn.Sequential(nn.Conv2d(4, 4, 3, 2, 1, groups=2), nn.BatchNorm2d(4), nn.ReLU(), nn.Linear(4, 2))
            self.layers = mkldnn.to_mkldnn(layers.eval())

        def forward(self, x):
            return self.layers(x.to_mkldnn()).to_dense()

    model, x = scripted(Packed()), torch.randn(1, 4, 8, 8)
    assert "equivalent" in run(save(model), "-i", save(x), "--fallback", "error", "-o", "out.npz").kinds
    assert_saved("out.npz", model(x), 2e-3)

"""A .pt2 file gives what Python gives, as exported and after run_decompositions(), under every command."""

import json
import shutil
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
import torchscript
from awkward_models import CASES
from batching import answers, assert_as_in_python, batch, folder_of, records
from building import exported, with_json_changed
from harness import (
    DEVICE,
    MPS_RULES,
    REAL_DEVICE,
    ROOT,
    assert_saved,
    diff,
    invoke,
    line_of,
    mpsrun,
    run,
    tensor_leaves,
)
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.nn import functional

BOTH_FORMS = pytest.mark.parametrize("decomposed", [False, True], ids=["as exported", "decomposed"])
ANY_BATCH = {"dynamic_shapes": [{0: Dim.AUTO}]}
pytestmark = pytest.mark.usefixtures("without_tf32")


def in_python(path, *inputs, **keywords):
    with torch.no_grad():
        return torch.export.load(path).module()(*inputs, **keywords)


class Weights(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(6, 6), nn.Linear(6, 6, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("kept", torch.randn(6))
        self.register_buffer("flipped", torch.randn(6, 6).t(), persistent=False)
        self.loose, self.is_odd = torch.randn(6), torch.arange(6) % 2 == 1

    def forward(self, x):
        y = self.second(self.first(x)) @ self.flipped + self.kept * self.loose
        return y.masked_fill(self.is_odd, -torch.inf), y + torch.tensor([1.0, 2, 3, 4, 5, 6])


class Convolves(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Unflatten(1, (1, 2, 3)), nn.Conv2d(1, 4, 1), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)
        )
        self[2].running_mean.normal_()


def numbers_for_tensors(x):
    mask = x > 0
    return 2 - x, 1 / (x * -0.0 + 0), mask * 1, mask + True, torch.full_like(mask, True), x.long() / 2, (x * 1j).imag


def shape_arithmetic(x):
    rows = x.size(0)
    return x.reshape(rows * 2, -1)[: rows // 2 + 1] * rows**0.5, torch.arange(max(rows % 3, 1)) / rows


def selects(x):
    kept = x[x > 0]
    return kept * kept.size(0), x.nonzero(), x * x.argmax().item(), x + x.sum().item()


def branches(x):
    return torch.cond(x.sum() > 0, lambda y: (y.sin(), y + 1), lambda y: (y.cos(), y - 1), (x,))


def loops(x):
    return torch.while_loop(
        lambda i, y: y.abs().sum() < 50, lambda i, y: (i + 1, y * 2 + x), (torch.tensor(0), x.clone())
    )


def maps(x):
    return map_rows(lambda row, whole: row.cumsum(0) + whole.sum(), x, x * 2)


def scans(x):
    return scan(lambda total, row: (total + row, total * row), torch.zeros(6), x)


def without_gradients(x):
    with torch.no_grad():
        y = x.exp()
    return y + x


def writes(x):
    y = x * 2
    y[:, 1].zero_()
    y.view(-1)[::5] += 1
    return y, x.add_(1).split([2, 4], 1), x[:, torch.tensor([0, 2])]


def attends(x):
    y = x.reshape(-1, 3, 2, 1).expand(-1, 3, 2, 8).transpose(1, 2)
    return functional.scaled_dot_product_attention(y, y, y, is_causal=True).transpose(1, 2).contiguous().view(-1, 48)


MODELS = [
    Weights,
    Convolves,
    numbers_for_tensors,
    shape_arithmetic,
    selects,
    branches,
    loops,
    maps,
    scans,
    without_gradients,
    writes,
    attends,
]


@BOTH_FORMS
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_gives_pythons_outputs_at_other_shapes_and_when_fixed(save, model, decomposed):
    model = model() if isinstance(model, type) else model
    path = save(exported(model, torch.randn(4, 6), decomposed=decomposed, **ANY_BATCH))
    mpsrun("fix", path, "-o", "fixed.pt", "-d", DEVICE)
    for x in [torch.randn(4, 6).abs(), -torch.randn(7, 6).abs()]:
        expected = in_python(path, x.clone())
        assert run(path, "-i", save(x), "-o", "out.npz").status == "match"
        assert_saved("out.npz", expected)
        fixed = torchscript.load("fixed.pt").to(REAL_DEVICE)(x.clone().to(REAL_DEVICE))
        torch.testing.assert_close(
            [leaf.cpu() for leaf in tensor_leaves(fixed)], tensor_leaves(expected), atol=1e-3, rtol=1e-3
        )


# What PyTorch itself cannot export, load or run, and with which error. A pair stands for the decomposed form alone.
BEYOND_PYTHON = {
    "packed_sequence": TypeError,
    "packed_fixed_lengths": TypeError,
    "split_indices": GuardOnDataDependentSymNode,
    "nested_values": RuntimeError,
    "needs_gradients": RuntimeError,
    ("stateful", True): AssertionError,
    ("state_in_list", True): RuntimeError,
}


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.original])
@BOTH_FORMS
def test_the_awkward_models_that_export(save, name, decomposed):
    case, x = CASES[name], CASES[name].example()
    try:
        path = save(exported(case.original(), x.clone(), decomposed=decomposed))
        expected = in_python(path, x.clone())
    except BEYOND_PYTHON.get((name, decomposed), BEYOND_PYTHON.get(name, ())) as error:
        pytest.skip(f"Python cannot export and run it: {type(error).__name__}")
    flags = [*case.flags, *([] if "--float64" in case.flags else ["--float64", "cpu"])]
    assert run(path, "-i", save(x), *flags, "-o", "out.npz").status == "match"
    assert_saved("out.npz", expected, case.tolerance)


@BOTH_FORMS
def test_an_autocast_block(save, decomposed):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.norm = nn.Linear(6, 6), nn.LayerNorm(6)

        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                y = self.layer(x)
                products = torch.einsum("ij,kj->ik", x, x), self.norm(y), functional.mse_loss(y, x)
                with torch.autocast("cpu", enabled=False):
                    return y, products, x @ x.t()

    x = torch.randn(4, 6)
    path = save(exported(Mixed(), x, decomposed=decomposed))
    run(path, "-o", "out.pt", device="cpu")
    torch.testing.assert_close(list(torch.load("out.pt").values()), tensor_leaves(in_python(path, x)), rtol=0, atol=0)
    assert run(path).status == "match"


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        before = self.total * 1
        self.total += x
        return before + x


@BOTH_FORMS
def test_a_buffer_that_changes_is_state(save, decomposed):
    path, items = save(exported(Total(), torch.ones(1), decomposed=decomposed)), records([[1.0]] * 5)
    assert mpsrun("inspect", path).report["inspection"]["state"] == ["total"]
    assert answers(path, items) == [[1]] * 5
    assert answers(path, items, "--carry-state") == [[1], [2], [3], [4], [5]]


Pair = namedtuple("Pair", ["low", "high"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_pt2.Pair")


class Nested(nn.Module):
    def forward(self, scale, batch, state, count, bias=None, *, mode):
        total = batch["a"] * scale + batch["b"].sum() + state[0] - state[1][0] + count
        return {"pair": Pair(total.min(), total.max()), "rest": [total, None, 3], "rows": total.size(0)}


def test_nested_and_keyword_inputs_and_named_outputs(save):
    def arguments(rows, count):
        return 0.5, {"a": torch.ones(rows), "b": torch.ones(2)}, (torch.ones(1), [torch.zeros(1)]), count, None

    shapes = [None, {"a": {0: Dim.AUTO}, "b": None}, (None, [None]), Dim.DYNAMIC, None, None]
    path = save(exported(Nested(), *arguments(3, 4), kwargs={"mode": "fast"}, dynamic_shapes=shapes))
    given = ["-i", 'batch={"a": "5:ones", "b": "2:ones"}', "-i", "state=[[1], [[0]]]", "-i", "count=7"]
    result = run(path, *given, "-o", "out.npz")
    assert list(result.outputs) == [
        "output.pair.low",
        "output.pair.high",
        "output.rest.0",
        "output.rest.1",
        "output.rest.2",
        "output.rows",
    ]
    assert (
        np.load("out.npz")["output.rest.0"].tolist()
        == in_python(path, *arguments(5, 7), mode="fast")["rest"][0].tolist()
    )
    assert result.outputs["output.rows"]["value"] == 5
    assert {entry["source"] for entry in run(path).inputs.values()} == {"sample input"}
    assert "exported for fast only" in run(path, "-i", "mode=slow", code=2).complaint
    assert "nothing gives input batch.b" in run(path, "-i", 'batch={"a": "5"}', code=2).complaint
    mpsrun("fix", path, "-o", "fixed.pt")
    assert torchscript.load("fixed.pt")(*arguments(5, 7))["pair"].high == 10.5


def test_without_inputs_the_sample_is_used_or_else_its_shapes(save):
    x = torch.randn(2, 6)
    program = exported(Weights(), x)
    run(save(program), "-o", "out.npz")
    assert_saved("out.npz", program.module()(x))
    program.example_inputs = None
    assert run(save(program)).inputs["x"]["source"] == "exported shape"


@pytest.mark.parametrize("gpu", ['"cuda", "index": 0', '"mps", "index": 0'])
def test_a_file_that_was_saved_on_a_gpu(save, gpu):
    x = torch.randn(2, 6)
    program = exported(makes_a_tensor, x)
    path = save(with_json_changed(program, ".json", lambda text: text.replace('"cpu", "index": null', gpu)))
    assert "saved_on_gpu" in run(path, "-o", "out.npz").kinds
    assert_saved("out.npz", x + 1)
    (item,) = mpsrun("check", path).report["items"]
    assert item["check"]["plain_works"] == ("mps" in gpu)
    assert ("move_to_device_pass" in json.dumps(item["findings"])) == ("cuda" in gpu)


@pytest.mark.skipif(DEVICE not in ("cuda", "mps"), reason="needs a real GPU")
def test_a_file_that_was_exported_on_the_gpu(save):
    model, x = nn.Sequential(Convolves(), nn.Flatten()).eval(), torch.randn(2, 6)
    expected = model(x)
    path = save(exported(model.to(DEVICE), x.to(DEVICE)))
    for device in ["cpu", DEVICE]:
        run(path, "-o", "out.npz", device=device)
        assert_saved("out.npz", expected)


def makes_a_tensor(x):
    return x + torch.ones(6, device=x.device)


def casts(x):
    return x.half().float()


@pytest.mark.parametrize(
    ("model", "works"), [(Convolves, True), (Weights, False), (makes_a_tensor, False), (casts, False)]
)
def test_strict_judges_module_and_to(save, model, works):
    x = torch.randn(2, 6)
    path = save(exported(model() if isinstance(model, type) else model, x))
    (item,) = mpsrun("check", path, "--strict", code=0 if works else 5).report["items"]
    assert item["check"]["plain_move"] == 'torch.export.load(path).module().to("mps")'
    assert all("move_to_device_pass" in f["hint"] for f in item["findings"] if f["severity"] == "repaired")

    # The meta device is as strict as a GPU about tensors that were left behind, but passes any assertion of a device.
    device = DEVICE if DEVICE in ("cuda", "mps") else "meta"
    if model is casts and device == "meta":
        return
    try:
        torch.export.load(path).module().to(device)(x.to(device))
    except RuntimeError:
        assert not works
    else:
        assert works


class Inner(nn.Module):
    def forward(self, x):
        y = x.tanh()
        return y.mode(1)[0]


@BOTH_FORMS
def test_findings_diff_and_the_profile_name_lines_and_modules(save, decomposed):
    path = save(
        exported(nn.Sequential(nn.Identity(), nn.Sequential(Inner())), torch.randn(2, 6), decomposed=decomposed)
    )
    assert run(path, device="mps-emulated").findings("cpu_fallback")[0]["where"] == line_of(Inner, "mode")
    divergence = diff(path, device="mps-emulated", faults="aten::tanh=corrupt", code=1).report["divergence"]
    assert (divergence["where"], divergence["module"]) == (line_of(Inner, "tanh"), "1.0")
    profile = mpsrun("bench", path, "-d", "cpu", "--profile", "--iterations", 2).report["bench"]["profile"]
    assert [row["name"] for row in profile["modules"]] == ["1.0"]
    modules = mpsrun("inspect", path).report["inspection"]["modules"]
    assert {module.get("path"): module["type"] for module in modules}["1.0"] == "Inner"


def test_an_error_and_an_assertion_name_their_cause(save):
    class LooksUp(nn.Module):
        def forward(self, x):
            count = x[0].item()
            torch._check(count <= 8)
            return torch.arange(5)[x] * count

    path = save(exported(LooksUp(), torch.tensor([1, 2])))
    assert run(path, "-i", "[1, 7]", code=6, device="cpu").error["where"] == line_of(LooksUp, "arange")
    assert "<= 8" in run(path, "-i", "[9, 1]", code=6).complaint


def test_tied_weights_count_once(save):
    assert mpsrun("inspect", save(exported(Weights(), torch.ones(1, 6)))).report["inspection"]["parameters"] == 42


@BOTH_FORMS
def test_items_are_grouped_and_planned(save, decomposed):
    model, items = Convolves().eval(), list(torch.randn(230, 1, 6))
    result = batch(
        save(exported(model, torch.randn(2, 6), decomposed=decomposed, **ANY_BATCH)),
        folder_of(items),
        "--batch-size",
        2,
    )
    assert_as_in_python(result, model, items)
    assert result.report["optimization"]["steps"][0] == "fixed shapes"
    assert not result.kinds & {"group_rejected", "group_limited"}


def test_extra_files_carry_labels_and_preprocessing():
    extras = {"labels.txt": "low\nhigh\n", "preprocess.json": json.dumps({"columns": ["b", "a"]})}
    torch.export.save(exported(lambda x: x * 9, torch.ones(1, 2)), "model.pt2", extra_files=extras)
    Path("row.csv").write_text("a,b\n1,0\n")
    mpsrun("fix", "model.pt2", "-o", "fixed.pt")
    for path in ["model.pt2", "fixed.pt"]:
        assert run(path, "-i", "row.csv").outputs["output"]["top"][0]["label"] == "high"


def test_a_folder_of_them_is_a_suite():
    Path("models").mkdir()
    shutil.copy(ROOT / "models/digits.pt2", "models")
    assert [case["status"] for case in mpsrun("test", "models", "-d", DEVICE).report["items"]] == ["passed"]


def test_a_custom_operator(save):
    library = next((ROOT / "build/tests").glob("libcustom_operator.*"))
    torch.ops.load_library(library)
    torch.library.register_fake("acme::triple", torch.empty_like)
    x = torch.randn(3)
    path = save(exported(lambda x: torch.ops.acme.triple(x).sin(), x))
    assert "custom operator acme::triple" in run(path, code=3).complaint
    inspection = mpsrun("inspect", path, code=3).report["inspection"]
    assert (inspection["missing_operators"], inspection["methods"][0]["signature"]) == (
        ["acme::triple"],
        "forward(x: Tensor)",
    )
    assert "acme::triple" in invoke("inspect", path).stdout
    result = run(path, "--load-library", library, "-o", "out.npz")
    assert_saved("out.npz", (x * 3).sin())
    assert "cpu_fallback" in result.kinds or not MPS_RULES


@pytest.mark.parametrize("writes_to_source", [False, True])
def test_only_a_write_that_a_meshgrid_sees_prevents_freezing(save, writes_to_source):
    def anchors(x):
        steps = x[0] * 2
        grid = torch.meshgrid(steps.float(), x[1], indexing="ij")
        centres = torch.stack(grid) + 0.5
        (steps if writes_to_source else centres)[0].div_(4)
        return torch.cat([centres, grid[0][None]])

    x = torch.randn(2, 3)
    assert ("not_frozen" in run(save(exported(anchors, x)), "-o", "out.npz").kinds) == writes_to_source
    assert_saved("out.npz", anchors(x))

"""A fixed .pt2 runs in Python after a plain load and .to(), and is otherwise the same program."""

import os
import pickle
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from awkward_models import CASES
from building import exported, rewritten, traced, with_json_changed
from decoders import Attender, generate, ids_of
from harness import DEVICE, REAL_DEVICE, assert_saved, diff, mpsrun, run, tensor_leaves
from quantizing import after_plain_move, fix, stored_weights
from test_pt2 import ANY_BATCH, BEYOND_PYTHON, MODELS, in_python
from torch import nn
from torch.export import Dim
from torch.export.pt2_archive._package import load_pt2, package_pt2

only_on_emulator = pytest.mark.skipif(DEVICE != "mps-emulated", reason="plants a fault in the emulator")


def assert_needs_no_repair(*flags, faults=""):
    assert run("fixed.pt2", *flags, "--strict", device="mps-emulated", faults=faults).status == "match"


class All(nn.Module):
    """Python takes seconds to start, so one file holds many models."""

    def __init__(self, parts):
        super().__init__()
        self.parts = parts
        self.layers = nn.ModuleList(part for part in parts if isinstance(part, nn.Module))

    def forward(self, x):
        return [part(x.clone()) for part in self.parts]


@pytest.mark.parametrize("decomposed", [False, True], ids=["as exported", "decomposed"])
def test_control_flow_and_dynamic_sizes_are_kept(save, decomposed):
    model = All([part() if isinstance(part, type) else part for part in MODELS])
    path = save(exported(model, torch.randn(4, 6), decomposed=decomposed, **ANY_BATCH))
    before = Path(path).read_bytes()
    assert "reloaded in Python" in fix(path).findings("verified")[0]["message"]
    assert Path(path).read_bytes() == before
    for x in [torch.randn(4, 6).abs(), -torch.randn(7, 6).abs()]:
        expected = tensor_leaves(in_python(path, x))
        torch.testing.assert_close(after_plain_move("fixed.pt2", x), expected, atol=1e-3, rtol=1e-3)
        assert_needs_no_repair("-i", save(x), "-o", "out.npz")
        assert_saved("out.npz", expected)


class Views(nn.Module):
    def forward(self, x, y):
        y.view(-1)[1:].add_(1)
        return x.view(-1) * 2, y


def test_a_view_takes_another_devices_strides_unless_it_is_written_through(save):
    x, y = torch.randn(2, 3), torch.zeros(2, 3)
    fix(save(exported(Views(), x, y)))
    fixed, by_columns = torch.export.load("fixed.pt2").module(), x.t().contiguous().t()
    torch.testing.assert_close(fixed(by_columns, y.clone()), Views()(x, y.clone()))
    with pytest.raises(RuntimeError, match="view size"):
        fixed(x, by_columns)


class Rotates(nn.Module):
    def __init__(self):
        super().__init__()
        self.frequencies, self.layer = nn.Buffer(torch.tensor([[1.0, 0.37]])), nn.Linear(2, 2)

    def forward(self, x):
        angles = torch.arange(x.size(0), dtype=torch.float32)[:, None] @ self.frequencies
        return self.layer(x).sin() + angles.cos()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_late_positions_keep_their_angles_in_half_precision(save, dtype):
    model, x = Rotates().requires_grad_(False), torch.randn(5000, 2).to(getattr(torch, dtype))
    path = save(exported(model, torch.randn(4, 2), **ANY_BATCH))
    for output in ["fixed.pt2", "fixed.pt"]:
        fix(path, "--dtype", dtype, output=output)
        run(output, "-i", save(x.float()), "--dtype", dtype, "-o", "out.npz")
        assert_saved("out.npz", model(x.float()), 0.04)
    assert (after_plain_move("fixed.pt2", x)[0] - model(x.float())).abs().max() < 0.04
    run(path, "--dtype", dtype, "--optimize", "off")


class Overlaps(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.zeros(2, 3))
        self.register_buffer("row", self.table[1])

    def forward(self, x):
        result = x + self.table.sum(0)
        self.row.add_(1)
        return result


def test_state_that_a_move_would_part_is_refused(save):
    result = fix(save(exported(Overlaps(), torch.ones(3))), code=5)
    assert "writes to row, whose memory table shares" in result.complaint
    assert not Path("fixed.pt2").exists()


AWKWARD = [name for name, case in CASES.items() if case.original and name not in BEYOND_PYTHON]


@pytest.mark.parametrize("name", AWKWARD)
def test_the_awkward_models_need_no_repair_afterwards(save, name):
    case, x = CASES[name], CASES[name].example()
    path = save(exported(case.original(), x.clone()))
    expected = tensor_leaves(in_python(path, x.clone()))
    fix(path, "-i", save(x), *case.flags, *([] if "--float64" in case.flags else ["--float64", "cpu"]))
    if "--dtype" in case.flags or "cast" in case.flags:
        x = x.to(torch.float16 if "--dtype" in case.flags else torch.float32)
    for ours, theirs in zip(after_plain_move("fixed.pt2", x), expected, strict=True):
        torch.testing.assert_close(ours.to(theirs.dtype), theirs, atol=case.tolerance, rtol=case.tolerance)


class Mixed(nn.Module):
    """Each result has another reason to stay in float32."""

    def __init__(self):
        super().__init__()
        self.layer, self.lowest = nn.Linear(6, 6), torch.full([6], torch.finfo(torch.float32).min)
        self.wide = nn.Buffer(torch.rand(6, dtype=torch.float64))

    def forward(self, x):
        count = x.size(0)
        made = [torch.arange(count)[:, None] / 2, torch.linspace(0, 1, 6), torch.ones(6), torch.eye(6)[0], self.wide]
        hidden = x.masked_fill(x > 0, -1e9) + self.lowest * 0
        chosen = torch.cond(x.sum() > 0, lambda y: y + torch.arange(6) / 4, lambda y: y.float() * 2, (x,))
        return [self.layer((x + part).to(x.dtype)) for part in made], hidden.softmax(1), self.layer(chosen), x.argmax(1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_cast_goes_into_the_file(save, dtype):
    model, narrow = Mixed(), getattr(torch, dtype)
    fix(save(exported(model, torch.randn(4, 6), **ANY_BATCH)), "--dtype", dtype)
    assert {weight.dtype for weight in stored_weights("fixed.pt2").values()} == {narrow}
    for x in [torch.randn(3, 6).to(narrow) + 1, torch.randn(3, 6).to(narrow) - 1]:
        x[:, 0] = -1
        for ours, theirs in zip(after_plain_move("fixed.pt2", x), tensor_leaves(model(x.float())), strict=True):
            assert ours.dtype == (narrow if theirs.is_floating_point() else torch.long)
            limit = 4 * torch.finfo(narrow).eps
            torch.testing.assert_close(ours.to(theirs.dtype), theirs, atol=limit, rtol=limit)
    assert run("fixed.pt2").inputs["x"]["dtype"] == dtype


def test_a_cast_decoder_still_tells_late_positions_apart():
    model = Attender().eval()
    fix(model.saved(context=5000), "--dtype", "float16", "--text", "abc")
    ids, rows = torch.randint(26, (1, 3)), torch.arange(3)
    arguments = [ids, torch.tensor(4097), rows]
    found_cache, cache = torch.zeros(1, 1, 4200, 32).half(), torch.zeros(1, 1, 4200, 32)
    with torch.no_grad():
        torch.export.load("fixed.pt2").module()(*arguments, [found_cache])
        model(*arguments, [cache])
    torch.testing.assert_close(found_cache.float(), cache, atol=0.01, rtol=0.01)
    assert len(ids_of(generate("fixed.pt2", "--text", "abc", "--max-new-tokens", 4))) == 4


def test_a_plain_fix_of_a_decoder_writes_the_same_text():
    model = Attender().eval()
    fix(model.saved(), "--text", "abc")
    assert ids_of(generate("fixed.pt2", "--text", "abc", "--max-new-tokens", 9, "--strict")) == model.greedy("abc", 9)


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.total = nn.Linear(6, 6), nn.Buffer(torch.zeros(6))

    def forward(self, x):
        return self.layer(x) + self.total.add_(x.sum(0) + torch.arange(6))


@pytest.mark.parametrize("decomposed", [False, True], ids=["as exported", "decomposed"])
def test_state_conditions_keys_and_extra_files_are_kept(decomposed):
    x = torch.randn(4, 6)
    program = exported(Counts(), x, decomposed=decomposed, dynamic_shapes=[{0: Dim("rows", max=8)}])
    torch.export.save(program, "model.pt2", extra_files={"notes/é.txt": "käse"})
    fix("model.pt2")
    extra_files = {"notes/é.txt": ""}
    original, fixed = torch.export.load("model.pt2"), torch.export.load("fixed.pt2", extra_files=extra_files)
    assert (extra_files, fixed.state_dict.keys()) == ({"notes/é.txt": "käse"}, original.state_dict.keys())
    original, fixed = original.module(), fixed.module().to(REAL_DEVICE)
    for _ in range(3):
        torch.testing.assert_close(fixed(x.to(REAL_DEVICE)), original(x), check_device=False)
    with pytest.raises((AssertionError, RuntimeError), match="8"):
        fixed(torch.randn(9, 6, device=REAL_DEVICE))
    assert "8" in run("fixed.pt2", "-i", "9x6", code=2).complaint


Pair = namedtuple("Pair", ["first", "second"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.FixedPair")


class Named(nn.Module):
    def forward(self, batch, *, gain: float = 2.0):
        return Pair(batch["b"] * gain + torch.ones(1), {"sum": batch["a"].sum()}), None


def test_nested_inputs_and_the_users_own_classes(save):
    batch = {"b": torch.randn(2), "a": torch.randn(3)}
    fix(save(torch.export.export(Named(), (batch,), {"gain": 3.0})))
    found, _ = torch.export.load("fixed.pt2").module()(batch, gain=3.0)
    assert isinstance(found, Pair)
    torch.testing.assert_close(found.first, batch["b"] * 3 + 1)


def overflows(x):
    y = x * 300
    y.add_(1)
    return y * y.pow(2).mean(1, keepdim=True).rsqrt()


def test_a_repair_in_float32_goes_into_the_file(save):
    x = torch.randn(4, 6)
    path = save(exported(overflows, x, **ANY_BATCH))
    fix(path, "--dtype", "float16", code=1)
    assert not Path("fixed.pt2").exists()
    fix(path, "--dtype", "float16", "--repair")
    torch.testing.assert_close(after_plain_move("fixed.pt2", x.half())[0].float(), overflows(x), atol=4e-3, rtol=4e-3)


def writes_through_a_view(x):
    y = x.clone()
    y[:, :3].t().cos_()
    return y.tanh()


@only_on_emulator
@pytest.mark.parametrize("flags", [["--repair"], ["--cpu-op", "cos", "--contiguous-op", "cos"]], ids=str)
def test_a_wrong_kernel_is_avoided_in_the_file(save, flags):
    x, fault = torch.randn(4, 6), "aten::cos=corrupt"
    path = save(exported(writes_through_a_view, x))
    fix(path, faults=fault, code=1)
    fix(path, *flags, faults=fault)
    torch.testing.assert_close(after_plain_move("fixed.pt2", x), [writes_through_a_view(x)])


def test_calls_that_were_folded_or_not_run_get_their_fallbacks(save):
    class Hidden(nn.Module):
        def __init__(self):
            super().__init__()
            self.volume = nn.Buffer(torch.randn(1, 4, 4, 4))

        def forward(self, x):
            pooled = nn.functional.adaptive_max_pool3d(self.volume, 1).sum() + self.volume.double().sum().float()
            return pooled + torch.cond(x.sum() > 0, lambda y: y.sum(0), lambda y: y.mode(0)[0], (x,))

    model = Hidden()
    fix(save(exported(model, torch.ones(4, 6))))
    x = -torch.ones(4, 6)
    assert_needs_no_repair("-i", save(x), "-o", "out.npz", "--float64", "cpu")
    assert_saved("out.npz", model(x))


def test_a_mask_of_the_lowest_number_is_made_safe(save):
    def attends(x):
        mask = torch.zeros(4, 4).masked_fill(x[:, :4] > 9, -torch.inf)
        mask = mask + torch.finfo(x.dtype).min * (torch.arange(4)[:, None] == 1)
        return nn.functional.scaled_dot_product_attention(*[x[None, None]] * 3, mask)

    x = torch.randn(4, 6)
    x[2, 1] = 10
    fix(save(exported(attends, x)))
    torch.testing.assert_close(after_plain_move("fixed.pt2", x), [attends(x)], atol=1e-4, rtol=1e-4)


def test_every_program_of_a_file_is_fixed():
    x = torch.randn(2, 64)
    layers = {"model": nn.Linear(64, 64), "other.one": nn.Linear(64, 96)}
    package_pt2("model.pt2", exported_programs={name: exported(layer, x) for name, layer in layers.items()})
    assert fix("model.pt2", "--quantize", "int8").report["quantization"]["weights_in_8_bits"] == 2
    for name, program in load_pt2("fixed.pt2").exported_programs.items():
        assert "weight_codes" in program.state_dict
        torch.testing.assert_close(program.module()(x), layers.pop(name)(x), atol=0.02, rtol=0)
    assert not layers


def test_a_file_from_a_gpu_then_loads_without_one(save):
    x = torch.randn(4, 6)
    program = exported(lambda x: x + torch.arange(6), x)
    fix(save(with_json_changed(program, ".json", lambda text: text.replace('"type": "cpu"', '"type": "mps"'))))
    torch.testing.assert_close(after_plain_move("fixed.pt2", x), [x + torch.arange(6)])


class Planted:
    def __reduce__(self):
        return os.mkdir, ("planted",)


def test_a_sample_is_not_unpickled(save):
    def plant(name, data):
        return pickle.dumps(Planted()) if name.endswith("sample_inputs/model.pt") else data

    fix(save(rewritten(exported(nn.Tanh(), torch.ones(2)), plant, torch.export.save)))
    assert Path("fixed.pt2").exists()
    assert not Path("planted").exists()


def test_a_failure_writes_nothing(save):
    Path("fixed.pt2").write_bytes(b"earlier")
    assert "ends in .pt" in fix(save(traced(nn.Tanh(), torch.ones(2))), code=2).complaint
    arguments = ["fix", save(exported(nn.Tanh(), torch.ones(2))), "-o", "fixed.pt2"]
    assert "MPSRUN_PYTHON" in mpsrun(*arguments, env={"MPSRUN_PYTHON": "absent"}, code=10).complaint
    assert "without a result" in mpsrun(*arguments, env={"MPSRUN_PYTHON": "true"}, code=10).complaint
    assert Path("fixed.pt2").read_bytes() == b"earlier"


def test_what_python_gets_from_the_file_decides(save):
    """This Python computes a wrong tanh."""
    Path("sitecustomize.py").write_text(
        "import torch\nown = torch.library.Library('aten', 'IMPL')\nown.impl('tanh', torch.sin, 'CPU')\n"
    )
    arguments = ["fix", save(exported(nn.Tanh(), torch.randn(9))), "-o", "fixed.pt2"]
    assert "on cpu output differs" in mpsrun(*arguments, env={"PYTHONPATH": str(Path.cwd())}, code=1).complaint
    assert not Path("fixed.pt2").exists()


@only_on_emulator
@pytest.mark.parametrize(
    ("model", "operator"),
    [
        (lambda x: torch.where(x.t() > 0, x.t(), x.t() * 2), "where"),
        (lambda x: torch.cat([x, x.bfloat16().float()]).sort(0, descending=True)[0], "sort"),
        (lambda x: x + torch.linspace(0, x.sum(), 6), "linspace"),
    ],
    ids=["strided", "two results", "a device"],
)
def test_a_repro_has_a_pt2_too(save, model, operator):
    diff(save(exported(model, torch.randn(4, 6))), "--repro", "bug", faults=f"aten::{operator}=corrupt", code=1)
    inputs = [torch.from_numpy(array) for array in np.load("bug/inputs.npz").values()]
    assert_saved("bug/expected.npz", after_plain_move("bug/model.pt2", *inputs))
    assert f"aten.{operator}" in torch.export.load("bug/model.pt2").graph_module.code


@only_on_emulator
def test_a_repro_without_python_says_what_it_lacks(save):
    environment = {"MPSRUN_EMULATOR_FAULTS": "aten::tanh=corrupt", "MPSRUN_PYTHON": "absent"}
    model = save(exported(nn.Tanh(), torch.randn(9)))
    result = mpsrun("diff", model, "-d", DEVICE, "--repro", "bug", env=environment, code=1)
    assert "model.pt2" in result.findings("output_not_saved")[0]["message"]
    assert {path.name for path in Path("bug").iterdir()} == {"model.pt", "inputs.npz", "expected.npz", "repro.py"}

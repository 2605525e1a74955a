"""An exported model takes the inputs that Python lets it take, and no others."""

import itertools
import re

import pytest
import torch
import torchscript
from batching import answers, batch, records, values_of
from building import exported, with_json_changed
from harness import DEVICE, ROOT, invoke, mpsrun, run
from torch import nn
from torch.export import Dim


class Two(nn.Module):
    def forward(self, x, y):
        return x.sum() + y.sum()


class Varargs(nn.Module):
    def forward(self, *tensors):
        return tensors[0] * 2 if tensors[0].size(0) % 2 == 0 and tensors[1].size(0) > 3 else tensors[1]


ROWS = Dim("rows", min=3, max=6)
EXPORTS = {
    "fixed": (Two, 4, 4, None),
    "range": (Two, 4, 4, [{0: ROWS}, None]),
    "from 2": (Two, 4, 4, [{0: Dim.DYNAMIC}, {0: Dim("other", min=2, max=5)}]),
    "equal": (Two, 4, 4, [{0: ROWS}, {0: ROWS}]),
    "derived": (Two, 4, 5, [{0: ROWS}, {0: ROWS + 1}]),
    "multiple": (Two, 6, 4, [{0: 2 * ROWS}, {0: Dim.AUTO}]),
    "two multiples": (Two, 6, 7, [{0: 2 * ROWS}, {0: 2 * ROWS + 1}]),
    "guards": (Varargs, 4, 5, [({0: Dim.AUTO}, {0: Dim.AUTO})]),
}


def accepts(module, *inputs):
    try:
        module(*inputs)
    except (AssertionError, RuntimeError, torch.jit.Error):
        return False
    return True


@pytest.mark.parametrize("name", EXPORTS)
def test_an_input_is_refused_where_python_refuses_it(save, name):
    model, first, second, shapes = EXPORTS[name]
    path = save(exported(model(), torch.ones(first), torch.ones(second), dynamic_shapes=shapes))
    module = torch.export.load(path).module()
    parameters = list(run(path).inputs)
    pairs = list(itertools.product(range(1, 15), repeat=2))

    lines = "".join(f'{{"inputs": {{"{parameters[0]}": "{a}", "{parameters[1]}": "{b}"}}}}\n' for a, b in pairs)
    results = batch(path, "-", input=lines, code=2).report["results"]
    accepted = [pair for pair, line in zip(pairs, results, strict=True) if "outputs" in line]
    wanted = [sizes for sizes in pairs if accepts(module, *map(torch.ones, sizes))]
    if name in ("multiple", "two multiples"):
        # Python lets some sizes through that are no such multiple, or outside its range.
        wanted = [(a, b) for a, b in wanted if a in (6, 8, 10, 12)]
    assert accepted == wanted
    assert {line["exit_code"] for line in results if "error" in line} == {2}

    mpsrun("fix", path, "-o", "fixed.pt")
    fixed = torchscript.load("fixed.pt")
    assert [sizes for sizes in pairs if accepts(fixed, *map(torch.ones, sizes))] == wanted


def test_a_fixed_file_refuses_another_dtype_key_or_integer(save):
    class Depends(nn.Module):
        def forward(self, batch, count):
            x = batch["x"] + len(batch) + batch["x"].element_size()
            return x + count if count % 3 == 1 else x

    x = torch.ones(2)
    mpsrun("fix", save(exported(Depends(), {"x": x}, 4, dynamic_shapes=[{"x": None}, Dim.DYNAMIC])), "-o", "fixed.pt")
    fixed = torchscript.load("fixed.pt")
    assert fixed({"x": x}, 7).tolist() == Depends()({"x": x}, 7).tolist()
    assert not accepts(fixed, {"x": x}, 8)
    assert not accepts(fixed, {"x": x.double()}, 7)
    assert not accepts(fixed, {"x": x, "y": x}, 7)


def test_the_error_names_the_dimension_and_the_remedy(save):
    path = save(exported(torch.sin, torch.ones(4, 3), dynamic_shapes=[{0: ROWS}]))
    result = run(path, "-i", "4x5", code=2)
    assert result.error["message"] == "dimension 1 of input x is 5, and the model was exported for 3 only"
    assert 'dynamic_shapes={"x": {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}}' in result.error["hint"]
    beyond = run(path, "-i", "7x3", code=2).complaint
    assert "exported for 3 to 6" in beyond
    assert "dynamic already" in beyond
    assert "exported for 2 dimensions" in run(path, "-i", "4", code=2).complaint
    assert "needs float32" in run(path, "-i", "4x3:int64", code=2).complaint
    assert "input_narrowed" in run(path, "-i", save(torch.ones(4, 3).double())).kinds


def test_a_guard_that_cannot_be_read_admits_only_the_example(save):
    program = exported(torch.sin, torch.ones(4), dynamic_shapes=[{0: Dim.AUTO}])
    path = save(
        with_json_changed(
            program,
            "model.json",
            lambda text: text.replace('"guards_code": []', '"guards_code": ["novel(L[\'x\'].size()[0])"]'),
        )
    )
    run(path, "-i", "4")
    assert "cannot tell" in run(path, "-i", "5", code=2).complaint
    mpsrun("fix", path, "-o", "fixed.pt")
    assert [accepts(torchscript.load("fixed.pt"), torch.ones(size)) for size in (4, 5)] == [True, False]


def test_inspect_shows_the_ranges(save):
    path = save(
        exported(Two(), torch.ones(4, 2, 3), torch.ones(5), dynamic_shapes=[{0: ROWS, 1: Dim.AUTO}, {0: ROWS + 1}])
    )
    assert mpsrun("inspect", path).report["inspection"]["accepts"] == [
        {"name": "x", "dtype": "float32", "sizes": [{"min": 3, "max": 6}, {}, {"min": 3, "max": 3}]},
        {"name": "y", "dtype": "float32", "sizes": [{"equals": "x.shape[0] + 1"}]},
    ]
    assert "x  float32 [3..6, any, 3]" in invoke("inspect", path).stdout


@pytest.mark.parametrize(
    ("rows", "warning"), [(None, "items run one at a time"), (Dim("rows", max=3), "groups have 3 items")]
)
def test_groups_stay_within_the_range(save, rows, warning):
    path = save(exported(lambda x: x * 2, torch.ones(2 if rows else 1, 1), dynamic_shapes=[{0: rows}]))
    result = batch(path, records([[[float(i)]] for i in range(20)]), "--batch-size", 8)
    assert values_of(result.report["results"]) == [[[2 * i]] for i in range(20)]
    assert result.findings("group_limited")[0]["message"].startswith(warning)


def test_chunks_have_the_exported_length(save):
    path, items = save(exported(torch.sum, torch.ones(2))), records([[1.0, 2, 3, 4, 5]])
    assert answers(path, items, "--chunk", 2) == [[3, 7, 5]]
    assert answers(path, items, "--chunk", 3, code=2) == [2]


def test_bench_times_the_sizes_within_the_range(save):
    path = save(exported(torch.sin, torch.ones(4, 3), dynamic_shapes=[{0: ROWS}]))
    result = mpsrun("bench", path, "-d", DEVICE, "--batch-sizes", "3,7", "--iterations", 2, code=2)
    assert {case["batch_size"]: "error" in case for case in result.report["bench"]["cases"]} == {3: False, 7: True}


def test_a_fixed_file_refuses_sizes_outside_the_range(save):
    mpsrun(
        "fix", save(exported(lambda x: x * x.size(1), torch.ones(4, 3), dynamic_shapes=[{0: ROWS}])), "-o", "fixed.pt"
    )
    fixed = torchscript.load("fixed.pt")
    assert fixed(torch.ones(6, 3)).sum() == 54
    for shape in [(7, 3), (4, 2), (4,)]:
        with pytest.raises(torch.jit.Error, match="outside what the model was exported for"):
            fixed(torch.ones(shape))


class Sum(torch.nn.Module):
    def forward(self, x, y):
        return x + y


def test_sizes_that_are_tied_must_agree(save):
    path = save(exported(Sum(), torch.ones(4), torch.ones(4), dynamic_shapes=[{0: ROWS}] * 2))
    error = run(path, "-i", "4", "-i", "5", code=2).error
    assert "exported for x.shape[0], which is 4" in error["message"]
    assert "Give inputs in which they agree" in error["hint"]


class Nested(nn.Module):
    def forward(self, photo, state, options, scale):
        return photo.sum() + state[0].sum() + state[1].sum() * scale + options["mask"].sum()


class Varargs(nn.Module):
    def forward(self, *args):
        return args[0].sum() + args[1].sum()


def nested_inputs(rows, side):
    return torch.ones(rows, 3, side, side + 1), [torch.ones(2), torch.ones(side)], {"mask": torch.ones(side)}, 2.0


@pytest.mark.parametrize(
    ("model", "inputs_of", "flags"),
    [
        (Nested, nested_inputs, ["3x3x9x10", '["2", "9"]', '{"mask": "9"}']),
        (Varargs, lambda rows, side: (torch.ones(rows, side), torch.ones(side, 2)), ["3x9", "9x2"]),
    ],
)
def test_the_hint_is_one_whole_dynamic_shapes_that_takes_the_input(save, model, inputs_of, flags):
    flags = [word for flag in flags for word in ("-i", flag)]
    hint = run(save(exported(model(), *inputs_of(2, 4))), *flags, code=2).error["hint"]
    shapes = eval(hint.partition("dynamic_shapes=")[2].partition(", from")[0])
    program = exported(model(), *inputs_of(2, 4), dynamic_shapes=shapes)
    assert program.module()(*inputs_of(3, 9)) == model()(*inputs_of(3, 9))
    assert run(save(program), *flags).status == "match"


def test_the_readmes_export_takes_a_photo_of_another_size():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(code, {"torch": torch, "model": nn.Conv2d(3, 2, 3)})
    assert run("model.pt2", "-i", "1x3x75x101").outputs["output"]["shape"] == [1, 2, 73, 99]

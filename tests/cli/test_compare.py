"""`mpsrun compare`, against what Python computes for the two models."""

import copy
from pathlib import Path

import pytest
import torch
from batching import calls_of_plans, folder_of
from building import exported, traced
from harness import DEVICE, invoke, mpsrun
from torch import nn
from torch.nn import functional


def compare(*arguments, device=DEVICE, **options):
    return mpsrun("compare", *arguments, "-d", device, "--iterations", 2, "--warmup", 0, **options)


@pytest.fixture
def pair(save):
    first = nn.Linear(4, 3)
    second = copy.deepcopy(first)
    second.bias.data[0] += 0.2
    second.weight.data[1] *= 1.3
    return first, second, [save(traced(first, torch.ones(1, 4))), save(exported(second, torch.ones(1, 4)))]


def test_the_figures_are_pythons(pair):
    first, second, files = pair
    items = torch.randn(40, 1, 4)
    with torch.no_grad():
        a, b = first(items)[:, 0], second(items)[:, 0]
    report = compare(*files, folder_of(items), device="cpu").report["compare"]
    (output,) = report["outputs"]
    errors = (a - b).abs().amax(1)
    assert output["max_abs_error"] == pytest.approx(errors.max().item(), 1e-4)
    assert output["worst_item"] == f"items/{errors.argmax():04}.npy"
    assert output["min_cosine"] == pytest.approx(functional.cosine_similarity(a, b).min().item(), 1e-4)
    assert 1 > output["top_agreement"] == pytest.approx((a.argmax(1) == b.argmax(1)).float().mean().item())
    assert [model["file_bytes"] for model in report["models"]] == [Path(file).stat().st_size for file in files]
    assert report["speedup"]["low"] <= report["speedup"]["value"]


@pytest.mark.parametrize(
    ("flag", "passes", "fails"), [("--max-error", 9, 0.1), ("--min-cosine", 0, 1), ("--min-agreement", 0.1, 1)]
)
def test_thresholds_set_the_exit_code(pair, flag, passes, fails):
    arguments = [*pair[2], folder_of(torch.randn(40, 1, 4).add(torch.tensor([0, 0, 0, 0.1])))]
    assert compare(*arguments, flag, passes).code == 0
    assert flag in compare(*arguments, flag, fails, code=1).complaint


def test_files_with_other_samples_and_dtypes_get_the_same_inputs(save):
    model = nn.Linear(4, 3)
    files = [
        save(exported(model, torch.randn(2, 4))),
        save(exported(copy.deepcopy(model).half(), torch.randn(2, 4).half())),
    ]
    assert 0 < compare(*files).report["compare"]["outputs"][0]["max_abs_error"] < 0.01


def test_one_model_under_two_sets_of_flags(pair):
    file = pair[2][0]
    assert compare(file, file, "--max-error", 0).report["compare"]["outputs"][0]["min_cosine"] == 1
    assert "--max-error" in compare(file, file, "--flags-b", "--dtype bfloat16", "--max-error", 0, code=1).complaint
    assert "--bogus" in compare(file, file, "--flags-b=--bogus", code=2).complaint
    text = invoke("compare", file, file, "-d", "mps-emulated", "--flags-a", "--dtype float16").stdout
    assert f"A  {file} --dtype float16" in text
    assert "not timed" in text


def test_nan_agrees_only_with_nan(save):
    root, plain = (save(traced(body, torch.ones(1, 2))) for body in (lambda x: x.sqrt(), lambda x: x.abs().sqrt()))
    compare(root, root, "-i", "[[4,-1]]", "--max-error", 0)
    result = compare(root, plain, "-i", "[[4,-1]]", "--min-cosine", 0.5, code=1)
    assert result.report["compare"]["outputs"][0]["max_abs_error"] == "Infinity"


def test_a_bad_item_fails_the_command_and_the_rest_are_compared(pair):
    Path(folder_of(torch.randn(3, 1, 4)), "0001.npy").write_bytes(b"\x93NUMPY")
    result = compare(*pair[2], "items", code=2)
    assert (result.report["batch"]["failed"], result.report["compare"]["outputs"][0]["rows"]) == (1, 2)


def test_outputs_that_cannot_be_paired(save):
    one, two, wide = (
        save(traced(body, torch.ones(1, 2)))
        for body in (lambda x: x + 1, lambda x: (x + 1, x), lambda x: x.repeat(1, 2))
    )
    assert "--ignore-output" in compare(one, two, code=2).complaint
    compare(one, two, "--ignore-output", "1", "--max-error", 0)
    assert "1x4 in the second" in compare(one, wide, code=1).complaint


def test_the_outputs_are_those_of_the_plan_that_is_timed(save):
    """The emulator's softmax drifts a little, and only the general graph calls it."""
    model = save(traced(lambda x: (x @ x.mT / 2).softmax(-1) @ x, torch.ones(1, 2, 6, 4)))
    options = {"device": "mps-emulated", "env": {"MPSRUN_EMULATOR_FAULTS": "aten::_softmax=drift"}}
    assert calls_of_plans(compare(model, model, "--max-error", 0, **options)) == (2, 0)
    compare(model, model, "--flags-b", "--optimize off", "--max-error", 1e-6, code=1, **options)


@pytest.mark.parametrize("side", ["--flags-a", "--flags-b"])
def test_neither_side_gets_what_the_other_has_clamped(save, side):
    model = save(traced(lambda x: x / 4, torch.ones(1, 2)))
    result = compare(model, model, folder_of(torch.tensor([[[4e5, 1]]])), side, "--dtype float16")
    assert result.report["compare"]["outputs"][0]["max_abs_error"] == (4e5 - 65504) / 4


def test_the_second_gets_no_value_that_the_first_has_rounded(save):
    narrow, wide = (
        save(exported(lambda x: x.float() - 1000, torch.ones(1, 2, dtype=dtype))) for dtype in (torch.half, torch.float)
    )
    for pair in [(narrow, wide), (wide, narrow)]:
        result = compare(*pair, folder_of(torch.tensor([[[1000.125, 1]]])))
        assert result.report["compare"]["outputs"][0]["max_abs_error"] == 0.125


def test_a_threshold_that_cannot_fail_is_refused(save):
    rising, falling = (save(traced(lambda x, k=k: (x.sum(1) * k).sigmoid(), torch.ones(1, 2))) for k in (1, -1))
    items = folder_of(torch.randn(5, 1, 2))
    assert "one number" in compare(rising, falling, items, "--min-cosine", 0.99, code=2).complaint
    assert "cannot fail" in compare(rising, falling, items, "--min-agreement", 0, code=2).complaint
    with_vector = [save(traced(lambda x, k=k: (x, (x.sum(1) * k).sigmoid()), torch.ones(1, 2))) for k in (1, -1)]
    assert "output.1" in compare(*with_vector, items, "--min-cosine", 0.99, code=2).complaint
    compare(*with_vector, items, "--min-cosine", 0.99, "--max-error", 1)


def test_a_mask_does_not_decide_the_cosine(save):
    mask = torch.tensor([0, 0, -1e9, -2e9])
    first, second = (save(traced(lambda x, k=k: x * k + mask, torch.ones(1, 4))) for k in (1, -1))
    compare(first, second, "-i", "[[1,2,0,0]]", "--min-cosine", 0.9, code=1)


def test_large_integers_are_told_apart(save):
    first, second = (save(traced(lambda x, k=k: x.long() + (2**61 + k), torch.ones(2))) for k in (0, 3))
    assert compare(first, second).report["compare"]["outputs"][0]["max_abs_error"] == 3


def test_an_output_that_no_threshold_judges_is_named(save):
    models = [save(traced(lambda x, k=k: (x, x[:, :1] * k), torch.ones(4, 6))) for k in (1, -1)]
    assert "output.1" in compare(*models, "--min-agreement", 1).findings("not_judged")[0]["message"]


def test_an_error_of_1_cannot_fail_for_booleans(save):
    models = [save(traced(lambda x, k=k: x * k > 0, torch.ones(4, 6))) for k in (1, -1)]
    assert "cannot fail" in compare(*models, "--max-error", 1, code=2).complaint
    compare(*models, "--max-error", 0.5, code=1)


def test_labels_count_as_classes(save):
    models = [save(traced(lambda x, k=k: (x, (x * k).argmax(1)), torch.ones(4, 6))) for k in (1, -1)]
    assert "output.1" in compare(*models, "--min-agreement", 0.9, code=1).complaint


def test_one_row_does_not_hide_behind_the_others(save):
    signs = torch.ones(500, 1).index_fill(0, torch.tensor(7), -1)
    models = [save(traced(body, torch.ones(500, 8))) for body in (lambda x: x * 1, lambda x: x * signs)]
    assert compare(*models).report["compare"]["outputs"][0]["min_cosine"] == pytest.approx(-1)

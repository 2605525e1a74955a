"""The comparison catches a wrong device, and excuses only rounding, ties and randomness."""

from functools import partial

import numpy as np
import pytest
import torch
from awkward_models import Structured, linear
from building import scripted, traced
from harness import assert_saved, line_of, run, torchvision_operators
from torch.nn import functional

emulate = partial(run, device="mps-emulated")
WRONG_TANH = "aten::tanh=corrupt"


def two_outputs(x):
    return {"fine": x.exp(), "spoilt": x.tanh()}


def test_a_wrong_kernel_is_a_mismatch_with_the_tolerance_that_would_pass(save):
    model = save(traced(two_outputs, torch.ones(4, 4)))
    result = emulate(model, faults=WRONG_TANH, code=1)
    fine, spoilt = result.report["comparison"]["outputs"]
    assert (result.status, fine["status"], spoilt["status"]) == ("mismatch", "match", "mismatch")
    assert f"--atol output.spoilt={spoilt['passing_atol']}" in result.error["hint"]

    for flags, code in [
        (["--atol", f"output.spoilt={spoilt['passing_atol']}"], 0),
        (["--atol", f"spoilt={spoilt['passing_atol'] * 0.8}"], 1),
        (["--atol", "fine=100"], 1),
        (["--atol", "100"], 0),
        (["--rtol", "1e9"], 0),
        (["--ignore-output", "spoilt"], 0),
        (["--ignore-output", "spilt"], 2),
    ]:
        emulate(model, *flags, faults=WRONG_TANH, code=code)


def test_the_tolerance_follows_the_outputs_scale(save):
    for scale in (1e-9, 1e9):
        model = save(traced(lambda x, scale=scale: x.tanh() * scale, torch.ones(50)))
        assert emulate(model, faults="aten::tanh=drift").status == "match"
        assert emulate(model, faults=WRONG_TANH, code=1).status == "mismatch"


def test_the_tolerance_follows_what_each_output_is_computed_from(save):
    def mixed(x):
        written = x.cos()
        written[0] = x[0].to(torch.bfloat16)
        return {"full": x.sin(), "half": x.half(), "widened": x.half().float() + 1, "written": written}

    outputs = emulate(save(scripted(mixed)), "-i", "4x4").report["comparison"]["outputs"]
    epsilons = [torch.finfo(dtype).eps for dtype in (torch.float32, torch.float16, torch.float16, torch.bfloat16)]
    assert [output["rtol"] for output in outputs] == pytest.approx(np.sqrt(epsilons), 0.02)


def test_nan_on_one_side_is_a_mismatch_and_on_both_a_warning(save):
    model = save(traced(lambda x: x.tanh().log(), torch.ones(8)))
    assert "NaN" in emulate(model, "-i", "8:ones", "--atol", "1e9", faults="aten::tanh=nan", code=1).error["message"]
    result = run(model, "-i", "[-1, 0]")
    assert "nan_output" in result.kinds
    assert result.outputs["output"]["preview"] == ["NaN", "-Infinity"]


def best_label(x):
    best = x.tanh().argmax(1)
    return best, torch.arange(10, 16)[best]


def top_three(x):
    return x.tanh().topk(3)


@pytest.mark.parametrize("function", [best_label, top_three, lambda x: x.tanh().argsort(descending=True)])
def test_indices_of_tied_scores_are_a_warning(save, function):
    result = emulate(save(traced(function, torch.ones(2, 6))), "-i", "2x6:ones", faults="aten::tanh=drift")
    assert result.status == "match"
    assert result.findings("tie")[0]["severity"] == "warning"


def test_ties_in_nms_are_a_warning(save):
    import torchvision

    boxes = torch.tensor([[1.0, 1, 9, 9], [1, 1, 9, 10], [1, 1, 10, 9]])
    model = save(traced(lambda x: x[torchvision.ops.nms(x, x[:, 0].tanh(), 0.5)], boxes))
    library = torchvision_operators()
    result = emulate(model, "-i", save(boxes), "--load-library", library, faults="aten::tanh=drift")
    assert result.findings("tie")[0]["op"] == "torchvision::nms"


def test_a_wrong_index_is_no_tie(save):
    model = save(traced(best_label, torch.ones(2, 6)))
    assert "tie" not in emulate(model, faults="aten::argmax=corrupt", code=1).kinds
    tie = emulate(model, "-i", "2x6:ones", faults="aten::tanh=drift").findings("tie")[0]
    assert tie["where"] == line_of(best_label, "argmax")


def test_a_model_that_differs_by_its_own_branch_is_told_so(save):
    def by_device(x):
        return x if x.device.type == "cpu" else -x

    assert "asks_device" in emulate(save(scripted(by_device)), "-i", "3", code=1).kinds


def test_a_random_models_other_outputs_are_compared_as_they_are(save):
    model = save(traced(lambda x: (functional.dropout(x, 0.5, training=True), x.tanh()), torch.ones(40)))
    leaves = run(model).report["comparison"]["outputs"]
    assert [(leaf["status"], "message" in leaf) for leaf in leaves] == [("match", True), ("match", False)]
    assert emulate(model, faults=WRONG_TANH, code=1).status == "mismatch"


def test_random_numbers_that_change_nothing_leave_a_match(save):
    assert run(save(traced(lambda x: x + (torch.rand(1) > 2), torch.ones(4)))).status == "match"


def test_what_o_writes_expect_reads(save):
    model, x = scripted(Structured()), torch.randn(3, 6)
    arguments = [save(model), "-i", save(x)]
    result = run(*arguments, "-o", "out.npz")
    assert list(np.load("out.npz")) == ["output.0.0", "output.0.1", "output.1.top", "output.1.sum"]
    assert "output.2, output.3" in result.findings("output_not_saved")[0]["message"]
    assert_saved("out.npz", model(x))
    assert run(*arguments, "--expect", "out.npz", "--once").status == "match"
    assert (
        run(*arguments, "-i", "power=3", "--expect", "out.npz", code=1)
        .error["message"]
        .startswith("output.0.0 does not match out.npz")
    )


def test_expect_takes_arrays_by_name_or_in_order(save):
    x = torch.randn(4, 4)
    arguments = [save(traced(two_outputs, x)), "-i", save(x), "--once", "--expect", "e.npz"]
    fine, spoilt = x.exp().double().numpy(), x.tanh().numpy()
    np.savez("e.npz", spoilt=spoilt, fine=fine)
    assert run(*arguments).status == "match"
    np.savez("e.npz", fine, spoilt)
    assert run(*arguments).status == "match"
    np.savez("e.npz", fine)
    assert "should not be there" in run(*arguments, code=1).error["message"]
    np.savez("e.npz", fine, spoilt[0])
    assert "is float32 4x4, not float32 4" in run(*arguments, code=1).error["message"]


def test_bfloat16_is_saved_widened(save):
    arguments = [save(linear()), "--dtype", "bfloat16"]
    assert "output_widened" in run(*arguments, "-o", "out.npy").kinds
    assert np.load("out.npy").dtype == np.float32
    assert run(*arguments, "--expect", "out.npy", "--once", "--atol", 0, "--rtol", 0).status == "match"


def test_outputs_that_cannot_be_saved(save, tmp_path):
    model = save(traced(two_outputs, torch.ones(4)))
    assert "out.npz" in run(model, "-o", "out.npy", code=2).error["hint"]
    assert ".npz" in run(model, "-o", "out.bin", code=2).error["hint"]
    assert "No such file" in run(model, "-o", "absent/out.npz", code=9).error["message"]
    assert [path.name for path in tmp_path.iterdir()] == [model]


def test_once_skips_the_comparison(save):
    result = run(save(linear()), "--once")
    assert result.status == "skipped"
    assert "cpu" not in result.report["timings"]


def test_a_tuple_with_an_undefined_tensor(save):
    def attends(x):
        weight, bias = torch.ones(12, 4, device=x.device), torch.zeros(12, device=x.device)
        return torch._native_multi_head_attention(x, x, x, 4, 2, weight, bias, weight[:4], bias[:4], None, False)

    result = run(save(scripted(attends)), "-i", "1x3x4", device="cpu")
    assert (result.status, result.outputs["output.1"]["type"]) == ("match", "None")

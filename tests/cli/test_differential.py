"""Each item of a batch gets Python's result for that item alone, with plans and in groups, on random programs."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import torchscript
from batching import as_array, batch, calls_of_plans, folder_of, record
from harness import DEVICE
from random_programs import RandomProgram, odd_items, ordinary_items
from random_stateful_programs import ITEM_SHAPE, RandomStatefulProgram
from torch._export.verifier import SpecViolationError

PROGRAMS = int(os.environ.get("MPSRUN_TEST_PROGRAMS", "80"))
WRITES_THROUGH_HIDDEN_ALIASES = [375, 810]
CALLS_BEFORE_PLAN = 100
ORDINARY_ITEMS = 6
TOLERANCE = 1e-3


@pytest.fixture(autouse=True)
def _without_tf32():
    """While tracing too, since a trace keeps the setting."""
    with torch.backends.cudnn.flags(True, allow_tf32=False):
        yield


def python_outputs(model, item):
    with torch.no_grad(), torch.jit.optimized_execution(False):
        return [torch.as_tensor(output).cpu().double().numpy() for output in model(item.clone())]


def agree(found, wanted):
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return found.shape == wanted.shape and np.allclose(found, wanted, TOLERANCE, 1e-5 * max(scale, 1), equal_nan=True)


def load(path):
    return torch.export.load(path).module() if path.endswith(".pt2") else torchscript.load(path)


def nudged(tensor):
    return tensor * (1 + 1e-6 * torch.randn_like(tensor))


def stable_outputs(path, items, copies):
    """Python's outputs for each item. None stands for one that rounding decides, as a nudge to the weights shows,
    or the other kernels that Python itself takes for some copies of the item."""
    try:
        outputs = [python_outputs(load(path), item) for item in items]
    except RuntimeError as error:
        assert "Expected Tensor but got None" in str(error)
        pytest.skip("libtorch's interpreter loses a value in some nested loops, so Python cannot run this program")
    except SpecViolationError:
        pytest.skip("some versions of PyTorch cannot load their own export of nested no_grad blocks")
    for _ in range(4):
        model = load(path)
        for weight in model.parameters():
            weight.data.copy_(nudged(weight.data))
        for known, item in zip(outputs, items, strict=True):
            for i, other in enumerate(python_outputs(model, nudged(item))):
                known[i] = known[i] if known[i] is not None and agree(other, known[i]) else None
    for known, item in zip(outputs, items, strict=True) if copies > 1 else []:
        for i, together in enumerate(python_outputs(load(path), torch.cat([item] * copies))):
            is_stable = known[i] is not None and agree(together, np.concatenate([known[i]] * copies))
            known[i] = known[i] if is_stable else None
    return outputs


def without_nan_from_overflow(outputs, item):
    """Where a square overflows, PyTorch's layer norm gives NaN or 0 by the value's position. MLX's gives 0."""
    overflows = item.isfinite().all() and item.square().isinf().any()
    return [None if overflows and output is not None and np.isnan(output).any() else output for output in outputs]


def differs_on_the_cpu(path, item, outputs):
    """As where a square overflows. mpsrun may find time to check such an item, and then rightly fails it."""
    pairs = zip(python_outputs(load(path), item), outputs, strict=True)
    return any(wanted is not None and not agree(on_cpu, wanted) for on_cpu, wanted in pairs)


def order_of_items(rng, odd_count, group_size):
    """Each odd item comes before the plan is made, and after it."""
    odd = range(ORDINARY_ITEMS, ORDINARY_ITEMS + odd_count)

    def part(calls):
        order = [*odd, *rng.choices(range(ORDINARY_ITEMS), k=calls * group_size - odd_count)]
        return rng.sample(order, len(order))

    return [0, 1, 2, *part(CALLS_BEFORE_PLAN + 5), *part(60)]


@pytest.mark.parametrize("seed", sorted({*range(PROGRAMS), *WRITES_THROUGH_HIDDEN_ALIASES}))
def test_each_item_gets_pythons_result(save, seed):
    program = RandomProgram(seed)
    assert_pythons_results(save, program, program.torchscript)


# The others have branches on values, or on the batch size, which do not export.
@pytest.mark.parametrize("seed", [seed for seed in range(PROGRAMS // 2) if RandomProgram(seed).keeps_items_apart])
def test_each_item_of_an_export_gets_pythons_result(save, seed):
    program = RandomProgram(seed)
    assert_pythons_results(save, program, program.exported)


@pytest.mark.parametrize("seed", range(PROGRAMS // 2))
def test_each_item_gets_pythons_result_from_mlx(save, seed):
    program = RandomProgram(seed)
    assert_pythons_results(save, program, program.torchscript, [DEVICE], "mlx")


@pytest.mark.parametrize("engine", ["libtorch", "mlx"])
@pytest.mark.parametrize("seed", range(PROGRAMS * 3 // 10))
def test_a_carried_state_goes_as_in_python(save, seed, engine):
    program = RandomStatefulProgram(seed)
    print(program.source)
    file, model = save(program.saved_model()), program.python_model()
    items = list(torch.randn(CALLS_BEFORE_PLAN + 25, *ITEM_SHAPE))
    for position in [50, CALLS_BEFORE_PLAN + 10]:
        items[position][0, 0, 0, 0] = -10
    flags = ["--carry-state", "--check-every", 10**6, "--engine", engine]
    result = batch(file, folder_of(items), *flags, env={"NVIDIA_TF32_OVERRIDE": "0"})

    for line, item in zip(result.report["results"], items, strict=True):
        for output, wanted in zip(line["outputs"], python_outputs(model, item), strict=True):
            assert agree(as_array(output), wanted), (line["id"], output["name"], as_array(output), wanted)
    assert [candidate for candidate in result.report["optimization"]["candidates"] if "dropped" in candidate] == []
    served, refused = calls_of_plans(result)
    assert (served + refused, refused <= 1) == (25, True)


def assert_pythons_results(save, program, convert, devices=(DEVICE, "cpu"), engine="libtorch"):
    print(program.source)
    rng, model = random.Random(program.seed), save(convert())
    items = ordinary_items(ORDINARY_ITEMS) + odd_items()
    files = [save(item) for item in items]

    group_sizes = rng.sample([1, rng.choice([2, 3, 4])], 2)
    for device, group_size in zip(devices, group_sizes, strict=False):
        # Kernels overflow in their own ways, so Python runs on the same ones.
        kernels = "cpu" if device == "mps-emulated" else device
        expected = stable_outputs(
            model if kernels == "cpu" else save(convert(kernels)),
            [item.to(kernels) for item in items],
            group_size if program.keeps_items_apart and kernels != "cpu" else 1,
        )
        if engine == "mlx":
            expected = list(map(without_nan_from_overflow, expected, items))
        assert np.mean([output is not None for outputs in expected for output in outputs]) > 0.5
        order = order_of_items(rng, len(items) - ORDINARY_ITEMS, group_size)
        if kernels != "cpu":
            apart = {i for i in set(order) if differs_on_the_cpu(model, items[i], expected[i])}
            order = [0 if i in apart and i >= ORDINARY_ITEMS else i for i in order]
        Path("items.jsonl").write_text("".join(record(i, x=files[i]) for i in order))
        # mpsrun's own checks would hide a wrong plan or group, by ending it.
        flags = ["--batch-size", group_size, "--check-every", 10**6, "--float64", "cpu", "--engine", engine]
        result = batch(model, "items.jsonl", *flags, device=device, env={"NVIDIA_TF32_OVERRIDE": "0"})

        assert [line["id"] for line in result.report["results"]] == order
        for position, line in enumerate(result.report["results"]):
            for output, wanted in zip(line["outputs"], expected[line["id"]], strict=True):
                found = as_array(output)
                assert wanted is None or agree(found, wanted), (device, group_size, position, line["id"], found, wanted)

        plan = result.report["optimization"]
        assert plan["steps"][0] == "fixed shapes"
        # If the call that makes the plan has an odd item, the guards rightly keep fused kernels out.
        reasons = [candidate["dropped"] for candidate in plan["candidates"] if "dropped" in candidate]
        assert [reason for reason in reasons if "a fused kernel would meet" not in reason] == []
        assert calls_of_plans(result)[0] > 0
        if program.keeps_items_apart:
            assert [f for f in result.findings("group_rejected") if "writes to memory" not in f["message"]] == []

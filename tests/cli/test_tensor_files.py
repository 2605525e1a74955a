"""Tensors in and out, in each format, against the programs that own the format."""

import json
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from building import rewritten, scripted, traced
from harness import run
from torch import Tensor


def subtract(a: Tensor, b: Tensor):
    return a - b


def nested(pairs: dict[str, list[Tensor]], count: int):
    return pairs["left"][1] * count


def awkward(x):
    special = torch.tensor([float("nan"), float("inf"), -float("inf"), 1e-7])
    return (
        {"half": x.to(torch.bfloat16), "special": special, "empty": x[:0], "large": torch.tensor(4611686018427387905)},
        "=é\n",
        0.5,
    )


def table(x):
    return x * 0.1, x.argmax(1), x > 0


A, B = torch.arange(6.0).reshape(2, 3), torch.ones(2, 3)


def outputs_for(model, *inputs):
    run(model, *(word for value in inputs for word in ("-i", value)), "-o", "out.pt", "--once", device="cpu")
    return torch.load("out.pt", weights_only=True)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize(
    "content",
    [
        [A, B],
        (A, B),
        {"b": B, "a": A},
        OrderedDict(b=torch.nn.Parameter(B), a=A.t().contiguous().t()),
        [A, B[:1].expand(2, 3)],
    ],
    ids=["list", "tuple", "dict", "state dict", "view"],
)
def test_torch_save_is_read(save, content, protocol):
    torch.save(content, "data.bin", pickle_protocol=protocol)
    assert outputs_for(save(scripted(subtract)), "data.bin").equal(A - B)


def test_tensors_saved_on_a_gpu_and_nested_containers_are_read(save):
    torch.save({"pairs": {"left": [B, A]}, "count": 3}, "data.pt")
    assert outputs_for(save(scripted(nested)), "data.pt").equal(A * 3)

    def on_gpu(_, data):
        return data.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")

    assert outputs_for(save(traced(torch.neg, A)), save(rewritten(A, on_gpu, torch.save))).equal(-A)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (np.ones(3), {}, "only Python can load"),
        (torch.nn.Linear(2, 2), {}, "only Python can load"),
        (A.to_sparse(), {}, "only Python can load"),
        (A, {"_use_new_zipfile_serialization": False}, "before PyTorch 1.6"),
    ],
)
def test_a_pickle_that_is_not_data_is_refused(save, content, options, cause):
    torch.save(content, "data.pt", **options)
    assert cause in run(save(traced(torch.neg, A)), "-i", "data.pt", code=2).complaint


def test_safetensors_are_bound_by_name(save):
    safetensors.torch.save_file({"b": B.bfloat16(), "a": A}, "data", metadata={"by": "test"})
    model = save(scripted(subtract))
    assert outputs_for(model, "data").equal(A - B)
    assert "cut short" in run(model, "-i", save(Path("data").read_bytes()[:-3]), code=2).complaint


@pytest.mark.parametrize("name", ["out.npz", "out.safetensors", "out.pt", "out.json"])
def test_whatever_is_written_is_read_back_by_expect(save, name):
    model = save(scripted(awkward))
    written = run(model, "-i", "2x3", "-o", name)
    assert ("output_widened" in written.kinds) == name.endswith(".npz")
    assert ("output_not_saved" in written.kinds) == name.endswith((".npz", ".safetensors"))
    exactly = ["--expect", name, "--atol", 0, "--rtol", 0, "--once"]
    assert run(model, "-i", "2x3", *exactly).status == "match"
    assert "output.0.half" in run(model, "-i", "2x3", "--seed", 1, *exactly, code=1).complaint


def test_other_programs_read_the_outputs(save):
    model, wanted = save(scripted(awkward)), awkward(A)[0]
    for name in ["out.safetensors", "out.pt", "out.json"]:
        run(model, "-i", save(A), "-o", name)
    pickled = torch.load("out.pt", weights_only=True)
    for loaded in [safetensors.torch.load_file("out.safetensors"), pickled]:
        for key, tensor in wanted.items():
            torch.testing.assert_close(loaded[f"output.0.{key}"], tensor, rtol=0, atol=0, equal_nan=True)
    assert (pickled["output.1"], pickled["output.2"]) == ("=é\n", 0.5)
    half, special, empty, large, text, _ = json.loads(Path("out.json").read_text())["outputs"]
    assert (half["dtype"], half["values"], empty["shape"]) == ("bfloat16", A.tolist(), [0, 3])
    assert special["values"] == ["NaN", "Infinity", "-Infinity", 1e-7]
    assert (large["values"], text["value"]) == (2**62 + 1, "=é\n")


def test_outputs_with_equal_rows_make_a_csv_table(save):
    model, x = save(scripted(table)), save(torch.tensor([[10.0, -20.0], [float("-inf"), 5.0]]))
    run(model, "-i", x, "-o", "out.csv")
    assert Path("out.csv").read_text().splitlines() == [
        "output.0[0],output.0[1],output.1,output.2[0],output.2[1]",
        "1.0,-2.0,0,true,false",
        "-Infinity,0.5,1,false,true",
    ]
    assert run(model, "-i", x, "--expect", "out.csv").status == "match"
    run(model, "-i", "2x2", "--expect", "out.csv", code=1)
    assert "make no table" in run(save(scripted(awkward)), "-i", "2x3", "-o", "no.csv", code=2).complaint
    assert not Path("no.csv").exists()


@pytest.mark.parametrize("shape", ["[1e99]", "[1.5]", "[-1]", "1"])
def test_saved_outputs_with_an_impossible_shape(save, shape):
    text = f'{{"schema": 1, "outputs": [{{"name": "a", "shape": {shape}, "dtype": "float32", "values": [1]}}]}}'
    assert (
        "no valid shape" in run(save(traced(torch.clone, torch.ones(1))), "-i", save(text.encode()), code=2).complaint
    )

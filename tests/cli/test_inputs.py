"""-i is read by the parameter's type, and what it leaves out comes from the file."""

import enum
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.utils.bundled_inputs
import torchscript
from awkward_models import Normalizer
from building import scripted, traced
from harness import assert_saved, run
from torch import Tensor, nn


def echo(x: Tensor):
    return x


@pytest.fixture
def echoed(save):
    """What the model receives for a VALUE."""
    model = save(scripted(echo))

    def receive(value, *flags):
        run(model, "-i", value, "-o", "out.npy", "--once", *flags, device="cpu")
        return np.load("out.npy")

    return receive


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2x3:int64:ones", np.ones((2, 3), np.int64)),
        ("2X3:zeros:half", np.zeros((2, 3), np.float16)),
        ("0x3", np.zeros((0, 3), np.float32)),
        ("scalar:8", np.array(8)),
        ("scalar:0.5:float16", np.array(0.5, np.float16)),
        ("scalar:true", np.array(True)),
        ("[[1,2],[3,4]]", np.array([[1, 2], [3, 4]])),
        ("[[11]]", np.array([[11]])),
        ("[[2200]]", np.array([[2200]])),
        ("[1, 2.5]", np.array([1, 2.5], np.float32)),
        ("[9007199254740993]", np.array([9007199254740993])),
        ("x=[true,false]", np.array([True, False])),
    ],
)
def test_values(echoed, value, expected):
    np.testing.assert_array_equal(echoed(value), expected, strict=True)


def test_a_range_includes_both_ends(echoed):
    assert set(echoed("500:int32:-1..2")) == {-1, 0, 1, 2}


def test_the_seed_decides_generated_values(echoed):
    first = echoed("8")
    np.testing.assert_array_equal(first, echoed("8", "--seed", 0))
    assert (first != echoed("8", "--seed", 1)).all()


ARRAYS = {
    "fortran": np.arange(24, dtype=np.float32).reshape(2, 3, 4).T,
    "big_endian": np.arange(6, dtype=">i4"),
    "big_endian_complex": np.array([1 + 2j], dtype=">c8"),
    "zero_dim": np.array(3.5),
    "empty": np.zeros((0, 2), np.uint8),
    "bool": np.array([True, False]),
    "uint16": np.array([65535], np.uint16),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_arrive_as_numpy_saved_them(echoed, save, name):
    array = ARRAYS[name]
    np.testing.assert_array_equal(echoed(save(array)), array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("1,3,224", "1x3x224"),
        ("0.5", "scalar:0.5"),
        ("2x3:flaot32", "'flaot32' is not a dtype"),
        ("4:uint8:0..300", "uint8 cannot hold 300"),
        ("scalar:-1:uint64", "uint64 cannot hold -1"),
        ("scalar:1e40", "float32 cannot hold 1e+40"),
        ("4:float16:0..70000", "float16 cannot hold 70000"),
        ("4:float64:0..1e300", "beyond float32's"),
        ("4:5..1", "not a range"),
        ("[[1,2],[3]]", "rows differ"),
        ("[1,", "not valid JSON"),
        ("absent.npy", "No such file"),
        ("y=2x3", "no parameter named 'y'"),
        ("99999999999x99999999999", "impossibly large"),
    ],
)
def test_bad_values_name_their_cause(save, value, cause):
    assert cause in run(save(scripted(echo)), "-i", value, code=2).complaint


def test_bad_files_name_their_cause(save, tmp_path):
    model = save(scripted(echo))
    assert "Python objects" in run(model, "-i", save(np.array([{}])), code=2).complaint
    whole = (tmp_path / save(np.ones(100))).read_bytes()
    assert "cut short" in run(model, "-i", save(whole[:-8]), code=2).complaint
    assert "after its array" in run(model, "-i", save(whole + whole), code=2).complaint
    assert "no parameter is left" in run(model, "-i", "2", "-i", "2", code=2).complaint


class Point(NamedTuple):
    at: Tensor
    weight: float


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


class Everything(nn.Module):
    def forward(
        self,
        pair: tuple[Tensor, int],
        items: list[Tensor],
        table: dict[str, Tensor],
        point: Point,
        rate: int,
        text: str,
        mode: Mode,
        maybe: Tensor | None,
        gain: float = 1.5,
        flag: bool = False,
    ):
        total = pair[0].sum() * pair[1] + torch.cat(items).sum() + table["a"].sum() + point.at.sum() * point.weight
        return total, rate, text, mode.value, maybe is None, gain, flag


def test_every_kind_of_parameter(save):
    values = [
        '["2:ones", 3]',
        f'["4:ones", "{save(torch.tensor([10.0]))}"]',
        '{"a": [100.0]}',
        '{"weight": 1000, "at": "1:ones"}',
        "16000",
        "a=b é",
        "EXACT",
    ]
    result = run(save(scripted(Everything())), "-i", "flag=true", *[word for value in values for word in ("-i", value)])
    outputs = result.report["outputs"]
    assert outputs[0]["preview"] == [1120]
    assert [output["value"] for output in outputs[1:]] == [16000, "a=b é", 2, True, 1.5, True]
    sources = {name: entry["source"] for name, entry in result.inputs.items()}
    assert (sources["pair.0"], sources["items.1"], sources["rate"]) == ("generated", "file0.npy", "given")
    assert (sources["maybe"], sources["gain"]) == ("default", "default")


class Subtract(nn.Module):
    def forward(self, a: Tensor, b: Tensor, times: int = 1):
        return (a - b) * times


def test_objects_and_enums_serve_every_load_of_the_file(save):
    def shifted(normalizers: list[Normalizer], mode: Mode):
        return normalizers[0].mean + mode.value

    result = run(save(scripted(shifted)), "-i", '[{"mean": "2:ones"}]', "-i", "EXACT", "--strict")
    assert result.outputs["output"]["preview"] == [3, 3]


def test_npz_binds_by_name_or_in_order(save):
    model, a, b = save(scripted(Subtract())), np.float32([5]), np.float32([3])
    np.savez_compressed("named.npz", b=b, times=4, a=a)
    np.savez("ordered.npz", a, b)
    np.savez("misnamed.npz", a=a, c=b)
    assert run(model, "-i", "named.npz").outputs["output"]["preview"] == [8]
    assert run(model, "-i", "ordered.npz").outputs["output"]["preview"] == [2]
    assert "'c', which names no parameter" in run(model, "-i", "misnamed.npz", code=2).complaint
    assert "given twice" in run(model, "-i", "named.npz", "-i", "a=1", code=2).complaint


def test_npz_fills_a_dict(save):
    def pick(batch: dict[str, Tensor]):
        return batch["second"]

    np.savez("batch.npz", first=np.float32([1]), second=np.float32([2]))
    assert run(save(scripted(pick)), "-i", "batch.npz").outputs["output"]["preview"] == [2]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 4)
        self.segments = nn.Embedding(2, 4)

    def forward(self, input_ids, attention_mask, token_type_ids):
        return (
            (self.words(input_ids.view(-1, input_ids.size(-1))) + self.segments(token_type_ids))
            * attention_mask.unsqueeze(-1),
            input_ids.max(),
            attention_mask.min(),
        )


@pytest.mark.parametrize("how", ["traced", "scripted"])
def test_indices_stay_within_their_embedding_and_masks_are_ones(save, how):
    ids = torch.ones(2, 9, dtype=torch.int64)
    model = save(traced(Encoder(), ids, ids.clone(), ids.clone()) if how == "traced" else scripted(Encoder()))
    assert {entry["source"] for entry in run(model).report["inputs"]} == {
        "traced example" if how == "traced" else "inferred"
    }

    result = run(model, "-i", "4x500")
    assert [entry["shape"] for entry in result.report["inputs"]] == [[4, 500]] * 3
    assert (result.outputs["output.1"]["preview"], result.outputs["output.2"]["preview"]) == ([49], [1])


def test_a_traced_example_keeps_its_nesting(save):
    model = traced(lambda pair: pair[0] + pair[1]["k"].sum(), (torch.ones(2, 5), {"k": torch.ones(3).half()}))
    inputs = run(save(model)).report["inputs"]
    assert [(entry["name"], entry["shape"], entry["dtype"]) for entry in inputs] == [
        ("x.0", [2, 5], "float32"),
        ("x.1.k", [3], "float16"),
    ]


def test_a_keyword_example_in_another_order(save):
    class Product(nn.Module):
        def forward(self, left, right):
            return left @ right

    model = torchscript.trace(Product(), example_kwarg_inputs={"right": torch.ones(3, 4), "left": torch.ones(2, 3)})
    assert run(save(model)).outputs["output"]["shape"] == [2, 4]


def test_a_bundled_example_brings_its_values(save):
    class Bundled(nn.Linear):
        """Bundling adds methods to the scripted class, so it gets one of its own."""

    model, x = scripted(Bundled(6, 2)), torch.randn(2, 6)
    torch.utils.bundled_inputs.augment_model_with_bundled_inputs(model, [(x,)])
    assert run(save(model), "-o", "out.npz").inputs["input"]["source"] == "bundled example"
    assert_saved("out.npz", model(x))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 7, 2, batch_first=True)

    def forward(self, x, state: tuple[Tensor, Tensor]):
        return self.lstm(x, state)


@pytest.mark.parametrize(
    ("module", "shapes"),
    [
        (lambda: nn.Sequential(nn.Tanh(), nn.Linear(11, 2)), [[1, 11]]),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 2)), [[1, 784]]),
        (lambda: nn.Conv2d(3, 2, 3), [[1, 3, 224, 224]]),
        (lambda: nn.Sequential(nn.Conv2d(1, 2, 5), nn.Flatten(), nn.Linear(2 * 24 * 24, 2)), [[1, 1, 28, 28]]),
        (Recurrent, [[1, 16, 5], [2, 1, 7], [2, 1, 7]]),
    ],
)
def test_shapes_are_inferred_from_the_first_weights(save, module, shapes):
    inputs = run(save(scripted(module()))).report["inputs"]
    assert [entry["shape"] for entry in inputs] == shapes
    assert {entry["source"] for entry in inputs} == {"inferred"}


def test_what_cannot_be_known_gets_a_command_to_complete(save):
    def resample(audio: Tensor, rate: int, gain: float | None):
        return audio * rate

    model = save(scripted(resample))
    hint = run(model, code=2).error["hint"]
    assert "forward(audio: Tensor, rate: int, gain: Optional[float])" in hint
    assert f"mpsrun run {model} -i audio=SHAPE -i rate=INT\n" in hint
    assert f"mpsrun run {model} -i 1x512 -i rate=INT" in run(model, "-i", "1x512", code=2).error["hint"]


def test_an_inference_that_the_cpu_rejects_is_not_the_models_fault(save):
    model = save(scripted(nn.Sequential(nn.Conv2d(1, 1, 1), nn.Flatten(), nn.Linear(35, 2))))
    assert "-i input=SHAPE" in run(model, code=2).error["hint"]
    assert run(model, "-i", "1x1x5x7").status == "match"


def test_a_container_gets_a_blank_of_its_form(save):
    def first(rows: dict[str, tuple[Tensor, float]]):
        return rows.values()[0]

    model = save(scripted(first))
    assert """-i 'rows={"KEY":["SHAPE","FLOAT"]}'""" in run(model, code=2).error["hint"]
    assert run(model, "-i", 'rows={"a":["2x2","0.5"]}').outputs["output.1"]["value"] == 0.5


class ChannelsLast(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Conv2d(3, 2, 3)

    def forward(self, x):
        return self.layer(x.float().permute(0, 3, 1, 2) / 255)


def statically_quantized():
    if torch.backends.quantized.engine == "none":
        torch.backends.quantized.engine = "qnnpack"
    layers = torch.ao.nn.quantized
    return nn.Sequential(layers.Quantize(0.1, 0, torch.quint8), layers.Conv2d(6, 2, 3, groups=2), layers.DeQuantize())


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (ChannelsLast, [1, 224, 224, 3]),
        (statically_quantized, [1, 6, 32, 32]),
        (lambda: torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(5, 2))), [1, 5]),
    ],
)
def test_an_input_is_followed_through_casts_permutations_and_quantized_weights(save, build, shape):
    (found,) = run(save(scripted(build()))).inputs.values()
    assert (found["shape"], found["dtype"], found["source"]) == (shape, "float32", "inferred")

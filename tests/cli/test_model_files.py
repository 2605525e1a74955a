"""A file that cannot be loaded says what it is and what to do."""

import io
import json
import zipfile
from functools import partial

import numpy as np
import pytest
import torch
import torchscript
from awkward_models import linear
from building import exported, rewritten, scripted, to_bytes, traced
from harness import mpsrun, run, torchvision_operators
from torch import nn


def flipped_weight():
    model = linear()
    archive = bytearray(to_bytes(model))
    archive[archive.index(model.weight.detach().numpy().tobytes()) + 5] ^= 1
    return bytes(archive)


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(4)


def optimized():
    if not torch.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN")
    return to_bytes(torchscript.optimize_for_inference(scripted(nn.Conv2d(3, 4, 3))))


def zipped():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("bundle/net.pt", to_bytes(linear()))
    return file.getvalue()


def calling(operator):
    return rewritten(
        linear(), lambda name, data: data.replace(b"torch.linear", operator) if name.endswith(".py") else data
    )


legacy_save = partial(torch.save, _use_new_zipfile_serialization=False)

UNLOADABLE = {
    "state_dict": (lambda: to_bytes(nn.Linear(6, 2).state_dict(), torch.save), "weights only", "load_state_dict"),
    "legacy_state_dict": (
        lambda: to_bytes(nn.Linear(6, 2).state_dict(), legacy_save),
        "weights only",
        "torch.export.export",
    ),
    "pickled_module": (lambda: to_bytes(nn.Linear(6, 2), torch.save), "needs Python", "torch.load"),
    "legacy_module": (lambda: to_bytes(nn.Linear(6, 2), legacy_save), "needs Python", "torch.load"),
    "safetensors": (safetensors, "safetensors", "torch.export.export"),
    "onnx": (lambda: b"\x08\x09\x12\x07pytorch\x1a\x032.1:\x00", "ONNX", "ONNX Runtime"),
    "lfs_pointer": (lambda: b"version https://git-lfs.github.com/spec/v1\r\nsize 12\r\n", "Git LFS", "git lfs pull"),
    "web_page": (lambda: b"\n\n<!DOCTYPE html>\n<html></html>", "web page", "raw file"),
    "empty": (bytes, "is empty", "again"),
    "truncated": (lambda: to_bytes(linear())[:-300], "cut short", "again"),
    "damaged_weights": (flipped_weight, "does not match its checksum", "again"),
    "numpy": (lambda: to_bytes(np.ones(2), lambda array, file: np.savez(file, array)), "NumPy data", "-i"),
    "zipped": (zipped, "bundle/net.pt inside", "Unzip"),
    "too_new": (
        lambda: rewritten(linear(), lambda name, data: b"99\n" if name.endswith("/version") else data),
        "version 99, too new",
        "newer libtorch",
    ),
    "custom_operator": (lambda: calling(b"ops.acme.fused"), "custom operator acme::fused", "--load-library"),
    "newer_operator": (lambda: calling(b"torch.not_yet_invented"), "aten::not_yet_invented", "PyTorch"),
    "mobile": (lambda: calling(b"ops.metal_prepack.linear_run"), "after optimize_for_mobile", "before that step"),
    "optimized": (optimized, "after optimize_for_inference", "before that step"),
    "text": (lambda: b"hello\n", "neither a .pt2 file nor TorchScript", "torch.export.export"),
}


@pytest.mark.parametrize("name", UNLOADABLE)
def test_says_what_the_file_is_and_the_remedy(name, save):
    content, cause, remedy = UNLOADABLE[name]
    result = run(save(content()), "-i", "3x6", code=3)
    assert cause in result.error["message"]
    assert remedy in result.error["hint"]
    assert len(result.stderr.splitlines()) <= 3


def test_a_missing_file_and_a_folder():
    assert "No such file" in run("absent.pt", code=3).error["message"]
    assert "directory" in run(".", code=3).error["message"]


def test_the_extension_means_nothing(tmp_path):
    (tmp_path / "a model é.onnx").write_bytes(to_bytes(linear()))
    assert run("a model é.onnx").status == "match"


def test_a_flatbuffer_model():
    torch.jit.save_jit_module_to_flatbuffer(linear(), "model.ff")
    assert run("model.ff").status == "match"


def test_a_file_saved_without_checksums_loads(save):
    archive = bytearray(to_bytes(linear()))
    with zipfile.ZipFile(io.BytesIO(archive)) as index:
        for entry in index.infolist():
            archive = archive.replace(entry.CRC.to_bytes(4, "little"), bytes(4))
    result = run(save(bytes(archive)))
    assert (result.status, "no_checksums" in result.kinds) == ("match", True)


@pytest.mark.parametrize("convert", [traced, exported])
def test_torchvisions_operators_are_loaded_unasked(save, convert):
    import torchvision

    def suppress(boxes):
        return torchvision.ops.nms(boxes, boxes[:, 0], 0.5)

    boxes = torch.tensor([[0.0, 0, 9, 9], [1, 0, 9, 9], [20, 20, 30, 30]])
    arguments = [save(convert(suppress, boxes)), "-i", save(boxes)]
    for flags in [[], ["--load-library", torchvision_operators()]]:
        result = run(*arguments, *flags)
        assert (result.outputs["output"]["preview"], "library_loaded" in result.kinds) == ([2, 1], not flags)
    assert "absent.so" in run(*arguments, "--load-library", "absent.so", code=2).error["message"]


def test_inspect_shows_what_it_can_of_a_file_whose_operator_is_missing(save):
    inspection = mpsrun("inspect", save(calling(b"ops.acme.fused")), code=3).report["inspection"]
    assert inspection["missing_operators"] == ["acme::fused"]
    assert inspection["methods"] == [{"name": "forward", "signature": "forward(input: Tensor)", "returns": "Tensor"}]
    assert "parameters" not in inspection


def test_a_file_from_optimize_for_mobile_is_named(save):
    class Marked(nn.Tanh):
        def __init__(self):
            super().__init__()
            self.mobile_optimized = True  # As that function leaves it.

    assert "mobile_optimized" in run(save(scripted(Marked())), "-i", "3").kinds


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 7

    @torch.jit.export
    def reset(self):
        self.count = 0

    @torch.jit.export
    def step(self, by: int):
        self.count += by
        return self.count


def test_methods_are_listed_chosen_and_called_first(save):
    model = save(scripted(Counter()))
    assert "step(by: int)" in run(model, code=2).error["hint"]
    assert run(model, "--method", "step", "-i", 2).outputs["output"]["value"] == 9
    assert run(model, "--method", "step", "-i", 2, "--call", "reset").outputs["output"]["value"] == 2
    assert "no arguments" in run(model, "--method", "reset", "--call", "step", code=2).error["message"]

"""A .pt2 file that mpsrun cannot run says why, and damage never gives a result."""

import io
import random
import zipfile

import pytest
import torch
from building import exported, rewritten, to_bytes, with_json_changed
from harness import mpsrun, run
from torch import nn


@pytest.fixture(scope="module")
def program():
    return exported(nn.Linear(6, 2), torch.ones(1, 6))


def archive_of(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, "pt2")
    return file.getvalue()


def replacing(record, old, new):
    def replace(text):
        assert old in text
        return text.replace(old, new)

    return lambda program: with_json_changed(program, record, replace)


def with_weight(data):
    return lambda program: rewritten(
        program, lambda name, old: data if name.endswith("weight_0") else old, torch.export.save
    )


def flipped_weight(program):
    archive = bytearray(to_bytes(program, torch.export.save))
    archive[archive.index(program.state_dict["weight"].detach().numpy().tobytes())] ^= 1
    return bytes(archive)


UNLOADABLE = {
    "aotinductor": (
        lambda _: archive_of("m/archive_format", "m/data/aotinductor/model/a.so"),
        "AOTInductor",
        "torch.export.save",
    ),
    "2024": (lambda _: archive_of("serialized_exported_program.json", "version"), "layout of 2024", "again"),
    "newer schema": (replacing("model.json", '"major": 8', '"major": 9'), "schema 9", "update mpsrun"),
    "pickled": (
        replacing("weights_config.json", '"use_pickle": false', '"use_pickle": true'),
        "pickled weights",
        "plain tensors",
    ),
    "unknown operator": (replacing("model.json", "aten.linear.", "aten.novel."), "needs aten::novel", "PyTorch"),
    "unknown argument": (replacing("model.json", '"name": "bias"', '"name": "novel"'), "argument novel", "PyTorch"),
    "python's operator": (replacing("model.json", "aten.linear.", "prims.fma."), "only Python", "run_decompositions"),
    "higher order": (
        replacing("model.json", "aten.linear.default", "higher_order.novel"),
        "operator novel",
        "plain operators",
    ),
    "no values": (with_weight(b""), "no values for the weight", "fake or meta"),
    "short weight": (with_weight(bytes(8)), "is damaged", "again"),
    "checksum": (flipped_weight, "does not match its checksum", "again"),
    "truncated": (lambda program: to_bytes(program, torch.export.save)[:-300], "cut short", "again"),
    "cut JSON": (
        lambda program: with_json_changed(program, "model.json", lambda text: text[:-9]),
        "is damaged",
        "again",
    ),
    "deep JSON": (
        lambda program: with_json_changed(program, "model.json", lambda _: "[" * 10**5),
        "nesting",
        "--limit",
    ),
}


@pytest.mark.parametrize("name", UNLOADABLE)
def test_says_what_is_wrong_and_the_remedy(save, program, name):
    make, cause, remedy = UNLOADABLE[name]
    result = run(save(make(program)), code=3)
    assert cause in result.error["message"]
    assert remedy in result.error["hint"]
    assert len(result.stderr.splitlines()) <= 3


def test_a_flipped_bit_is_refused_or_changes_nothing(save, program):
    archive, rng = to_bytes(program, torch.export.save), random.Random(0)
    files = []
    for _ in range(60):
        damaged = bytearray(archive)
        damaged[rng.randrange(len(archive))] ^= 1 << rng.randrange(8)
        files.append(save(bytes(damaged)))
    right = program.module()(torch.ones(1, 6))[0].tolist()
    for item in mpsrun("check", *files, code=3).report["items"]:
        assert item["exit_code"] == 3 or item["outputs"][0]["preview"] == pytest.approx(right)


def test_limits_apply(save, program):
    assert "--limit tensor-bytes" in run(save(program), "--limit", "tensor-bytes=40", code=3).complaint


def test_it_may_not_touch_files(save):
    def reads(text):
        return text.replace("aten.ones.default", "aten.from_file.default").replace(
            '{"name": "size", "arg": {"as_ints": [2]}', '{"name": "filename", "arg": {"as_string": "secret"}'
        )

    path = save(with_json_changed(exported(lambda x: x + torch.ones(2), torch.ones(2)), "model.json", reads))
    assert "--allow-file-access" in run(path, code=2).complaint

"""No output replaces a file that the command reads or was not told to replace, and permissions stay."""

import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest
import torch
from batching import batch, record, records
from building import scripted
from harness import diff, invoke, mpsrun, run
from torch import Tensor

CPU = ["-d", "cpu"]


def double(x):
    return x * 2


def triple(x):
    return x * 3


def first_of(xs: list[Tensor]):
    return xs[0] * 2


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def write_suite(*cases):
    Path("suite.json").write_text(json.dumps({"defaults": {"model": "m.pt", "device": "cpu"}, "cases": cases}))


@pytest.fixture(autouse=True)
def _files(_in_scratch_folder):
    scripted(double).save("m.pt")
    scripted(first_of).save("list.pt")
    np.save("x.npy", np.float32([[1, 2]]))
    np.save("gold.npy", np.float32([[0, 0]]))
    Path("soft.npy").symlink_to("x.npy")
    os.link("x.npy", "hard.npy")
    Path("names.json").write_text('{"x": "x.npy"}')
    Path("words.json").write_text('["a", "b"]')
    Path("items.jsonl").write_text(record("a", x=[[1.0, 2.0]]) + record("b", x="x.npy"))
    Path("nested.jsonl").write_text(record("a", x="names.json"))
    Path("tables").mkdir()
    Path("tables/a.csv").write_text("1,2\n")
    write_suite({"name": "one", "input": "x.npy", "expect": "gold.npy"}, {"name": "two", "labels": "words.json"})


@pytest.mark.parametrize(
    "command",
    [
        "run m.pt -i x.npy -o x.npy",
        "run m.pt -i x=soft.npy -o ./tables/../x.npy",
        "run m.pt -i x.npy -o hard.npy",
        "run m.pt -i x.npy -o soft.npy",
        "run m.pt -i x=~/x.npy -o x.npy",
        'run list.pt -i xs=["1x2","x.npy"] -o x.npy',
        "run m.pt -i names.json -o x.npy",
        "run m.pt -i 1x2 --expect gold.npy -o gold.npy",
        "run m.pt -i 1x2 --labels words.json -o words.json",
        "run m.pt --text a --tokenizer words.json -o words.json",
        "run m.pt -i 1x2 --load-library list.pt -o list.pt",
        "fix m.pt -i list.pt -o list.pt",
        "bench m.pt -i x.npy --csv x.npy",
        "bench m.pt -i names.json --trace names.json",
        "bench m.pt -i 1x2 --baseline words.json --html words.json",
        "test suite.json --junit gold.npy",
        "test suite.json --markdown m.pt",
        "test suite.json -k one --junit words.json",
        "test . --junit m.pt",
        "batch m.pt items.jsonl --results x.npy --overwrite",
        "batch m.pt nested.jsonl --results hard.npy --overwrite",
        "batch m.pt gold.npy -i x.npy --results x.npy --overwrite",
        "batch m.pt tables --results tables/a.csv --overwrite",
        "batch m.pt tables --rows --results tables/a.csv --overwrite",
    ],
)
def test_an_output_never_replaces_what_is_read(command):
    before = contents()
    assert "which this command reads" in mpsrun(*command.split(), env={"HOME": str(Path.cwd())}, code=2).complaint
    assert contents() == before


def test_redirected_streams_are_files_too():
    before = contents()
    with Path("items.jsonl").open() as items:
        assert "reads" in batch("m.pt", "-", "--results", "items.jsonl", "--overwrite", stdin=items, code=2).complaint
    with Path("items.jsonl").open("a") as items:
        assert invoke("batch", "m.pt", "items.jsonl", *CPU, capture_output=False, stdout=items).returncode == 2
    assert contents() == before
    with Path("tables/out.jsonl").open("w") as lines:
        invoke("batch", "m.pt", "tables", *CPU, capture_output=False, stdout=lines, check=True)
    assert json.loads(Path("tables/out.jsonl").read_text())["id"] == "tables/a.csv"


def test_two_outputs_do_not_share_a_file():
    Path("link.txt").symlink_to("new.txt")
    for command in [
        "bench m.pt -i 1x2 --html new.txt --csv ./new.txt",
        "bench m.pt -i 1x2 --trace link.txt --markdown new.txt",
        "test suite.json --junit new.txt --markdown new.txt",
        "test suite.json --update --junit gold.npy",
    ]:
        assert "overwrite each other" in mpsrun(*command.split(), code=2).complaint
    write_suite({"name": "one", "output": "y.npy"}, {"name": "two", "output": "y.npy"})
    assert "case one's --output and case two's" in mpsrun("test", "suite.json", code=2).complaint


def test_an_update_records_a_shared_file_once_and_no_input():
    cases = [{"name": "one", "input": "x.npy"}, {"name": "two", "input": "1x2"}]
    write_suite(*(case | {"expect": "gold.npy"} for case in cases))
    items = mpsrun("test", "suite.json", "--update", code=1).report["items"]
    assert ([item["status"] for item in items], np.load("gold.npy").tolist()) == (["passed", "failed"], [[2, 4]])
    write_suite(cases[0], cases[1] | {"expect": "x.npy"})
    assert "reads" in mpsrun("test", "suite.json", "--update", "-k", "two", code=2).complaint


def test_a_repro_replaces_neither_its_own_model_nor_a_script():
    options = {"device": "mps-emulated", "faults": "aten::mul=corrupt"}
    for _ in range(2):
        diff("m.pt", "-i", "x.npy", "--repro", "bug", code=1, **options)
    assert "reads" in diff("bug/model.pt", "--repro", "bug", code=9, **options).complaint
    Path("repro.py").write_text("print('mine')")
    assert "repro.py" in diff("m.pt", "-i", "x.npy", "--repro", ".", code=9, **options).complaint


@pytest.mark.parametrize("neighbour", ["e.ids.json", "e.npy.jsonl", "e.npy.settings", "e.npy.inputs"])
def test_a_neighbour_of_the_results_needs_overwrite(neighbour):
    Path(neighbour).write_text('["mine"]\n')
    for flags in [[], ["--resume"]]:
        batch("m.pt", "x.npy", "--results", "e.npy", *flags, device="cpu", code=2)
        assert Path(neighbour).read_text() == '["mine"]\n'
    batch("m.pt", "x.npy", "--results", "e.npy", "--overwrite", device="cpu")
    assert np.load("e.npy").tolist() == [[2, 4]]


def test_deleted_results_can_be_made_again_and_a_linked_backup_stays():
    command = ["m.pt", "items.jsonl", "--results", "out.jsonl"]
    batch(*command, device="cpu")
    Path("out.jsonl").unlink()
    batch(*command, device="cpu")
    os.link("out.jsonl", "backup")
    batch("m.pt", "x.npy", *command[2:], "--overwrite", device="cpu")
    assert [Path(name).read_text().count("\n") for name in ("backup", "out.jsonl")] == [2, 1]


def test_another_result_in_the_output_folder_needs_overwrite(save):
    flags = ["items.jsonl", "--output-dir", "out"]
    for _ in range(2):
        saved = batch("m.pt", *flags, device="cpu").report["results"][0]["outputs"][0]["file"]
    other = save(scripted(triple))
    assert "--overwrite" in batch(other, *flags, device="cpu", code=9).complaint
    assert np.load(saved).tolist() == [[2, 4]]
    batch(other, *flags, "--overwrite", device="cpu")
    assert np.load(saved).tolist() == [[3, 6]]
    Path("items.jsonl").write_text(record("a", x=[[0.0]]) + record("c", x=saved))
    assert "reads" in batch(other, *flags, "--overwrite", code=2).complaint


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_permissions(mode):
    for name in ("y.npy", "cases.xml"):
        Path(name).touch()
        Path(name).chmod(mode)
    run("m.pt", "-i", "x.npy", "-o", "y.npy", "--once", device="cpu")
    mpsrun("test", "suite.json", "-k", "one", "--junit", "cases.xml", code=1)
    assert {(mode_of(name), Path(name).stat().st_size > 0) for name in ("y.npy", "cases.xml")} == {(mode, True)}


def test_a_link_to_a_new_file_is_written_through():
    Path("latest.npy").symlink_to("tables/y.npy")
    run("m.pt", "-i", "x.npy", "-o", "latest.npy", "--once", device="cpu")
    assert (Path("latest.npy").is_symlink(), np.load("tables/y.npy").tolist()) == (True, [[2, 4]])


@pytest.mark.parametrize("results", ["e.npy", "e.csv", "e.jsonl"])
def test_the_files_beside_private_results_are_private(results):
    command = ["m.pt", records(torch.ones(2, 1).tolist()), "--results", results]
    Path(results).touch()
    Path(results).chmod(0o640)
    batch(*command, device="cpu")
    assert {mode_of(path) for path in Path().glob("e.*")} == {0o640}
    Path(results).chmod(0o600)
    batch(*command, "--resume", device="cpu")
    assert {mode_of(path) for path in Path().glob("e.*")} == {0o600}

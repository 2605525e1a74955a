"""Each folder includes only the folders that it links to, and names only the types that are its business."""

import re
from collections import Counter
from pathlib import Path

from harness import ROOT

TARGETS = re.findall(r"^add_\w*folder\(([\w/]+)([^)]*)", (ROOT / "lib/CMakeLists.txt").read_text(), re.M)
FOLDERS = {Path(path).name: ROOT / "lib" / path for path, _ in TARGETS}
LINKS = {Path(path).name: set(re.findall(r"mpsrun_(\w+)", links)) for path, links in TARGETS}


def below(target):
    return {target}.union(*map(below, LINKS[target]))


def code_in(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".h", ".cpp")]


def target_of(path):
    """That of the innermost folder."""
    return next(parent.name for parent in path.parents if parent in FOLDERS.values())


def included_targets(path):
    names = re.findall(r'#include "(\w+/[^"]+)"', path.read_text())
    headers = [process / name for name in names for process in (ROOT / "lib").iterdir()]
    return {target_of(header) for header in headers if header.exists()}


LIBRARY = [path for path in code_in(ROOT / "lib") if path.name != "precompiled.h"]


def test_includes_go_one_way():
    assert any(map(included_targets, LIBRARY))
    for path in LIBRARY:
        assert included_targets(path) <= below(target_of(path)), path


def test_the_supervisor_needs_no_libtorch_and_nothing_of_the_worker():
    for folder in ["app/mpsrun", "lib/supervisor", "lib/common"]:
        for path in code_in(ROOT / folder):
            assert not re.search(r"#include <(ATen|c10|caffe2|torch)/", path.read_text()), path
            assert not any(FOLDERS[name].is_relative_to(ROOT / "lib/worker") for name in included_targets(path)), path


def files_naming(pattern, *globs):
    files = [path for glob in globs for path in ROOT.glob(glob) if path.suffix in (".h", ".cpp")]
    assert files
    code = {path: re.sub(r'//.*|"(?:\\.|[^"\\\n])*"', "", path.read_text()) for path in files}
    return [path for path, text in code.items() if re.search(pattern, text)]


def test_the_upper_floors_name_no_type_of_torch_jit():
    jit = r"torch::jit|torch/csrc/jit|\b(Graph|Node|Value|Block|Module)\b"
    assert files_naming(jit, "lib/worker/graph/adapt/*.h")
    upper = ["app/**/*", "lib/worker/commands/**/*", "lib/worker/data/inputs/*", "lib/worker/session/*.h"]
    assert files_naming(jit, *upper) == []
    assert {path.stem for path in files_naming(jit, "lib/worker/tasks/arguments/*.cpp")} == {
        "graph_hints",
        "token_uses",
    }


def test_only_the_workers_commands_know_the_job_and_the_report():
    assert {target_of(path) for path in files_naming(r"\b(Job|Report)\b", "lib/worker/**/*")} == {"commands"}


def test_no_two_types_have_one_name():
    """The linker would silently give one of them the other's destructor."""
    names = []
    for path in LIBRARY:
        code = re.sub(r"^namespace \{.*?^\}  // namespace$", "", path.read_text(), flags=re.M | re.S)
        namespace = re.findall(r"^namespace ([\w:]+) \{", code, re.M)[-1:]
        names += [(*namespace, name) for name in re.findall(r"^(?:struct|class) (\w+)(?: : [^{]*)? \{", code, re.M)]
    assert ("mpsrun", "Session") in names
    assert [name for name, count in Counter(names).items() if count > 1] == []

"""Each folder includes only the folders that it links to, and names only the types that are its business."""

import re

from harness import ROOT

LINKS = {
    folder: set(re.findall(r"mpsrun_(\w+)", targets))
    for folder, targets in re.findall(r"^add_\w*folder\((\w+)([^)]*)", (ROOT / "lib/CMakeLists.txt").read_text(), re.M)
}


def below(folder):
    return {folder}.union(*map(below, LINKS[folder]))


def included(folder, pattern):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp")]
    return {name for path in files for name in re.findall(f"#include {pattern}/", path.read_text())}


def test_includes_go_one_way():
    assert set(LINKS) == {path.name for path in (ROOT / "lib").iterdir() if path.is_dir()}
    for folder in LINKS:
        assert included(f"lib/{folder}", r'"(\w+)') <= below(folder), folder


def test_the_front_needs_no_libtorch():
    for folder in ["app/mpsrun", *(f"lib/{name}" for name in LINKS if "tensor" not in below(name))]:
        assert not included(folder, r"<(\w+)") & {"ATen", "c10", "caffe2", "torch"}, folder
        assert not any("tensor" in below(name) for name in included(folder, r'"(\w+)')), folder


def files_naming(pattern, *globs):
    files = [path for glob in globs for path in ROOT.glob(glob) if path.suffix in (".h", ".cpp")]
    assert files
    code = {path: re.sub(r'//.*|"(?:\\.|[^"\\\n])*"', "", path.read_text()) for path in files}
    return [str(path.relative_to(ROOT)) for path, text in code.items() if re.search(pattern, text)]


def test_the_upper_floors_name_no_type_of_torch_jit():
    jit = r"torch::jit|torch/csrc/jit|\b(Graph|Node|Value|Block|Module)\b"
    assert files_naming(jit, "lib/adapt/*.h")
    assert files_naming(jit, "app/**/*", "lib/commands/**/*", "lib/inputs/*", "lib/pipeline/*.h") == []
    graph_readers = {f"lib/input_inference/{name}.cpp" for name in ("graph_hints", "token_uses")}
    assert set(files_naming(jit, "lib/input_inference/*.cpp")) == graph_readers


def test_steps_know_neither_the_job_nor_the_report():
    steps = [f"lib/{name}/**/*" for name in below("commands") - {"commands", "protocol"}]
    assert files_naming(r"\b(Job|Report)\b", "lib/commands/*")
    assert files_naming(r"\b(Job|Report)\b", *steps) == []

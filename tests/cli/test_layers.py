"""Each folder includes only the folders that it links to."""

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
    for folder in ["app/mpsrun", *(f"lib/{name}" for name in LINKS if "formats" not in below(name))]:
        assert not included(folder, r"<(\w+)") & {"ATen", "c10", "caffe2", "torch"}, folder
        assert not any("formats" in below(name) for name in included(folder, r'"(\w+)')), folder

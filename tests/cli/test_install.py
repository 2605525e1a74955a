"""The installed tree. scripts/check-packages builds the packages themselves."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
import torch
from harness import MPSRUN, ROOT, invoke
from installing import install_command


def test_the_tree_can_be_moved_and_completes_commands_flags_and_choices():
    subprocess.run(["cmake", "--install", Path(MPSRUN).parents[1], "--prefix", Path("first").absolute()], check=True)
    tree = Path("first").rename("moved here")
    demo = [ROOT / "models/digits.pt", "-i", ROOT / "models/seven.npy", "--expect", ROOT / "models/seven.expected.npz"]
    subprocess.run([tree / "bin/mpsrun", *demo, "--once"], check=True, env={})
    assert list((tree / "libexec/mlx/lib").glob("libmlx.*"))

    def completed(*words):
        script = 'source "$0"; COMP_WORDS=(mpsrun "$@"); COMP_CWORD=$#; _mpsrun; echo "${COMPREPLY[@]}"'
        return subprocess.check_output(
            ["bash", "-c", script, tree / "share/bash-completion/completions/mpsrun", *words], text=True
        ).split()

    assert completed("b") == ["bench", "batch"]
    assert completed("batch", "--res") == ["--resize", "--results", "--resume"]
    assert completed("model.pt", "--dtype", "f") == completed("bench", "--dtype", "f") == ["float32", "float16"]
    assert completed("run", "mo") == []
    assert (tree / "share/zsh/site-functions/_mpsrun").read_text().startswith("#compdef mpsrun")


def test_no_library_is_taken_from_the_working_folder():
    for name in ["libm.so.6", "libc.so.6", "libdl.so.2"]:
        Path(name).write_text("not a library")
    assert invoke(ROOT / "models/digits.pt", "-d", "cpu", "--once").returncode == 0


def test_pip_gets_the_versions_that_are_tested():
    def pinned(name):
        return {line for line in (ROOT / f"scripts/requirements-{name}.txt").read_text().splitlines() if line[0] != "#"}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert pinned("mlx") < set(project["project"]["dependencies"])
    assert pinned("mlx") < set(project["build-system"]["requires"])
    assert pinned("pretrained") == set(project["project"]["optional-dependencies"]["export"])


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS hides the loader's variables from its own env")
def test_the_launcher_shows_the_worker_libraries_in_any_site_folder():
    package = Path("user/mpsrun").absolute()
    shutil.copytree(ROOT / "app/python/mpsrun", package)
    (package / "torch-version").write_text(torch.__version__.partition("+")[0])
    (package / "bin").mkdir()
    (package / "bin/mpsrun").symlink_to(shutil.which("env"))
    Path("system/mlx/lib").mkdir(parents=True)
    sites = os.pathsep.join(str(Path(site).absolute()) for site in ["user", "system"])
    launch = [sys.executable, "-c", "import mpsrun; mpsrun.main()"]
    printed = subprocess.check_output(launch, env={"PYTHONPATH": sites}, text=True)
    assert f"LD_LIBRARY_PATH={Path(torch.__file__).parent / 'lib'}:{Path('system/mlx/lib').absolute()}" in printed


@pytest.mark.parametrize(
    ("installer", "package", "ending"),
    [
        (None, "timm", "-m pip install timm"),
        ("pip", "timm", "-m pip install 'mpsrun[export]'"),
        ("pip", "pillow", "-m pip install 'mpsrun[export]'"),
        ("pip", "torchao", "-m pip install torchao"),
        ("uv", "timm", "uv tool install 'mpsrun[export] @ file:///a.whl'"),
        ("uv", "torchao", "uv tool install 'mpsrun[export] @ file:///a.whl' --with torchao"),
    ],
)
def test_the_hint_for_a_missing_package_suits_the_installer(monkeypatch, tmp_path, installer, package, ending):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    if installer:
        about = Path("mpsrun-1.dist-info")
        about.mkdir()
        (about / "METADATA").write_text('Name: mpsrun\nRequires-Dist: timm>=1; extra == "export"\n')
        (about / "direct_url.json").write_text('{"url": "file:///a.whl"}')
        monkeypatch.syspath_prepend(tmp_path)
    if installer == "uv":
        Path("uv-receipt.toml").touch()
    assert install_command(package).endswith(ending)

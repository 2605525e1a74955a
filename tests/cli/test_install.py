"""The installed tree. scripts/check-packages builds the packages themselves."""

import subprocess
from pathlib import Path

from harness import MPSRUN, ROOT, invoke


def test_the_tree_can_be_moved_and_completes_commands_flags_and_choices():
    subprocess.run(["cmake", "--install", Path(MPSRUN).parents[1], "--prefix", Path("first").absolute()], check=True)
    tree = Path("first").rename("moved here")
    demo = [ROOT / "models/digits.pt", "-i", ROOT / "models/seven.npy", "--expect", ROOT / "models/seven.expected.npz"]
    subprocess.run([tree / "bin/mpsrun", *demo, "--once"], check=True, env={})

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

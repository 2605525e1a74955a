"""The manual's commands are real: each is run, on stand-ins for the files that it names."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from building import scripted, traced
from harness import MPSRUN, ROOT, invoke
from PIL import Image
from torch import Tensor, nn

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = ["run", "inspect", "check", "diff", "fix", "bench", "batch", "test", "doctor", "print"]


class Listener(nn.Module):
    def forward(self, x: Tensor, sr: int):
        return x.abs().mean(1) / sr


def commands_of(page):
    """From its shell blocks, and after a prompt in its samples of output."""
    text = page.read_text().replace("\\\n", " ")
    lines = [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]
    return [
        line for line in lines + re.findall(r"^\$ (.*)", text, re.MULTILINE) if re.match(r"(build/bin/)?mpsrun ", line)
    ]


@pytest.fixture
def _stand_ins():
    shutil.copytree(ROOT / "models", "models")
    Path("build").symlink_to(Path(MPSRUN).parents[1])
    classifier = nn.Sequential(
        nn.Conv2d(3, 4, 3, 8), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 1000)
    )
    for name in ["model.pt", "resnet18.pt"]:
        traced(classifier, torch.ones(1, 3, 224, 224)).save(name)
    scripted(Listener()).save("silero_vad.jit")
    Path("imagenet.txt").write_text("\n".join(map(str, range(1000))))
    for folder in ["photos", "recordings"]:
        Path(folder).mkdir()
    for name in ["cat.jpg", "photos/cat.jpg"]:
        Image.new("RGB", (300, 200), "orange").save(name)
    soundfile.write("recordings/a.wav", np.zeros((4000, 2)), 44100)


@pytest.mark.usefixtures("_stand_ins")
@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.name)
def test_the_example_commands_run(page):
    environment = {**os.environ, "PATH": f"{Path(MPSRUN).parent}:{os.environ['PATH']}"}
    for command in commands_of(page):
        process = subprocess.run(["bash", "-c", command], capture_output=True, text=True, env=environment)
        # A busy machine may miss a speed budget.
        assert process.returncode in (0, 8), f"{command}\n{process.stderr}"


def test_the_example_suite_is_valid():
    (text,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
    Path("suite.json").write_text(text)
    assert len(json.loads(invoke("test", "suite.json", "-d", "cpu", "--json").stdout)["items"]) == len(
        json.loads(text)["cases"]
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_ends_with_examples_and_each_flag_is_in_the_manual(command):
    flags, examples = invoke(command, "--help", check=True).stdout.split("Examples:")
    assert f"mpsrun {command}" in examples or command == "run"
    known = set(re.findall(r"--[a-z][a-z0-9-]+", flags))
    assert set(re.findall(r"--[a-z][a-z0-9-]+", examples)) <= known
    assert known <= set(re.findall(r"--[a-z][a-z0-9-]+", "".join(page.read_text() for page in PAGES)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)], (
            path,
            anchor,
        )

"""Runs the commands that a page of the manual shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

from harness import MPSRUN


def commands_of(page):
    text = page.read_text().replace("\\\n", " ")
    lines = [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]
    return [line for line in lines if line.startswith("mpsrun ")]


def shell(command):
    path = f"{Path(MPSRUN).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "GITHUB_ACTIONS": "", "PYTHONWARNINGS": "ignore"}
    return subprocess.run(
        ["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    )

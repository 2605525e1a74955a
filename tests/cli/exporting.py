"""Runs the exporter in the tests' own process, since importing its libraries takes longer than a tiny export."""

import json
import zipfile
from pathlib import Path

from harness import MPSRUN
from loading import load_subject
from saving import save_subject


def export(name, change=lambda subject: None):
    """Returns the findings. `change` may spoil what was loaded."""
    subject, oracle = load_subject(str(name))
    change(subject)
    save_subject(subject, oracle, Path("model.pt2"), MPSRUN, print)
    return [finding["kind"] for finding in subject.findings]


def carried_task():
    with zipfile.ZipFile("model.pt2") as archive:
        return json.loads(archive.read(next(name for name in archive.namelist() if name.endswith("/task.json"))))

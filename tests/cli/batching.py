"""Helpers for the tests of `mpsrun batch`."""

import json
from pathlib import Path

from harness import DEVICE, mpsrun


def record(name, **inputs):
    return json.dumps({"id": name, "inputs": inputs}) + "\n"


def records(values, name="items.jsonl"):
    """A file with each value as the input x, and its position as the id."""
    Path(name).write_text("".join(record(i, x=value) for i, value in enumerate(values)))
    return name


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def values_of(lines):
    return [line["outputs"][0]["values"] if "outputs" in line else line["exit_code"] for line in lines]


def batch(model, *flags, device=DEVICE, faults="", **options):
    return mpsrun("batch", model, "-d", device, *flags, env={"MPSRUN_EMULATOR_FAULTS": faults}, **options)


def answers(model, *flags, **options):
    """Each item's first output, or its exit code."""
    return values_of(batch(model, *flags, **options).report["results"])

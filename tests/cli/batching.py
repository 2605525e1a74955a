"""Helpers for the tests of `mpsrun batch`."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from harness import DEVICE, MPSRUN, mpsrun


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


def batch(model, *flags, device=DEVICE, faults="", env=None, **options):
    environment = {"MPSRUN_EMULATOR_FAULTS": faults, **(env or {})}
    return mpsrun("batch", model, "-d", device, *flags, env=environment, **options)


def answers(model, *flags, **options):
    """Each item's first output, or its exit code."""
    return values_of(batch(model, *flags, **options).report["results"])


def calls_of_plans(result):
    """How many calls plans served, and how many they refused. None may have been wrong."""
    assert "plan_abandoned" not in result.kinds
    plans = result.report.get("plans", [])
    return sum(plan["served"] for plan in plans), sum(plan["refused"] for plan in plans)


def folder_of(items):
    Path("items").mkdir(exist_ok=True)
    for i, item in enumerate(items):
        np.save(f"items/{i:04}.npy", item)
    return "items"


def as_array(output):
    return np.array(output.get("values", output.get("value")), dtype=float).reshape(output.get("shape", []))


def assert_as_in_python(result, model, items):
    """Each line holds what the Python model gives for that item alone."""
    for line, item in zip(result.report["results"], items, strict=True):
        with torch.no_grad():
            outputs = model(item.clone())
        for found, wanted in zip(line["outputs"], outputs if isinstance(outputs, tuple) else [outputs], strict=True):
            np.testing.assert_allclose(
                as_array(found), np.array(wanted, dtype=float), 1e-4, 1e-5, err_msg=f"item {line['id']}", strict=True
            )


@contextmanager
def co_process(model, *flags, faults=""):
    """A batch that reads records from a pipe."""
    command = [MPSRUN, "batch", model, "-", "-q", "-d", "mps-emulated", *map(str, flags)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = {**os.environ, "MPSRUN_EMULATOR_FAULTS": faults}
    with subprocess.Popen(command, text=True, bufsize=1, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

"""Runs the built mpsrun as a user would."""

import importlib.util
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import torch

ROOT = Path(__file__).parents[2]
MPSRUN = os.environ.get("MPSRUN_BINARY", str(ROOT / "build" / "bin" / "mpsrun"))

# The device that the device tests run on.
DEVICE = os.environ.get("MPSRUN_TEST_DEVICE", "mps-emulated")
MPS_RULES = DEVICE.startswith("mps")
REAL_DEVICE = "cpu" if DEVICE == "mps-emulated" else DEVICE

REPORT_SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/report.schema.json").read_text()))
TABLE_OF_KINDS = (ROOT / "docs" / "report.md").read_text().split("## Kinds of finding")[1]
DOCUMENTED_KINDS = set(re.findall(r"^\| `(\w+)` \|", TABLE_OF_KINDS, re.MULTILINE))


class Result:
    def __init__(self, process):
        self.code = process.returncode
        self.stderr = process.stderr
        self.report = json.loads(process.stdout)
        REPORT_SCHEMA.validate(self.report)
        assert self.report["exit_code"] == self.code
        assert ("error" in self.report) == (self.code != 0)
        assert self.kinds <= DOCUMENTED_KINDS

    @property
    def kinds(self):
        return {
            finding["kind"] for report in [self.report, *self.report.get("items", [])] for finding in report["findings"]
        }

    @property
    def status(self):
        return self.report["comparison"]["status"]

    @property
    def error(self):
        return self.report["error"]

    @property
    def complaint(self):
        return f"{self.error['message']}\n{self.error.get('hint', '')}"

    @property
    def inputs(self):
        return {entry["name"]: entry for entry in self.report["inputs"]}

    @property
    def outputs(self):
        return {entry["name"]: entry for entry in self.report["outputs"]}

    def findings(self, kind):
        return [finding for finding in self.report["findings"] if finding["kind"] == kind]


def invoke(*arguments, env=None, binary=MPSRUN, **options):
    command = [binary, *map(str, arguments)]
    environment = {**os.environ, **(env or {})}
    # A hang fails its test, instead of the whole run.
    options = {"capture_output": True, "text": True, "errors": "replace", "timeout": 300, **options}
    return subprocess.run(command, env=environment, **options)


def mpsrun(*arguments, code=0, **options):
    result = Result(invoke(*arguments, "--json", **options))
    assert result.code == code, f"{result.report.get('error')}\n{result.report['findings']}\n{result.stderr}"
    return result


def run(model, *flags, device=DEVICE, faults="", env=None, **options):
    """`mpsrun run`, with the timing loop cut short unless the flags set it."""
    timing = [] if {"--once", "--iterations"} & set(flags) else ["--warmup", 0, "--iterations", 1]
    environment = {"MPSRUN_EMULATOR_FAULTS": faults, **(env or {})}
    return mpsrun("run", model, "-d", device, *flags, *timing, env=environment, **options)


def diff(model, *flags, device=DEVICE, faults="", **options):
    return mpsrun("diff", model, "-d", device, *flags, env={"MPSRUN_EMULATOR_FAULTS": faults}, **options)


def peak_bytes(*arguments):
    """The most that any process of a quiet mpsrun held. A child of this large process would start with its pages."""
    program = (
        "import os, subprocess, sys; _, s, u = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0); print(s, u.ru_maxrss)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, MPSRUN, *arguments, "-q"], text=True)
    status, peak = map(int, printed.split())
    assert status == 0
    return peak * (1 if sys.platform == "darwin" else 1024)


def torchvision_operators():
    return next(Path(importlib.util.find_spec("torchvision").origin).parent.glob("_C*.so"))


def line_of(function, text):
    """The `where` of the line of this function or class that holds the text."""
    lines, first = inspect.getsourcelines(function)
    offset = next(i for i, line in enumerate(lines) if text in line)
    return f"{Path(inspect.getsourcefile(function)).name}:{first + offset}"


def tensor_leaves(value):
    if isinstance(value, torch.Tensor):
        return [value.detach()]
    if isinstance(value, dict):
        value = list(value.values())
    return [leaf for item in value for leaf in tensor_leaves(item)] if isinstance(value, list | tuple) else []


def assert_saved(path, expected, tolerance=1e-5):
    """The .npz file holds these outputs, in order."""
    saved, wanted = list(np.load(path).values()), tensor_leaves(expected)
    assert len(saved) == len(wanted)
    for array, tensor in zip(saved, wanted, strict=True):
        assert array.shape == tensor.shape
        assert np.issubdtype(array.dtype, np.floating) == tensor.is_floating_point()
        np.testing.assert_allclose(array, tensor.numpy(), rtol=tolerance, atol=tolerance)

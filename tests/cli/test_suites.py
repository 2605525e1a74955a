import json
import os
import shutil
import subprocess
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import torch
import yaml
from building import scripted, traced
from harness import DEVICE, MPS_RULES, ROOT, invoke, mpsrun
from junitparser import Failure, JUnitXml, Skipped

SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/suite.schema.json").read_text()))


def write_suite(*cases, **defaults):
    suite = {"schema": 1, "defaults": defaults, "cases": list(cases)}
    Path("suite.json").write_text(json.dumps(suite))
    return suite


def outcomes(*flags, device=DEVICE, faults="", **options):
    flags = [*flags, *(["-d", device] if device else [])]
    report = mpsrun("test", *flags, env={"MPSRUN_EMULATOR_FAULTS": faults}, **options).report
    return {item["name"]: (item["status"], item["exit_code"]) for item in report["items"]}


def most_common(x):
    return x.mode(1)[0]


def shouts(x):
    if x.dim() == 1:
        raise ValueError("<b>50%</b> | ]]>\n::error::\x1b[2J")
    return x


@pytest.fixture
def model(save):
    return save(traced(torch.tanh, torch.ones(2, 3)))


def test_the_projects_own_suite():
    SCHEMA.validate(json.loads((ROOT / "models/suite.json").read_text()))
    found = outcomes(ROOT / "models/suite.json", "--filter", "[!a]*", device="mps-emulated")
    assert list(found.values()) == [("passed", 0)] * 4 + [("passed", 5)]


@pytest.mark.parametrize("name", ["suite", "report"])
def test_the_schemas_are_those_of_this_build(name):
    text = (ROOT / "schemas" / f"{name}.schema.json").read_text()
    assert invoke("print", f"{name}-schema").stdout == text
    jsonschema.Draft202012Validator.check_schema(json.loads(text))


def test_each_demand_passes_and_fails(model, save):
    np.save("right.npy", np.tanh(np.ones((2, 3), np.float32)))
    cases = {
        "cpu": ({}, 0),
        "saved": ({"input": {"x": "2x3:ones"}, "expect": "right.npy"}, 0),
        "not saved": ({"input": [[[1, 1, 1], [1, 1, 2]]], "expect": "right.npy"}, 1),
        "form": ({"expect-output": "2x?:float32"}, 0),
        "other shape": ({"expect_output": {"output": "3x2"}}, 1),
        "other dtype": ({"expect-output": ["2x3:float32"], "dtype": "float16"}, 1),
        "falls back": (
            {"model": save(scripted(most_common)), "input": "2x3", "fallback": "error"},
            5 if MPS_RULES else 0,
        ),
        "should fail": ({"expect-exit": 6}, 1),
        "absent": ({"model": "absent.pt"}, 3),
    }
    write_suite(
        *({"name": name, **keys} for name, (keys, _) in cases.items()),
        {"name": "fails", "model": "absent.pt", "expect-exit": 3},
        model=model,
    )
    # Its paths start at the suite.
    Path("elsewhere").mkdir()
    wanted = {name: ("failed" if code else "passed", code) for name, (_, code) in cases.items()}
    assert outcomes("../suite.json", cwd="elsewhere", code=1) == wanted | {"fails": ("passed", 3)}


def test_speed_is_checked_where_it_is_measured_and_skipped_elsewhere(model):
    suite = write_suite(
        {"name": "no time", "max-ms": 0},
        {"name": "any time", "max-ms": 1e9},
        {"name": "speed-up", "min-speedup": 1e9},
        {"name": "double", "requires": "float64"},
        {"name": "gpu", "requires": ["bfloat16", "gpu"]},
        model=model,
        iterations=2,
    )
    SCHEMA.validate(suite)
    passed, skipped, slow = ("passed", 0), ("skipped", 0), ("failed", 8)
    assert list(outcomes("suite.json", device="cpu", code=8).values()) == [slow, passed, skipped, passed, skipped]
    assert list(outcomes("suite.json", device="mps-emulated").values()) == [skipped] * 5
    text = invoke("test", "suite.json", "-d", "mps-emulated").stdout
    assert ("PASS" in text, "0 passed, 0 failed, 5 skipped" in text) == (False, True)
    if DEVICE in ("cuda", "mps"):
        assert outcomes("suite.json", "-k", "speed-up", code=8) == {"speed-up": slow}


@pytest.mark.parametrize(("fault", "code"), [("abort", 5), ("hang", 7)])
def test_a_crash_or_hang_fails_one_case_and_the_others_share_a_worker(model, save, fault, code):
    sound = save(traced(torch.neg, torch.ones(1)))
    write_suite(
        *({"name": name, "model": sound} for name in "ab"),
        {"name": "c", "model": model, "timeout": 3},
        {"name": "d", "model": sound},
    )
    options = {"device": "mps-emulated", "faults": f"aten::tanh={fault}", "code": code}
    assert list(outcomes("suite.json", **options).values()) == [("passed", 0)] * 2 + [("failed", code), ("passed", 0)]
    log = invoke(
        "test", "suite.json", "-d", "mps-emulated", "-v", env={"MPSRUN_EMULATOR_FAULTS": "aten::tanh=abort"}
    ).stderr
    assert log.count("started a worker") == 2


def test_a_case_under_once_is_checked_before_it_is_recorded(model):
    write_suite({"name": "a", "model": model, "once": True, "expect": "e.npz"})
    outcomes("suite.json", "--update", device="mps-emulated", faults="aten::tanh=corrupt", code=1)
    assert not Path("e.npz").exists()


def test_a_filter_lets_no_later_case_record_a_shared_file(model):
    shared = {"model": model, "expect": "e.npz"}
    write_suite({"name": "full", **shared}, {"name": "half", "dtype": "bfloat16", **shared})
    outcomes("suite.json", "--update")
    recorded = Path("e.npz").read_bytes()
    assert outcomes("suite.json", "--update", "-k", "half") == {"half": ("passed", 0)}
    assert Path("e.npz").read_bytes() == recorded


def test_a_folder_is_recorded_only_where_it_is_right():
    Path("models/sub").mkdir(parents=True)
    traced(torch.tanh, torch.ones(3)).save("models/a.pt")
    traced(torch.neg, torch.ones(3)).save("models/sub/b.jit")
    np.savez("models/sub/b.inputs.npz", x=np.float32([1, 2]))
    assert outcomes("models", "--update", device="mps-emulated", faults="aten::tanh=corrupt", code=1) == {
        "a.pt": ("failed", 1),
        "sub/b.jit": ("passed", 0),
    }
    assert (Path("models/a.expected.npz").exists(), np.load("models/sub/b.expected.npz")["output"].tolist()) == (
        False,
        [-1, -2],
    )
    shutil.copy("models/a.pt", "models/sub/b.jit")
    assert outcomes("models", "-k", "sub/", code=1) == {"sub/b.jit": ("failed", 1)}
    assert "no case" in mpsrun("test", "models", "-k", "zebra", code=2).complaint


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"dtpye": "float16"}, "case 2 (b): there is no key 'dtpye'\nDid you mean 'dtype'?"),
        ({"dtype": "float17"}, "case b: --dtype"),
        ({"requires": ["flaot64"]}, "Did you mean 'float64'?"),
        ({"strict": "false"}, "takes true or false"),
        ({"name": "a"}, "an earlier case has its name"),
        ({"model": None}, "names no model"),
        ({"expect-output": "3,4"}, "is not [NAME=]SHAPE[:DTYPE]"),
    ],
)
def test_a_mistake_in_a_suite_stops_it_before_it_runs(model, keys, cause):
    suite = write_suite({"name": "a"}, {"name": "b", **keys}, model=model)
    result = mpsrun("test", "suite.json", "-d", "cpu", code=2)
    assert (cause in result.complaint, "items" in result.report) == (True, False)
    assert "dtpye" not in keys or not SCHEMA.is_valid(suite)


def test_a_gpu_that_computes_wrongly_fails_the_job(model):
    write_suite({"model": model})
    assert outcomes("suite.json", device="mps-emulated", faults="aten::mm=corrupt", code=4) == {model: ("failed", 4)}


def test_auto_never_takes_the_cpu_and_the_emulator_only_if_allowed(model, monkeypatch):
    monkeypatch.setenv("MPSRUN_NO_GPU", "1")
    write_suite({"model": model})
    assert outcomes("suite.json", device=None, code=4) == {model: ("failed", 4)}
    write_suite({"model": model, "allow-emulator": True})
    assert {"emulator_used", "nothing_recorded"} <= mpsrun("test", "suite.json", "--update").kinds
    text = invoke("test", "suite.json", "--markdown", "summary.md", check=True).stdout
    for report in [text, Path("summary.md").read_text()]:
        assert "the emulator stands in for a GPU" in report
        assert "1 passed, 0 failed, 0 skipped, on mps-emulated" in report


def test_names_and_messages_stay_text_in_every_format(save):
    name = 'a <b> & "c", | *d*: \x1b\uffff'
    write_suite(
        {"name": name, "input": "2"},
        {"name": "fine", "input": "2x2"},
        {"name": "skip", "requires": "gpu"},
        model=save(scripted(shouts)),
    )
    flags = ["-d", "cpu", "--junit", "junit.xml", "--markdown", "summary.md"]
    process = invoke("test", "suite.json", *flags, env={"GITHUB_ACTIONS": "true"})
    assert process.returncode == 6
    assert "\x1b" not in process.stdout + process.stderr

    (suite,) = JUnitXml.fromfile("junit.xml")
    failed, passed, skipped = suite
    assert (suite.tests, suite.failures, suite.skipped) == (3, 1, 1)
    assert failed.name == 'a <b> & "c", | *d*: \\x1b\ufffd'
    assert (type(failed.result[0]), passed.result, type(skipped.result[0])) == (Failure, [], Skipped)
    assert "<b>50%</b> | ]]>" in failed.result[0].message

    rows = [line for line in Path("summary.md").read_text().splitlines() if line.startswith("|")]
    assert (len(rows), len({row.replace("\\|", "").count("|") for row in rows})) == (5, 1)
    assert "<b>" not in rows[2]

    error, notice = (line for line in process.stdout.splitlines() if line.strip().startswith("::"))
    assert error.startswith('::error file=suite.json,title=FAIL a <b> & "c"%2C | *d*%3A ')
    assert ("50%25" in error, notice.startswith("::notice")) == (True, True)


def test_the_composite_action_runs_a_suite(model):
    write_suite({"model": model})
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    variables = {
        "SUITE": "suite.json",
        "DEVICE": "cpu",
        "ALLOW_EMULATOR": "false",
        "JUNIT": "a b.xml",
        "GITHUB_STEP_SUMMARY": "summary",
    }
    subprocess.run(
        ["bash", "-e", "-c", script], env={**os.environ, **variables, "GITHUB_ACTION_PATH": str(ROOT)}, check=True
    )
    assert (JUnitXml.fromfile("a b.xml").tests, "1 passed" in Path("summary").read_text()) == (1, True)


def test_a_missing_file_of_expected_outputs_mentions_update():
    write_suite({"name": "new", "model": str(ROOT / "models/digits.pt2"), "expect": "missing.npz"})
    (item,) = mpsrun("test", "suite.json", "-d", DEVICE, code=2).report["items"]
    assert "--update" in item["error"]["hint"]


def test_a_case_runs_through_the_plan_as_run_does(save):
    write_suite({"name": "case", "model": save(traced(lambda x: x.exp() * 2, torch.ones(3)))})
    (case,) = mpsrun("test", "suite.json", "-d", DEVICE).report["items"]
    assert case["plans"] == [{"inputs": "float32 3", "served": 1, "refused": 0}]

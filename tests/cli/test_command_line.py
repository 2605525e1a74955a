"""The command line, the summary and the timings."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from awkward_models import RunningSum, linear
from building import scripted
from harness import DEVICE, MPSRUN, ROOT, invoke, mpsrun, run
from list_mps_operators import missing_operators

DIGITS = [ROOT / "models" / "digits.pt", "-i", ROOT / "models" / "seven.npy"]


def test_the_demo_model_reads_its_sample():
    result = run(*DIGITS, "--expect", ROOT / "models" / "seven.expected.npz")
    assert result.outputs["output.digit"]["preview"] == [7]
    assert result.status == "match"


def test_the_summary_reads_at_a_glance():
    process = invoke(*DIGITS, "-d", DEVICE, "--iterations", 2)
    assert (process.returncode, process.stderr) == (0, "")
    assert re.search(r"^Outputs +output.digit +int64 1 +\[7\]$", process.stdout, re.MULTILINE)
    assert "matches the CPU" in process.stdout
    assert "\x1b" not in process.stdout
    assert invoke(*DIGITS, "-d", DEVICE, "--once", "-q").stdout == ""
    assert "loading the model" in invoke(*DIGITS, "-d", DEVICE, "--once", "-v").stderr


def test_run_is_implied_wherever_the_flags_stand():
    assert mpsrun("-d", "cpu", "--once", *DIGITS).report["model"]["method"] == "forward"


@pytest.mark.parametrize("flags", [["-v"], ["--threads", "1"], ["--threads=1", "-q"], ["--method", "forward"]])
def test_flags_may_stand_before_the_command(flags):
    assert "inspection" in mpsrun(*flags, "inspect", DIGITS[0]).report


@pytest.mark.parametrize("name", ["[raw]", "[a,b]", "[[00]]"])
def test_a_name_in_brackets_is_taken_as_it_is(save, name):
    Path(save(linear())).rename(name)
    assert [item["model"]["path"] for item in mpsrun("check", name, name).report["items"]] == [name, name]
    mpsrun("bench", name, "-d", "cpu", "--iterations", 2, f"--csv=[{name}]")
    assert Path(f"[{name}]").exists()


def test_auto_says_what_it_chose():
    result = mpsrun(*DIGITS, "--once")
    (chosen,) = result.findings("device_chosen")
    assert result.report["device"]["type"] in chosen["message"].lower()
    assert result.report["device"]["emulated"] is False


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["runn"], "'runn' is not a command"),
        (["run"], "MODEL is required"),
        (["m.pt", "--devise", "cpu"], "--devise"),
        (["m.pt", "-d", "gpu"], "not one of auto, mps"),
        (["m.pt", "--dtype", "int8"], "not one of float32"),
        (["m.pt", "--iterations", "0"], "from 1 up"),
        (["m.pt", "--atol", "0,5"], "such as 0.5"),
        (["m.pt", "--timeout", "nan"], "not a number"),
        (["m.pt", "--seed", "-1"], "from 0 up"),
        (["m.pt", "--once", "--warmup", "3"], "excludes"),
    ],
)
def test_usage_errors_are_reports_too(arguments, cause):
    assert cause in mpsrun(*arguments, code=2).error["message"]


def test_help_and_version():
    assert "Examples:" in invoke("--help").stdout
    assert "--float64" in invoke("run", "--help").stdout
    assert torch.__version__.split("+")[0] in invoke("--version").stdout


def test_the_linked_libtorch_is_the_one_that_python_imports():
    assert run(*DIGITS).report["libtorch"] == torch.__version__.split("+")[0]


def test_the_operator_list_is_that_of_the_installed_torch():
    path = ROOT / "lib/worker/device/operators" / f"{'.'.join(torch.__version__.split('.')[:2])}.txt"
    assert path.read_text().split() == missing_operators()


def test_an_emulated_device_is_never_timed():
    result = run(*DIGITS, device="mps-emulated")
    assert result.report["device"]["emulated"] is True
    assert set(result.report["timings"]) == {"load_ms", "optimize_ms", "cpu", "cpu_threads"}


def test_the_cpu_has_no_speed_up_over_itself():
    timings = run(*DIGITS, "--warmup", 2, "--iterations", 7, "--threads", 1, device="cpu").report["timings"]
    assert (timings["cpu"]["warmup"], timings["cpu"]["iterations"], timings["cpu_threads"]) == (2, 7, 1)
    assert "speedup" not in timings


@pytest.mark.skipif(DEVICE in ("cpu", "mps-emulated"), reason="needs a real GPU")
def test_a_gpu_is_timed_in_parts(save):
    result = run(save(linear()), "--iterations", 20)
    timings = result.report["timings"]
    assert {"load_ms", "move_ms", "first_call_ms", "transfer_ms"} <= set(timings)
    assert timings["speedup"] == pytest.approx(timings["cpu"]["median_ms"] / timings["device"]["median_ms"])
    assert ("cpu_faster" in result.kinds) == (timings["speedup"] <= 1)


def test_every_timed_call_starts_from_the_saved_state(save):
    class OnlyOnce(RunningSum):
        def forward(self, x):
            self.calls += 1
            assert self.calls == 1 and bool(x.add_(1).max() < 3)
            return x

    assert run(save(scripted(OnlyOnce())), "-i", "3:ones", "--iterations", 5, device="cpu").status == "match"


def test_a_models_text_stays_text(save):
    def shout(text: str):
        return {text: text}

    model, text = save(scripted(shout)), "\x1b[2Jé"
    assert run(model, "-i", text).outputs[f"output.{text}"]["value"] == text
    assert "\\x1b[2Jé" in invoke(model, "-i", text, "--once").stdout
    assert run(model, "-i", "a\udcffb").report["outputs"][0]["value"] == "a\ufffdb"


@pytest.mark.parametrize("flags", [["-v"], ["--json"]])
@pytest.mark.parametrize("fails", [False, True])
def test_a_models_text_is_no_command_to_github_actions(save, flags, fails):
    def commands(fails: bool, text: str):
        print(text)
        if fails:
            raise ValueError(text)
        return text

    text = "a\n::error::b\n  ::stop-commands::c\r::add-mask::d ##[error]e"
    process = invoke(save(scripted(commands)), "-i", str(fails).lower(), "-i", text, "-d", "cpu", "--once", *flags)
    printed = process.stdout + process.stderr
    assert "stop-commands" in printed
    assert not re.search(r"^\s*::|##\[", printed, re.MULTILINE)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_report_that_cannot_be_written_is_exit_9():
    with Path("/dev/full").open("w") as full:
        assert subprocess.run([MPSRUN, *DIGITS, "--once"], stdout=full, stderr=subprocess.DEVNULL).returncode == 9

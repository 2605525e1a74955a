import json
from pathlib import Path

import pytest
import torch
from harness import DEVICE, invoke, mpsrun


def self_test(device, faults="", code=0):
    # On CUDA, MLX takes seconds to compile each of about a hundred kernels, until it has them on disk.
    options = {"timeout": 1200} if device == "cuda" else {}
    result = mpsrun("doctor", "--self-test", "-d", device, env={"MPSRUN_EMULATOR_FAULTS": faults}, code=code, **options)
    return result.report["doctor"]["devices"][0]["self_test"]


def test_it_reports_the_machine_and_each_device():
    result = mpsrun("doctor", env={"PYTORCH_ENABLE_MPS_FALLBACK": "1", "PYTORCH_MPS_LOG_PROFILE_INFO": "0"})
    doctor = result.report["doctor"]
    devices = {device["type"]: device for device in doctor["devices"]}
    assert devices["cpu"]["dtypes"] == ["float32", "float16", "bfloat16", "float64"]
    assert (devices["mps-emulated"]["dtypes"], devices["mps-emulated"]["emulated"]) == (
        ["float32", "float16", "bfloat16"],
        True,
    )
    assert ("cuda" in devices, "no_gpu" in result.kinds) == (torch.cuda.is_available(), len(devices) == 2)
    assert {"name": "PYTORCH_ENABLE_MPS_FALLBACK", "value": "1"} in doctor["variables"]
    assert [finding["hint"] for finding in result.findings("variable_set")] == ["unset PYTORCH_ENABLE_MPS_FALLBACK"]
    assert (doctor["memory_bytes"] > 2**30, doctor["rosetta"]) == (True, False)


@pytest.mark.parametrize("fault", ["corrupt", "abort"])
def test_a_broken_device_is_exit_4_and_the_others_are_still_examined(fault):
    process = invoke("doctor", env={"MPSRUN_EMULATOR_FAULTS": f"aten::mm={fault}"})
    rows = [" ".join(line.replace("Devices", "").split()) for line in process.stdout.splitlines()]
    assert process.returncode == 4
    assert any(row.startswith("mps-emulated not usable") for row in rows)
    assert any(row.startswith("cpu usable") for row in rows)


@pytest.mark.skipif(DEVICE == "mps", reason="what a real MPS device gets wrong is no fault of mpsrun's")
def test_a_sound_device_passes_the_self_test():
    found = self_test(DEVICE)
    assert found["agreed"] > 1500
    assert found["agreed"] + found["refused"] == found["checks"]


def test_the_self_test_names_each_planted_fault_and_outlives_a_crash():
    faults = "aten::erf=corrupt-strided,aten::expm1=refuse,aten::linalg_inv_ex=abort,aten::atan2=corrupt-half"
    found = self_test("mps-emulated", faults, code=1)["disagreements"]
    assert {(entry["kind"], entry["check"].split("(")[0]) for entry in found} == {
        ("wrong", "x.erf"),
        ("refused", "x.expm1"),
        ("crash", "torch.linalg_inv"),
        ("wrong", "torch.atan2"),
    }
    assert {entry["layout"] for entry in found if "erf" in entry["check"]} == {"transposed", "channels-last", "sliced"}
    assert {entry["dtype"] for entry in found if "atan2" in entry["check"]} == {"float16", "bfloat16"}


def test_a_refusal_alone_is_no_failure():
    assert {entry["kind"] for entry in self_test("mps-emulated", "aten::expm1=refuse")["disagreements"]} == {"refused"}


def test_the_saved_report_has_whole_models_and_no_personal_path():
    home = Path("home of someone").absolute()
    variables = {"HOME": str(home), "TMPDIR": str(home), "PYTORCH_MPS_TRACE_SIGNPOSTS": str(home / "trace")}
    home.mkdir()
    # A CUDA driver would keep its cache there.
    mpsrun(
        "doctor",
        "--self-test",
        "-d",
        "mps-emulated",
        env=variables | {"CUDA_CACHE_PATH": str(Path("cache").absolute())},
    )
    text = Path("mpsrun-self-test.json").read_text()
    doctor = json.loads(text)["doctor"]
    for engine in (doctor["devices"][0], doctor["mlx"]):
        models = engine["self_test"]["models"]
        assert [model["family"] for model in models if model["steps"] and "device_ms" not in model] == [
            "audio",
            "convolutional",
            "fallback",
            "recurrent",
            "stateful",
            "transformer",
            "decoder",
        ]
        assert all(model["cpu_ms"] > 0 for model in models[:-1])
    assert "~/trace" in text
    assert "someone" not in text
    assert not any(home.iterdir())


def test_a_kernel_that_only_a_plan_calls_is_tested():
    found = self_test(
        "mps-emulated", "aten::_fused_rms_norm=corrupt,aten::rms_norm=corrupt,aten::addcmul=corrupt", code=1
    )
    assert "the transformer model" in [entry["check"] for entry in found["disagreements"]]


@pytest.mark.parametrize(
    ("kernel", "how"), [("index_copy", "with a cache that grows"), ("_weight_int8pack_mm", "with weights in int8")]
)
def test_the_self_test_generates(kernel, how):
    found = self_test("mps-emulated", f"aten::{kernel}=corrupt", code=1)["disagreements"]
    assert how in [entry["layout"] for entry in found if entry["check"] == "the decoder model"]

"""Real models, traced on the CPU. With --pretrained they are downloaded; see scripts/export_pretrained.py."""

import os

import pytest
from harness import DEVICE, ROOT, run

# For a machine with timm and transformers, and no network.
RANDOM_WEIGHTS = "MPSRUN_TEST_RANDOM_WEIGHTS" in os.environ


@pytest.fixture(scope="session")
def exported(request):
    if not request.config.getoption("--pretrained"):
        pytest.skip("needs --pretrained")
    from export_pretrained import export

    folder = ROOT / "build" / ("random-weights" if RANDOM_WEIGHTS else "pretrained")

    def path_of(name):
        model = folder / f"{name}.pt"
        if not model.exists() or model.stat().st_mtime < (ROOT / "scripts" / "export_pretrained.py").stat().st_mtime:
            export(name, folder, pretrained=not RANDOM_WEIGHTS)
        return model

    return path_of


NAMES = ["resnet18", "minilm", "distilgpt2"]


@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize("name", NAMES)
def test_runs_with_no_flags_and_gives_pythons_outputs(exported, name, device):
    model = exported(name)
    result = run(model, device=device)
    assert result.status == "match"
    assert "cpu_fallback" not in result.kinds

    result = run(
        model,
        "-i",
        model.with_suffix(".inputs.npz"),
        "--expect",
        model.with_suffix(".expected.npz"),
        "--once",
        device=device,
    )
    assert result.status == "match"


@pytest.mark.parametrize("name", NAMES)
def test_runs_in_half(exported, name):
    result = run(exported(name), "--dtype", "float16")
    assert (result.status, result.outputs["output"]["dtype"]) == ("match", "float16")


def test_a_bert_traced_on_the_cpu_needs_its_repairs(exported):
    assert "baked_device" in run(exported("minilm"), "--strict", code=5).kinds

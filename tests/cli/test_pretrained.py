"""Real models, traced on the CPU. With --pretrained they are downloaded; see scripts/export_pretrained.py."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torchscript
from batching import answers, batch, record
from harness import DEVICE, ROOT, diff, mpsrun, run, tensor_leaves
from PIL import Image
from torchvision.models import ResNet18_Weights

# For a machine with timm and transformers, and no network.
RANDOM_WEIGHTS = "MPSRUN_TEST_RANDOM_WEIGHTS" in os.environ


@pytest.fixture(scope="session")
def exported(pretrained):
    from export_pretrained import export

    folder = ROOT / "build" / ("random-weights" if RANDOM_WEIGHTS else "pretrained")

    def path_of(name):
        model = folder / f"{name}.pt"
        if not model.exists() or model.stat().st_mtime < (ROOT / "scripts" / "export_pretrained.py").stat().st_mtime:
            export(name, folder, pretrained=not RANDOM_WEIGHTS)
        return model

    return path_of


SMALL = ["resnet18", "minilm", "distilgpt2"]
LARGE = ["vit", "detr", "wav2vec2", "whisper_encoder"]


def with_pythons_outputs(model):
    return ["-i", model.with_suffix(".inputs.npz"), "--expect", model.with_suffix(".expected.npz"), "--once"]


@pytest.mark.parametrize(
    ("name", "device"), [(name, "cpu") for name in SMALL] + [(name, DEVICE) for name in SMALL + LARGE]
)
def test_runs_with_no_flags_and_gives_pythons_outputs(exported, name, device):
    model = exported(name)
    result = run(model, device=device)
    assert result.status == "match"
    assert "cpu_fallback" not in result.kinds
    assert run(model, *with_pythons_outputs(model), device=device).status == "match"


@pytest.mark.parametrize("extension", [".pt", ".pt2"])
@pytest.mark.parametrize("name", [*SMALL, "wav2vec2"])
def test_mlx_runs_it_whole_and_gives_pythons_outputs(exported, name, extension):
    model = exported(name)
    flags = [*with_pythons_outputs(model), "--engine", "mlx", "--fallback", "error"]
    assert run(model.with_suffix(extension), *flags).status == "match"


@pytest.mark.parametrize("extension", [".pt", ".pt2"])
@pytest.mark.parametrize("name", [*SMALL, "vit", "detr", "wav2vec2"])
def test_items_are_grouped_and_get_pythons_outputs(exported, name, extension):
    model = exported(name)
    example = np.load(model.with_suffix(".inputs.npz"))
    items = [{key: np.roll(array, i, -1) for key, array in example.items()} for i in range(5)]
    for i, item in enumerate(items):
        np.savez(f"{i}.npz", **item)
    flags = [*(f"{i}.npz" for i in range(5)), "--batch-size", 3, "--output-dir", "out"]
    result = batch(model.with_suffix(extension), *flags, env={"NVIDIA_TF32_OVERRIDE": "0"})
    assert result.findings("group_rejected") + result.findings("group_limited") == []
    python = torchscript.load(model)
    for line, item in zip(result.report["results"], items, strict=True):
        with torch.no_grad():
            outputs = tensor_leaves(python(*map(torch.from_numpy, item.values())))
        for found, wanted in zip(line["outputs"], outputs, strict=True):
            np.testing.assert_allclose(np.load(found["file"]), wanted, atol=1e-3 * wanted.abs().max().item())


@pytest.mark.parametrize("device", sorted({"cpu", DEVICE}))
@pytest.mark.parametrize("name", [*SMALL, "vit", "detr", "wav2vec2"])
def test_an_export_gives_pythons_outputs_at_two_shapes(exported, name, device):
    model = exported(name).with_suffix(".pt2")
    for stem in [name, f"{name}.other"]:
        flags = ["-i", model.parent / f"{stem}.inputs.npz", "--expect", model.parent / f"{stem}.expected.npz"]
        result = run(model, *flags, *([] if name in SMALL else ["--once"]), device=device)
        assert (result.status, "cpu_fallback" in result.kinds) == ("match", False)


def test_a_scripted_detector_with_custom_operators(exported, monkeypatch):
    # With random weights, TF32's rounding alone moves boxes across the detector's thresholds.
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    model = exported("faster_rcnn")
    flags = ["-i", model.with_suffix(".inputs.npz")]
    result = run(model, *flags)
    assert result.status == "match"
    assert result.outputs["output.0"]["shape"][0] > 0
    assert "divergence" not in diff(model, *flags).report


@pytest.mark.parametrize("name", SMALL)
def test_runs_in_half(exported, name):
    result = run(exported(name), "--dtype", "float16")
    assert (result.status, result.outputs["output"]["dtype"]) == ("match", "float16")


@pytest.mark.parametrize("flags", [[], ["--dtype", "float16"]])
@pytest.mark.parametrize("name", SMALL)
def test_diff_blames_nothing(exported, name, flags):
    assert "divergence" not in diff(exported(name), *flags).report


@pytest.mark.parametrize(
    ("name", "kernel", "op", "module"),
    [
        ("resnet18", "aten::max_pool2d_with_indices", "aten::max_pool2d", "maxpool"),
        ("resnet18", "aten::mean", "aten::adaptive_avg_pool2d", "global_pool.pool"),
        ("minilm", "aten::gelu", "aten::gelu", "model.encoder.layer.0.intermediate.intermediate_act_fn"),
    ],
)
def test_diff_names_a_corrupted_operator_and_repair_restores_the_outputs(exported, name, kernel, op, module):
    model, options = exported(name), {"device": "mps-emulated", "faults": f"{kernel}=corrupt"}
    divergence = diff(model, code=1, **options).report["divergence"]
    assert (divergence["op"], divergence["module"]) == (op, module)
    flags = run(model, "--repair", **options).report["repair_flags"]
    assert run(model, *flags, *with_pythons_outputs(model), **options).status == "match"


def test_a_bert_traced_on_the_cpu_needs_its_repairs_until_it_is_fixed(exported):
    model = exported("minilm")
    assert "baked_device" in run(model, "--strict", code=5).kinds
    mpsrun("fix", model, "-o", "fixed.pt", "-d", DEVICE)
    assert run("fixed.pt", "--strict", *with_pythons_outputs(model)).report["findings"] == []


def test_resnet18_gives_torchvisions_top_five_on_real_photos(exported, samples):
    model, weights = exported("resnet18"), ResNet18_Weights.IMAGENET1K_V1
    Path("imagenet.txt").write_text("\n".join(weights.meta["categories"]))
    photos = [samples / "skimage/data" / name for name in ["chelsea.png", "coffee.png", "rocket.jpg", "camera.png"]]
    lines = batch(model, *photos, "--labels", "imagenet.txt", "--batch-size", 2).report["results"]
    for photo, line in zip(photos, lines, strict=True):
        wanted = (
            torchscript.load(model)(weights.transforms()(Image.open(photo).convert("RGB"))[None])[0].softmax(0).topk(5)
        )
        top = line["outputs"][0]["top"]
        assert [entry["index"] for entry in top] == wanted.indices.tolist()
        assert [entry["probability"] for entry in top] == pytest.approx(wanted.values.tolist(), abs=0.005)
    assert run(model, "-i", photos[1], "--labels", "imagenet.txt").outputs["output"]["top"][0]["label"] == "espresso"


def test_silero_vad_gives_pythons_probabilities_chunk_by_chunk(samples):
    model = samples / "silero_vad/data/silero_vad.jit"
    import soundfile

    # A vowel that comes and goes: harmonics of a gliding pitch, loudest near two formants.
    time = np.arange(512 * 60) / 16000
    phase = 2 * np.pi * (120 * time + 3 * np.sin(5 * time))
    vowel = sum(np.sin(k * phase) / (1 + min(abs(120 * k - 700), abs(120 * k - 1200)) / 100) for k in range(1, 30))
    soundfile.write("speech.flac", 0.05 * vowel * np.sin(4 * time).clip(0), 16000)
    chunks = torch.from_numpy(soundfile.read("speech.flac", dtype="float32")[0]).reshape(-1, 1, 512)
    python = torchscript.load(model)
    wanted = [python(chunk, 16000).item() for chunk in chunks]
    assert max(wanted) - min(wanted) > 0.3
    Path("chunks.jsonl").write_text("".join(record(i, x=chunk.tolist()) for i, chunk in enumerate(chunks)))
    for flags in [["speech.flac", "--chunk", 512], ["chunks.jsonl", "--carry-state"]]:
        np.testing.assert_allclose(np.ravel(answers(model, *flags, "-i", "sr=16000")), wanted, atol=1e-4)


def test_no_spoilt_kernel_of_a_real_model_is_missed(pretrained):
    """A slice of scripts/check_verdicts.py."""
    from check_verdicts import measure, prepare

    name = "random/minilm" if RANDOM_WEIGHTS else "pretrained/minilm"
    prepare(Path(), name)
    with ThreadPoolExecutor(1) as pool:
        outcomes = measure(Path(name), "float16", "mps-emulated", True, pool)
    assert (outcomes["missed"], outcomes["alarm"]) == (0, 0)
    assert outcomes["seen in an output"] + outcomes["seen in a kernel"] >= 8

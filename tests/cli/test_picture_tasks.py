"""Depth, pictures, zero-shot classes of photos, and classes of sound."""

import json
import wave
from pathlib import Path

import library_answers
import numpy as np
import pytest
import torch
from batching import batch
from building import Function, exported, scripted, traced
from exporting import export, exported_architecture
from harness import DEVICE, mpsrun, run
from library_answers import CLASSES, pipeline, written_photo
from PIL import Image
from tiny_architectures import PATCHES, SQUARE, tiny
from tiny_models import save_photo_model
from torch import nn
from torch.export import Dim

clip = exported_architecture("CLIPModel")
depth = exported_architecture("DepthAnythingForDepthEstimation")
listener = exported_architecture("ASTForAudioClassification")
IMAGE = ["--task", "image", "-i", "photo.png"]
IMAGENET = ["--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"]


def report_of(*flags):
    return run("model.pt2", *flags).report


def levels_in(path):
    return np.array(Image.open(path), int)


def identity(x):
    return x.clone()


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--mean", "0.5", "--std", "0.5"],
        [*IMAGENET, "--color", "bgr"],
        ["--pixel-max", "255", "--mean", "127", "--layout", "nhwc"],
        ["--layout", "chw"],
    ],
)
def test_a_picture_undoes_its_inputs_steps(save, flags):
    photo = written_photo()
    answer = run(save(scripted(identity)), *IMAGE, *flags, "-o", "out.png").report["answer"]
    assert answer == {"picture": {"height": 75, "width": 101}}
    np.testing.assert_array_equal(levels_in("out.png"), photo)


def test_without_the_task_a_normalised_output_names_it(save):
    written_photo()
    (finding,) = run(save(scripted(identity)), "-i", "photo.png", *IMAGENET, "-o", "out.png").findings(
        "still_normalised"
    )
    assert "--task image" in finding["hint"]


def enlarger():
    layers = [nn.PixelUnshuffle(4), nn.Conv2d(48, 192, 3, padding=1), nn.PixelShuffle(8), nn.Sigmoid()]
    return Function(nn.Sequential(*layers))


@pytest.mark.parametrize(
    ("example", "sizes", "padded"),
    [
        ((32, 48), {2: 16 * Dim("h", max=99), 3: 16 * Dim("w", max=99)}, (80, 112)),
        ((32, 32), dict.fromkeys([2, 3], 8 * Dim("side", max=99)), (104, 104)),
        ((256, 1200), None, (256, 1200)),
        (None, None, (76, 104)),
    ],
)
@pytest.mark.usefixtures("without_tf32")
def test_a_photo_is_padded_to_what_the_model_takes_and_cut_back(save, example, sizes, padded):
    model, photo = enlarger(), np.array(written_photo())
    if example:
        path, flags = save(exported(model, torch.ones(1, 3, *example), dynamic_shapes=[sizes])), []
    else:
        path, flags = save(traced(model, torch.ones(1, 3, 8, 8))), ["--pad-multiple", 4]
    result = run(path, *IMAGE, *flags, "-o", "out.png")
    assert result.inputs["x"]["shape"] == [1, 3, *padded]
    mirrored = np.pad(photo, [(0, padded[0] - 75), (0, padded[1] - 101), (0, 0)], "symmetric")
    right = model(torch.from_numpy(mirrored).permute(2, 0, 1)[None] / 255)[0, :, :150, :202].permute(1, 2, 0) * 255
    np.testing.assert_allclose(levels_in("out.png"), right.detach(), atol=0.51)


def test_what_cannot_be_undone_is_refused(save):
    written_photo()
    small = save(exported(identity, torch.ones(1, 3, 64, 64)))
    assert "dynamic_shapes" in run(small, *IMAGE, code=2).complaint
    trims = save(exported(lambda x: x[..., 2:-2, 2:-2], torch.ones(1, 3, 128, 128)))
    assert "cannot be cut off" in run(trims, *IMAGE, code=2).complaint
    grey = save(traced(lambda x: x[:, :1], torch.ones(1, 3, 8, 8)))
    assert "one for each of 1 channel" in run(grey, *IMAGE, *IMAGENET, code=2).complaint
    assert "--task image" in run(grey, "-i", "photo.png", "--pad-multiple", 8, code=2).complaint
    two = save(traced(lambda x: (x + 1, x * 2), torch.ones(1, 3, 8, 8)))
    assert "could be the picture" in run(two, *IMAGE, code=2).complaint
    assert "could be the depth" in run(two, "-i", "photo.png", "--task", "depth", "--color", "gray", code=2).complaint
    from_bytes = save(traced(lambda x: x / 255, torch.ones(1, 3, 8, 8, dtype=torch.uint8)))
    assert "1 or 255" in run(from_bytes, *IMAGE, code=2).complaint
    assert "NaN" in run(save(traced(lambda x: (x - 2).log(), torch.ones(1, 3, 8, 8))), *IMAGE, code=2).complaint


@pytest.mark.parametrize(("flags", "mode"), [([], "RGB"), (["--color", "gray"], "L")])
def test_a_picture_is_saved_as_jpeg(save, flags, mode):
    photo, model = written_photo(), save(scripted(identity))
    run(model, *IMAGE, *flags, "-o", "out.JPG")
    assert Image.open("out.JPG").format == "JPEG"
    assert np.abs(levels_in("out.JPG") - np.array(photo.convert(mode))).mean() < 1.5
    assert "alpha" in run(model, *IMAGE, "--color", "rgba", "-o", "out.jpeg", code=2).complaint


def test_a_suite_records_and_demands_a_picture(save):
    written_photo()
    case = {"model": save(scripted(identity)), "input": "photo.png", "task": "image", "std": 0.5, "expect": "seen.png"}
    Path("suite.json").write_text(json.dumps({"defaults": {"device": DEVICE}, "cases": [case]}))
    mpsrun("test", "suite.json", "--update")
    np.testing.assert_array_equal(levels_in("seen.png"), levels_in("photo.png"))
    mpsrun("test", "suite.json")
    Image.open("photo.png").point(lambda level: level // 2).save("seen.png")
    assert "picture does not match" in mpsrun("test", "suite.json", code=1).report["items"][0]["error"]["message"]


@pytest.mark.usefixtures("without_tf32")
def test_depth_is_a_picture_of_each_photos_size(depth):
    Path("photos").mkdir()
    photos = [written_photo().resize(size) for size in [(101, 75), (70, 70), (60, 130)]]
    for i, photo in enumerate(photos):
        photo.save(f"photos/{i}.png")
    Path("photos/broken.png").write_bytes(b"\x89PNG")
    lines = batch("model.pt2", "photos", "--output-dir", "maps", code=2).report["results"]
    assert "error" in lines[3]
    for line, right in zip(lines, pipeline("depth-estimation", depth)(photos), strict=False):
        np.testing.assert_allclose(levels_in(line["picture"]), right["depth"], atol=library_answers.LEVELS_OF_PHOTO)
        ends = {"min": right["predicted_depth"].min().item(), "max": right["predicted_depth"].max().item()}
        assert line["answer"]["depth"] == pytest.approx(ends, abs=0.01 * (ends["max"] - ends["min"]))
    assert "picture_not_saved" in batch("model.pt2", "photos/0.png").kinds
    # Another result of the same name is not replaced unasked.
    assert "already holds" in batch("model.pt2", "photos/0.png", "--output-dir", "maps", "--std", 9, code=9).complaint


@pytest.mark.usefixtures("without_tf32")
def test_clip_ranks_classes_and_embeds_with_either_tower(clip):
    library_answers.towers(clip, report_of)
    classifier, lines = pipeline("zero-shot-image-classification", clip), ["a cat", "Zoë's ferry, at dawn"]
    Path("lines.txt").write_text("\n".join(lines))
    batch("model.pt2", "lines.txt", "--lines", "--batch-size", 2, "--results", "texts.npy")
    right = classifier.model.get_text_features(**classifier.tokenizer(lines, padding=True, return_tensors="pt"))
    np.testing.assert_allclose(np.load("texts.npy"), right.pooler_output.detach(), atol=1e-4)
    best = classifier(written_photo(), candidate_labels=CLASSES)[0]["label"]
    result = batch("model.pt2", "photo.png", "--classes", ",".join(CLASSES))
    assert result.report["results"][0]["outputs"][0]["top"][0]["label"] == best
    assert "classes_on_cpu" in result.kinds
    run("model.pt2", "--method", "text")


def test_clip_refuses_what_would_mislead(clip):
    written_photo()
    assert "two or more" in run("model.pt2", "-i", "photo.png", "--classes", "cat", code=2).complaint
    assert "longer than" in run("model.pt2", "-i", "photo.png", "--classes", "a," + "b " * 70, code=2).complaint
    assert "for a photo" in run("model.pt2", "--text", "a cat", "--classes", "cat,dog", code=2).complaint
    assert "--classes" in run("model.pt2", "-i", "photo.png", "--text", "a cat", code=2).complaint
    assert "takes none" in run("model.pt2", "-i", "photo.png", "--classes", "a,b", "--prefix", "a", code=2).complaint
    assert "two towers" in mpsrun("fix", "model.pt2", "-o", "fixed.pt", code=2).complaint
    Path("records.jsonl").write_text('{"text": "a cat"}\n')
    assert "--method text" in batch("model.pt2", "records.jsonl", code=2).report["results"][0]["error"]["hint"]


def test_compare_judges_the_classes_and_not_the_embedding(clip):
    classifier, photo = pipeline("zero-shot-image-classification", clip), written_photo()

    def winner(template):
        return classifier(photo, candidate_labels=[*"abcdef"], hypothesis_template=template)[0]["label"]

    other = next(
        template for letter in "ghijklmn" if winner(template := letter + "{}") != winner("This is a photo of {}.")
    )
    flags = ["photo.png", "--classes", "a,b,c,d,e,f", "-d", DEVICE, "--min-agreement", 1]
    mpsrun("compare", "model.pt2", "model.pt2", *flags)
    result = mpsrun("compare", "model.pt2", "model.pt2", *flags, "--flags-b", f"--class-template {other}", code=1)
    assert [(output["name"], output["rows_agreeing"]) for output in result.report["compare"]["outputs"]] == [
        ("classes", 0)
    ]


def test_fix_keeps_both_towers(clip):
    mpsrun("fix", Path("model.pt2").rename("original.pt2"), "-o", "model.pt2")
    library_answers.towers(clip, lambda *flags: run("model.pt2", *flags, device="mps-emulated").report)


def test_a_pooler_without_weights_is_not_used():
    from transformers import ViTImageProcessor

    model, processor = tiny("ViTModel", **PATCHES), ViTImageProcessor(**SQUARE)
    model.pooler = None
    export(save_photo_model(model, processor))
    right = model(**processor(written_photo(), return_tensors="pt")).last_hidden_state[:, 0]
    library_answers.require_vector(report_of, ["-i", "photo.png"], right, library_answers.OF_PHOTO)


def test_a_sound_that_is_cut_says_so(listener):
    library_answers.sound(listener, report_of)
    assert "recording_cut" not in run("model.pt2", "-i", "sound.wav").kinds
    with wave.open("long.wav", "wb") as file:
        file.setparams((2, 2, 44_100, 0, "NONE", ""))
        file.writeframes(np.random.default_rng(0).integers(-999, 999, 2 * 3 * 44_100, np.int16).tobytes())
    (finding,) = batch("model.pt2", "long.wav").report["results"][0]["findings"]
    assert "cut from 3 s to 2.015" in finding["message"]


@pytest.mark.parametrize("samples", [0, 399])
def test_a_sound_without_one_frame_is_refused(listener, samples):
    with wave.open("short.wav", "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(b"\1\1" * samples)
    assert "top" not in json.dumps(run("model.pt2", "-i", "short.wav", code=2).report)

"""Outputs become detections, regions and transcripts."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from batching import batch
from building import scripted, traced
from harness import run
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional


@pytest.fixture(autouse=True)
def _photo():
    """200 wide and 100 high when upright, and black on the left."""
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[:, 100:] = 200
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(pixels).rotate(90, expand=True).save("photo.png", exif=exif)
    Path("labels.txt").write_text("cup\n=spoon")


class Detr(nn.Module):
    """Its three queries see a cup, nothing and, less surely, a spoon."""

    def __init__(self):
        super().__init__()
        self.features, self.box_head = nn.Conv2d(3, 1, 1), nn.Linear(3, 4, bias=False)
        self.logits = torch.tensor([[[0.9, 0.05, 0.05], [0.1, 0.1, 0.8], [0.1, 0.6, 0.3]]]).log()
        boxes = torch.tensor([[0.253, 0.505, 0.2, 0.4], [0.5, 0.5, 0.5, 0.5], [0.903, 0.105, 0.4, 0.4]])
        self.box_head.weight.data = boxes.logit().t()

    def forward(self, x):
        queries = (torch.eye(3) * 50 + self.features(x).mean()).softmax(1).unsqueeze(0)
        return self.logits * 1, self.box_head(queries).sigmoid()


def found_in(answer):
    return [(found["label"], round(found["score"], 3), found["box"]) for found in answer["detections"]]


DETECTIONS = [("cup", 0.9, [30, 30, 70, 70]), ("=spoon", 0.6, [140, 0, 200, 30])]


def test_detr_is_known_by_its_graph_and_is_not_cropped(save):
    model = save(traced(Detr(), torch.ones(1, 3, 128, 128)))
    result = run(model, "-i", "photo.png", "--labels", "labels.txt", "-o", "drawn.png")
    assert found_in(result.report["answer"]) == DETECTIONS
    assert "--crop" not in result.inputs["x"]["detail"]
    drawn = np.array(Image.open("drawn.png"))
    assert (drawn.shape, drawn[50, 30].any(), drawn[50, 50].any(), drawn[20, 32:70].any()) == ((100, 200, 3), 1, 0, 1)
    sure = run(model, "-i", "photo.png", "--threshold", 0.7).report["answer"]
    assert found_in(sure) == [("0", 0.9, [30, 30, 70, 70])]
    Path("labels.txt").write_text("a\nb\nc\nd")
    assert "4 labels" in run(model, "-i", "photo.png", "--labels", "labels.txt", code=2).complaint


def test_a_batch_has_answers_in_its_table_and_pictures(save):
    Path("broken.png").write_bytes(b"\x89PNG")
    flags = ["--labels", "labels.txt", "--results", "out.csv", "--output-dir", "drawn", "--output-format", "png"]
    batch(save(traced(Detr(), torch.ones(1, 3, 128, 128))), "broken.png", "photo.png", *flags, code=2)
    broken, good = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert good["detections"] == "cup 0.9 [30,30,70,70]; =spoon 0.6 [140,0,200,30]"
    assert (Image.open(good["picture"]).size, bool(broken["error"])) == ((200, 100), True)


class Queries(nn.Module):
    def __init__(self, logits, boxes, names):
        super().__init__()
        self.logits, self.boxes, self.names = logits, boxes, names

    def forward(self, x):
        return dict(zip(self.names, [self.logits + 0 * x.mean(), self.boxes + 0 * x.mean()], strict=True))


def detections_of(model, *flags, **task):
    extras = {"task.json": json.dumps({"task": "detect", **task})}
    torch.export.save(torch.export.export(model, (torch.ones(1, 3, 100, 200),)), "model.pt2", extra_files=extras)
    return run("model.pt2", "-i", "photo.png", "--preprocess", "none", *flags).report["answer"]["detections"]


@pytest.mark.parametrize("names", [("logits", "pred_boxes"), ("a", "b")])
def test_a_box_may_leave_the_photo(names):
    model = Queries(torch.tensor([[[9.0, 0, 0, 0]]]), torch.tensor([[[-1 / 32, 0.5, 0.25, 1.125]]]), names)
    assert detections_of(model)[0]["box"] == [0, 0, 18, 100]
    assert detections_of(model, "-o", "drawn.png", boxes="unclipped")[0]["box"] == [-31, -6, 18, 106]
    assert np.array(Image.open("drawn.png"))[60, 0].any()


@pytest.mark.parametrize(("task", "count"), [({}, 100), ({"most_detections": 150}, 150), ({"most_detections": 7}, 7)])
def test_a_file_says_how_many_detections_are_kept(task, count):
    model = Queries(torch.rand(1, 150, 2), torch.rand(1, 150, 4), ("logits", "pred_boxes"))
    scores = [found["score"] for found in detections_of(model, scores="sigmoid", **task)]
    assert scores == pytest.approx(model.logits.flatten().sigmoid().topk(count).values.tolist())


def like_torchvision(images: list[Tensor]):
    box = torch.tensor([[0.0, 10.0, 20.0, images[0].size(1) * 1.0]])
    return [{"boxes": box, "labels": torch.tensor([1]), "scores": torch.tensor([0.75])}]


@pytest.mark.parametrize(
    ("flags", "box"),
    [([], [0, 10, 20, 100]), (["--resize", 50], [0, 20, 40, 100]), (["--resize", 50, "--crop", 40], [60, 30, 100, 90])],
)
def test_boxes_are_in_the_photos_own_pixels(save, flags, box):
    answer = run(save(scripted(like_torchvision)), "-i", "photo.png", "--task", "detect", *flags).report["answer"]
    assert found_in(answer) == [("1", 0.75, box)]


def dark_or_bright(x):
    brightness = functional.avg_pool2d(x.mean(1, keepdim=True), 4)
    return torch.cat([0.4 - brightness, brightness - 0.4], 1)


def test_segments_are_drawn_at_the_photos_size(save):
    flags = [save(scripted(dark_or_bright)), "-i", "photo.png", "--task", "segment", "--labels", "labels.txt"]
    segments = run(*flags, "--resize", "40x40", "-o", "drawn.png").report["answer"]["segments"]
    assert [(segment["label"], segment["share"]) for segment in segments] == [("cup", 0.5), ("=spoon", 0.5)]
    drawn = np.array(Image.open("drawn.png"))
    assert drawn.shape == (100, 200, 3)
    assert len({*drawn[90, 10]}) > 1 < len({*drawn[90, 190]})
    cropped = run(*flags, "--crop", 100).report["answer"]["segments"]
    assert [segment["share"] for segment in cropped] == pytest.approx([0.25, 0.25], abs=0.011)


def spells(x):
    return functional.one_hot((x * 10).round().long(), 5).float()


def test_a_transcript_drops_repeats_and_blanks_across_chunks(save):
    Path("vocab.json").write_text(json.dumps({"a": 1, "<pad>": 0, "|": 4, "l": 2, "é": 3}))
    soundfile.write("speech.wav", np.array([4, 1, 1, 2, 2, 0, 2, 4, 4, 3, 3]) / 10, 10, "FLOAT")
    wanted = {"text": "all é", "cues": [{"start": 0.1, "end": 1.1, "text": "all é"}]}
    model, flags = save(scripted(spells)), ["--task", "transcribe", "--labels", "vocab.json"]
    assert run(model, "-i", "speech.wav", *flags).report["answer"] == wanted
    (line,) = batch(model, "speech.wav", "--chunk", 4, *flags).report["results"]
    assert (line["answer"], "values" in line["outputs"][0]) == (wanted, False)


def test_a_stereo_recording_is_transcribed_once(save):
    Path("tokens.txt").write_text("<pad>\na\nl\né\n|")
    samples = np.array([1, 2, 0, 2]) / 10
    soundfile.write("speech.wav", np.stack([samples * 2, samples * 0], 1), 8000, "FLOAT")
    flags = ["--task", "transcribe", "--labels", "tokens.txt"]
    model = save(scripted(spells))
    assert run(model, "-i", "speech.wav", *flags).report["answer"]["text"] == "all"
    assert batch(model, "speech.wav", "--chunk", 2, *flags).report["results"][0]["answer"]["text"] == "all"
    assert "--channels 1" in run(model, "-i", "speech.wav", "--channels", 2, *flags, code=2).complaint
    left = save(traced(lambda x: spells(x[:, 0] / 2), torch.zeros(1, 2, 4)))
    assert run(left, "-i", "speech.wav", *flags).report["answer"]["text"] == "all"


def test_chunks_are_joined_into_one_recording(save):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 1000)
    soundfile.write("noise.wav", samples, 8000, "FLOAT")
    flags = ["--chunk", 300, "--join-chunks", "--output-dir", "out", "--output-format", "wav"]
    (line,) = batch(save(traced(lambda x: x / 2, torch.ones(1, 300))), "noise.wav", *flags).report["results"]
    np.testing.assert_allclose(soundfile.read(line["outputs"][0]["file"])[0], samples / 2, atol=1e-7)


def test_outputs_that_do_not_suit_the_task_are_no_answer(save):
    model = save(scripted(dark_or_bright))
    for task in ["detect", "embed"]:
        assert f"suits the task {task}" in run(model, "-i", "photo.png", "--task", task, code=2).complaint
    assert "--labels" in run(model, "-i", "photo.png", "--task", "transcribe", code=2).complaint
    assert "--task detect" in run(model, "-i", "photo.png", "--threshold", 0.5, code=2).complaint
    broken = save(traced(lambda x: x / x, torch.ones(1, 3, 4, 4)))
    assert "NaN" in run(broken, "-i", "photo.png", "--task", "segment", code=2).complaint

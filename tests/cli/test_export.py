"""From a model's name to an answer, in two commands, against the model's own Python pipeline."""

import csv
import json
import shutil
import subprocess
import venv
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from batching import batch
from decoders import ENGINES, generate, ids_of
from exporting import assert_greedy_in_bfloat16, assert_same_tokens, own_answer
from harness import ROOT, invoke, mpsrun, run
from pages import commands_of, shell
from PIL import Image
from speaking import ENGLISH, ffmpeg, own_transcript, require_program, spoken

SENTENCES = ["I loved it", "Dull, slow and far too long.\nNever again!", "Ça, c'est génial 😀", "not bad " * 400]
ARTICLE = """The town council voted on Tuesday to build a new library beside the river, ending a debate of six years.
The building will cost twelve million euros, of which the regional government is to pay half. It will have a glass roof,
a café, and a reading room for children. Work is expected to begin in the spring, and should take two years.

Opponents had argued that the money would be better spent on the old school, whose roof has leaked since a storm. The
present library, in the cellar of the town hall, has been flooded twice and has lost a tenth of its books."""


@pytest.fixture(scope="module")
def recipes(samples, tmp_path_factory):
    """The folder in which the page of recipes has been followed."""
    require_program("espeak-ng")
    folder = tmp_path_factory.mktemp("recipes")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        with Path("reviews.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("id", "review"), *enumerate(SENTENCES)])
        Path("sentences.txt").write_text("\n".join(text.replace("\n", " ") for text in SENTENCES))
        Path("photos").mkdir()
        for name in ["chelsea.png", "coffee.png"]:
            shutil.copy(samples / "skimage/data" / name, "photos")
        Image.open("photos/chelsea.png").save("cat.jpg", quality=95)
        Image.open("photos/coffee.png").save("coffee.jpg", quality=95)
        subprocess.run(["espeak-ng", "-s", "130", "-w", "speech.wav", "good morning to all of you"], check=True)
        ffmpeg("-i", spoken(ENGLISH[:120], "interview.wav"), "interview.m4a")
        Path("article.txt").write_text(ARTICLE + "\n")
        for command in commands_of(ROOT / "docs" / "recipes.md"):
            process = shell(command)
            assert process.returncode == 0, f"{command}\n{process.stdout}"
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def pipeline(recipes, monkeypatch):
    from transformers import pipeline

    monkeypatch.chdir(recipes)
    return pipeline


@pytest.mark.usefixtures("pipeline")
def test_generation():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert_same_tokens(name, "Name three cafés.", 12, "--dtype", "float32", model="smol.pt2")
    # The recipe runs in bfloat16, where " is" and " blue" tie after "The sky", and the CPU's kernels decide.
    assert_greedy_in_bfloat16(name, "Why is the sky blue?", Path("sky.txt").read_text(), 20)


@pytest.mark.usefixtures("pipeline")
def test_a_summary():
    name = "facebook/bart-large-cnn"
    searched, summary = own_answer(name, ARTICLE)
    assert Path("summary.txt").read_text() == summary
    assert ids_of(generate("bart.pt2", "-i", "article.txt", "--engine", "mlx")) == searched
    greedy, _ = own_answer(name, ARTICLE, num_beams=1)
    for engine in ENGINES:
        assert ids_of(generate("bart.pt2", "-i", "article.txt", "--beams", 1, "--engine", engine)) == greedy


@pytest.mark.usefixtures("pipeline")
def test_subtitles():
    ffmpeg("-i", "interview.m4a", "-c:a", "pcm_f32le", "decoded.wav")
    wanted = own_transcript("openai/whisper-tiny", "decoded.wav")
    assert Path("interview.txt").read_text() == wanted["text"] + "\n"
    lines = ffmpeg("-i", "interview.srt", "-f", "ass", "-").decode().splitlines()
    cues = [line.split(",", 9) for line in lines if line.startswith("Dialogue")]
    assert [(cue[2], cue[9]) for cue in cues] == [(f"0:00:{cue['end']:05.2f}", cue["text"]) for cue in wanted["cues"]]


def test_sentiment(pipeline):
    wanted = pipeline(model="distilbert/distilbert-base-uncased-finetuned-sst-2-english")(SENTENCES, truncation=True)
    rows = list(csv.DictReader(Path("scores.csv").read_text().splitlines()))
    assert [row["output.top1.label"] for row in rows] == [answer["label"] for answer in wanted]
    np.testing.assert_allclose(
        [float(row["output.top1.probability"]) for row in rows], [a["score"] for a in wanted], 1e-4
    )
    assert "cut from" in rows[-1]["warning"]
    assert run("sst.pt2", "--text", SENTENCES[0]).outputs["output"]["top"][0]["label"] == wanted[0]["label"]


@pytest.mark.usefixtures("pipeline")
def test_embeddings():
    from sentence_transformers import SentenceTransformer

    wanted = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(SENTENCES)
    np.testing.assert_allclose(np.load("embeddings.npy"), wanted, atol=1e-5)


@pytest.mark.usefixtures("pipeline")
def test_reranking():
    from sentence_transformers import CrossEncoder

    pair = ["Where do cats sleep?", "A cat sleeps on a warm laptop."]
    found = run("reranker.pt2", "--text", pair[0], "--text", pair[1]).outputs["output"]["preview"]
    np.testing.assert_allclose(found, CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2").predict([pair]), 1e-4)
    passages = [text.replace("\n", " ") for text in SENTENCES]
    wanted = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2").predict([(pair[0], passage) for passage in passages])
    rows = csv.DictReader(Path("ranks.csv").read_text().splitlines())
    np.testing.assert_allclose([float(row["score"]) for row in rows], wanted, 1e-4)


def test_photo_classes(pipeline):
    wanted = pipeline("image-classification", "timm/resnet18.a1_in1k")("cat.jpg")
    found = run("resnet18.pt2", "-i", "cat.jpg", "--once").outputs["output"]["top"]
    assert [entry["label"] for entry in found] == [entry["label"] for entry in wanted]
    np.testing.assert_allclose(
        [entry["probability"] for entry in found], [entry["score"] for entry in wanted], atol=0.01
    )


def test_detections(pipeline):
    wanted = sorted(pipeline(model="facebook/detr-resnet-50")("coffee.jpg", threshold=0.9), key=lambda d: -d["score"])
    found = run("detr.pt2", "-i", "coffee.jpg", "--once", "--threshold", 0.9).report["answer"]["detections"]
    assert "cup" in [d["label"] for d in found] == [d["label"] for d in wanted]
    np.testing.assert_allclose([d["score"] for d in found], [d["score"] for d in wanted], atol=0.005)
    np.testing.assert_allclose([d["box"] for d in found], [[*d["box"].values()] for d in wanted], atol=1)
    assert Image.open("found.png").size == Image.open("coffee.jpg").size


def test_transcript(pipeline):
    from scipy.signal import resample_poly

    samples, rate = soundfile.read("speech.wav")
    # Resamplers differ by enough to change a doubtful letter, so both get the same samples.
    soundfile.write("slower.wav", resample_poly(samples, 16000, rate), 16000, "FLOAT")
    wanted = pipeline(model="facebook/wav2vec2-base-960h")(soundfile.read("slower.wav", dtype="float32")[0])
    assert run("wav2vec2.pt2", "-i", "slower.wav", "--once").report["answer"]["text"] == wanted["text"]
    assert "MORNING TO ALL OF YOU" in run("wav2vec2.pt2", "-i", "speech.wav", "--once").report["answer"]["text"]


def test_a_long_transcript(pipeline):
    samples, _ = soundfile.read(spoken(ENGLISH * 4, "long.wav"), dtype="float32")
    wanted = pipeline(model="facebook/wav2vec2-base-960h")(samples, chunk_length_s=30)["text"]
    assert len(samples) > 50 * 16000
    for engine in ENGINES:
        assert run("wav2vec2.pt2", "-i", "long.wav", "--once", "--engine", engine).report["answer"]["text"] == wanted


@pytest.mark.usefixtures("pipeline")
@pytest.mark.parametrize("name", ["sst", "minilm", "resnet18", "detr", "wav2vec2"])
def test_the_sample_is_checked_against_pythons_outputs(name):
    outputs = run(f"{name}.pt2", "--once").report["comparison"]["outputs"]
    assert {(output["against"], output["status"]) for output in outputs if output["against"] != "cpu"} == {
        ("expected", "match")
    }


@pytest.mark.usefixtures("pretrained")
def test_a_segmenter_from_a_folder():
    import transformers

    config = transformers.SegformerConfig(num_labels=3, depths=[1] * 4, initializer_range=0.5)
    model, processor = (
        transformers.SegformerForSemanticSegmentation(config).eval(),
        transformers.SegformerImageProcessor(size=64),
    )
    for part in (model, processor):
        part.save_pretrained("my model")
    assert mpsrun("export", "my model", "-o", "model.pt2").report["task"] == "segment"
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)).resize((150, 100))
    photo.save("photo.png")
    with torch.no_grad():
        (classes,) = processor.post_process_semantic_segmentation(
            model(**processor(photo, return_tensors="pt")), [(100, 150)]
        )
    (line,) = batch("model.pt2", "photo.png").report["results"]
    shares = {segment["index"]: segment["share"] for segment in line["answer"]["segments"]}
    assert [shares.get(i, 0) for i in range(3)] == pytest.approx(
        (classes.flatten().bincount(minlength=3) / 15000).tolist(), abs=0.005
    )


@pytest.mark.usefixtures("pretrained")
def test_a_detector_of_torchvision():
    from torchvision import models
    from torchvision.transforms.functional import to_tensor

    name, folder = "ssdlite320_mobilenet_v3_large", Path("hub/checkpoints")
    model = models.get_model(name, weights_backbone=None)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    # Without statistics of its own, a random network gives every box the same score.
    model.head(list(model.backbone(torch.rand(4, 3, 320, 320) * 2 - 1).values()))
    folder.mkdir(parents=True)
    weights = models.get_model_weights(name).DEFAULT
    torch.save(model.state_dict(), folder / Path(weights.url).name)
    mpsrun("export", f"torchvision:{name}", "-o", "model.pt2", env={"TORCH_HOME": "."})
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 450, 3), np.uint8))
    photo.save("photo.png")
    with torch.no_grad():
        (wanted,) = model.eval()([to_tensor(photo)])
    found = run("model.pt2", "-i", "photo.png", "--once", "--threshold", 0, device="cpu").report["answer"][
        "detections"
    ][:5]
    assert [d["label"] for d in found] == [weights.meta["categories"][i] for i in wanted["labels"][:5]]
    assert [d["box"] for d in found] == wanted["boxes"][:5].int().tolist()


def test_other_outputs_for_the_sample_are_a_mismatch():
    kept = {"outputs": [{"step": 2, "values": [2, 7]}]}
    program = torch.export.export(torch.nn.ReLU(), (torch.tensor([2.0, -1, 6]),))
    torch.export.save(program, "model.pt2", extra_files={"sample_outputs.json": json.dumps(kept)})
    assert "what Python gave" in run("model.pt2", code=1).complaint
    assert run("model.pt2", "-i", "[1,2,3]").status == "match"


@pytest.mark.usefixtures("pretrained")
@pytest.mark.parametrize(
    ("config", "code", "named"),
    [
        ({"architectures": ["LlavaForConditionalGeneration"]}, 2, "text generation from another kind of input"),
        ({"architectures": ["BertForMultipleChoice"]}, 2, "multiple choice"),
        (
            {"architectures": ["OwnForCTC"], "model_type": "own", "auto_map": {"AutoModel": "own.Own"}},
            2,
            "code of its own",
        ),
        ({"architectures": ["BertForSequenceClassification"], "model_type": "bert"}, 3, "does not load"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(config, code, named):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    Path("model/own.py").write_text("open('ran', 'w')")
    assert named in mpsrun("export", "model", "-o", "model.pt2", code=code).complaint
    assert [path.name for path in Path().iterdir()] == ["model"]


def test_a_missing_python_or_package_is_named():
    assert "MPSRUN_PYTHON" in mpsrun("export", "a", "-o", "a.pt2", env={"MPSRUN_PYTHON": "absent"}, code=10).complaint
    venv.create("bare", symlinks=True)
    complaint = mpsrun("export", "a", "-o", "a.pt2", env={"MPSRUN_PYTHON": "bare/bin/python"}, code=2).complaint
    assert "bare/bin/python -m pip install torch" in complaint
    assert ".pt2" in invoke("export", "a", "-o", "a.pt").stderr

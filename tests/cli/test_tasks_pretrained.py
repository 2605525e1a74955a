"""Pretrained models give their libraries' answers on messy input."""

from functools import partial

import library_answers
import pytest
from exporting import export
from harness import run
from library_answers import OF_PHOTO, OF_TEXT, TEXT, pipeline, require_vector
from PIL import Image

pytestmark = pytest.mark.usefixtures("samples", "without_tf32")

FILLER = "The ferry left at dawn 😀, and by noon the harbour was out of sight; nobody's café was open. "
STORY = f"{TEXT} {FILLER * 30}Renée Müller has worked for Siemens in Zürich since 1998. {FILLER * 2}"


def report_of(*flags, engine="libtorch"):
    return run("model.pt2", *flags, "--engine", engine, "--once").report


def test_entities():
    export("dslim/bert-base-NER")
    library_answers.entities("dslim/bert-base-NER", report_of, STORY)
    found = {(entity["label"], entity["text"]) for entity in report_of("--text", STORY)["answer"]["entities"]}
    assert {("LOC", "São Paulo"), ("ORG", "Siemens"), ("LOC", "Zürich")} <= found


def test_a_question():
    name, question = "distilbert/distilbert-base-cased-distilled-squad", "Where does Renée Müller work?"
    export(name)
    library_answers.question(name, partial(report_of, engine="mlx"), STORY, question)
    report_of("--text", "Since when has Renée worked there?", "--text", STORY, "--expect-answer", "1998")


def test_photo_embeddings(samples):
    export("facebook/dinov2-small")
    (path,) = samples.rglob("coffee.png")
    right = pipeline("image-feature-extraction", "facebook/dinov2-small")(Image.open(path), pool=True)
    require_vector(report_of, ["-i", path], right, OF_PHOTO)


def test_text_embeddings_with_a_prefix():
    from sentence_transformers import SentenceTransformer

    export("intfloat/e5-small-v2")
    right = SentenceTransformer("intfloat/e5-small-v2", device="cpu").encode(STORY, prompt="passage: ")
    require_vector(report_of, ["--text", STORY, "--prefix", "passage: "], right, OF_TEXT)

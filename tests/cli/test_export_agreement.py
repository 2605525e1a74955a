"""How `export` tells rounding from a difference, and where its files agree with the library."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from agreement import Reference
from batching import batch
from exporting import export
from subject import RefusalError
from torch import nn


@pytest.fixture
def reference():
    """Its outputs are a large value, a small one, and one that is nearly 0 since large numbers cancel."""
    model = nn.Sequential(nn.Linear(3, 4, bias=False), nn.Linear(4, 3, bias=False)).requires_grad_(False)
    model[0].weight.copy_(torch.tensor([[1e6, 0, 0], [0, 1e-3, 0], [0, 0, 100], [0, 0, 100.001]]))
    model[1].weight.copy_(torch.tensor([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 1]]))
    return Reference(model, lambda: [model(torch.ones(3))])


@pytest.mark.parametrize(
    ("errors", "named"),
    [
        ([1, 1e-9, 2e-5], None),
        ([0, 2e-5, 0], "0.00102 in place of 0.001, as value 1"),
        ([1e3, 0, 0], "value 0"),
        ([0, 0, 0.1], "value 2"),
        ([0, torch.nan, 0], "nan in place of"),
    ],
)
def test_each_value_has_a_tolerance_of_its_own(reference, errors, named):
    difference = reference.difference([reference.outputs[0] + torch.tensor(errors)])
    assert named in difference if named else difference is None


def test_a_shape_is_named(reference):
    assert reference.difference([torch.ones(1, 2)]) == "the shape 1x2 in place of 3"


@pytest.fixture
def tiny(pretrained):
    import tiny_models

    return tiny_models


def outputs_for(texts):
    Path("items.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return [line["outputs"][0] for line in batch("model.pt2", "items.jsonl").report["results"]]


def assert_classifies_as(output, classes):
    found = {entry["label"]: entry["probability"] for entry in output["top"]}
    assert found == pytest.approx({entry["label"]: entry["score"] for entry in classes}, rel=1e-4)


def pipeline_for(task):
    from transformers import pipeline

    return pipeline(task, "model", device="cpu")


def save_classifier(tiny, added=(), **options):
    """It has embeddings for two added tokens."""
    from transformers import AutoTokenizer

    tiny.save_text_model(tiny.bert("ForSequenceClassification", vocab_size=len(tiny.WORDS) + 2), **options)
    tokenizer = AutoTokenizer.from_pretrained("model")
    tokenizer.add_tokens(list(added))
    tokenizer.save_pretrained("model")
    return "model"


SPELLED = ["the [SEP] owl [CLS]", "[PAD] mice[UNK]hide", "owl <url> [SEP]<url>"]


@pytest.mark.parametrize("splits", [False, True])
def test_a_classifier_splits_special_tokens_if_its_tokenizer_does(tiny, splits):
    export(save_classifier(tiny, ["<url>", "<user>", "<unembedded>"], split_special_tokens=splits))
    wanted = pipeline_for("text-classification")(SPELLED, top_k=None)
    for output, classes in zip(outputs_for(SPELLED), wanted, strict=True):
        assert_classifies_as(output, classes)


def test_an_embedder_splits_special_tokens_if_its_tokenizer_does(tiny):
    from sentence_transformers import SentenceTransformer

    export(tiny.save_embedder(transformer={"processor_kwargs": {"split_special_tokens": True}}))
    library = SentenceTransformer("model", device="cpu")
    assert library.tokenizer.split_special_tokens
    found = np.concatenate([output["values"] for output in outputs_for(SPELLED)])
    np.testing.assert_allclose(found, library.encode(SPELLED), rtol=1e-4, atol=1e-5)


def test_a_split_token_that_hides_an_added_one_is_refused(tiny):
    from tokenizers import AddedToken

    with pytest.raises(RefusalError, match=r"split_special_tokens.*'P\]x' can overlap '\[SEP\]'"):
        export(save_classifier(tiny, [AddedToken("P]x", normalized=False)], split_special_tokens=True))


@pytest.mark.parametrize("token", ["[PAD]", "[CLS]", "[SEP]", "<user>"])
def test_a_token_that_the_file_reads_otherwise_shows_under_a_short_limit(tiny, token):
    def forget_token(subject):
        file = json.loads(subject.tokenizer)
        file["added_tokens"] = [entry for entry in file["added_tokens"] if entry["content"] != token]
        subject.tokenizer = json.dumps(file)

    with pytest.raises(RefusalError, match="pipeline: for a text that spells tokens"):
        export(save_classifier(tiny, ["<url>", "<user>"], model_max_length=12), forget_token)


def test_a_classifier_drops_an_empty_second_text_as_its_pipeline_does(tiny):
    export(save_classifier(tiny))
    pipeline = pipeline_for("text-classification")
    pairs = [["owl", ""], ["owl", " "], ["", "owl"]]
    for output, (first, second) in zip(outputs_for(pairs), pairs, strict=True):
        assert_classifies_as(output, pipeline([{"text": first, "text_pair": second}], top_k=None)[0])


def test_a_grey_photo_of_16_bits_is_scaled_and_not_clipped(tiny):
    from PIL import Image

    export(tiny.save_photo_classifier())
    grey = Image.open(tiny.write_photo("photo.png", 16, 16)).convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    deep.save("deep.png")
    assert np.asarray(deep.convert("RGB")).min() == 255
    (line,) = batch("model.pt2", "deep.png").report["results"]
    assert_classifies_as(line["outputs"][0], pipeline_for("image-classification")(grey))

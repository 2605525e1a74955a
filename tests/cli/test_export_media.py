"""An export of a model of photos or recordings gives what its library gives, or is refused."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from exporting import export
from harness import run
from subject import RefusalError

pytestmark = pytest.mark.usefixtures("pretrained")


@pytest.fixture
def tiny():
    import tiny_models

    return tiny_models


@pytest.fixture
def transformers():
    import transformers

    return transformers


def assert_classifies_alike(transformers, photo):
    wanted = transformers.pipeline("image-classification", "model", device="cpu")(photo)
    top = run("model.pt2", "-i", photo, "--once").outputs["output"]["top"]
    found = {entry["label"]: entry["probability"] for entry in top}
    assert found == pytest.approx({entry["label"]: entry["score"] for entry in wanted}, abs=0.005)


HEADS = [{"num_labels": 1}, {"num_labels": 3, "problem_type": "multi_label_classification"}]


@pytest.mark.parametrize("head", HEADS)
def test_a_head_whose_labels_do_not_compete(tiny, transformers, head):
    export(tiny.save_photo_classifier(**head))
    assert_classifies_alike(transformers, tiny.write_photo("photo.png"))


@pytest.mark.parametrize("head", HEADS)
def test_such_a_head_of_timm(tiny, transformers, head):
    import timm
    from timm.models import save_for_hf

    model = timm.create_model("test_resnet", num_classes=head["num_labels"])
    torch.nn.init.normal_(model.get_classifier().bias)
    save_for_hf(model, "model", safe_serialization=True)
    config = Path("model/config.json")
    settings = {"label_names": ["fur", "feathers", "scales"][: model.num_classes], "model_args": {}}
    config.write_text(
        json.dumps(json.loads(config.read_text()) | settings | {"problem_type": head.get("problem_type")})
    )
    export("model")
    assert_classifies_alike(transformers, tiny.write_photo("photo.png"))


def test_efficientnets_offset_and_second_division_are_followed(tiny, transformers):
    processor = transformers.EfficientNetImageProcessor(size={"height": 16, "width": 16}, rescale_offset=True)
    export(tiny.save_photo_classifier(processor=processor))
    assert_classifies_alike(transformers, tiny.write_photo("photo.png"))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"color": "bgr"}, "pixels that are off"),
        ({"interpolation": "nearest"}, "pixels that are off"),
        ({"resize": [16, 20]}, "1x3x16x20 pixels in place of 1x3x16x16"),
    ],
)
def test_other_pixels_than_the_librarys_are_refused(tiny, change, named):
    with pytest.raises(RefusalError, match=named):
        export(tiny.save_photo_classifier(), lambda subject: subject.preprocessing.update(change))


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda subject: subject.task.update(scores="sigmoid"), "gives the score"),
        (lambda subject: subject.labels.reverse(), "gives the score"),
        (lambda subject: subject.model.register_forward_hook(lambda *call: call[2] * 1.01), "as value"),
    ],
)
def test_other_classes_than_the_librarys_are_refused(tiny, spoil, named):
    with pytest.raises(RefusalError, match=named):
        export(tiny.save_photo_classifier(), spoil)


def assert_detects_alike(transformers, photo):
    wanted = transformers.pipeline("object-detection", "model", device="cpu")(photo, threshold=0)
    wanted.sort(key=lambda entry: -entry["score"])
    found = run("model.pt2", "-i", photo, "--once", "--threshold", 0, device="cpu").report["answer"]["detections"]
    np.testing.assert_allclose([d["score"] for d in found], [d["score"] for d in wanted], atol=2e-3)
    for entry in wanted[:3]:
        boxes = np.array([d["box"] for d in found if d["label"] == entry["label"]])
        assert np.abs(boxes - [*entry["box"].values()]).max(1).min() <= 1
    return found


def test_yolos_has_rounded_sides_and_boxes_that_leave_the_photo(tiny, transformers):
    config = transformers.YolosConfig(image_size=[32, 48], num_detection_tokens=5, **tiny.SIZES)
    model = transformers.YolosForObjectDetection(config)
    model.bbox_predictor.layers[-1].bias.data = torch.tensor([-3.0, 0, 3, 0])
    processor = transformers.YolosImageProcessor(size={"shortest_edge": 50, "longest_edge": 170})
    export(tiny.save_photo_model(model, processor))
    assert min(found["box"][0] for found in assert_detects_alike(transformers, tiny.write_photo("photo.png"))) < -5
    with pytest.raises(RefusalError, match=r"LABEL_. at .* in place of LABEL_. at"):
        export("model", lambda subject: subject.task.pop("boxes"))


def test_rt_detr_takes_one_photo_and_keeps_as_many_detections_as_it_has_queries(tiny, transformers):
    backbone = transformers.RTDetrResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], out_indices=[2])
    widths = dict.fromkeys(["d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 16)
    levels = {"encoder_in_channels": [8], "decoder_in_channels": [16], "feat_strides": [8], "encode_proj_layers": [0]}
    sizes = {"num_queries": 120, "decoder_layers": 1, "num_feature_levels": 1, "initializer_range": 0.2}
    config = transformers.RTDetrConfig(backbone_config=backbone, **widths, **levels, **sizes)
    processor = transformers.RTDetrImageProcessor(size={"height": 96, "width": 128})
    findings = export(tiny.save_photo_model(transformers.RTDetrForObjectDetection(config), processor))
    assert findings == ["batch_size_fixed"]
    assert len(assert_detects_alike(transformers, tiny.write_photo("photo.png", 128, 96))) == 120


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"size": {"max_height": 32, "max_width": 32}}, "max_height"),
        ({"pad_size": {"height": 64, "width": 64}}, "pad_size"),
    ],
)
def test_preprocessing_that_no_flag_repeats_is_refused_by_name(tiny, transformers, setting, named):
    model = transformers.YolosForObjectDetection(transformers.YolosConfig(image_size=[32, 32], **tiny.SIZES))
    with pytest.raises(RefusalError, match=named):
        export(tiny.save_photo_model(model, transformers.YolosImageProcessor(**setting)))


PHONEMES = {"tokenizer": "Wav2Vec2PhonemeCTCTokenizer", "do_phonemize": False}
SPEECH = {
    "WavLM": {"family": "WavLM"},
    "phonemes": PHONEMES,
    "phonemes in words": {**PHONEMES, "word_delimiter_token": "|"},
    "cleaned up": {"clean_up_tokenization_spaces": True, "do_lower_case": True},
    "marked spaces": {"replace_word_delimiter_char": "_"},
}


@pytest.mark.parametrize("name", SPEECH)
def test_one_recording_is_spelt_as_the_pipeline_spells_it(tiny, transformers, name):
    export(tiny.save_speech_model(**SPEECH[name]))
    samples = (torch.randn(6000) / 8).numpy()
    soundfile.write("noise.wav", samples, 8000, "FLOAT")
    wanted = transformers.pipeline("automatic-speech-recognition", "model", device="cpu")(samples)["text"]
    assert len(wanted) > 5
    assert run("model.pt2", "-i", "noise.wav", "--once").report["answer"]["text"] == wanted


def test_another_spelling_is_refused(tiny):
    with pytest.raises(RefusalError, match=r"mpsrun gives .* in place of"):
        export(tiny.save_speech_model(**PHONEMES), lambda subject: subject.task.pop("token_separator"))


def test_a_language_model_is_refused_by_name(tiny):
    Path(tiny.save_speech_model(), "language_model").mkdir()
    for file in ["alphabet.json", "language_model/attrs.json"]:
        Path("model", file).write_text("{}")
    with pytest.raises(RefusalError, match="language model"):
        export("model")

"""A slice of scripts/survey_architectures.py, and the script that a refusal names."""

import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import transformers
from exporting import export
from harness import DEVICE, run
from library_answers import OF_PHOTO, TEXT, written_photo, written_recording
from subject import RefusalError
from survey_architectures import outcome_here
from tiny_architectures import PATCHES, SQUARE, WAVES, save_photo, save_sound, save_text, word_pieces


@pytest.mark.usefixtures("without_tf32")
@pytest.mark.parametrize(
    "name",
    [
        "RobertaForTokenClassification",
        "AlbertForQuestionAnswering",
        "Gemma3TextModel",
        "StaticEmbedding",
        "timm-resnet",
        "SiglipModel",
        "GLPNForDepthEstimation",
        "Swin2SRForImageSuperResolution",
        "HubertForSequenceClassification",
        "WhisperForAudioClassification",
    ],
)
def test_from_a_folder_to_the_librarys_answer_on_both_engines(name):
    assert outcome_here(name, DEVICE) == ("works", "")


def follow_refusal(monkeypatch):
    with pytest.raises(RefusalError) as refusal:
        export("model")
    _python, *arguments = shlex.split(refusal.value.hint.splitlines()[-1])
    monkeypatch.setattr(sys, "argv", arguments)
    runpy.run_path(arguments[0])


def test_a_refusal_names_a_script_that_works_for_text(monkeypatch):
    save_text("BertForMaskedLM", None, word_pieces, Path("model"))
    follow_refusal(monkeypatch)
    run("model.pt2", "--text", TEXT[:30], "-o", "logits.npy")
    inputs = transformers.AutoTokenizer.from_pretrained("model")(TEXT[:30], return_tensors="pt")
    right = transformers.AutoModelForMaskedLM.from_pretrained("model")(**inputs).logits
    np.testing.assert_allclose(np.load("logits.npy"), right.detach(), atol=1e-4)


def test_that_script_takes_a_photo(monkeypatch):
    save_photo("ViTForMaskedImageModeling", "ViT", SQUARE, Path("model"), **PATCHES, encoder_stride=8)
    follow_refusal(monkeypatch)
    inputs = transformers.AutoImageProcessor.from_pretrained("model")(written_photo(), return_tensors="pt")
    right = transformers.AutoModelForMaskedImageModeling.from_pretrained("model")(**inputs).reconstruction
    run("model.pt2", "-i", "photo.png", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), right.detach(), atol=OF_PHOTO * right.abs().max().item())


@pytest.mark.usefixtures("without_tf32")
def test_that_script_standardizes_a_recording(monkeypatch):
    options = WAVES | {"feat_extract_norm": "layer", "conv_bias": True}
    save_sound("Wav2Vec2ForAudioFrameClassification", "Wav2Vec2", {}, Path("model"), **options)
    follow_refusal(monkeypatch)
    inputs = transformers.AutoFeatureExtractor.from_pretrained("model")(written_recording(), return_tensors="pt")
    right = transformers.AutoModelForAudioFrameClassification.from_pretrained("model")(**inputs).logits
    run("model.pt2", "-i", "sound.wav", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), right.detach(), atol=1e-3)

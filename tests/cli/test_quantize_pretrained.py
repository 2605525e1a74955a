"""Real models go from a name to a small file, which gives its library's answers for the rounded weights."""

from pathlib import Path

import numpy as np
import pytest
import torch
from batching import answers
from decoders import ENGINES, generate, ids_of
from exporting import exported_once
from harness import mpsrun, run
from quantizing import SCHEMES, fix, widened, with_weights_of
from speaking import ENGLISH, own_transcript, spoken, transcript_in
from torch.export.pt2_archive._package import load_pt2

LARGEST_SHARES = {"int8": 1 / 3, "int4": 1 / 4}


def assert_small(path, model, scheme):
    float32_bytes = 4 * sum(weight.numel() for weight in model.parameters())
    assert Path(path).stat().st_size < LARGEST_SHARES[scheme] * float32_bytes


SMOL, WHISPER = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"
smol, whisper = exported_once(SMOL), exported_once(WHISPER)


@pytest.mark.usefixtures("samples")
@pytest.mark.parametrize(("scheme", "least_cosine"), [("int8", 0.999), ("int4", 0.95)])
def test_an_embedder_from_its_name(scheme, least_cosine):
    from sentence_transformers import SentenceTransformer

    name, texts = "sentence-transformers/all-MiniLM-L6-v2", ["Café au lait 🙂", "The owl hunts at night."]
    cost = mpsrun("export", name, "-o", "model.pt2", "--quantize", scheme).report["quantization"]["cost"]
    assert (cost["sample"], least_cosine < cost["min_cosine"] < 1) == ("16 built-in sentences", True)
    model = SentenceTransformer(name, device="cpu")
    assert_small("model.pt2", model, scheme)
    weights = torch.export.load("model.pt2").state_dict
    prefix = next(key for key in weights if "word_embeddings" in key).partition("embeddings.")[0]
    assert len(with_weights_of("model.pt2", model[0].auto_model, prefix)) > 30
    Path("texts.txt").write_text("\n".join(texts))
    for engine in ENGINES:
        found = np.concatenate(answers("model.pt2", "texts.txt", "--lines", "--engine", engine))
        np.testing.assert_allclose(found, model.encode(texts), atol=1e-5)
    outputs = run("model.pt2", "--once").report["comparison"]["outputs"]
    assert [output["status"] for output in outputs if output["against"] == "expected"] == ["match"]


@pytest.mark.parametrize(("scheme", "most_kl"), [("int8", 0.005), ("int4", 0.25)])
def test_a_language_model(smol, scheme, most_kl):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    cost = fix(smol, "--quantize", scheme).report["quantization"]["cost"]
    assert cost["kl_divergence"] < most_kl
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    assert_small("fixed.pt2", model, scheme)
    assert len(with_weights_of("fixed.pt2", model, "model.")) > 190
    text = "The capital of France is"
    ids = AutoTokenizer.from_pretrained(SMOL)(text, return_tensors="pt")["input_ids"]
    wanted = model.generate(ids, max_new_tokens=4, do_sample=False)[0, ids.size(1) :].tolist()
    for engine in ENGINES:
        flags = ["--raw", "--text", text, "--max-new-tokens", 4, "--engine", engine]
        assert ids_of(generate("fixed.pt2", *flags, "--dtype", "float32")) == wanted
        result = generate("fixed.pt2", *flags)
        assert (result.status, result.kinds & {"plan_abandoned", "engine_changed"}) == ("match", set())


@pytest.mark.parametrize("scheme", SCHEMES)
def test_whisper(whisper, scheme):
    from transformers import AutoProcessor, WhisperForConditionalGeneration

    assert fix(whisper, "--quantize", scheme).report["quantization"]["cost"]["sample"] == "1 built-in recording"
    model = WhisperForConditionalGeneration.from_pretrained(WHISPER, dtype=torch.float32).requires_grad_(False)
    assert_small("fixed.pt2", model, scheme)
    rounded = 0
    for program in load_pt2("fixed.pt2").exported_programs.values():
        for key in (key.removesuffix("_codes") for key in program.state_dict if key.endswith("_codes")):
            model.get_parameter(key.removeprefix("model.")).copy_(widened(program.state_dict, key))
            rounded += 1
    assert rounded > 55
    model.save_pretrained("rounded")
    AutoProcessor.from_pretrained(WHISPER).save_pretrained("rounded")
    recording = spoken(ENGLISH.partition(".")[0], "speech.wav")
    for engine in ENGINES:
        result = generate("fixed.pt2", "-i", recording, "--engine", engine)
        assert transcript_in(result.report) == own_transcript("rounded", recording)

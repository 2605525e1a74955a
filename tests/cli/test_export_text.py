"""An export of a model of text follows its saved settings or refuses them, and knows what padding does."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from batching import batch
from exporting import carried_task, export
from loading import load_subject
from subject import RefusalError
from torch import nn
from tracing import export_program

pytestmark = pytest.mark.usefixtures("pretrained")


@pytest.fixture
def tiny():
    import tiny_models

    return tiny_models


@pytest.fixture
def texts(tiny):
    return [tiny.text_of(count) for count in (1, 2, 7, 7, 19, 37, 38, 39, 70)]


def lines_for(items):
    Path("items.jsonl").write_text("".join(json.dumps({"text": item}) + "\n" for item in items))
    return batch("model.pt2", "items.jsonl", "--batch-size", 4).report["results"]


def assert_outputs(items, wanted):
    found = np.concatenate([line["outputs"][0]["values"] for line in lines_for(items)])
    np.testing.assert_allclose(found, np.reshape(wanted, (len(items), -1)), rtol=1e-4, atol=1e-5)


def assert_embeds_alike(texts):
    from sentence_transformers import SentenceTransformer

    assert_outputs(texts, SentenceTransformer("model", device="cpu").encode(texts, batch_size=1))


def assert_classifies_alike(texts, **options):
    from transformers import pipeline

    wanted = pipeline("text-classification", "model", device="cpu")(texts, truncation=True, top_k=None, **options)
    for line, classes in zip(lines_for(texts), wanted, strict=True):
        found = {entry["label"]: entry["probability"] for entry in line["outputs"][0]["top"]}
        assert found == pytest.approx({entry["label"]: entry["score"] for entry in classes}, rel=1e-4)


PROMPTED = {"prompts": {"search": "query : ", "other": "mice "}, "default_prompt_name": "search"}
ALL_POOLINGS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
EMBEDDERS = {
    "truncate_dim": {"truncate_dim": 3, "transformer": {"max_seq_length": 9, "do_lower_case": True}},
    "max_length": {"transformer": {"processing_kwargs": {"text": {"max_length": 6}}}},
    "prompt": {**PROMPTED, "pooling": {"pooling_mode": ALL_POOLINGS}},
    "prompt left out": {**PROMPTED, "pooling": {"pooling_mode": ALL_POOLINGS, "include_prompt": False}},
    "cut at the start": {**PROMPTED, "transformer": {"processor_kwargs": {"truncation_side": "left"}}},
}


@pytest.mark.parametrize("name", EMBEDDERS)
def test_an_embedders_settings_are_followed(tiny, texts, name):
    assert export(tiny.save_embedder(**EMBEDDERS[name])) == []
    assert carried_task()["padding"] == "harmless"
    assert_embeds_alike([*texts, "Owl hunts"])


def test_an_embedder_is_cut_after_its_last_module(tiny, texts):
    from sentence_transformers.sentence_transformer.modules import Dense, LayerNorm, Normalize

    export(tiny.save_embedder(later=[Dense(8, 6, use_residual=True), LayerNorm(6), Normalize()], truncate_dim=4))
    assert_embeds_alike(texts)


def test_a_gemma_that_looks_both_ways_is_not_cut_where_its_positions_are_said_to_end(tiny, texts):
    import transformers

    attention = {"num_key_value_heads": 1, "head_dim": 4, "sliding_window": 6, "use_bidirectional_attention": True}
    base = transformers.Gemma3TextModel(transformers.Gemma3TextConfig(**tiny.TEXT_SIZES, **attention))
    export(tiny.save_embedder(base=base, transformer={"processing_kwargs": {"text": {"max_length": 60}}}))
    assert_embeds_alike(texts)


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"add_special_tokens": False}}}, "add_special"),
        ("sentence_bert_config.json", {"processing_kwargs": {"common": {"truncation": "only_first"}}}, "only_first"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("config_sentence_transformers.json", {"activation_fn": "mine.Swish"}, "mine.Swish"),
    ],
)
def test_other_settings_are_refused_by_name(tiny, file, change, named):
    path = Path(tiny.save_embedder(), file)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(RefusalError, match=named):
        export("model")
    assert not [*Path().glob("*.pt2"), *Path().glob(".mpsrun*")]


def cut_one_token_early(subject):
    tokenizer = json.loads(subject.tokenizer)
    tokenizer["truncation"]["max_length"] -= 1
    subject.tokenizer = json.dumps(tokenizer)


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (cut_one_token_early, "encode: for .* mpsrun gives .* in place of"),
        (lambda subject: subject.task.pop("prompt"), "for one word"),
    ],
)
def test_a_fault_of_the_exporter_itself_is_a_refusal(tiny, spoil, named):
    Path("model.pt2").write_text("earlier")
    with pytest.raises(RefusalError, match=named):
        export(tiny.save_embedder(**PROMPTED), spoil)
    assert Path("model.pt2").read_text() == "earlier"


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (1, {"activation_fn": nn.Identity()}),
        (1, {"activation_fn": nn.Tanh(), "max_length": 12, **PROMPTED}),
        (3, {"activation_fn": nn.Sigmoid()}),
        (3, {}),
    ],
)
def test_a_rerankers_settings_are_followed(tiny, texts, labels, options):
    from sentence_transformers import CrossEncoder

    names = ["input_ids", "token_type_ids", "attention_mask"]
    base = tiny.save_text_model(
        tiny.bert("ForSequenceClassification", num_labels=labels), "base", model_input_names=names
    )
    CrossEncoder(base, device="cpu", **options).save_pretrained("model", create_model_card=False)
    export("model")
    pairs = [*zip(texts, reversed(texts), strict=True), (texts[2], "")]
    assert_outputs(pairs, CrossEncoder("model", device="cpu").predict(pairs))


@pytest.mark.parametrize(
    "options", [{"num_labels": 1}, {"num_labels": 3, "problem_type": "multi_label_classification"}]
)
def test_a_head_whose_labels_do_not_compete(tiny, texts, options):
    export(tiny.save_text_model(tiny.bert("ForSequenceClassification", **options), model_max_length=30))
    assert_classifies_alike(texts)


def test_a_text_is_cut_only_if_the_models_positions_end(tiny, texts):
    import transformers

    relative = {"relative_attention": True, "position_biased_input": False, "pooler_hidden_size": 8}
    config = transformers.DebertaV2Config(**tiny.TEXT_SIZES, **relative)
    export(tiny.save_text_model(transformers.DebertaV2ForSequenceClassification(config)))
    assert_classifies_alike(texts)
    # Its positions start at 2, and pass over the tokens with the id 1, which are the unknown ones here.
    export(
        tiny.save_text_model(transformers.MPNetForSequenceClassification(transformers.MPNetConfig(**tiny.TEXT_SIZES)))
    )
    assert_classifies_alike(texts, max_length=38)


def test_a_regression_is_left_as_it_is(tiny):
    model = tiny.bert("ForSequenceClassification", num_labels=2, problem_type="regression").eval()
    export(tiny.save_text_model(model))
    assert_outputs(["the owl"], model(torch.tensor([[2, 6, 7, 3]])).logits.detach())


@pytest.mark.parametrize("family", ["Bart", "T5"])
def test_a_classifier_that_reads_its_end_token_takes_one_text(tiny, texts, family):
    import transformers

    sizes = {
        "Bart": {f"{side}coder_{key}": 2 for side in ("en", "de") for key in ("layers", "attention_heads", "ffn_dim")},
        "T5": {"num_layers": 1, "num_heads": 2, "d_kv": 4, "d_ff": 8},
    }[family]
    tokens = {"vocab_size": len(tiny.WORDS), "pad_token_id": 0, "eos_token_id": 3, "decoder_start_token_id": 0}
    config = getattr(transformers, f"{family}Config")(d_model=8, init_std=0.4, **sizes, **tokens)
    model = getattr(transformers, f"{family}ForSequenceClassification")(config)
    assert export(tiny.save_text_model(model, model_max_length=30)) == []
    assert_classifies_alike(texts)


def test_a_classifier_that_takes_no_batch_is_exported_for_one_text(tiny, texts):
    import transformers

    config = transformers.GPT2Config(vocab_size=len(tiny.WORDS), n_embd=8, n_layer=1, n_head=2, n_positions=40)
    assert export(tiny.save_text_model(transformers.GPT2ForSequenceClassification(config))) == ["batch_size_fixed"]
    # With no id for padding in its configuration, it reads the last position.
    assert carried_task()["padding"] == "harmful"
    assert_classifies_alike(texts, max_length=40)


def test_padding_that_a_convolution_sees_is_harmful(tiny, texts):
    import transformers

    config = transformers.ConvBertConfig(embedding_size=8, conv_kernel_size=3, **tiny.TEXT_SIZES)
    export(tiny.save_embedder(base=transformers.ConvBertModel(config)))
    assert carried_task()["padding"] == "harmful"
    assert_embeds_alike(texts)


@pytest.mark.parametrize(
    "shows",
    [
        lambda mask: (1 - mask)[:, -1] * (mask.sum(1) >= 38),
        lambda mask: (1 - mask).sum(1) > 27,
        lambda mask: (1 - mask)[:, -1] * (mask.sum(1) <= 3),
    ],
    ids=["in a long text", "if there is much", "in a short text"],
)
@torch.no_grad()
def test_padding_that_seldom_shows_is_harmful(tiny, shows):
    subject, _ = load_subject(tiny.save_embedder())
    # Beside a value of another magnitude.
    scales, leak = torch.tensor([1e6] + [1] * 7), torch.tensor([0] * 7 + [0.01])
    subject.model.register_forward_hook(lambda _, inputs, output: output * scales + leak * shows(inputs[1])[:, None])
    assert not subject.is_padding_harmless(export_program(subject))

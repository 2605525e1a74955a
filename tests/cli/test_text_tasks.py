"""Entities, questions, zero-shot classes, prompts and reranking, with tiny models."""

import csv
import json
import re
from pathlib import Path

import library_answers
import numpy as np
import pytest
import torch
from batching import batch
from building import exported, scripted
from exporting import export, exported_architecture
from harness import DEVICE, invoke, mpsrun, run
from library_answers import CLASSES, LONG_TEXT, QUESTION, TEXT, pipeline
from sentence_transformers import SentenceTransformer
from subject import RefusalError
from tiny_architectures import TAGS, byte_pairs, trained_tokenizer, word_pieces
from torch import nn
from transformers import PreTrainedTokenizerBase

PASSAGES = [TEXT, LONG_TEXT, "Zoë.", LONG_TEXT[::-1], "=Ada left; at dawn"]


tagger = exported_architecture("BertForTokenClassification")
reader = exported_architecture("DistilBertForQuestionAnswering")
entailer = exported_architecture("BartForSequenceClassification")
reranker = exported_architecture("BertForSequenceClassification")
embedder = exported_architecture("T5EncoderModel")


def report_of(*flags):
    return run("model.pt2", *flags).report


def lines_for(texts, *flags, **options):
    Path("texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return batch("model.pt2", "texts.jsonl", *flags, **options).report["results"]


def spans_in(entities, label="label"):
    return [(entity[label], entity["start"], entity["end"]) for entity in entities]


def test_entities_of_a_long_text_are_the_pipelines(tagger):
    library_answers.entities(tagger, report_of)
    result = run("model.pt2", "--text", LONG_TEXT)
    assert "windows" in result.inputs["input_ids"]["detail"]
    assert "text_cut" not in result.kinds
    assert result.report["answer"]["entities"][-1]["end"] > len(LONG_TEXT) - 20


def test_a_library_that_loses_windows_is_named_and_not_the_export(tagger, monkeypatch):
    encode = PreTrainedTokenizerBase.__call__

    def with_two_windows(tokenizer, *texts, **options):
        encoded = encode(tokenizer, *texts, **options)
        if options.get("return_overflowing_tokens"):
            del encoded["input_ids"][2:]
        return encoded

    monkeypatch.setattr(PreTrainedTokenizerBase, "__call__", with_two_windows)
    with pytest.raises(RefusalError, match=r"tokenizers \S+ drops the end"):
        export(tagger)


def test_entities_in_groups_and_in_a_table(tagger):
    right = pipeline("token-classification", tagger, aggregation_strategy="simple", stride=16)(PASSAGES * 2)
    lines = lines_for(PASSAGES * 2, "--batch-size", 4)
    assert [spans_in(line["answer"]["entities"]) for line in lines] == [spans_in(own, "entity_group") for own in right]
    assert "values" not in lines[0]["outputs"][0]
    batch("model.pt2", "texts.jsonl", "--results", "found.csv")
    rows = [*csv.DictReader(Path("found.csv").read_text().splitlines())]
    assert [spans_in(json.loads(row["entities"])) for row in rows] == [spans_in(own, "entity_group") for own in right]


def test_a_wrong_kernel_in_a_later_window_is_a_mismatch(save):
    class Tagger(nn.Module):
        def forward(self, input_ids):
            scores = nn.functional.one_hot(input_ids % 5, 5).float()
            return scores if input_ids.size(1) == 64 else scores.tanh()

    trained_tokenizer(word_pieces).backend_tokenizer.save("tokenizer.json")
    Path("tags.json").write_text(json.dumps(TAGS))
    flags = ["--task", "entities", "--labels", "tags.json", "--tokenizer", "tokenizer.json", "--max-tokens", 64]
    model, broken = save(scripted(Tagger())), {"device": "mps-emulated", "faults": "aten::tanh=corrupt", "code": 1}
    run(model, *flags, "--text", LONG_TEXT, device="mps-emulated")
    assert "answer" not in run(model, *flags, "--text", LONG_TEXT, **broken).report
    Path("text.txt").write_text(LONG_TEXT)
    assert "answer" not in batch(model, "text.txt", *flags, "--check-every", 1, **broken).report["results"][0]


@pytest.mark.parametrize("side", ["left", "right"])
def test_offsets_hold_for_an_export_of_a_fixed_length(save, side):
    tokenizer = trained_tokenizer(byte_pairs).backend_tokenizer
    tokenizer.save("tokenizer.json")
    last = tokenizer.encode("Zoë", add_special_tokens=False).ids[-1]
    Path("tags.txt").write_text("O\nB-PER")

    class Tagger(nn.Module):
        def forward(self, input_ids, attention_mask):
            return nn.functional.one_hot((input_ids == last).long() * attention_mask, 2).float()

    model = save(exported(Tagger(), torch.ones(1, 24, dtype=torch.long), torch.ones(1, 24, dtype=torch.long)))
    text = "Ada met Zoë, and 😀 " * 9 + "Zoë"
    flags = ["--task", "entities", "--labels", "tags.txt", "--tokenizer", "tokenizer.json", "--pad-side", side]
    found = run(model, *flags, "--text", text).report["answer"]["entities"]
    assert [entity["end"] for entity in found] == [name.end() for name in re.finditer("Zoë", text)]


def test_a_question_is_answered_from_any_window(reader):
    library_answers.question(reader, report_of)
    answers = [report_of("--text", QUESTION, "--text", passage)["answer"] for passage in PASSAGES]
    shared = [line["answer"] for line in lines_for(PASSAGES, "--text", QUESTION, "--batch-size", 3)]
    assert shared == [answer | {"score": pytest.approx(answer["score"], rel=1e-3)} for answer in answers]
    Path("passage.txt").write_bytes(b"\xef\xbb\xbf" + LONG_TEXT.encode() + b"\r\n")
    printed = invoke("model.pt2", "-d", DEVICE, "--once", "--text", QUESTION, "-i", "passage.txt", "-o", "-").stdout
    assert printed == answers[1]["text"] + "\n"


def test_a_bad_question_fails_its_item_alone(reader):
    lines = lines_for([TEXT, ["", TEXT], [QUESTION, " "], ["why " * 70, TEXT], ["why " * 15, LONG_TEXT]], code=2)
    causes = ["needs a question and a passage", "question is empty", "passage is empty", "leaves no room"]
    assert all(cause in line["error"]["message"] for cause, line in zip(causes, lines, strict=False))
    assert lines[-1]["answer"]["text"] in LONG_TEXT


def test_zero_shot_classes_are_the_pipelines(entailer):
    library_answers.zero_shot(entailer, report_of)
    classifier = pipeline("zero-shot-classification", entailer)
    for classes, flags, options in [
        (CLASSES, [], {}),
        (["travel"], [], {}),
        (
            ["ships, and ferries", "=1"],
            ["--multi-label", "--class-template", "About {}!"],
            {"multi_label": True, "hypothesis_template": "About {}!"},
        ),
    ]:
        typed = " , ".join(name.replace(",", "\\,") for name in classes)
        lines = lines_for(PASSAGES, "--classes", typed, "--batch-size", 4, *flags)
        for line, right in zip(lines, classifier(PASSAGES, classes, **options), strict=True):
            found = {entry["label"]: entry["probability"] for entry in line["outputs"][0]["top"]}
            assert found == pytest.approx(dict(zip(right["labels"], right["scores"], strict=True)), abs=1e-4)
        assert [finding["kind"] for finding in lines[1]["findings"]] == ["text_cut"]


def test_compare_gives_the_accuracy_of_zero_shot_classes(entailer):
    best = pipeline("zero-shot-classification", entailer)(TEXT, CLASSES)["labels"]
    Path("rows.jsonl").write_text("".join(json.dumps({"text": TEXT, "kind": kind}) + "\n" for kind in [best[0], *best]))
    flags = ["rows.jsonl", "--label-column", "kind", "--classes", ",".join(CLASSES), "-d", DEVICE]
    assert mpsrun("compare", "model.pt2", "model.pt2", *flags).report["compare"]["models"][1]["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--classes", "a,,b", "--text", "a"], "class 2 is empty"),
        (["--classes", "a, a", "--text", "a"], "given twice"),
        (["--classes", "a,b", "--class-template", "It is", "--text", "a"], "needs {}"),
        (["--classes", "a,b"], "needs a text"),
        (["--classes", "a,b", "--text", "a", "--text", "b"], "not a pair"),
        (["--classes", "a," + "why " * 70, "--text", "a"], "leaves no room"),
        (["--prompt", "query", "--text", "a"], "It carries none"),
    ],
)
def test_flags_that_cannot_be_followed(entailer, flags, cause):
    assert cause in run("model.pt2", *flags, code=2).complaint


def test_classes_need_an_entailment_model(reranker):
    assert "label entailment" in run("model.pt2", "--classes", "a,b", "--text", "a", code=2).complaint


def test_one_query_reranks_a_list(reranker):
    pairs = [{"text": QUESTION, "text_pair": passage} for passage in PASSAGES]
    right = [answer["score"] for answer in pipeline("text-classification", reranker)(pairs, truncation=True)]
    Path("passages.txt").write_text("\n".join(PASSAGES))
    flags = ["passages.txt", "--lines", "--batch-size", 2, "--results", "scores.csv"]
    batch("model.pt2", *flags, "--text", QUESTION)
    rows = csv.DictReader(Path("scores.csv").read_text().splitlines())
    assert [float(row["score"]) for row in rows] == pytest.approx(right, abs=1e-5)
    assert "--text was" in batch("model.pt2", *flags, "--text", "Who?", "--resume", code=2).complaint
    compared = mpsrun("compare", "model.pt2", "model.pt2", "passages.txt", "--lines", "--text", QUESTION, "-d", DEVICE)
    assert compared.report["batch"]["items"] == len(PASSAGES)
    assert "gives a third" in lines_for([["a", "b"]], "--text", QUESTION, code=2)[0]["error"]["message"]
    printed = invoke("model.pt2", "-d", DEVICE, "--once", "--text", QUESTION, "--text", TEXT, "-o", "-").stdout
    assert float(printed) == pytest.approx(right[0], abs=1e-5)


def test_each_prompt_is_left_out_of_the_pooling(embedder):
    model = SentenceTransformer(str(embedder), device="cpu")
    for flags, options in [
        (["--prompt", "query"], {"prompt_name": "query"}),
        (["--prompt", "document"], {"prompt_name": "document"}),
        (["--prefix", "Zoë, at noon: "], {"prompt": "Zoë, at noon: "}),
        (["--prefix", ""], {}),
    ]:
        found = [line["outputs"][0]["values"][0] for line in lines_for(PASSAGES, "--batch-size", 2, *flags)]
        np.testing.assert_allclose(found, model.encode(PASSAGES, **options), atol=1e-5)


def test_a_file_with_prompts_says_so(embedder):
    (finding,) = run("model.pt2", "--text", TEXT).findings("prompt_not_chosen")
    assert (finding["severity"], "document, query" in finding["message"]) == ("warning", True)
    Path("a.txt").write_text(TEXT)
    assert "prompt_not_chosen" in batch("model.pt2", "a.txt").kinds
    assert "prompt_not_chosen" not in run("model.pt2", "--text", TEXT, "--prompt", "query").kinds
    assert "Did you mean 'query'" in run("model.pt2", "--text", TEXT, "--prompt", "qery", code=2).complaint
    assert "--prefix" in batch("model.pt2", "a.txt", "--text", "query: ", code=2).complaint


def test_a_flag_makes_each_file_one_text(embedder):
    contents = {
        "a.html": "<p>Ada, Zoë</p>\n<p>1,2</p>",
        "b.rst": "Zoë\n===",
        "c.json": "[1, 2]",
        "d.jsonl": '{"text": "a"}',
    }
    for name, text in contents.items():
        Path(name).write_text(text + "\n")
    right = SentenceTransformer(str(embedder), device="cpu").encode([*contents.values()])
    lines = batch("model.pt2", *contents, "--text-files").report["results"]
    np.testing.assert_allclose([line["outputs"][0]["values"][0] for line in lines], right, atol=1e-5)
    printed = invoke("model.pt2", "-d", DEVICE, "--once", "-i", "a.html", "--text-files", "-o", "-").stdout
    np.testing.assert_allclose(json.loads(printed), right[0], atol=1e-5)
    assert "--text-files" in run("model.pt2", "-i", "a.html", code=2).complaint
    Path("photo.png").write_bytes(b"\x89PNG\0\0")
    assert "photo.png" in batch("model.pt2", "photo.png", "--text-files", code=2).complaint

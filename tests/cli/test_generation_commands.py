"""`batch`, `bench` and `compare` with language models."""

import csv
import json
from pathlib import Path

import pytest
import torch
from batching import batch, lines_of
from decoders import ENGINES, LETTERS, SPELLER, Attender, tokenizer_of, with_extras, write_records
from harness import DEVICE, ROOT, mpsrun


def texts_in(lines):
    return {line["id"]: line["answer"]["text"] if "answer" in line else line["exit_code"] for line in lines}


def turns(*contents):
    return [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_batch_takes_prompts_and_conversations(engine):
    records = {
        "text": ({"text": "42"}, "forty-two"),
        "conversation": ({"messages": turns("1", "one", "19")}, "nineteen"),
        "too long": ({"text": "1" * 200}, 2),
        "out of turn": ({"messages": turns("1", "one")}, 2),
        "tool": ({"messages": [{"role": "tool", "content": "1"}]}, 2),
        "parts": ({"messages": [{"role": "user", "content": [{"text": "1"}]}]}, 2),
        "call": ({"messages": [{"role": "user", "content": "1", "tool_calls": [1]}]}, 2),
        "pair": ({"text": ["1", "2"]}, 2),
        "both": ({"text": "1", "messages": turns("2")}, 2),
        "setting": ({"text": "1", "temperature": 1}, 2),
        "last": ({"text": "90", "source": "a note"}, "ninety"),
    }
    items = write_records({"id": name, **record} for name, (record, _) in records.items())
    lines = batch(SPELLER, items, "--engine", engine, code=2).report["results"]
    assert texts_in(lines) == {name: wanted for name, (_, wanted) in records.items()}


def test_a_conversation_is_refused_by_other_models():
    (line,) = batch(ROOT / "models/digits.pt2", write_records([{"messages": turns("1")}]), code=2).report["results"]
    assert "does not generate" in line["error"]["message"]


@pytest.mark.parametrize("engine", ENGINES)
def test_an_items_sample_depends_on_that_item_alone(engine):
    model, flags = Attender().saved(), ["--engine", engine, "--temperature", 1, "--max-new-tokens", 12]
    records = [{"id": i, "text": "ab" * length} for i, length in enumerate([3, 200, 3, 40, 1, 126])]

    def texts_of(records, *more):
        return texts_in(batch(model, write_records(records), *flags, *more).report["results"])

    texts = texts_of(records)
    assert texts == texts_of(records[::-1], "--batch-size", 4, "--check-every", 1)
    assert texts_of(records[2:3]) == {2: texts[2]}
    assert texts[0] != texts[2] != texts_of(records[2:3], "--seed", 1)[2]


def test_a_batch_resumes_only_with_the_same_settings_and_messages():
    records = [{"id": number, "messages": turns(str(number))} for number in (5, 60, 71)]
    flags = ["--results", "results.jsonl", "--max-new-tokens", 20]
    batch(SPELLER, write_records(records[:2]), *flags)
    assert "--stop" in batch(SPELLER, write_records(records), *flags, "--resume", "--stop", "x", code=2).complaint
    batch(SPELLER, write_records([{"id": 5, "messages": turns("6")}]), *flags, "--resume", code=2)
    assert batch(SPELLER, write_records(records), *flags, "--resume").report["batch"]["resumed"] == 2
    assert texts_in(lines_of("results.jsonl")) == {5: "five", 60: "sixty", 71: "seventy-one"}


def test_a_table_of_prompts_gives_a_table_of_answers():
    Path("numbers.csv").write_bytes(b"\xef\xbb\xbfname;number\r\na;8\r\nb;30\r\n")
    batch(SPELLER, "numbers.csv", "--text-column", "number", "--results", "words.csv")
    rows = csv.DictReader(Path("words.csv").read_text().splitlines())
    assert [(row["text"], row["finish_reason"]) for row in rows] == [("eight", "stop"), ("thirty", "stop")]


def test_a_wrong_device_fails_each_item():
    items = write_records({"id": i, "text": "abc"} for i in range(6))
    result = batch(
        Attender().saved(), items, "--max-new-tokens", 3, device="mps-emulated", faults="aten::tanh=corrupt", code=1
    )
    assert set(texts_in(result.report["results"]).values()) == {1}


def test_bench_sets_engines_and_dtypes_side_by_side_for_each_prompt():
    flags = ["-d", "cpu", "--engine", "libtorch,mlx", "--dtype", "float32,bfloat16", "--prompt-lengths", "4,40"]
    flags += ["--rounds", 2, "--max-new-tokens", 6, "--csv", "cases.csv", "--html", "cases.html"]
    result = mpsrun("bench", SPELLER, *flags)
    cases = result.report["bench"]["cases"]
    assert sorted((case["prompt_tokens"], case["engine"], case["dtype"]) for case in cases) == [
        (length, engine, dtype) for length in (4, 40) for engine in ENGINES for dtype in ("bfloat16", "float32")
    ]
    assert all(case["tokens_per_second"] > 0 < case["first_token_ms"] for case in cases)
    assert {case["latency"]["iterations"] for case in cases} == {2 * 5}
    assert {row["prompt_tokens"] for row in csv.DictReader(Path("cases.csv").read_text().splitlines())} == {"4", "40"}
    Path("before.json").write_text(json.dumps(result.report))
    short = ["-d", "cpu", "--rounds", 2, "--baseline", "before.json", "--max-slowdown", 1e9]
    mpsrun("bench", SPELLER, *short, "--prompt-lengths", 4)
    assert "no case" in mpsrun("bench", SPELLER, *short, "--prompt-lengths", 5, code=2).complaint
    assert "context" in mpsrun("bench", SPELLER, "--prompt-lengths", 90, code=2).complaint


@pytest.mark.parametrize("engine", ENGINES)
def test_compare_gives_divergence_agreement_and_perplexity(engine):
    models, texts = [Attender(), Attender()], ["a", "thequickbrownfox", "jumpsoverthelazydog" * 15]
    files = [model.saved(name=f"{i}.pt2") for i, model in enumerate(models)]
    Path("texts.txt").write_text("\n".join(texts))
    ids = [[LETTERS.index(letter) for letter in text] for text in texts]
    a, b = (torch.cat([model.logits(one) for one in ids]).double().log_softmax(1) for model in models)
    targets = torch.tensor([token for one in ids for token in [*one[1:], -100]])
    divergence = float((a.exp() * (a - b)).sum(1).mean())

    command = ["compare", *files, "texts.txt", "--lines", "-d", DEVICE, "--engine", engine]
    found = mpsrun(*command, "--max-kl", divergence * 1.01).report["compare"]
    assert found["kl_divergence"] == pytest.approx(divergence, 1e-4)
    assert found["outputs"][0]["rows_agreeing"] == (a.argmax(1) == b.argmax(1)).sum()
    wanted = [float(torch.nn.functional.nll_loss(side, targets).exp()) for side in (a, b)]
    assert [model["perplexity"] for model in found["models"]] == pytest.approx(wanted, 1e-4)
    assert "--max-kl" in mpsrun(*command, "--max-kl", divergence * 0.99, code=1).complaint


def test_compare_refuses_what_it_cannot_pair():
    model, digits = Attender().saved(context=20), ROOT / "models/digits.pt2"
    other = with_extras(model, tokenizer=tokenizer_of(LETTERS[::-1]))
    assert "other tokens" in mpsrun("compare", model, other, "--text", "abc", code=2).complaint
    assert "holds 20" in mpsrun("compare", model, model, "--text", "a" * 21, code=2).complaint
    assert "the other does not" in mpsrun("compare", model, digits, code=2).complaint
    assert "--max-kl" in mpsrun("compare", digits, digits, "--max-kl", 1, code=2).complaint

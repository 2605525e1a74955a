"""Where texts come from: tables under titles, JSON Lines, and files of any length."""

import json
from pathlib import Path

import pytest
import torch
import torchscript
from batching import answers, batch, lines_of, values_of
from building import scripted
from harness import assert_saved, peak_bytes, run
from texts import small_bert_tokenizer

TOKENIZER = small_bert_tokenizer()
MEGABYTE = 2**20


def echo(input_ids):
    return input_ids * 1


def ids_of(*texts):
    return [[TOKENIZER.encode(text).ids] for text in texts]


@pytest.fixture(autouse=True)
def _model(_in_scratch_folder):
    torchscript.save(scripted(echo), "m.pt", _extra_files={"tokenizer.json": TOKENIZER.to_str()})


def texts_of_column(name, *flags, **options):
    return answers("m.pt", name, "--text-column", "feedback", *flags, device="cpu", **options)


@pytest.mark.parametrize(
    ("table", "texts"),
    [
        ("Feedback\n\nid,feedback,stars\n1,a cat,5\n", ["a cat"]),
        ("Feedback\nid;feedback\n1;a, cat\n2;the\n", ["a, cat", "the"]),
        ("Feedback,,\r\n,,\r\nid,feedback,stars\r\n1,a cat,5\r\n", ["a cat"]),
        ("Feedback, 2026\nExported today\n\nid\tfeedback\tstars\n1\ta cat\t5\n", ["a cat"]),
        ("Feedback,2026\n\nid,feedback\n1,a cat\n", ["a cat"]),
        ("Feedback\n\nfeedback\na, cat\n", ["a, cat"]),
        ("feedback\nwarm, feedback\na cat\nthe\n", ["warm, feedback", "a cat", "the"]),
        (",feedback\n0,feedback\n1,a cat\n", ["feedback", "a cat"]),
    ],
)
def test_a_title_with_the_columns_name_is_no_header(table, texts):
    Path("t.csv").write_bytes(table.encode())
    assert texts_of_column("t.csv") == ids_of(*texts)


def test_two_rows_that_may_be_the_header_are_named():
    Path("t.csv").write_text("id,feedback\n1,a\n\nid,feedback,stars\n2,cat,5\n")
    assert "line 1 or line 4" in batch("m.pt", "t.csv", "--text-column", "feedback", code=2).complaint


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "-"])
def test_a_column_of_json_lines_is_a_key(name):
    rows = [{"n": 7, "Feedback": 'a, "cat"', "text": "no"}, {"n": "b", "feedback": 2026}, {"n": "c", "feedbak": "a"}]
    text = "".join(json.dumps(row) + "\r\n" for row in rows)
    Path(name).write_text(text)
    lines = batch("m.pt", name, "--text-column", "feedback", "--id-column", "n", input=text, code=2).report["results"]
    assert ([line["id"] for line in lines], values_of(lines)) == ([7, "b", "c"], [*ids_of('a, "cat"', "2026"), 2])
    assert "Did you mean 'feedbak'" in lines[2]["error"]["hint"]


def test_what_is_neither_a_table_nor_json_lines_is_named():
    Path("t.json").write_text(json.dumps([{"feedback": "a"}], indent=1))
    assert "one JSON array" in batch("m.pt", "t.json", "--text-column", "feedback", code=2).complaint
    assert "pipe" in batch("m.pt", "-", "--text-column", "feedback", input="feedback\na\n", code=2).complaint


def test_rows_of_json_lines_are_paired_by_key(save):
    Path("t.jsonl").write_text('{"n": "x", "a": 1.125, "b": 2}\n{"b": 4, "a": 3, "n": "y"}\n')
    assert answers(save(scripted(echo)), "t.jsonl", "--rows", "--id-column", "n") == [[[1.125, 2]], [[3, 4]]]


def test_digits_are_a_text_unless_they_are_named_as_ids():
    for name in ("year.txt", "year.csv", "year"):
        Path(name).write_text("20 26\n")
    run("m.pt", "-i", "year.txt", "-o", "out.npz")
    assert_saved("out.npz", torch.tensor(ids_of("20 26")[0]))
    assert answers("m.pt", "year.txt", "year.csv", "year", code=2) == [*ids_of("20 26"), 2, 2]
    assert "-i input_ids=FILE" in run("m.pt", "-i", "year.csv", code=2).complaint
    assert run("m.pt", "-i", "input_ids=year.csv").inputs["input_ids"]["source"] == "year.csv"
    assert answers("m.pt", "year.csv", "--rows") == [[[20, 26]]]


def test_two_texts_are_no_pair_for_an_embedder():
    def embed(input_ids):
        return input_ids.float().mean(1, keepdim=True).repeat(1, 4)

    extras = {"tokenizer.json": TOKENIZER.to_str(), "task.json": '{"task": "embed"}'}
    torchscript.save(scripted(embed), "m.pt", _extra_files=extras)
    Path("t.csv").write_text("feedback,title\na,cat\n")
    assert "one text at a time" in run("m.pt", "--text", "a", "--text", "cat", code=2).complaint
    assert "one text at a time" in batch("m.pt", "-", input='{"text": ["a", "cat"]}', code=2).complaint
    assert texts_of_column("t.csv", "--text-column", "title", code=2) == [2]
    assert len(texts_of_column("t.csv")[0][0]) == 4


def peaks_of_batch(*flags):
    return peak_bytes("batch", "m.pt", *flags, "--max-tokens=6", "--results=out.jsonl", "--overwrite", "-d", "cpu")


@pytest.mark.parametrize(
    ("name", "flags", "start", "unit", "count", "items"),
    [
        ("t.txt", [], "", "a cat ", 7_000_000, 1),
        ("t.txt", ["--lines"], "", "a cat " * 200_000 + "\r", 20, 20),
        (
            "t.csv",
            ["--text-column=text", "--shard=1/2000"],
            "text,more\n",
            "a cat a cat," + "x" * 20_000 + "\n",
            10_000,
            5,
        ),
    ],
    ids=["one text", "long lines", "a table"],
)
def test_memory_does_not_grow_with_the_source(name, flags, start, unit, count, items):
    Path(name).write_text(start + unit)
    small = peaks_of_batch(name, *flags)
    Path(name).write_text(start + unit * count)
    assert peaks_of_batch(name, *flags) < small + 40 * MEGABYTE
    Path(name).unlink()
    wanted = [[2, *TOKENIZER.encode("a cat a cat").ids[1:5], 3]]
    assert values_of(lines_of("out.jsonl")) == [wanted] * items


@pytest.mark.parametrize(
    ("name", "flags", "text"),
    [("t.txt", ["--lines"], "a\n{}\ncat"), ("t.csv", ["--text-column", "text"], 'text\na\n"{}\n"\ncat')],
)
def test_a_text_over_the_limit_costs_one_item(name, flags, text):
    Path(name).write_text(text.format("a " * MEGABYTE))
    lines = batch("m.pt", name, *flags, "--limit", "line-bytes=1.5e6", code=2).report["results"]
    assert values_of(lines) == [*ids_of("a"), 2, *ids_of("cat")]
    assert "line-bytes" in lines[1]["error"]["hint"]


def test_a_file_over_the_limit_is_not_read():
    with Path("t.txt").open("w") as file:
        file.truncate(2**36)
    assert f"{2**36} bytes" in batch("m.pt", "t.txt", code=2).complaint


def test_the_end_of_a_cut_text_must_be_text_too():
    Path("t.txt").write_bytes(b"a cat " * 300_000 + b"caf\xe9")
    assert "not UTF-8" in batch("m.pt", "t.txt", "--max-tokens", 6, code=2).complaint

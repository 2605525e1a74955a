"""Text as the input of a call, and as the items of a batch."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torchscript
from batching import as_array, batch, lines_of, record
from building import exported, scripted, traced
from harness import assert_saved, run
from texts import Encoder, small_bert_tokenizer, varied_lines
from torch import nn

TOKENIZER = small_bert_tokenizer()
EXTRAS = {"tokenizer.json": TOKENIZER.to_str()}
REVIEWS = ["warm, but small", 'a "cat";\nsleeps', "=1+1", "café 😀"]


def tensors_of(*texts):
    tokens = TOKENIZER.encode(*texts)
    return [torch.tensor([numbers]) for numbers in (tokens.ids, tokens.attention_mask, tokens.type_ids)]


def saved(model, name="model.pt"):
    torchscript.save(scripted(model), name, _extra_files=EXTRAS)
    return name


@pytest.fixture
def model():
    encoder = Encoder()
    saved(encoder)
    return encoder


def assert_answers(lines, model, texts):
    for line, text in zip(lines, texts, strict=True):
        wanted = model(*tensors_of(*([text] if isinstance(text, str) else text)))
        for found, tensor in zip(line["outputs"], wanted, strict=True):
            np.testing.assert_allclose(as_array(found), tensor.detach().double(), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("texts", [["A [cat]"], ["-1 cat", "sleeps"]])
def test_a_text_or_a_pair_fills_the_inputs(model, texts):
    result = run("model.pt", *(f"--text={text}" for text in texts), "-o", "out.npz")
    assert_saved("out.npz", model(*tensors_of(*texts)))
    assert {entry["source"] for entry in result.inputs.values()} == {"text"}


def test_parameters_of_other_names_are_told_by_their_use():
    class Renamed(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = Encoder()

        def forward(self, a, b, c):
            return self.encoder(a, c, b)

    renamed = Renamed()
    run(saved(renamed), "--text", "a", "--text", "cat", "-o", "out.npz")
    assert_saved("out.npz", renamed.encoder(*tensors_of("a", "cat")))


def test_a_fixed_length_is_padded_and_cut_to():
    encoder, example = Encoder(), tensors_of("a a a a")
    torch.export.save(exported(encoder, *example), "model.pt2", extra_files=EXTRAS)
    short = run("model.pt2", "--text", "a", "-o", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["output.0"], encoder(*tensors_of("a"))[0].detach(), 1e-5)
    assert "text_cut" in run("model.pt2", "--text", "a " * 9).kinds - short.kinds


def test_a_cut_is_a_warning_in_the_items_own_line(model):
    Path("texts.txt").write_text("a\n" + "a " * 20)
    short, long = batch("model.pt", "texts.txt", "--lines", "--max-tokens", 6).report["results"]
    assert "findings" not in short
    assert "cut from 22 tokens to 6" in long["findings"][0]["message"]
    assert_answers([long], model, ["a a a a"])


def test_what_is_missing_or_wrong_is_named(save):
    assert "--tokenizer" in run(save(scripted(Encoder())), "--text", "a", code=2).complaint
    small = saved(nn.Embedding(3, 2))
    assert "knows 3 tokens" in run(small, "--text", "a", code=2).complaint
    assert "not UTF-8" in run(small, "--text", "caf\udce9", code=2).complaint
    assert "two for a pair" in run(small, *["--text", "a"] * 3, code=2).complaint


@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize("ignores_mask", [False, True])
def test_padding_changes_no_answer(size, ignores_mask):
    encoder, texts = Encoder(ignores_mask), varied_lines(60)
    Path("texts.jsonl").write_text("".join(json.dumps({"id": i, "text": text}) + "\n" for i, text in enumerate(texts)))
    result = batch(saved(encoder), "texts.jsonl", "--batch-size", size, "--check-every", 1000, "--pad")
    assert_answers(result.report["results"], encoder, texts)
    assert result.kinds & {"group_rejected", "not_padded"} == ({"not_padded"} if ignores_mask else set())


def write_table(delimiter=",", encoding="utf-8", title="", **dialect):
    with Path("reviews.csv").open("w", encoding=encoding, newline="") as file:
        file.write(title)
        rows = [["id", "Review", "stars"], *([f"00{i}", text, i] for i, text in enumerate(REVIEWS))]
        csv.writer(file, delimiter=delimiter, **dialect).writerows(rows)


@pytest.mark.parametrize(
    "saving",
    [
        {},
        {"delimiter": ";", "encoding": "utf-8-sig"},
        {"delimiter": "\t", "lineterminator": "\n"},
        {"quoting": csv.QUOTE_ALL, "lineterminator": "\r"},
        {"title": "Reviews, of 2026\n\n"},
    ],
)
def test_a_table_is_read_as_people_save_it(model, saving):
    write_table(**saving)
    lines = batch("model.pt", "reviews.csv", "--text-column", "review", "--id-column", "id").report["results"]
    assert [line["id"] for line in lines] == ["000", "001", "002", "003"]
    assert_answers(lines, model, REVIEWS)


def test_a_bad_row_fails_alone(model):
    rows = [b"id,review", b"1,a cat", b"2,a, cat", b"3,", b"4,caf\xe9", b'5,"open', b'6,"a"', b"7,the"]
    Path("reviews.csv").write_bytes(b"\n".join(rows))
    lines = batch("model.pt", "reviews.csv", "--text-column", "review", "--batch-size", 4, code=2).report["results"]
    assert [line["id"] for line in lines] == [f"reviews.csv:{i}" for i in range(2, 9)]
    for line, cause in zip(lines[1:5], ["3 cells", "no text", "not UTF-8", "nothing closes"], strict=True):
        assert cause in line["error"]["message"]
    assert_answers([lines[0], *lines[5:]], model, ["a cat", "a", "the"])


def test_columns_are_named_or_asked_for(model):
    write_table()
    assert "Did you mean 'Review'" in batch("model.pt", "reviews.csv", "--text-column", "Reviw", code=2).complaint
    assert "--text-column" in batch("model.pt", "reviews.csv", "--rows", code=2).report["results"][0]["error"]["hint"]
    Path("one.csv").write_text("review\na, cat\n")
    assert "--text-column" in batch("model.pt", "one.csv", code=2).report["results"][0]["error"]["hint"]
    assert_answers(batch("model.pt", "one.csv", "--text-column", "review").report["results"], model, ["a, cat"])
    pairs = batch("model.pt", "reviews.csv", "--text-column", "review", "--text-column", "stars").report["results"]
    assert_answers(pairs, model, [(text, str(i)) for i, text in enumerate(REVIEWS)])


def test_lines_files_and_records(model):
    Path("notes").mkdir()
    Path("notes/a.txt").write_bytes("\ufeffa cat\r\n\r\nsleeps\r\n".encode())
    Path("notes/b.txt").write_text("the")
    assert_answers(batch("model.pt", "notes").report["results"], model, ["a cat\n\nsleeps", "the"])
    lines = batch("model.pt", "notes", "--lines").report["results"]
    assert [line["id"] for line in lines] == ["notes/a.txt:1", "notes/a.txt:3", "notes/b.txt:1"]
    assert_answers(lines, model, ["a cat", "sleeps", "the"])
    piped = batch("model.pt", "-", input='{"text": ["a", "cat"]}\n{"text": 1}', code=2).report["results"]
    assert_answers(piped[:1], model, [("a", "cat")])
    assert "neither a string" in piped[1]["error"]["message"]


def test_a_mask_that_a_record_leaves_out_is_filled(model):
    texts = ["a", "a cat", "the"]
    Path("ids.jsonl").write_text("".join(record(text, input_ids=tensors_of(text)[0].tolist()) for text in texts))
    result = batch("model.pt", "ids.jsonl", "--batch-size", 2)
    assert_answers(result.report["results"], model, texts)
    assert "group_rejected" not in result.kinds


def test_rows_of_numbers(save):
    Path("rows.csv").write_text("name;a;b\nx;1.000;2\ny;n/a;3\nz;0,5;4\n")
    double = save(traced(lambda x: x * 2, torch.ones(1, 2)))
    lines = batch(double, "rows.csv", "--id-column", "name", "--batch-size", 2, code=2).report["results"]
    found = {
        line["id"]: line["outputs"][0]["values"] if "outputs" in line else line["error"]["message"] for line in lines
    }
    assert (found["x"], found["z"]) == ([[2000, 4]], [[1, 8]])
    assert "row 3 has 'n/a'" in found["y"]


def test_embeddings_are_one_matrix_that_survives_a_resume(model):
    texts = ["a cat", "the", "sleeps", "warm"]
    Path("texts.jsonl").write_text("".join(json.dumps({"id": t, "text": t}) + "\n" for t in texts) + '{"text": 1}\n')
    flags = ["model.pt", "texts.jsonl", "--results", "out.npy", "--batch-size", 2]
    assert "--array-output" in batch(*flags, code=2).complaint
    batch(*flags, "--array-output", "0", code=2)
    whole = np.load("out.npy")
    np.testing.assert_allclose(whole, torch.cat([model(*tensors_of(text))[0] for text in texts]).detach(), 1e-4, 1e-6)
    assert (whole.dtype, json.loads(Path("out.ids.json").read_text())) == (np.float32, texts)

    Path("out.npy").unlink()
    Path("out.npy.jsonl").write_text(json.dumps(lines_of("out.npy.jsonl")[0]) + '\n{"id":"the","outp')
    assert batch(*flags, "--array-output", "0", "--resume", code=2).report["batch"]["resumed"] == 1
    np.testing.assert_allclose(np.load("out.npy"), whole, 1e-5, 1e-6)
    assert "--max-tokens" in batch(*flags, "--array-output", "0", "--resume", "--max-tokens", 3, code=2).complaint
    assert '--array-output was "0"' in batch(*flags, "--array-output", "1", "--resume", code=2).complaint
    assert "make no array" in batch(*flags[:2], "--results", "other.npy", "--array-output", "1", code=2).complaint

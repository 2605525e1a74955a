"""A batch pads texts only where that is known or asked for, and checks each padded length."""

import json
from pathlib import Path

import pytest
import torch
import torchscript
from batching import batch, calls_of_plans, values_of
from building import scripted
from texts import small_bert_tokenizer
from torch import nn

TOKENIZER = small_bert_tokenizer().to_str()
EXPORTED = {"sample_outputs.json": '{"outputs": []}'}


def stating(padding):
    return EXPORTED | {"task.json": json.dumps({"padding": padding})}


class Length(nn.Module):
    """Padding shows only in a text of more than `limit` tokens."""

    def __init__(self, limit=1000):
        super().__init__()
        self.limit = limit

    def forward(self, input_ids, attention_mask):
        hidden = (1 - attention_mask).sum(1)
        return attention_mask.sum(1) + (hidden if input_ids.size(1) > self.limit else hidden * 0)


def lengths_from(model, extras, lengths, *flags):
    torchscript.save(scripted(model), "model.pt", _extra_files={"tokenizer.json": TOKENIZER} | extras)
    Path("texts.txt").write_text("".join("a " * (length - 2) + "\n" for length in lengths))
    result = batch("model.pt", "texts.txt", "--lines", *flags)
    assert values_of(result.report["results"]) == [[length] for length in lengths]
    return result


@pytest.mark.parametrize(
    ("extras", "flags", "pads"),
    [
        ({}, [], False),
        ({"task.json": '{"task": "classify"}'}, [], False),
        (stating("harmful"), [], False),
        (stating("harmless"), ["--pad-id", 5], False),
        (stating("harmless"), [], True),
        (EXPORTED, [], True),
        ({}, ["--pad"], True),
    ],
)
def test_texts_of_several_lengths_share_a_plan_only_if_they_are_padded(extras, flags, pads):
    result = lengths_from(Length(), extras, [3 + i % 6 for i in range(105)], *flags)
    assert calls_of_plans(result) == (55 if pads else 0, 0)


def test_every_length_of_padded_texts_gets_a_plan():
    result = lengths_from(Length(), EXPORTED, [7, 15, 30, 60, 120, 250] * 70, "--batch-size", 1)
    assert [plan["served"] > 0 for plan in result.report["plans"]] == [True] * 6


def test_without_padding_texts_of_equal_length_are_grouped():
    result = lengths_from(Length(0), {}, [5, 9, 5, 9, 70, 5], "--batch-size", 4)
    assert "--pad" in result.findings("not_padded")[0]["hint"]
    assert "group_rejected" not in result.kinds


@pytest.mark.parametrize(("extras", "flags"), [(EXPORTED, []), ({}, ["--pad", "--batch-size", 4])])
def test_padding_ends_at_the_first_length_where_it_shows(extras, flags):
    result = lengths_from(Length(60), extras, [5, 6, 7, 20, 80, 80, 70, 71, 5], *flags)
    assert result.findings("not_padded")[0]["severity"] == "warning"


def test_pad_is_not_followed_where_a_short_text_shows_padding():
    assert "other outputs" in lengths_from(Length(0), {}, [5, 6], "--pad").findings("not_padded")[0]["message"]


def test_a_class_that_padding_changes_for_few_texts():
    class Votes(nn.Module):
        def forward(self, input_ids, attention_mask):
            is_short = attention_mask.float().mean(1) < 0.4
            return torch.where(is_short & (attention_mask.sum(1) == 3), 0, attention_mask.sum(1))

    lengths_from(Votes(), {}, [8, 8, 8, 7, 3])

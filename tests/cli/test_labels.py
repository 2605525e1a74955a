import json
from pathlib import Path

import pytest
import torch
from building import traced
from harness import ROOT, invoke, run
from torch import nn
from torch.nn import functional


@pytest.fixture
def model(save):
    return save(traced(torch.clone, torch.ones(1, 3)))


def top(model, scores, *flags):
    return run(model, "-i", scores, *flags).outputs["output"]["top"]


@pytest.mark.parametrize(
    "text",
    [
        "[PAD]\ncat, tabby\ndög",
        "\ufeff[PAD]\r\ncat, tabby \r\n\r\ndög\r\n\r\n",
        '["[PAD]", "cat, tabby", "dög"]',
        '{"id2label": {"2": "dög", "0": "[PAD]", "1": "cat, tabby"}}',
        '{"0": ["n1", "[PAD]"], "1": ["n2", "cat, tabby"], "2": ["n3", "dög"]}',
    ],
)
def test_labels_name_the_likeliest_classes(model, text):
    Path("labels").write_bytes(text.encode())
    ranked = top(model, "[[0, 2, 1]]", "--labels", "labels")
    assert [(entry["index"], entry["label"]) for entry in ranked] == [(1, "cat, tabby"), (2, "dög"), (0, "[PAD]")]
    assert [entry["probability"] for entry in ranked] == pytest.approx(torch.tensor([2.0, 1, 0]).softmax(0).tolist())


def test_probabilities_are_not_softened_again(model):
    ranked = top(model, "[[0.25, 0.75, 0], [0.5, 0.125, 0.375]]", "--top", 1)
    assert ranked == [{"row": 0, "index": 1, "probability": 0.75}, {"row": 1, "index": 0, "probability": 0.5}]


SQUASHED = {
    "plain": torch.sigmoid,
    "in place": lambda x: x.clone().sigmoid_(),
    "rearranged": lambda x: x.sigmoid().unsqueeze(2).flatten(1).contiguous(),
    "averaged": lambda x: (x.sigmoid() + (2 * x).sigmoid()) / 2,
    "pooled": lambda x: torch.stack([x, x / 2], 1).sigmoid().mean(1),
    "written out": lambda x: 1 / (1 + torch.exp(-x)),
    "hard": lambda x: functional.hardsigmoid(x / 2),
}


class Head(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("is_exported", [False, True])
@pytest.mark.parametrize("name", SQUASHED)
def test_what_a_sigmoid_gives_gets_no_softmax(save, name, is_exported):
    head, logits = Head(SQUASHED[name]), torch.tensor([[3.0, 2, -4]])
    model = save(torch.export.export(head, (logits,)) if is_exported else traced(head, logits))
    found = [entry["probability"] for entry in top(model, save(logits), "--top", 3)]
    assert found == pytest.approx(head(logits)[0].tolist())


def test_small_logits_beside_a_sigmoid_still_get_a_softmax(save):
    logits = torch.tensor([[0.9, 0.5, 0.1]])
    head = Head(lambda x: {"logits": x * 1, "gated": x * x.sigmoid(), "each": x.sigmoid()})
    outputs = run(save(torch.export.export(head, (logits,))), "--top", 1).outputs
    wanted = {
        name: (value if name == "each" else value.softmax(1)).max().item() for name, value in head(logits).items()
    }
    assert {name: outputs[f"output.{name}"]["top"][0]["probability"] for name in wanted} == pytest.approx(wanted)


def test_one_label_names_a_sigmoids_one_score(save):
    Path("labels").write_text("spam")
    (entry,) = top(save(traced(torch.sigmoid, torch.ones(1, 1))), "[[0.0]]", "--labels", "labels")
    assert (entry["label"], entry["probability"]) == ("spam", 0.5)


def test_labels_must_fit(model):
    Path("labels").write_text("a\nb\n")
    assert "2 labels" in run(model, "-i", "1x3", "--labels", "labels", code=2).complaint


def test_a_class_index_is_named_in_the_terminal():
    Path("labels").write_text("zero one two three four five six seven eight nine".replace(" ", "\n"))
    text = invoke(ROOT / "models/digits.pt", "-i", ROOT / "models/seven.npy", "--labels", "labels", "--once").stdout
    assert "Top       seven  class 7" in text


def test_a_large_vocabulary(model, save):
    Path("config.json").write_text(json.dumps({"id2label": {i: f"token {i}" for i in reversed(range(250_000))}}))
    scores = save(torch.arange(250_000.0).roll(-10))
    assert top(model, scores, "--labels", "config.json")[0]["label"] == "token 249989"

"""The cost that --quantize shows is what Python measures, and `compare` judges true labels."""

import copy
import json
import unicodedata
from pathlib import Path

import pytest
import torch
from batching import batch
from building import exported
from decoders import ENGINES, LETTERS, generate, ids_of, save_decoder, tokenizer_of, with_extras, write_records
from harness import DEVICE, invoke, mpsrun, run
from quantizing import SCHEMES, fix, with_weights_of
from torch import nn
from torch.export import Dim

TEXT = "theowlhuntsatnight"


def cost_of(result):
    return result.report["quantization"]["cost"]


class Speller(nn.Module):
    """Each token sees the mean of those up to it."""

    def __init__(self):
        super().__init__()
        self.embedding, self.mix, self.head = nn.Embedding(26, 160), nn.Linear(160, 160), nn.Linear(160, 26)

    def forward(self, ids, start, rows, caches):
        positions = start + torch.arange(ids.size(1))
        caches[0].index_copy_(2, positions, self.embedding(ids).unsqueeze(1))
        seen = (torch.arange(caches[0].size(2)) <= positions[:, None]).float()
        return 9 * self.head(self.mix(seen @ caches[0][:, 0] / (positions[:, None] + 1)).tanh()[:, rows])

    @torch.no_grad()
    def log_probabilities(self, ids):
        arguments = torch.tensor([ids]), torch.tensor(0), torch.arange(len(ids)), [torch.zeros(1, 1, len(ids), 160)]
        return self(*arguments)[0].double().log_softmax(1)


@pytest.fixture(scope="module", params=SCHEMES)
def speller(request, tmp_path_factory):
    torch.manual_seed(0)
    folder, model = tmp_path_factory.mktemp("speller"), Speller().eval()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        save_decoder(model, 160, 400, tokenizer=tokenizer_of(LETTERS))
        fix("model.pt2", "--quantize", request.param, "--text", TEXT)
        rounded = copy.deepcopy(model)
        assert len(with_weights_of("fixed.pt2", rounded)) == 3
    return request.param, folder, model, rounded


def own_cost(model, rounded, *texts):
    first, second, targets = [], [], []
    for ids in ([LETTERS.index(letter) for letter in text] for text in texts):
        first.append(model.log_probabilities(ids))
        second.append(rounded.log_probabilities(ids))
        targets += [*ids[1:], -1]
    first, second, targets = torch.cat(first), torch.cat(second), torch.tensor(targets)
    return {
        "tokens": len(targets),
        "kl_divergence": float((first.exp() * (first - second)).sum(1).mean()),
        "top_agreement": float(first.argmax(1).eq(second.argmax(1)).double().mean()),
        "original_perplexity": float(nn.functional.nll_loss(first, targets, ignore_index=-1).exp()),
        "perplexity": float(nn.functional.nll_loss(second, targets, ignore_index=-1).exp()),
    }


def assert_cost(found, wanted):
    assert {key: found[key] for key in wanted} == pytest.approx(wanted, rel=2e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_language_model_on_the_users_prompt(speller, engine):
    scheme, folder, model, rounded = speller
    ids = [LETTERS.index(letter) for letter in TEXT]
    for _ in range(6):
        ids.append(int(rounded.log_probabilities(ids)[-1].argmax()))
    for file in [["model.pt2", "--quantize", scheme], ["fixed.pt2"]]:
        result = generate(folder / file[0], *file[1:], "--text", TEXT, "--max-new-tokens", 6, "--engine", engine)
        assert (ids_of(result), result.status) == (ids[len(TEXT) :], "match")
        assert not cost_of(result)["is_built_in"]
        assert_cost(cost_of(result), own_cost(model, rounded, TEXT))


def test_a_decoder_that_writes_to_its_caches_keeps_its_stored_weights_small(speller):
    operators = mpsrun("inspect", speller[1] / "fixed.pt2").report["inspection"]["operators"]
    counts = {each["op"]: each["count"] for each in operators}
    assert (counts["mpsrun::packed_linear"], counts["mpsrun::packed_embedding"]) == (2, 1)


def test_a_batch_adds_up_its_first_prompts(speller):
    scheme, folder, model, rounded = speller
    texts = [TEXT[i:] for i in range(6)]
    items = write_records({"text": text} for text in texts)
    result = batch(folder / "model.pt2", items, "--quantize", scheme, "--max-new-tokens", 2)
    assert cost_of(result)["sample"] == "your first 4 items"
    assert_cost(cost_of(result), own_cost(model, rounded, *texts[:4]))


def test_without_a_prompt_the_text_says_how_small_the_sample_is(speller):
    scheme, folder, _, _ = speller
    printed = invoke(folder / "model.pt2", "-d", DEVICE, "--quantize", scheme, "--once", "--max-new-tokens", 2)
    shown = printed.stdout + printed.stderr
    assert "KL divergence" in shown
    assert "on only 1 built-in text (256 tokens)" in shown


def test_compare_refuses_a_file_that_has_become_too_poor(speller):
    _, folder, model, rounded = speller
    divergence = own_cost(model, rounded, TEXT)["kl_divergence"]
    both = ["compare", folder / "model.pt2", folder / "fixed.pt2", "-d", DEVICE, "--text", TEXT, "--max-kl"]
    mpsrun(*both, 1.02 * divergence)
    mpsrun(*both, 0.98 * divergence, code=1)


def classifier(save, classes, **extras):
    """Its file, itself, and itself in 4 bits."""
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, classes))
    model.requires_grad_(False)
    path = with_extras(save(exported(model, torch.randn(2, 64), dynamic_shapes=[{0: Dim.AUTO}])), **extras)
    fix(path, "--quantize", "int4")
    rounded = copy.deepcopy(model)
    with_weights_of("fixed.pt2", rounded)
    return path, model, rounded


def test_an_embedder_a_classifier_and_a_reranker_each_in_its_own_terms(save):
    x = torch.randn(500, 64)
    path, model, rounded = classifier(save, 20)
    cosine = float(torch.cosine_similarity(model(x), rounded(x)).min())
    agreement = float(model(x).argmax(1).eq(rounded(x).argmax(1)).double().mean())
    assert agreement < 1
    assert_cost(
        cost_of(run(path, "-i", save(x), "--quantize", "int4")), {"min_cosine": cosine, "top_agreement": agreement}
    )
    embedded = cost_of(run(path, "-i", save(x), "--quantize", "int4", "--task", "embed", "--once"))
    assert (embedded["min_cosine"], "top_agreement" in embedded) == (pytest.approx(cosine), False)
    assert "may be noise" in cost_of(run(path, "--quantize", "int4"))["sample"]

    path, model, rounded = classifier(save, 1)
    x = x[:16] / 30 + x[0]
    order, new_order = (scores > scores.t() for scores in (model(x), rounded(x)))
    ranked = cost_of(batch(path, *(save(row[None]) for row in x), "--quantize", "int4"))
    assert ranked["rank_agreement"] == pytest.approx(float((order & new_order).sum() / order.sum()))
    assert ranked["rank_agreement"] < 1
    assert "min_cosine" not in ranked


NAMES = ["Café", "owl", "Mouse"]


@pytest.fixture
def labelled(save):
    """The arguments of compare, the rows, their true classes, and both accuracies."""
    path, model, rounded = classifier(save, 3, labels=NAMES)
    x = torch.randn(300, 64).round(decimals=2)
    truth = model(x).argmax(1)
    truth[::10] = (truth[::10] + 1) % 3
    accuracies = [float(each(x).argmax(1).eq(truth).double().mean()) for each in (model, rounded)]
    assert accuracies[1] < accuracies[0]
    return ["compare", path, "fixed.pt2", "-d", DEVICE, "--iterations", 1], x.tolist(), truth.tolist(), accuracies


def write_table(rows, labels, separator=",", **options):
    header = [*(f"x{i}" for i in range(32)), "Label", *(f"x{i}" for i in range(32, 64))]
    lines = [[*(f"{value:.2f}" for value in row)] for row in rows]
    lines = [header, *([*line[:32], label, *line[32:]] for line, label in zip(lines, labels, strict=True))]
    Path("table.csv").write_text("".join(separator.join(line) + "\n" for line in lines), **options)
    return "table.csv"


def test_compare_gives_both_accuracies_however_the_labels_are_written(labelled):
    command, rows, truth, accuracies = labelled
    names = [NAMES[index] for index in truth]
    records = [{"id": i, "label": truth[i], "inputs": {"input": [row]}} for i, row in enumerate(rows)]
    for write in [
        lambda: write_table(rows, names),
        lambda: write_table(rows, [f' "{name.upper()}" ' for name in names], ";", encoding="utf-8-sig", newline="\r\n"),
        lambda: write_table(rows, [unicodedata.normalize("NFD", name) for name in names]),
        lambda: write_table(rows, [f"{index}.0" for index in truth], "\t"),
        lambda: write_records(records),
    ]:
        found = mpsrun(*command, write(), "--label-column", "label").report["compare"]
        assert [model["accuracy"] for model in found["models"]] == pytest.approx(accuracies)
        assert found["labelled_items"] == 300


def test_thresholds_of_accuracy(labelled):
    command, rows, truth, (first, second) = labelled
    command += [write_table(rows, list(map(str, truth))), "--label-column", "label"]
    mpsrun(*command, "--min-accuracy", second - 1e-9, "--max-accuracy-drop", first - second + 1e-9)
    assert "--min-accuracy" in mpsrun(*command, "--min-accuracy", second + 1e-3, code=1).complaint
    assert "--max-accuracy-drop" in mpsrun(*command, "--max-accuracy-drop", first - second - 1e-3, code=1).complaint
    assert "cannot fail" in mpsrun(*command, "--min-accuracy", 0, code=2).complaint
    assert "--label-column" in mpsrun(*command[:-2], "--min-accuracy", 0.5, code=2).complaint


@pytest.mark.parametrize(("label", "cause"), [("ow", "none of the model's 3"), ("3", "none of"), ("", "no label")])
def test_a_label_that_names_no_class_is_an_error_and_no_wrong_answer(labelled, label, cause):
    command, rows, _, _ = labelled
    result = mpsrun(*command, write_table(rows[:2], ["owl", label]), "--label-column", "label", code=2)
    assert cause in json.dumps(result.report)


def test_a_language_model_has_no_accuracy(speller):
    _, folder, _, _ = speller
    items = write_records([{"text": TEXT, "label": "a"}])
    both = ["compare", folder / "model.pt2", folder / "fixed.pt2", "-d", DEVICE]
    assert "classify" in mpsrun(*both, items, "--label-column", "label", code=2).complaint


class WithFeatures(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, x):
        return {"features": -x, self.name: x}


def test_accuracy_is_that_of_the_logits_and_of_no_guess_among_outputs(save):
    Path("rows.csv").write_text("a,b,label\n1,2,1\n4,3,0\n")
    named, unnamed = (save(exported(WithFeatures(name), torch.ones(1, 2))) for name in ["logits", "other"])
    flags = ["rows.csv", "--rows", "--label-column", "label", "-d", "cpu"]
    assert mpsrun("compare", named, named, *flags).report["compare"]["models"][0]["accuracy"] == 1
    assert "could be the classes' scores" in json.dumps(mpsrun("compare", unnamed, unnamed, *flags, code=2).report)


class Delays(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.last = nn.Linear(64, 64).requires_grad_(False), nn.Buffer(torch.zeros(64))

    def forward(self, x):
        result = x + self.last
        self.last.copy_(self.layer(x))
        return result


def test_a_cost_that_no_output_shows_is_unknown_and_not_zero(save):
    result = run(save(exported(Delays(), torch.randn(64))), "--quantize", "int4")
    assert "cost" not in result.report["quantization"]
    assert "cost_unknown" in result.kinds


def test_the_size_counts_the_scales_in_the_new_dtype(save):
    model = save(exported(nn.Linear(64, 96), torch.randn(2, 64)))
    result = run(model, "--quantize", "int8", "--dtype", "float16")
    assert result.report["quantization"]["bytes_after"] == 96 * 64 + 96 * 2

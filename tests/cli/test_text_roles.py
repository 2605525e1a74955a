"""Each parameter gets of a text what its name, its use or a flag says, and mpsrun guesses none of it."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from batching import as_array, batch, record
from building import exported, scripted, traced
from harness import assert_saved, run
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional

WORDS = ["?", "one", "two", "three", "four", "blank"]
TEXT, IDS, BLANK = "two one four", torch.tensor([[2, 1, 4]]), 5
ONES = torch.ones(1, 3, dtype=torch.long)


def with_tokenizer(**padding):
    tokenizer = Tokenizer(models.WordPiece({word: i for i, word in enumerate(WORDS)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    if padding:
        tokenizer.enable_padding(pad_id=BLANK, **padding)
    tokenizer.save("tokenizer.json")
    return "--tokenizer", "tokenizer.json"


def assert_gives(path, wanted, *flags, **padding):
    run(path, "--text", TEXT, *with_tokenizer(**padding), *flags, "--once", "-o", "out.npz")
    assert_saved("out.npz", wanted)


def refusal(path, *flags, **padding):
    return run(path, "--text", TEXT, *with_tokenizer(**padding), *flags, "--once", code=2).complaint


def any_length(model, *example):
    return exported(model, *example, dynamic_shapes=[{1: Dim.AUTO} if x.dim() == 2 else None for x in example])


class Embeds(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(len(WORDS), 4)


class PyTorchLayer(Embeds):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 1, 4, batch_first=True)

    def forward(self, words: Tensor, ignored: Tensor):
        return self.layer(self.table(words), src_key_padding_mask=ignored)


class NamedAsInPyTorch(Embeds):
    def forward(self, src: Tensor, key_padding_mask: Tensor):
        return self.table(src).sum(1) + key_padding_mask.sum()


class FillsPadding(Embeds):
    def forward(self, words: Tensor, mask: Tensor):
        scores = self.table(words).masked_fill(mask.unsqueeze(2), -1e9)
        return scores.amax(1)


class KeepsTokens(Embeds):
    def forward(self, words: Tensor, padding_mask: Tensor):
        return self.table(words).masked_fill(~padding_mask.unsqueeze(2), 0.0).sum(1)


class WeighsByComplement(Embeds):
    def forward(self, words: Tensor, mask: Tensor):
        return (self.table(words) * (1 - mask).unsqueeze(2)).sum(1)


class AddsMask(Embeds):
    def forward(self, words: Tensor, mask: Tensor):
        x = self.table(words)
        return (x.sum(2) + mask).softmax(1).unsqueeze(1) @ x


class Attends(Embeds):
    def forward(self, words: Tensor, mask: Tensor):
        x = self.table(words)
        return functional.scaled_dot_product_attention(x[:, :1], x, x, mask.unsqueeze(1))


class Averages(Embeds):
    def forward(self, words: Tensor, seq_lens: Tensor):
        is_token = torch.arange(words.size(1), device=words.device) < seq_lens.unsqueeze(1)
        return (self.table(words) * is_token.unsqueeze(2)).sum(1) / seq_lens


# Each with the second input that goes with three tokens and two of padding.
IS_PADDING = torch.tensor([[False] * 3 + [True] * 2])
COMPANIONS = {
    PyTorchLayer: IS_PADDING,
    NamedAsInPyTorch: IS_PADDING,
    FillsPadding: IS_PADDING,
    KeepsTokens: ~IS_PADDING,
    WeighsByComplement: IS_PADDING.long(),
    AddsMask: torch.zeros(1, 5).masked_fill(IS_PADDING, -torch.inf),
    Attends: ~IS_PADDING,
    Averages: torch.tensor([3]),
}
EACH_MODEL = pytest.mark.parametrize("kind", COMPANIONS, ids=lambda kind: kind.__name__)


@EACH_MODEL
def test_a_script_gets_what_hides_no_token(save, kind):
    model = kind().eval()
    assert_gives(save(scripted(model)), model(IDS, COMPANIONS[kind][..., :3]))


@EACH_MODEL
def test_an_export_of_a_fixed_length_gets_what_hides_its_padding(save, kind):
    model, ids = kind().eval(), functional.pad(IDS, (0, 2), value=BLANK)
    path = save(exported(model, torch.ones_like(ids), torch.ones_like(COMPANIONS[kind])))
    assert_gives(path, model(ids, COMPANIONS[kind]), "--pad-side", "right", "--pad-id", BLANK)


class Counts(Embeds):
    def forward(self, words: Tensor, mask: Tensor):
        return self.table(words).sum(1) + mask.sum()


class Misnamed(FillsPadding):
    def forward(self, input_ids: Tensor, attention_mask: Tensor):
        return super().forward(input_ids, attention_mask)


@pytest.mark.parametrize(
    ("role", "value"), [("mask", ONES), ("padding-mask", ONES * 0), ("lengths", torch.tensor([3]))]
)
def test_what_nothing_tells_needs_a_flag(save, role, value):
    model = Counts()
    path = save(scripted(model))
    assert "--text-input mask=ROLE" in refusal(path)
    assert_gives(path, model(IDS, value), "--text-input", f"mask={role}")


def test_a_name_that_the_graph_contradicts_needs_a_flag(save):
    model = Misnamed()
    path = save(traced(model, IDS, ONES == 0))
    assert "--text-input attention_mask=ROLE" in refusal(path)
    assert_gives(path, model(IDS, ONES == 0), "--text-input", "attention_mask=padding-mask")


class Uses(Embeds):
    """Does with the embedded tokens and `attention_mask` what `body` says."""

    def __init__(self, body):
        super().__init__()
        self.body, self.attention = body, nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, input_ids: Tensor, attention_mask: Tensor):
        return self.body(self, self.table(input_ids), attention_mask)


PADDED_IDS = functional.pad(IDS, (0, 2), value=BLANK)
ADDS = {
    "attention": lambda model, x, mask: model.attention(x, x, x, key_padding_mask=mask)[0][:, 0],
    "cast": lambda _, x, mask: (x.sum(2) + mask.half() + 1).softmax(1)[:, :3],
    "unseen": lambda _, x, mask: (x.sum(2) + mask).exp().sum(1),
}


@pytest.mark.parametrize("use", ADDS)
def test_a_mask_whose_sample_is_additive_is_added(save, use):
    model = Uses(ADDS[use]).eval()
    assert_gives(save(exported(model, PADDED_IDS, COMPANIONS[AddsMask])), model(IDS, ONES * 0.0), "--pad-id", BLANK)


@pytest.mark.parametrize("use", ["attention", "cast"])
def test_a_mask_that_a_trace_adds_needs_a_flag(save, use):
    model = Uses(ADDS[use]).eval()
    path = save(traced(model, IDS, ONES * 0.0))
    assert "--text-input attention_mask=ROLE" in refusal(path)
    assert_gives(path, model(IDS, ONES * 0.0), "--text-input", "attention_mask=additive-mask")


# Each sums the tokens for which `keep` is set.
SUMS = {
    "index": lambda x, keep: x[keep].sum(0),
    "masked_select": lambda x, keep: x[..., 0].masked_select(keep).sum(),
    "matmul": lambda x, keep: keep[:, None].float() @ x,
    "einsum": lambda x, keep: torch.einsum("bl,bld->bd", keep.float(), x),
    "assignment": lambda x, keep: x.index_put((~keep,), torch.tensor(0.0)).sum(1),
    "threshold": lambda x, keep: (x * ((~keep).float() < 0.5)[..., None]).sum(1),
    "penalty": lambda x, keep: (x.sum(2) - 1e9 * (~keep).float()).exp().sum(1),
}


@pytest.mark.parametrize("use", SUMS)
def test_the_graph_shows_the_sense_of_a_mask(save, use):
    plain, inverted = Uses(lambda _, x, mask: SUMS[use](x, mask)), Uses(lambda _, x, mask: SUMS[use](x, ~mask))
    assert_gives(save(traced(plain, IDS, ONES == 1)), plain(IDS, ONES == 1))
    assert "--text-input attention_mask=ROLE" in refusal(save(exported(inverted, IDS, ONES == 1)))
    path = save(traced(inverted, IDS, ONES == 0))
    assert "--text-input attention_mask=ROLE" in refusal(path)
    assert_gives(path, inverted(IDS, ONES == 0), "--text-input", "attention_mask=padding-mask")


@pytest.mark.parametrize("sample", [[0, 0, 0, 1, 1], [0, 0, 0, 0, 0], [2, 2, 2, 0, 0]])
def test_a_name_that_the_sample_contradicts_needs_a_flag(save, sample):
    model = Uses(lambda _, x, mask: x[:, 0] + mask.sum())
    assert_gives(save(any_length(model, PADDED_IDS, 1 - IS_PADDING.long())), model(IDS, ONES))
    path = save(any_length(model, PADDED_IDS, torch.tensor([sample])))
    assert "--text-input attention_mask=ROLE" in refusal(path)
    assert_gives(path, model(IDS, ONES * 0), "--text-input", "attention_mask=padding-mask")


class Recurs(Embeds):
    def __init__(self, batch_first=False, transposes=False):
        super().__init__()
        self.layer, self.transposes = nn.GRU(4, 2, batch_first=batch_first), transposes

    def forward(self, words: Tensor):
        x = self.table(words).tanh()
        return self.layer(x.transpose(0, 1) if self.transposes else x)[1][0]


class Encodes(Embeds):
    def __init__(self, batch_first=False):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=batch_first)

    def forward(self, words: Tensor):
        return self.layer(self.table(words) * 2)


class Pools(Embeds):
    def forward(self, words: Tensor):
        return self.table(words).permute(1, 2, 0).mean(2)


class Steps(Embeds):
    def forward(self, words: Tensor):
        x = self.table(words)
        hidden = torch.zeros_like(x[0])
        for step in range(x.size(0)):
            hidden = (hidden + x[step]).tanh()
        return hidden.argmax(1)


COLUMNS = torch.ones(12, 2, dtype=torch.long)
SEQUENCE_FIRST = {
    "traced column": lambda: traced(Embeds().table, COLUMNS[:, :1]),
    "exported column": lambda: exported(Recurs(), COLUMNS[:, :1]),
    "traced GRU": lambda: traced(Recurs(), COLUMNS),
    "scripted GRU": lambda: scripted(Recurs()),
    "exported GRU": lambda: exported(Recurs(), COLUMNS),
    "traced attention": lambda: traced(Encodes(), COLUMNS),
    "exported attention": lambda: exported(Encodes(), COLUMNS),
    "scripted attention": lambda: scripted(Encodes()),
    "scripted pooling": lambda: scripted(Pools()),
    "exported pooling": lambda: exported(Pools(), COLUMNS, dynamic_shapes=[{0: Dim.AUTO, 1: Dim.AUTO}]),
    "scripted loop": lambda: scripted(Steps()),
}


@pytest.mark.parametrize("kind", SEQUENCE_FIRST)
def test_a_sequence_first_model_is_refused_a_text(save, kind):
    complaint = refusal(save(SEQUENCE_FIRST[kind]()))
    assert "sequence-first" in complaint
    assert "--max-tokens" not in complaint


@pytest.mark.usefixtures("without_tf32")
def test_a_model_that_turns_its_rows_itself_takes_a_text(save):
    for model in [Recurs(batch_first=True), Recurs(transposes=True), Encodes(batch_first=True), Embeds().table]:
        for made in [scripted(model), traced(model, IDS), exported(model, IDS)]:
            assert_gives(save(made), model(IDS))


def test_a_malformed_role_is_named(save):
    path = save(scripted(Counts()))
    assert "Did you mean 'lengths'" in refusal(path, "--text-input", "mask=lenghts")
    assert "no tensor parameter" in refusal(path, "--text-input", "other=mask")
    assert "PARAMETER=ROLE" in refusal(path, "--text-input", "mask")


class Positions(Embeds):
    def __init__(self, padding_row=None):
        super().__init__()
        self.places = nn.Embedding(12, 4, padding_row)

    def forward(self, position_ids: Tensor, input_ids: Tensor):
        return self.table(input_ids) + self.places(position_ids)


@pytest.mark.parametrize(("padding_row", "first"), [(None, 0), (1, 2)])
def test_positions_start_after_the_row_of_padding(save, padding_row, first):
    model = Positions(padding_row)
    assert_gives(save(scripted(model)), model(torch.arange(3)[None] + first, IDS))


def test_positions_that_the_sample_counts_otherwise_need_a_flag(save):
    model, positions = Positions(), torch.arange(4, 7)[None]
    path = save(any_length(model, positions, IDS))
    assert "positions[:FIRST]" in refusal(path)
    assert_gives(path, model(positions, IDS), "--text-input", "position_ids=positions:4")


def test_positions_that_the_sample_does_not_count_up_need_a_flag(save):
    model, positions = Positions(), torch.arange(3)[None]
    path = save(any_length(model, positions.flip(1), IDS))
    assert "--text-input position_ids=ROLE" in refusal(path)
    assert_gives(path, model(positions, IDS), "--text-input", "position_ids=positions")


class Segments(Embeds):
    def forward(self, words: Tensor, segment_ids: Tensor):
        return self.table(words) + self.table(segment_ids)


def test_types_whose_sample_has_no_first_text_need_a_flag(save):
    model = Segments()
    assert_gives(save(any_length(model, IDS, torch.tensor([[0, 1, 1]]))), model(IDS, ONES * 0))
    path = save(any_length(model, IDS, ONES))
    assert "--text-input segment_ids=ROLE" in refusal(path)
    assert_gives(path, model(IDS, ONES * 0), "--text-input", "segment_ids=types")


class TwoRows(Embeds):
    def __init__(self, padding_row=None):
        super().__init__()
        self.kinds = nn.Embedding(2, 4, padding_row)

    def forward(self, words: Tensor, predicate: Tensor):
        return self.table(words) + self.kinds(predicate)


class CountsSegmentsFromOne(TwoRows):
    def forward(self, words: Tensor, segment_ids: Tensor):
        return self.table(words) + self.kinds(segment_ids)


class MaskedAsItIs(Embeds):
    def forward(self, words: Tensor, mask: Tensor):
        x = self.table(words)
        return (x @ x.transpose(1, 2) / 2).masked_fill(mask == 0, -1e9).softmax(-1) @ x


class SkipsSpecialTokens(Embeds):
    def forward(self, input_ids: Tensor, attention_mask: Tensor, special_tokens_mask: Tensor):
        return (self.table(input_ids) * (attention_mask * (1 - special_tokens_mask)).unsqueeze(2)).sum(1)


OTHER_PURPOSES = {
    "predicate": lambda: scripted(TwoRows()),
    "segment_ids": lambda: scripted(CountsSegmentsFromOne(padding_row=0)),
    "mask": lambda: scripted(MaskedAsItIs()),
    "mask of both ends": lambda: any_length(WeighsByComplement(), IDS, torch.tensor([[1, 0, 1]])),
    "special_tokens_mask": lambda: scripted(SkipsSpecialTokens()),
}


@pytest.mark.parametrize("case", OTHER_PURPOSES)
def test_what_may_have_another_purpose_needs_a_flag(save, case):
    assert f"--text-input {case.split()[0]}=ROLE" in refusal(save(OTHER_PURPOSES[case]()))


class OptionalSegments(TwoRows):
    def forward(self, words: Tensor, seg: Tensor | None = None):
        if seg is None:
            seg = torch.ones_like(words)
        return self.table(words) + self.kinds(seg)


def test_optional_segments_get_the_types(save):
    model = OptionalSegments()
    assert_gives(save(scripted(model)), model(IDS, ONES * 0))


@pytest.mark.usefixtures("without_tf32")
def test_a_model_without_a_mask_is_padded_as_its_tokenizer_says_where_its_example_agrees(save):
    model, ids = Recurs(batch_first=True), functional.pad(IDS, (0, 5), value=BLANK)
    for made in [traced(model, ids), exported(model, ids), any_length(model, ids)]:
        assert_gives(save(made), model(ids), length=8)
    path = save(scripted(model))
    for padding in [{"length": 8}, {"pad_to_multiple_of": 8}]:
        assert "--pad-side none" in refusal(path, **padding)
        assert_gives(path, model(ids), "--pad-side", "right", **padding)
        assert_gives(path, model(IDS), "--pad-side", "none", **padding)


class ShowsPositions(nn.Module):
    def forward(self, input_ids, attention_mask, position_ids):
        return input_ids + 10, attention_mask + 10, position_ids + 10


@pytest.mark.parametrize(
    ("mask", "positions", "flags"),
    [
        ([0, 0, 1, 1, 1], [0, 1, 2, 3, 4], []),
        ([1, 1, 1, 0, 0], [0, 1, 2, 3, 4], []),
        ([0, 0, 1, 1, 1], [1, 1, 0, 1, 2], ["--text-input", "position_ids=positions"]),
    ],
)
def test_padding_gets_the_positions_that_the_sample_gives_it(save, mask, positions, flags):
    mask, positions = torch.tensor([mask]), torch.tensor([positions])
    inputs = torch.full((1, 5), BLANK).masked_scatter(mask == 1, IDS), mask, positions
    assert_gives(save(exported(ShowsPositions(), *inputs)), ShowsPositions()(*inputs), "--pad-id", BLANK, *flags)


def test_positions_after_padding_that_the_sample_does_not_show_need_a_flag(save):
    path = save(exported(ShowsPositions(), *(torch.ones(1, 5, dtype=torch.long) for _ in range(3))))
    assert "--text-input position_ids=positions" in refusal(path, direction="left")


def test_padded_ids_in_the_sample_speak_against_the_tokenizer(save):
    model, ids = Uses(lambda _, x, mask: x.sum(1) + mask.sum()), functional.pad(IDS, (3, 0), value=3)
    path = save(exported(model, ids, torch.ones_like(ids)))
    assert "--pad-side" in refusal(path, direction="right")
    assert "sample with 3" in refusal(path, direction="left")
    assert_gives(path, model(ids, ids != 3), "--pad-id", 3)


class ShowsInputs(nn.Module):
    def forward(self, input_ids, attention_mask, token_type_ids):
        return input_ids + 10, attention_mask + 10, token_type_ids + 10


def test_a_fixed_length_is_padded_as_the_tokenizer_the_sample_or_a_flag_says(save):
    def of_sample(*mask):
        return save(exported(ShowsInputs(), *(torch.tensor([mask]) for _ in range(3))))

    def left(type_id):
        return ShowsInputs()(*torch.tensor([[[BLANK, 2, 1, 4]], [[0, 1, 1, 1]], [[type_id, 0, 0, 0]]]))

    silent, left_padded = of_sample(1, 1, 1, 1), of_sample(0, 1, 1, 1)
    assert_gives(silent, left(3), direction="left", pad_type_id=3)
    assert "--pad-side" in refusal(silent, "--pad-id", BLANK)
    assert "--pad-id" in refusal(left_padded)
    assert_gives(left_padded, left(0), "--pad-id", BLANK)
    assert "--pad-side" in refusal(left_padded, direction="right")
    assert_gives(left_padded, left(0), "--pad-side", "left", direction="right")


GRU = nn.GRU(4, 2, batch_first=True).requires_grad_(False)
READINGS = {
    "first": (lambda _, x, mask: x[:, 0] * mask.sum(), 0),
    "last": (lambda _, x, mask: x[:, -1] * mask.sum(), 2),
    "last by length": (lambda _, x, mask: x[:, x.size(1) - 1] * mask.sum(), 2),
    "final state": (lambda _, x, mask: GRU(x)[1] * mask.sum(), 2),
}


@pytest.mark.parametrize("reading", READINGS)
def test_a_class_token_settles_the_side_unless_the_model_reads_the_end(save, reading):
    body, code = READINGS[reading]
    tokenizer = Tokenizer.from_file(with_tokenizer()[1])
    tokenizer.add_special_tokens(["[CLS]"])
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", len(WORDS))])
    tokenizer.save("tokenizer.json")
    model = Uses(body)
    model.table = nn.Embedding(len(WORDS) + 1, 4)
    path = save(exported(model, *(torch.ones(1, 8, dtype=torch.long) for _ in range(2))))
    result = run(path, "--text", TEXT, "--tokenizer", "tokenizer.json", "--pad-id", BLANK, "--once", code=code)
    assert code == 0 or "--pad-side" in result.complaint


def test_a_mask_beside_given_ids_has_the_same_meaning(save):
    Path("ids.jsonl").write_text(record("a", words=IDS.tolist()))
    for kind in [FillsPadding, KeepsTokens]:
        model = kind()
        (line,) = batch(save(scripted(model)), "ids.jsonl").report["results"]
        np.testing.assert_allclose(as_array(line["outputs"][0]), model(IDS, COMPANIONS[kind][:, :3]).detach(), 1e-5)
    (line,) = batch(save(scripted(Counts())), "ids.jsonl", code=2).report["results"]
    assert "--text-input mask=ROLE" in json.dumps(line["error"])

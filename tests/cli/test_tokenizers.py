"""The ids are those of Hugging Face's tokenizers."""

import json
from pathlib import Path

import pytest
import torch
from batching import batch
from building import scripted
from harness import run
from texts import small_bert_tokenizer, trained, varied_lines
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers


def echo(input_ids, token_type_ids):
    return torch.cat([input_ids, token_type_ids])


def assert_same_ids(save, tokenizer, count, *flags):
    lines = varied_lines(count)
    texts = [(line, lines[i - 1]) if i % 10 == 0 else line for i, line in enumerate(lines)]
    assert_same_ids_of(save, tokenizer, texts, *flags)


def assert_same_ids_of(save, tokenizer, texts, *flags):
    tokenizer.no_padding()
    tokenizer.save("tokenizer.json")
    Path("texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    flags = ["--tokenizer", "tokenizer.json", "--results", "ids.jsonl", "--optimize", "off", *flags]
    batch(save(scripted(echo)), "texts.jsonl", *flags, device="cpu")
    results = map(json.loads, Path("ids.jsonl").read_text().split("\n")[:-1])
    for text, result, wanted in zip(texts, results, tokenizer.encode_batch(texts), strict=True):
        assert result["outputs"][0]["values"] == [wanted.ids, wanted.type_ids], ascii(text)[:1000]


@pytest.mark.usefixtures("samples")
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("google-bert/bert-base-uncased", 10_000),
        ("openai-community/gpt2", 10_000),
        ("FacebookAI/xlm-roberta-base", 10_000),
        ("google-bert/bert-base-multilingual-cased", 1000),
        ("FacebookAI/roberta-base", 1000),
        ("google-t5/t5-small", 1000),
        ("sentence-transformers/all-mpnet-base-v2", 1000),
    ],
)
def test_published_tokenizers(save, name, count):
    assert_same_ids(save, Tokenizer.from_pretrained(name), count)


def tag_each_token(input_ids):
    return torch.ones(1, input_ids.size(1), 1)


def assert_same_offsets(save, tokenizer, lines):
    """Each token begins an entity, whose offsets are then its own."""
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.save("tokenizer.json")
    Path("labels.txt").write_text("B-TOKEN")
    pairs = [pair for pair in zip(lines, tokenizer.encode_batch(lines), strict=True) if pair[1].ids]
    Path("texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text, _ in pairs))
    flags = ["--tokenizer", "tokenizer.json", "--task", "entities", "--labels", "labels.txt", "--optimize", "off"]
    results = batch(save(scripted(tag_each_token)), "texts.jsonl", *flags, device="cpu").report["results"]
    for (text, wanted), result in zip(pairs, results, strict=True):
        offsets = [span for span, sequence in zip(wanted.offsets, wanted.sequence_ids, strict=True) if sequence == 0]
        found = [(entity["start"], entity["end"], entity["text"]) for entity in result["answer"]["entities"]]
        assert found == [(start, end, text[start:end]) for start, end in offsets if start < end], ascii(text)[:1000]


@pytest.mark.usefixtures("samples")
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-multilingual-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_offsets_of_published_tokenizers(save, name):
    # Where SentencePiece's table drops a character, tokenizers may give its place to another.
    lines = [line.replace("\x1f", "") if "xlm" in name else line for line in varied_lines(400)]
    assert_same_offsets(save, Tokenizer.from_pretrained(name), lines)


def byte_pairs(model=None, trainer=None, **steps):
    options = {"vocab_size": 1500, "special_tokens": ["<unk>", "<s>"], "show_progress": False, **(trainer or {})}
    return trained(models.BPE(unk_token="<unk>", **(model or {})), trainers.BpeTrainer(**options), **steps)


def unigram(**steps):
    trainer = trainers.UnigramTrainer(vocab_size=1500, special_tokens=["<unk>"], unk_token="<unk>", show_progress=False)
    return trained(models.Unigram(), trainer, **steps)


def with_added_tokens(tokenizer):
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True), AddedToken("</s>", rstrip=True)])
    tokenizer.add_tokens([AddedToken("Cat", normalized=True), AddedToken("the", single_word=True), "cats"])
    return tokenizer


def like_llama():
    spaces = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer = byte_pairs(normalizer=spaces)
    file = json.loads(tokenizer.to_str())
    vocabulary = file["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    file["model"] |= {"byte_fallback": True, "fuse_unk": True}
    return Tokenizer.from_str(json.dumps(file))


WORDS_OF_LLAMA_3 = (
    r"(?i:'s|'t|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEMPLATE = processors.TemplateProcessing("<s> $A", "<s> $B <s>:1 $A:1", [("<s>", 1)])
KINDS = {
    "word_piece": lambda: with_added_tokens(small_bert_tokenizer()),
    "byte_level": lambda: with_added_tokens(byte_pairs(pre_tokenizer=pre_tokenizers.ByteLevel())),
    "like_llama": like_llama,
    "like_llama_3": lambda: byte_pairs(
        {"ignore_merges": True},
        normalizer=normalizers.NFC(),
        pre_tokenizer=pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(WORDS_OF_LLAMA_3), "isolated"),
                pre_tokenizers.ByteLevel(False, use_regex=False),
            ]
        ),
        post_processor=processors.Sequence([processors.ByteLevel(), TEMPLATE]),
    ),
    "word_ends": lambda: byte_pairs(
        {"fuse_unk": True},
        {"end_of_word_suffix": "</w>", "continuing_subword_prefix": "##"},
        normalizer=normalizers.Sequence([normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()]),
        pre_tokenizer=pre_tokenizers.Whitespace(),
        post_processor=processors.RobertaProcessing(("<unk>", 0), ("<s>", 1)),
    ),
    "unigram": lambda: unigram(
        normalizer=normalizers.Sequence(
            [normalizers.NFKC(), normalizers.Replace(Regex(" {2,}"), " "), normalizers.Strip()]
        ),
        pre_tokenizer=pre_tokenizers.Sequence([pre_tokenizers.Digits(), pre_tokenizers.Metaspace()]),
    ),
    "first_metaspace": lambda: with_added_tokens(
        unigram(pre_tokenizer=pre_tokenizers.Metaspace(prepend_scheme="first"))
    ),
    **{
        behavior: lambda behavior=behavior: byte_pairs(
            pre_tokenizer=pre_tokenizers.Sequence(
                [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Punctuation(behavior)]
            ),
            post_processor=TEMPLATE,
        )
        for behavior in ["removed", "merged_with_previous", "merged_with_next", "contiguous"]
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_component(save, kind):
    assert_same_ids(save, KINDS[kind](), 600)


@pytest.mark.parametrize("kind", ["word_piece", "byte_level", "like_llama_3", "unigram", "first_metaspace"])
def test_offsets_of_each_component(save, kind):
    assert_same_offsets(save, KINDS[kind](), varied_lines(200))


@pytest.mark.parametrize(("limit", "direction"), [(12, "right"), (13, "left")])
def test_texts_and_pairs_are_cut_where_the_file_says(save, limit, direction):
    tokenizer = small_bert_tokenizer()
    tokenizer.enable_truncation(limit, direction=direction)
    assert_same_ids(save, tokenizer, 600)


def long_text(count, seed=0):
    """A text is divided every 64 KiB, which 1,200 of these lines exceed."""
    return "".join(varied_lines(count, seed))


@pytest.mark.parametrize("kind", ["word_piece", "byte_level", "like_llama", "like_llama_3", "first_metaspace"])
def test_a_long_text_is_divided_without_a_trace(save, kind):
    runs = ["a" + run * 140_000 + "<mask> cat" for run in (" ", "1")]
    assert_same_ids_of(save, KINDS[kind](), [long_text(2500), *runs])


@pytest.mark.parametrize("direction", ["right", "left"])
def test_long_texts_and_pairs_are_cut_exactly(save, direction):
    tokenizer = small_bert_tokenizer()
    tokenizer.enable_truncation(12_000, direction=direction)
    long = long_text(3000)
    joined = "ca" + "\u200b" * 60_000 + "t sleeps"
    assert_same_ids_of(save, tokenizer, [long, joined, (long + " a", long), ("a cat", long)])


def test_a_pattern_that_looks_far_sees_all_of_a_long_text(save):
    tokenizer = small_bert_tokenizer()
    tokenizer.normalizer = normalizers.Replace(Regex("<[^>]*>"), "")
    tokenizer.enable_truncation(8)
    assert_same_ids_of(save, tokenizer, ["a <" + "the " * 80_000 + "> cat"])


@pytest.mark.parametrize(
    ("part", "named"),
    [
        ({"normalizer": {"type": "Nmt"}}, "normalizer, Nmt"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "pre-tokenizer, UnicodeScripts"),
        ({"model": {"type": "WordLevel", "vocab": {}}}, "model, WordLevel"),
        ({"model": {"type": "BPE", "vocab": {}, "merges": [], "dropout": 0.1}}, "dropout"),
        ({"normalizer": {"type": "Replace", "pattern": {"Regex": r"\h+"}, "content": ""}}, r"\h"),
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}}, "damaged"),
        ({"model": {"type": "WordPiece", "vocab": []}}, "malformed"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(save, part, named):
    Path("tokenizer.json").write_text(json.dumps(json.loads(small_bert_tokenizer().to_str()) | part))
    assert named in run(save(scripted(echo)), "--text", "a", "--tokenizer", "tokenizer.json", code=2).complaint

"""A generated text is what Hugging Face's tokenizers decode."""

import random

import pytest
from decoders import generate, ids_of, reciter, text_of
from texts import varied_lines
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

PIECES = [
    "a",
    "▁",
    "▁the",
    "b▁c",
    "##s",
    "end</w>",
    ".",
    "n't",
    "do not",
    "'",
    "é",
    "Ġx",
    "Ã",
    "©",
    "ð",
    "Ł",
    "ĺ",
    "Ģ",
    " ",
]
BYTES = [f"<0x{byte:02X}>" for byte in (0x41, 0x20, 0xC3, 0xA9, 0xE2, 0x82, 0xAC, 0xF0, 0xED, 0xA0)]
AS_IN_LLAMA = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
DECODERS = {
    "none": None,
    "bytes": decoders.ByteLevel(),
    "marks": decoders.Metaspace(),
    "marks without a first": decoders.Metaspace(prepend_scheme="never"),
    "word pieces": decoders.WordPiece(),
    "word pieces as they are": decoders.WordPiece(cleanup=False),
    "word ends": decoders.BPEDecoder("</w>"),
    "byte tokens": decoders.Sequence(AS_IN_LLAMA),
    "a stripped start": decoders.Sequence([*AS_IN_LLAMA, decoders.Strip(" ", 1, 0)]),
    "a stripped end": decoders.Sequence([*AS_IN_LLAMA, decoders.Strip(" ", 2, 1)]),
    "a pattern across tokens": decoders.Sequence([decoders.Fuse(), decoders.Replace(Regex("a+."), "!")]),
}


def assert_decoded_alike(tokenizer, script):
    tokenizer.save("tokenizer.json")
    prompt = len(tokenizer.encode("a").ids)
    model = reciter([0] * prompt + script, max(script) + 1)
    result = generate(model, "--tokenizer", "tokenizer.json", "--text", "a", "--once", device="cpu")
    assert ids_of(result) == script
    assert text_of(result) == tokenizer.decode(script)


@pytest.mark.parametrize("name", DECODERS)
def test_each_kind_of_decoder(name):
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(PIECES + BYTES)}, []))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.add_tokens([AddedToken("中 Ġ", normalized=False), AddedToken("<Tag>", normalized=True)])
    if DECODERS[name]:
        tokenizer.decoder = DECODERS[name]
    # Some ids have no token.
    ids = random.Random(0).choices(range(tokenizer.get_vocab_size() + 2), k=1500)
    assert_decoded_alike(tokenizer, [2, *ids, PIECES.index("Ã"), len(PIECES) + 2])


@pytest.mark.usefixtures("samples")
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"])
def test_published_tokenizers(name):
    tokenizer = Tokenizer.from_pretrained(name)
    ids = tokenizer.encode(" ".join(varied_lines(20))).ids[:600]
    assert_decoded_alike(tokenizer, ids + random.Random(0).sample(ids, 300))


@pytest.mark.parametrize("normalized", [False, True])
def test_a_special_token_that_the_vocabulary_can_spell_stays_text(normalized):
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0), ("</s>", 0), *((letter, -5) for letter in "▁a</s>")], 0))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens([AddedToken("</s>", normalized=normalized, special=True)])
    tokenizer.save("tokenizer.json")
    result = generate(reciter([0] * 30, 8), "--tokenizer", "tokenizer.json", "--text", "a</s> </s>a", device="cpu")
    assert tokenizer.decode(result.report["generation"]["prompt_ids"]) == "a</s> </s>a"


@pytest.mark.parametrize(
    ("flags", "own", "text", "count"),
    [
        (["--stop", "\n"], [], "a", 2),
        (["--stop", "€b"], [], "a\n", 6),
        (["--stop", "b</s>"], [], "a\n€", 7),
        (["--stop", "ba"], [], "a\n€", 8),
        (["--stop", "aa"], [], "a\n€bab", 9),
        ([], ["</s>"], "a\n€b", 7),
        ([], ["aa"], "a", 1),
    ],
)
def test_a_stop_text_is_met_in_bytes_special_tokens_and_the_prompt(flags, own, text, count):
    tokens = ["a", "b", "<0x0A>", "<0xE2>", "<0x82>", "<0xAC>", "</s>"]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    tokenizer.decoder = DECODERS["byte tokens"]
    tokenizer.add_special_tokens(["</s>"])
    script = [0, 2, 3, 4, 5, 1, 6, 0, 1]
    model = reciter([0, *script], len(tokens), tokenizer=tokenizer.to_str(), generation_config={"stop_strings": own})
    result = generate(model, "--text", "a", *flags, device="cpu")
    assert (text_of(result), ids_of(result)) == (text, script[:count])

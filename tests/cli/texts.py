"""Varied text, and small tokenizers and models for it."""

import random

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from torch import nn

VOCABULARY = r"""
the a cat Cats sleeps isn't they'll I'M warm laptop unbelievably 3.14 1,000,000 2026 x² ½ e-mail U.S.A. (see) #1
café naïve Ångström ŁÓDŹ İstanbul ǅ Straße ΟΔΥΣΣΕΥΣ щука привет مرحبا שָׁלוֹם हिन्दी ไทย Tiếng Việt
日本語 の テキスト ｶﾞｷﾞ 中文， 字符 𠀀 한국어 😀 👩‍👩‍👧 🇩🇪 👍🏽 ❤️ ☃ ﬁne Ｆｕｌｌ ① ™ … — “quoted”
¿qué? $5 €10 a_b <b> C++ \ | ~ ^ ` [MASK] <mask> </s> [CLS] <unk> <|endoftext|> ▁ ##ing
"""
WORDS = VOCABULARY.split()
SPACES = [
    *" " * 20,
    "",
    "",
    "  ",
    "\t",
    "\n",
    "\r\n",
    "\n\n ",
    *"\xa0\u2009\u3000\u200b\u2028\x85\u180e\xad\ufeff\0\x1f",
]
# Older than the Unicode tables of any tokenizer.
BLOCKS = [(0x21, 0x7E), (0xA1, 0x36F), (0x400, 0x4FF), (0x2000, 0x2064), (0x3041, 0x3096), (0x4E00, 0x9FA5)]
BLOCKS += [(0xAC00, 0xD7A3), (0x1100, 0x1112), (0xFF01, 0xFF9F), (0x1F600, 0x1F64F), (0xE000, 0xE0FF)]


def varied_lines(count, seed=0):
    rng = random.Random(seed)

    def word():
        if rng.random() < 0.8:
            return rng.choice(WORDS) * rng.choice([1] * 50 + [40])
        block = rng.choice(BLOCKS)
        return "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 6)))

    def line():
        return rng.choice(["", "", " "]) + "".join(word() + rng.choice(SPACES) for _ in range(rng.randint(1, 12)))

    return [line() + "a" * (i % 2) for i in range(count)]


def trained(model, trainer, **steps):
    tokenizer = Tokenizer(model)
    for name, step in steps.items():
        setattr(tokenizer, name, step)
    tokenizer.train_from_iterator(varied_lines(300, seed=1), trainer)
    return tokenizer


def small_bert_tokenizer():
    return trained(
        models.WordPiece(unk_token="[UNK]"),
        trainers.WordPieceTrainer(
            vocab_size=1500, special_tokens=["[PAD]", "[UNK]", "[CLS]", "[SEP]"], show_progress=False
        ),
        normalizer=normalizers.BertNormalizer(),
        pre_tokenizer=pre_tokenizers.BertPreTokenizer(),
        post_processor=processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
    )


class Encoder(nn.Module):
    """It gives a vector for the text, and one for each token."""

    def __init__(self, ignores_mask=False):
        super().__init__()
        self.tokens, self.types, self.ignores_mask = nn.Embedding(3000, 4), nn.Embedding(2, 4), ignores_mask

    def forward(self, input_ids, attention_mask, token_type_ids):
        x = self.tokens(input_ids) + self.types(token_type_ids)
        weights = (torch.ones_like(attention_mask) if self.ignores_mask else attention_mask).unsqueeze(2)
        pooled = (x * weights).sum(1) / weights.sum(1)
        return pooled, x + pooled.unsqueeze(1)

"""Texts of chosen lengths, for one model and its tokenizer."""

import bisect
import random
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

PROSE = (
    "The ferry left at dawn, and by noon the harbour was out of sight. Most passengers slept; a few played cards "
    "or argued about the weather. Nobody had expected the crossing to be so calm, or the coffee to be so bad."
)
ODD_TEXT = "  Ça coûte 3,50 €?!\tWHY isn't it\n\nfree in İzmir, Москва or 東京 😀 {special} e-mail: a_b@c.d "

# Weights times tokens: some seconds on one core.
AFFORDABLE_WORK = 10**11
LEAST_AFFORDABLE, MOST_AFFORDABLE = 512, 4096
# Where the limit is out of reach anyway.
LONG_ENOUGH = 1024
# Some tokenizers reserve thousands of added tokens.
MOST_TOKENS_OF_A_KIND = 8


def affordable_length(model: nn.Module) -> int:
    """The most tokens that a trial gives the model. Some limits would take a CPU hours to reach."""
    layers = [layer for layer in model.modules() if not isinstance(layer, nn.Embedding)]
    weights = sum(weight.numel() for layer in layers for weight in layer.parameters(recurse=False))
    return min(max(AFFORDABLE_WORK // max(weights, 1), LEAST_AFFORDABLE), MOST_AFFORDABLE)


def tokens_to_spell(tokenizer: Any, known_ids: int) -> list[str]:
    """The special tokens that have a role, and some added ones for each way of matching them."""
    with_role = [token for token in tokenizer.special_tokens_map.values() if isinstance(token, str)]
    kinds: dict[tuple[bool, ...], list[str]] = defaultdict(list)
    for _, token in sorted(tokenizer.added_tokens_decoder.items()):
        kinds[token.special, token.normalized, token.single_word, token.lstrip, token.rstrip].append(token.content)
    added = [token for kind in kinds.values() for token in kind[:MOST_TOKENS_OF_A_KIND]]
    # The library itself fails on a token that the model has no embedding for.
    embedded = range(known_ids)
    return [token for token in dict.fromkeys(with_role + added) if tokenizer.convert_tokens_to_ids(token) in embedded]


class TrialTexts:
    def __init__(self, tokenizer: Any, names: list[str], prompt: str, affordable: int, known_ids: int) -> None:
        self.tokenizer, self.names, self.prompt, self.affordable = tokenizer, names, prompt, affordable
        self.limit: int | None = None  # Where a text is cut.
        self.prompt_length: int | None = None  # For a model that takes it.
        self.shortest = self.length_of("a")
        # The model's own words, since a cut would not show among unknown ones.
        chance = random.Random(0)
        ids = chance.choices(range(len(tokenizer)), k=500)
        known = [word for word in (tokenizer.decode([i]).strip() for i in ids) if word.isalpha()]
        self.words = chance.choices(known + PROSE.split(), k=2 * affordable)
        self.odd = ODD_TEXT.format(special=tokenizer.unk_token or "") + " ".join(known[:3]).upper()
        self.spelled_tokens = tokens_to_spell(tokenizer, known_ids)

    @property
    def longest(self) -> int:
        if self.limit and self.limit <= self.affordable:
            return self.limit
        return min(self.affordable, LONG_ENOUGH)

    @property
    def reaches_limit(self) -> bool:
        return self.longest == self.limit

    def length_of(self, text: str, second: str | None = None) -> int:
        return len(self.tokenizer(self.prompt + text, second)["input_ids"])

    def text_of_length(self, length: int) -> str:
        """The longest that has at most so many tokens, or one word."""
        counts = range(1, length + 1)
        fitting = bisect.bisect(counts, length, key=lambda count: self.length_of(" ".join(self.words[:count])))
        text = " ".join(self.words[: max(fitting, 1)])
        return text + " a" * max(length - self.length_of(text), 0)

    def inputs_of_length(self, length: int) -> dict[str, Tensor]:
        return self.inputs([" ".join(self.words[:length])], length)

    def inputs(self, texts: list[str], most: int | None) -> dict[str, Tensor]:
        encoded = self.tokenizer(
            [self.prompt + text for text in texts],
            padding=True,
            padding_side="right",
            truncation=most is not None,
            max_length=most,
            return_attention_mask=True,
            return_tensors="pt",
        )
        inputs = {name: encoded[name] for name in self.names[:2]}
        if self.prompt_length is not None:
            inputs["prompt_length"] = torch.full([len(texts)], self.prompt_length)
        return inputs | {name: encoded[name] for name in self.names[2:]}

    def spelling_tokens(self, second: str | None = None) -> dict[str, str]:
        """Texts that spell special and added tokens: as many as it takes for no token to be cut off."""

        def text_of(tokens: list[str]) -> str:
            return " ".join(f"{token} a{token}a" for token in tokens)

        groups: list[list[str]] = []
        for token in self.spelled_tokens:
            if groups and self.length_of(text_of([*groups[-1], token]), second) <= self.longest:
                groups[-1].append(token)
            else:
                groups.append([token])
        return {f"that spells tokens such as {group[0]!r}": text_of(group) for group in groups}

    def singles(self) -> dict[str, list[str]]:
        texts = {
            "one word": ["a"],
            "a short text": [" ".join(self.words[:5])],
            "prose": [PROSE],
            "a text with odd characters": [self.odd],
            **{f"a text {name}": [text] for name, text in self.spelling_tokens().items()},
            f"a text of {self.longest} tokens": [self.text_of_length(self.longest)],
        }
        return texts | (
            {"a text past its limit": [" ".join(self.words[-self.longest - 9 :])]} if self.reaches_limit else {}
        )

    def pairs(self) -> dict[str, list[str]]:
        question = " ".join(self.words[-3:])
        pairs = {
            "a pair of words": ["a", self.words[0]],
            "a pair whose second text is empty": [question, ""],
            "a short pair": [question, " ".join(self.words[:5])],
            "a pair with odd characters": [self.odd, PROSE],
            **{f"a pair {name}": [text, "a"] for name, text in self.spelling_tokens("a").items()},
        }
        halves = [" ".join(self.words[: self.longest]), " ".join(self.words[-self.longest // 2 - 3 :])]
        return pairs | ({"a pair past its limit": halves} if self.reaches_limit else {})

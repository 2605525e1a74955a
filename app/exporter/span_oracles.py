"""Holds entities and answers to questions against transformers: first the logits, and then what it makes of mpsrun's.

So two labels or spans that are as good as equal cannot fail a right export.
"""

from abc import abstractmethod
from functools import partial
from typing import Any

import torch
from agreement import Reference
from binary import Line, Mpsrun, outputs_in
from installing import install_command
from photo_libraries import score_difference
from subject import RefusalError, Subject, require
from text_oracle import Items, TextOracle, records_of
from torch import Tensor
from trial_texts import PROSE, TrialTexts

OVERLAP, QUESTION_WINDOW, MOST_TOKENS_IN_ANSWER = 128, 384, 15


def require_whole_windows(tokenizer: Any) -> None:
    """tokenizers 0.23.1 and 0.23.2 lose all but the first windows, which would look like a fault of the export."""
    encode = partial(tokenizer, PROSE, add_special_tokens=False, verbose=False)
    windows = encode(truncation=True, max_length=8, return_overflowing_tokens=True)["input_ids"]
    if sum(map(len, windows)) < len(encode()["input_ids"]):
        raise RefusalError(
            f"tokenizers {require('tokenizers').__version__} drops the end of a long text, so it cannot check this",
            install_command("tokenizers>=0.23.3,<1"),
        )


class SpanOracle(TextOracle):
    def __init__(self, model: Any, texts: TrialTexts) -> None:
        super().__init__(model, texts)
        require_whole_windows(texts.tokenizer)

    @abstractmethod
    def require_answer(self, texts: list[str], line: Line) -> None: ...

    def long_text(self, window: int) -> str:
        return " ".join([self.texts.text_of_length(window // 2), self.texts.odd, self.texts.text_of_length(window)])

    def compare(self, subject: Subject, mpsrun: Mpsrun) -> None:
        items = self.items()
        for name, line in mpsrun.batch(records_of(items)).items():
            logits = Reference(self.model, partial(self.answer, items[name]))
            self.require_none(logits.difference(outputs_in(line)), name)
            self.require_answer(items[name], line)
        if not self.texts.reaches_limit:
            self.require_untried_lengths(mpsrun)


class EntityOracle(SpanOracle):
    name = "transformers' pipeline"

    def __init__(self, model: Any, texts: TrialTexts) -> None:
        super().__init__(model, texts)
        stride = min(texts.limit // 4, OVERLAP) if texts.limit else None
        self.pipeline = require("transformers").TokenClassificationPipeline(
            model=model, tokenizer=texts.tokenizer, device="cpu", aggregation_strategy="simple", stride=stride
        )

    def items(self) -> Items:
        items = self.texts.singles()
        if self.texts.reaches_limit:
            items["a text past its limit"] = [self.long_text(self.texts.longest)]
        return items

    def run(self, text: str, replacement: Tensor | None = None) -> tuple[list[dict[str, Any]], Tensor]:
        """The entities, and the logits of all windows, which a `replacement` takes the place of."""
        windows: list[Tensor] = []

        def catch(_model: Any, _arguments: Any, inputs: dict[str, Tensor], result: Any) -> None:
            is_token = inputs.get("attention_mask", torch.ones_like(inputs["input_ids"])).bool()
            if replacement is not None:
                result.logits[is_token] = replacement[0, sum(map(len, windows)) :][: int(is_token.sum())]
            windows.append(result.logits[is_token])

        with self.model.register_forward_hook(catch, with_kwargs=True):
            return self.pipeline(text), torch.cat(windows).unsqueeze(0)

    def answer(self, texts: list[str]) -> list[Tensor]:
        return [self.run(texts[0])[1]]

    def require_answer(self, texts: list[str], line: Line) -> None:
        found, (right, _) = line["answer"]["entities"], self.run(texts[0], outputs_in(line)[0])
        right = [entity for entity in right if entity["start"] < entity["end"]]
        self.require_equal(
            [(entity["label"], entity["start"], entity["end"]) for entity in found],
            [(entity["entity_group"].strip(), entity["start"], entity["end"]) for entity in right],
            line["id"],
        )
        scores = (torch.tensor([float(entity["score"]) for entity in entities]) for entities in (found, right))
        self.require_none(score_difference(*scores), line["id"])


def likeliest_span(window: Any, start: Tensor, end: Tensor) -> tuple[float, int, int]:
    """Its score, and its first and last token. The window's first token shares in the softmax, and is no answer."""
    is_passage = torch.tensor([sequence == 1 for sequence in window.sequence_ids])
    counts = is_passage | (torch.arange(len(is_passage)) == 0)
    start, end = (logits.double().masked_fill(~counts, -torch.inf).softmax(0) * is_passage for logits in (start, end))
    scores = torch.outer(start, end).triu().tril(MOST_TOKENS_IN_ANSWER - 1)
    return (scores.max().item(), *divmod(int(scores.argmax()), len(scores)))


class QuestionOracle(SpanOracle):
    """transformers 5 has no pipeline for questions. These windows and spans are those of its earlier one."""

    name = "the model on its tokenizer's windows"

    @property
    def window(self) -> int:
        return min(self.texts.limit or QUESTION_WINDOW, QUESTION_WINDOW)

    def items(self) -> Items:
        passages = {
            "one word": "a",
            "prose": PROSE,
            "a passage with odd characters": self.texts.odd,
            **{f"a passage {name}": text for name, text in self.texts.spelling_tokens("a").items()},
            "a passage of several windows": self.long_text(self.window),
        }
        return {name: ["a?", passage] for name, passage in passages.items()}

    def windows(self, texts: list[str]) -> Any:
        cutting = {"truncation": "only_second", "max_length": self.window, "stride": min(self.window // 2, OVERLAP)}
        return self.texts.tokenizer(*texts, **cutting, return_overflowing_tokens=True, return_attention_mask=True)

    def answer(self, texts: list[str]) -> list[Tensor]:
        windows = self.windows(texts)
        calls = [
            {name: torch.tensor([windows[name][i]]) for name in self.texts.names} for i in range(len(windows.encodings))
        ]
        results = [self.model(**inputs) for inputs in calls]
        return [torch.cat([result[name] for result in results], 1) for name in ("start_logits", "end_logits")]

    def require_answer(self, texts: list[str], line: Line) -> None:
        windows, found = self.windows(texts).encodings, line["answer"]
        starts, ends = (logits[0].split([len(window) for window in windows]) for logits in outputs_in(line))
        spans = [(*likeliest_span(*parts), parts[0]) for parts in zip(windows, starts, ends, strict=True)]
        score, first, last, window = max(spans, key=lambda span: span[0])
        self.require_none(score_difference(torch.tensor([found["score"]]), torch.tensor([score])), line["id"])
        start = window.word_to_chars(window.token_to_word(first), sequence_index=1)[0]
        end = window.word_to_chars(window.token_to_word(last), sequence_index=1)[1]
        # mpsrun also ends a word at a space, which some tokenizers do not.
        is_within_words = (
            start <= found["start"] <= window.offsets[first][0] and window.offsets[last][1] <= found["end"] <= end
        )
        if not is_within_words:
            self.require_equal((found["start"], found["end"]), (start, end), line["id"])

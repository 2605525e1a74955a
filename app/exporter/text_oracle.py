"""Holds an export that takes text against its library."""

from abc import abstractmethod
from functools import partial
from typing import Any

import torch
from agreement import Reference
from binary import Line, Mpsrun, outputs_in
from oracle import Oracle, by_label, classes_in, classes_of_pipeline
from subject import RefusalError, Subject, require
from torch import Tensor
from trial_texts import PROSE, TrialTexts

Items = dict[str, list[str]]

TRIAL_CLASSES = ["travel", "the weather", "a café"]


def records_of(items: Items) -> dict[str, dict[str, Any]]:
    return {name: {"text": texts if len(texts) > 1 else texts[0]} for name, texts in items.items()}


class TextOracle(Oracle):
    def __init__(self, model: Any, texts: TrialTexts) -> None:
        self.model, self.texts = model, texts

    @abstractmethod
    def items(self) -> Items: ...

    @abstractmethod
    def answer(self, texts: list[str]) -> list[Tensor]: ...

    def answer_in(self, line: Line, subject: Subject) -> list[Tensor]:
        return outputs_in(line)

    def flags(self, subject: Subject) -> list[object]:
        return ["--top", len(subject.labels)] if subject.labels else []

    def compare(self, subject: Subject, mpsrun: Mpsrun) -> None:
        items = self.items()
        lines = mpsrun.batch(records_of(items), *self.flags(subject))
        for name, texts in items.items():
            reference = Reference(self.model, partial(self.answer, texts))
            self.require_none(reference.difference(self.answer_in(lines[name], subject)), name)
        if not self.texts.reaches_limit:
            self.require_untried_lengths(mpsrun)

    def require_untried_lengths(self, mpsrun: Mpsrun) -> None:
        most = mpsrun.report("inspect", mpsrun.model)["inspection"]["accepts"][0]["sizes"][-1].get("max")
        if most is not None and (self.texts.limit is None or most < self.texts.limit):
            raise RefusalError(f"its export takes {most} tokens, and {self.name} {self.texts.limit or 'any number'}")


class EmbedderOracle(TextOracle):
    name = "SentenceTransformer.encode"

    def items(self) -> Items:
        return self.texts.singles()

    def answer(self, texts: list[str], prompt: str | None = None) -> list[Tensor]:
        return [self.model.encode(texts, prompt=prompt, convert_to_tensor=True, show_progress_bar=False)]

    def compare(self, subject: Subject, mpsrun: Mpsrun) -> None:
        super().compare(subject, mpsrun)
        # Each prompt takes the same way, so one stands for all.
        prompt = max(subject.task.get("prompts", {}).values(), key=len, default="query: ")
        item = f"prose after the prompt {prompt!r}"
        line = mpsrun.batch({item: {"text": PROSE}}, "--prefix", prompt)[item]
        self.require_none(
            Reference(self.model, partial(self.answer, [PROSE], prompt)).difference(outputs_in(line)), item
        )


class RerankerOracle(TextOracle):
    name = "CrossEncoder.predict"

    def items(self) -> Items:
        length = self.texts.longest
        passage = self.texts.text_of_length(length - self.texts.length_of("a", "a") + self.texts.shortest)
        return self.texts.pairs() | {f"a pair of {length} tokens": ["a", passage]}

    def answer(self, texts: list[str]) -> list[Tensor]:
        return [self.model.predict([texts], convert_to_tensor=True, show_progress_bar=False).reshape(1, -1)]


class ClassifierOracle(TextOracle):
    name = "transformers' pipeline"

    def __init__(self, model: Any, texts: TrialTexts) -> None:
        super().__init__(model, texts)
        self.pipeline = require("transformers").TextClassificationPipeline(
            model=model, tokenizer=texts.tokenizer, device="cpu"
        )

    def items(self) -> Items:
        # A model with one type of token may fail on any pair.
        takes_pairs = getattr(self.model.config, "type_vocab_size", 2) != 1 or "token_type_ids" not in self.texts.names
        return self.texts.singles() | (self.texts.pairs() if takes_pairs else {})

    def classes(self, texts: list[str]) -> tuple[list[str], Tensor]:
        item = dict(zip(["text", "text_pair"], texts, strict=False))
        (answer,) = self.pipeline([item], truncation=True, top_k=None)
        return classes_of_pipeline(answer)

    def answer(self, texts: list[str]) -> list[Tensor]:
        return [self.classes(texts)[1]]

    def answer_in(self, line: Line, subject: Subject) -> list[Tensor]:
        if not subject.labels:
            values = torch.cat(outputs_in(line)).flatten().tolist()
            answer = [{"label": self.model.config.id2label[i], "score": value} for i, value in enumerate(values)]
            return [classes_of_pipeline(answer)[1]]
        labels, scores = classes_in(line)
        self.require_equal(labels, self.classes(["a"])[0], line["id"])
        return [scores]


class EntailmentOracle(ClassifierOracle):
    def zero_shot_scores(self) -> list[Tensor]:
        pipeline = require("transformers").ZeroShotClassificationPipeline(
            model=self.model, tokenizer=self.texts.tokenizer, device="cpu"
        )
        answer = pipeline(PROSE, TRIAL_CLASSES)
        return [by_label([*zip(answer["labels"], answer["scores"], strict=True)])[1]]

    def compare(self, subject: Subject, mpsrun: Mpsrun) -> None:
        super().compare(subject, mpsrun)
        item = "prose with zero-shot classes"
        line = mpsrun.batch({item: {"text": PROSE}}, "--classes", ",".join(TRIAL_CLASSES))[item]
        self.require_none(Reference(self.model, self.zero_shot_scores).difference([classes_in(line)[1]]), item)

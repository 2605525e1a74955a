"""transformers' own `generate`, for the text that a new file must give."""

import json
from dataclasses import dataclass
from typing import Any

import torch
from binary import Mpsrun
from oracle import Oracle
from subject import RefusalError, Subject
from torch import Tensor

NEW_TOKENS = 6
TEXTS = ["  Café No. 1234, São Paulo:\n\tit's 中文 🙂 and", "One two", "a"]
CONVERSATION = [
    {"role": "user", "content": " Hi!\n"},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "Name a café"},
]


@dataclass
class Continuation:
    flags: list[object]  # That give mpsrun its prompt.
    prompt: list[int]
    tokens: list[int]
    scores: list[Tensor]


class GenerationOracle(Oracle):
    name = "transformers' generate"
    new_tokens = NEW_TOKENS

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer

    def continuations(self, subject: Subject, mpsrun: Mpsrun) -> list[Continuation]:
        return [self.continuation(*prompt) for prompt in self.prompts(subject, mpsrun)]

    def prompts(self, subject: Subject, mpsrun: Mpsrun) -> list[tuple[list[object], list[int]]]:
        """A text, and a conversation. Both fit the model's context and its vocabulary."""
        known: int = subject.task["vocabulary"]

        def fits(prompt: tuple[list[object], list[int]]) -> bool:
            return 0 < len(prompt[1]) <= subject.task["context"] - NEW_TOKENS and max(prompt[1]) < known

        texts: list[Any] = [(["--raw", "--text", text], self.tokenizer(text)["input_ids"]) for text in TEXTS]
        chats: list[Any] = []
        if "plain" in subject.files.get("chat_format.json", {}):
            path = mpsrun.scratch / "conversation.json"
            path.write_text(json.dumps(CONVERSATION))
            chats = [
                (
                    ["-i", path],
                    self.tokenizer.apply_chat_template(CONVERSATION, add_generation_prompt=True)["input_ids"],
                )
            ]
        if not any(map(fits, texts)):
            raise RefusalError("its tokenizer gives no ids that the model takes")
        return [next(filter(fits, texts)), *filter(fits, chats)]

    def generate(self, inputs: Tensor, **options: Any) -> tuple[list[int], list[Tensor]]:
        """The new tokens, and the scores of each step."""
        greedy = {"do_sample": False, "num_beams": 1, "max_new_tokens": self.new_tokens, "tokenizer": self.tokenizer}
        result = self.model.generate(inputs, **greedy, output_scores=True, return_dict_in_generate=True, **options)
        return result["sequences"][0, -len(result["scores"]) :].tolist(), result["scores"]

    def continuation(self, flags: list[object], prompt: list[int]) -> Continuation:
        ids = torch.tensor([prompt])
        # Without a mask, it would take a token that is also its padding for padding.
        return Continuation(flags, prompt, *self.generate(ids, attention_mask=torch.ones_like(ids)))

    def require_same_tokens(self, found: list[int], right: Continuation, epsilon: float) -> None:
        """Up to the first that wins only by rounding."""
        for own, best, (scores,) in zip(found, right.tokens, right.scores, strict=False):
            margin = 16 * epsilon * scores.nan_to_num(0, 0, 0).abs().max()
            if own != best and scores[own] >= scores[best] - margin:
                return
            self.require_equal(own, best, "a new token")
        self.require_equal(len(found), len(right.tokens), "the number of new tokens")

    def compare(self, subject: Subject, mpsrun: Mpsrun) -> None:
        continuations = self.continuations(subject, mpsrun)
        epsilon = max(torch.finfo(self.model.dtype).eps, 1e-5)
        # mpsrun is about to hold them too.
        for weight in self.model.parameters():
            weight.data = weight.new_empty(0)
        greedy = ["--temperature", 0, "--beams", 1, "--max-new-tokens", self.new_tokens]
        for right in continuations:
            report = mpsrun.report("run", mpsrun.model, "-d", "cpu", "--once", *greedy, *right.flags)
            if error := report.get("error"):
                message = error["message"].replace(str(mpsrun.model), "the file")
                raise RefusalError(f"mpsrun fails on its export: {message}", error.get("hint", ""), report["exit_code"])
            self.require_answer(report, right, epsilon)

    def require_answer(self, report: Any, right: Continuation, epsilon: float) -> None:
        answer = report["answer"]
        self.require_equal(report["generation"].get("prompt_ids", []), right.prompt, "the ids of a prompt")
        self.require_same_tokens(answer["token_ids"], right, epsilon)
        text = self.tokenizer.decode(answer["token_ids"], skip_special_tokens=True)
        self.require_equal(answer["text"], text, "the text")

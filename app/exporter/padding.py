"""Whether padding a text changes what the export gives for it."""

import json
from collections import defaultdict
from functools import partial
from typing import Any

from agreement import Reference
from subject import Subject
from torch import Tensor, nn
from tracing import Inputs, outputs_of
from trial_texts import TrialTexts


def lengths_to_try(shortest: int, longest: int) -> dict[int, set[int]]:
    """For each length of a text, those that it is padded to: by little and by much, odd and round."""
    middle = longest // 4 + 1
    wanted = [
        (shortest, [shortest + 1, 8, 64]),
        (11, [16, 37, longest]),
        (middle, [middle + 1, 2 * middle]),
        (longest - 1, [longest]),
    ]
    tries: dict[int, set[int]] = defaultdict(set)
    for length, targets in wanted:
        if shortest <= length < longest:
            tries[length] |= {min(target, longest) for target in targets if target > length}
    return tries


def padded(inputs: Inputs, length: int, settings: dict[str, Any]) -> Inputs:
    added = length - inputs["input_ids"].size(1)
    sides = (added, 0) if settings["direction"] == "Left" else (0, added)
    fillers = {"input_ids": settings["pad_id"], "attention_mask": 0, "token_type_ids": settings["pad_type_id"]}
    return inputs | {
        name: nn.functional.pad(inputs[name], sides, value=fillers[name]) for name in fillers if name in inputs
    }


def without_padding(output: Tensor, right: Tensor, settings: dict[str, Any]) -> Tensor:
    """For an output with a value for each token."""
    if output.dim() < 2 or output.size(1) <= right.size(1):
        return output
    return output[:, -right.size(1) :] if settings["direction"] == "Left" else output[:, : right.size(1)]


def is_padding_harmless(subject: Subject, texts: TrialTexts, program: Any) -> bool:
    """Padded as the file's tokenizer says, against the model on the text alone."""
    exported, settings = program.module(), json.loads(subject.tokenizer)["padding"]
    for length, targets in lengths_to_try(texts.shortest, texts.longest).items():
        alone = texts.inputs_of_length(length)
        reference = Reference(subject.model, partial(outputs_of, subject.model, alone))
        for target in sorted(targets):
            try:
                found = outputs_of(exported, padded(alone, target, settings))
            except (AssertionError, IndexError, RuntimeError):
                return False
            if reference.difference(
                [without_padding(*pair, settings) for pair in zip(found, reference.outputs, strict=True)]
            ):
                return False
    return True

"""What all models of text share, and transformers' classifiers."""

import inspect
import json
from functools import partial
from itertools import product
from typing import Any

import torch
from oracle import Loaded
from padding import is_padding_harmless
from pooling import SKIPPED_TOKENS
from repository import Repository
from subject import BAD_MODEL_FILE, RefusalError, Subject, labels_of
from text_oracle import ClassifierOracle, EntailmentOracle
from torch import Tensor, nn
from trial_texts import TrialTexts, affordable_length

SAMPLE = ["A cat sleeps on a warm laptop, and nobody wakes it.", "It rained."]
OTHER_SAMPLE = ["Yes.", "No, thank you.", "Well."]


def named_inputs(input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None) -> dict[str, Tensor]:
    types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
    return {"input_ids": input_ids, "attention_mask": attention_mask, **types}


class TextModel(nn.Module):
    """`steps` turn a dict of the inputs into the output."""

    def __init__(self, *steps: nn.Module) -> None:
        super().__init__()
        self.steps = nn.Sequential(*steps)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Any:
        return self.steps(named_inputs(input_ids, attention_mask, token_type_ids))


class PromptedTextModel(TextModel):
    """Its pooling leaves the tokens of a prompt out, and prompts differ in length."""

    def forward(  # type: ignore[override]
        self, input_ids: Tensor, attention_mask: Tensor, prompt_length: Tensor, token_type_ids: Tensor | None = None
    ) -> Any:
        return self.steps(named_inputs(input_ids, attention_mask, token_type_ids) | {SKIPPED_TOKENS: prompt_length})


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: dict[str, Tensor]) -> Any:
        return self.model(**inputs).logits


def positions_of(model: Any) -> int | None:
    # RoBERTa's positions start after its padding index.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(table, "padding_idx", None)
    positions = getattr(model.config, "max_position_embeddings", None) or 0
    return positions - (0 if padding_index is None else padding_index + 1) if positions > 0 else None


@torch.no_grad()
def most_tokens(model: Any, stated: int, texts: TrialTexts) -> int | None:
    """Where the library cuts a text, or where the model's positions end if it would fail before that."""
    limit, positions = stated if stated < 10**9 else None, positions_of(model)
    if positions is None or stated <= positions:
        return limit
    # Relative and rotary positions have no end.
    if positions > texts.affordable:
        return limit or positions
    inputs = {name: tensor for name, tensor in texts.inputs_of_length(positions + 1).items() if name in texts.names}
    # Some models give no position to a token with the id of padding.
    inputs["input_ids"][:, 1:-1] = inputs["input_ids"].max()
    try:
        model(**inputs)
    except (IndexError, RuntimeError, ValueError):
        return positions
    return limit


def can_overlap(first: str, second: str) -> bool:
    """Whether `second` can start inside `first`, in some text."""
    return any(first[i:].startswith(second) or second.startswith(first[i:]) for i in range(len(first)))


def without_special_tokens(added: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For `split_special_tokens`, which tokenizer.json has no key for. A token that it does not list is plain text."""
    special = [token for token in added if token["special"]]
    others = [token for token in added if not token["special"]]
    # The library still finds a special token, and then passes over whatever starts inside it.
    for outer, inner in product(special, others):
        if outer["normalized"] == inner["normalized"] and can_overlap(outer["content"], inner["content"]):
            raise RefusalError(
                f"its tokenizer sets split_special_tokens, and its added token {inner['content']!r} "
                f"can overlap {outer['content']!r}, which is not supported"
            )
    return others


def tokenizer_file(tokenizer: Any, limit: int | None) -> str:
    backend = type(tokenizer.backend_tokenizer).from_str(tokenizer.backend_tokenizer.to_str())
    backend.enable_padding(pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
    backend.no_truncation()
    if limit:
        backend.enable_truncation(limit, direction=tokenizer.truncation_side)
    file = json.loads(backend.to_str())
    if tokenizer.split_special_tokens:
        file["added_tokens"] = without_special_tokens(file["added_tokens"])
    return json.dumps(file, ensure_ascii=False)


def trial_texts_for(repository: Repository, model: Any, tokenizer: Any, prompt: str) -> TrialTexts:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise RefusalError(f"{type(tokenizer).__name__} has no tokenizer.json", code=BAD_MODEL_FILE)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise RefusalError(f"{repository.name} has no vocabulary", "Save its tokenizer beside it.", BAD_MODEL_FILE)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(getattr(model.config, "pad_token_id", None) or 0)
    names = ["input_ids", "attention_mask"]
    if "token_type_ids" in {*tokenizer.model_input_names} & {*inspect.signature(model.forward).parameters}:
        names.append("token_type_ids")
    known_ids = getattr(model.config.get_text_config(), "vocab_size", None) or len(tokenizer)
    return TrialTexts(tokenizer, names, prompt, affordable_length(model), known_ids)


def text_subject(wrapped: TextModel, model: Any, task: dict[str, Any], texts: TrialTexts, stated: int) -> Subject:
    """It sets the limit of `texts`, and of the library's tokenizer if the model cannot take the `stated` one."""
    model.config.use_cache = False
    texts.limit = most_tokens(model, stated, texts)
    if texts.limit and texts.limit < stated:
        texts.tokenizer.model_max_length = texts.limit
    return subject_with_samples(wrapped, task, texts, positions_of(model))


def subject_with_samples(wrapped: TextModel, task: dict[str, Any], texts: TrialTexts, most: int | None) -> Subject:
    sample = texts.inputs(SAMPLE, most)
    other_sample = texts.inputs(OTHER_SAMPLE, sample["input_ids"].size(1) - 1)
    subject = Subject(wrapped, task | ({"prompt": texts.prompt} if texts.prompt else {}), sample, other_sample)
    subject.tokenizer = tokenizer_file(texts.tokenizer, texts.limit)
    subject.is_padding_harmless = partial(is_padding_harmless, subject, texts)
    return subject


def scores_of(config: Any) -> str:
    """What transformers' pipeline for text puts the logits through."""
    if config.problem_type == "regression":
        return "none"
    return "sigmoid" if config.problem_type == "multi_label_classification" or config.num_labels == 1 else "softmax"


def classifier(repository: Repository) -> Loaded:
    model, tokenizer = repository.load_model("AutoModelForSequenceClassification"), repository.load("AutoTokenizer")
    scores = scores_of(model.config)
    labels = [] if scores == "none" else labels_of(model.config)
    # A single label may be a reranker's, whose output is its score.
    if len(labels) == 1:
        wrapped, scores = TextModel(Logits(model), nn.Sigmoid()), "none"
    else:
        wrapped = TextModel(Logits(model))
    texts = trial_texts_for(repository, model, tokenizer, "")
    task = {"task": "classify", "scores": scores}
    if tokenizer("a", "")["input_ids"] == tokenizer("a")["input_ids"]:
        task["empty_second_text"] = "dropped"
    subject = text_subject(wrapped, model, task, texts, tokenizer.model_max_length)
    subject.labels = labels
    finds_entailment = len(labels) > 1 and any(label.lower().startswith("entail") for label in labels)
    return subject, (EntailmentOracle if finds_entailment else ClassifierOracle)(model, texts)

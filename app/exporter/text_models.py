"""Classifiers, rerankers and sentence embeddings."""

import inspect
import json
from collections.abc import Callable
from typing import Any

import torch
from pooling import later_module
from repository import Repository
from subject import BAD_MODEL_FILE, RefusalError, Subject, labels_of
from torch import Tensor, nn

SAMPLE = ["A cat sleeps on a warm laptop, and nobody wakes it.", "It rained."]
OTHER_SAMPLE = ["Yes.", "No, thank you.", "Well."]


class TextModel(nn.Module):
    """`finish` turns the transformer's result and the mask into the output."""

    def __init__(self, model: nn.Module, finish: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.finish = model, finish

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        return self.finish(self.model(input_ids=input_ids, attention_mask=attention_mask, **types), attention_mask)


class Embedding(nn.Module):
    def __init__(self, steps: list[nn.Module]) -> None:
        super().__init__()
        self.pooling, self.rest = steps[0], nn.Sequential(*steps[1:])

    def forward(self, result: Any, mask: Tensor) -> Any:
        return self.rest(self.pooling(result.last_hidden_state, mask))


def most_tokens(model: Any, tokenizer: Any, stated: int | None) -> int | None:
    # RoBERTa's positions start after its padding index.
    first_position = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", -1) + 1
    positions = getattr(model.config, "max_position_embeddings", 0) - first_position
    limits = [limit for limit in (stated or tokenizer.model_max_length, positions) if 0 < limit < 10**9]
    return min(limits, default=None)


def tokenizer_file(tokenizer: Any, limit: int | None, lowers: bool) -> str:
    backend = tokenizer.backend_tokenizer
    backend.enable_padding(pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
    if limit:
        backend.enable_truncation(limit, direction=tokenizer.truncation_side)
    file = json.loads(backend.to_str())
    if lowers:
        file["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, file["normalizer"]]}
    return json.dumps(file, ensure_ascii=False)


def text_subject(repository: Repository, wrapped: TextModel, task: dict[str, str], settings: dict[str, Any]) -> Subject:
    model: Any = wrapped.model
    model.config.use_cache = False
    tokenizer = repository.load("AutoTokenizer", padding_side="right")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise RefusalError(f"{type(tokenizer).__name__} has no tokenizer.json", code=BAD_MODEL_FILE)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise RefusalError(f"{repository.name} has no vocabulary", "Save its tokenizer beside it.", BAD_MODEL_FILE)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(getattr(model.config, "pad_token_id", None) or 0)
    names = ["input_ids", "attention_mask"]
    if "token_type_ids" in {*tokenizer.model_input_names} & {*inspect.signature(model.forward).parameters}:
        names.append("token_type_ids")

    def tokens(texts: list[str]) -> dict[str, Tensor]:
        encoded = tokenizer(texts, padding=True, return_attention_mask=True, return_tensors="pt")
        return {name: encoded[name] for name in names}

    subject = Subject(wrapped, task, tokens(SAMPLE), tokens(OTHER_SAMPLE))
    limit = most_tokens(model, tokenizer, settings.get("max_seq_length"))
    subject.tokenizer = tokenizer_file(tokenizer, limit, settings.get("do_lower_case", False))
    return subject


def reranker_score(config: Any) -> Callable[[Any, Tensor], Tensor]:
    """As sentence-transformers gives it: through a sigmoid, unless the configuration says otherwise."""
    named = (getattr(config, "sentence_transformers", None) or {}).get("activation_fn")
    named = named or getattr(config, "sbert_ce_default_activation_function", None)
    activation = (named or ("Identity" if config.problem_type == "regression" else "Sigmoid")).rpartition(".")[2]
    if activation not in ("Identity", "Sigmoid"):
        raise RefusalError(f"its activation, {activation}, is not supported")
    return lambda result, _: torch.sigmoid(result.logits) if activation == "Sigmoid" else result.logits


def classifier(repository: Repository) -> Subject:
    model = repository.load_model("AutoModelForSequenceClassification")
    config = model.config
    if config.num_labels == 1:
        return text_subject(repository, TextModel(model, reranker_score(config)), {"task": "classify"}, {})
    scores = "sigmoid" if config.problem_type == "multi_label_classification" else "softmax"
    wrapped = TextModel(model, lambda result, _: result.logits)
    subject = text_subject(repository, wrapped, {"task": "classify", "scores": scores}, {})
    subject.labels = [] if config.problem_type == "regression" else labels_of(config)
    return subject


def embedder(repository: Repository, modules: list[dict[str, Any]]) -> Subject:
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or modules[0]["path"]:
        raise RefusalError(f"its modules, {', '.join(kinds)}, do not start with a transformer and its pooling")
    if (repository.json("config_sentence_transformers.json") or {}).get("default_prompt_name"):
        raise RefusalError("it puts a prompt before each text, which is not supported")
    steps = [
        later_module(repository, kind, module["path"]) for kind, module in zip(kinds[1:], modules[1:], strict=True)
    ]
    config = repository.load("AutoConfig")
    model = repository.load_model("AutoModelForTextEncoding" if config.is_encoder_decoder else "AutoModel")
    settings = repository.json("sentence_bert_config.json") or {}
    return text_subject(repository, TextModel(model, Embedding(steps)), {"task": "embed"}, settings)

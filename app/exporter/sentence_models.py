"""Embedders and rerankers, as sentence-transformers loads them."""

from pathlib import Path
from typing import Any

import torch
from installing import install_command
from oracle import Loaded
from pooling import Pooling
from repository import Repository
from static_embeddings import static_subject
from subject import BAD_MODEL_FILE, RefusalError, labels_of, require
from text_models import PromptedTextModel, TextModel, scores_of, text_subject, trial_texts_for
from text_oracle import EmbedderOracle, RerankerOracle
from torch import Tensor, nn

SETTINGS = "config_sentence_transformers.json"
LATER_MODULES = {"Pooling", "WeightedLayerPooling", "Dense", "LayerNorm", "Normalize", "Dropout"}
# Of the settings for a tokenizer's call, beside max_length. Padding is left to the comparison.
FOLLOWED_SETTINGS: dict[str, list[object]] = {
    "truncation": [True, "longest_first"],
    "add_special_tokens": [True],
    "return_tensors": ["pt"],
}
PADDING_SETTINGS = {"padding", "padding_side", "pad_to_multiple_of"}


class Feature(nn.Module):
    def __init__(self, name: str, width: int | None = None) -> None:
        super().__init__()
        self.name, self.width = name, width

    def forward(self, features: dict[str, Tensor]) -> Tensor:
        return features[self.name][:, : self.width] if self.width else features[self.name]


def saved_activation(config: dict[str, Any]) -> Any:
    older = config.get("sbert_ce_default_activation_function")
    return (config.get("sentence_transformers") or {}).get("activation_fn") or older


def saved_kind(repository: Repository, config: dict[str, Any], is_classifier: bool) -> str | None:
    """The class of sentence-transformers that saved the model, if one did."""
    if kind := (repository.json(SETTINGS) or {}).get("model_type"):
        return str(kind)
    if is_classifier:
        return "CrossEncoder" if saved_activation(config) else None
    return "SentenceTransformer" if repository.json("modules.json") else None


def require_activation_of_torch(name: str | None, owner: str) -> None:
    """The library would put its default in the place of any other."""
    if name and not name.startswith("torch.nn."):
        raise RefusalError(f"the activation of {owner}, {name}, is not supported")


def require_known_modules(repository: Repository) -> None:
    for index, module in enumerate(repository.json("modules.json") or []):
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        is_known = (
            kind in LATER_MODULES if index else kind == "StaticEmbedding" or (kind == "Transformer" and not folder)
        )
        if not is_known or not module["type"].startswith("sentence_transformers."):
            raise RefusalError(f"its module {module['type']} is not supported")
        if index == 0:
            repository.fetch(
                "sentence_bert_config.json" if kind == "Transformer" else str(Path(folder, "tokenizer.json"))
            )
            continue
        config = repository.json(f"{folder}/config.json")
        if config is None and kind != "Normalize":
            raise RefusalError(f"{repository.name} has no {folder}/config.json", code=BAD_MODEL_FILE)
        require_activation_of_torch((config or {}).get("activation_function"), f"its module {folder}")


def stated_limit(transformer: Any) -> int:
    """Refuses the settings for tokenizing that the file cannot hold."""
    if "message" in transformer.modality_config:
        raise RefusalError("it puts each text into a chat template, which is not supported")
    settings = transformer.processing_kwargs.get("text", {}) | transformer.processing_kwargs.get("common", {})
    for name, value in settings.items():
        if name not in {"max_length", *PADDING_SETTINGS} and value not in FOLLOWED_SETTINGS.get(name, []):
            raise RefusalError(f"its processing_kwargs set {name} to {value!r}, which is not supported")
    return int(settings.get("max_length") or transformer.tokenizer.model_max_length)


def is_static(model: Any) -> bool:
    return type(model[0]).__name__ == "StaticEmbedding"


def prompts_of(model: Any) -> dict[str, Any]:
    """The library names two empty ones for any model."""
    prompts = {name: prompt or "" for name, prompt in model.prompts.items()}
    return {"prompts": prompts} if any(prompts.values()) else {}


def load_library_model(repository: Repository, kind: str) -> Any:
    if kind not in ("SentenceTransformer", "CrossEncoder"):
        raise RefusalError(f"{repository.name} is a {kind} of sentence-transformers, which is not supported")
    require_known_modules(repository)
    saved = (repository.json(SETTINGS) or {}).get("activation_fn") or saved_activation(
        repository.json("config.json") or {}
    )
    require_activation_of_torch(saved, "its scores")
    repository.fetch_tokenizer()
    library = require("sentence_transformers", "sentence-transformers")
    if int(library.__version__.partition(".")[0]) < 6:
        hint = install_command("sentence-transformers>=6")
        raise RefusalError(f"this export needs sentence-transformers 6, and not {library.__version__}", hint)
    model = repository.load_with(getattr(library, kind), device="cpu", model_kwargs={"dtype": torch.float32})
    # sentence-transformers does not tell which weights it lacked.
    if not is_static(model):
        repository.load_model(type(model[0].model).__name__, config=model[0].model.config)
    return model.float().eval()


def reranker_task(model: Any) -> tuple[dict[str, str], list[str]]:
    """With its labels. Several logits are classes, as in the pipeline."""
    config = model[0].model.config
    has_classes = model.num_labels > 1 and model.num_labels == config.num_labels
    scores = scores_of(config) if has_classes and isinstance(model.activation_fn, nn.Identity) else "none"
    gives_probabilities = scores != "none" or isinstance(model.activation_fn, nn.Sigmoid | nn.Softmax)
    return {"task": "classify", "scores": scores}, labels_of(config) if has_classes and gives_probabilities else []


def load(repository: Repository, kind: str) -> Loaded:
    model = load_library_model(repository, kind)
    prompt = model.prompts.get(model.default_prompt_name) or ""
    if is_static(model):
        _, *later = model
        subject, texts = static_subject(model, [*later, Feature("sentence_embedding", model.truncate_dim)], prompt)
        subject.task |= prompts_of(model)
        return subject, EmbedderOracle(model, texts)
    transformer = model[0]
    stated = stated_limit(transformer)
    texts = trial_texts_for(repository, transformer.model, transformer.tokenizer, prompt)
    if any(getattr(module, "include_prompt", True) is False for module in model):
        texts.prompt_length = transformer.preprocess(["a"], prompt=prompt).get("prompt_length", 0)
    wrapper = TextModel if texts.prompt_length is None else PromptedTextModel
    # A reranker's activation is among its modules.
    modules = [module for module in model if module is not getattr(model, "activation_fn", None)]
    steps = [Pooling(step) if type(step).__name__ == "Pooling" else step for step in modules]
    if kind == "CrossEncoder":
        wrapped = wrapper(*steps, Feature("scores"), model.activation_fn)
        task, labels = reranker_task(model)
    elif any(isinstance(step, Pooling) for step in steps):
        wrapped = wrapper(*steps, Feature("sentence_embedding", model.truncate_dim))
        task, labels = {"task": "embed"}, []
    else:
        raise RefusalError("it has no pooling among its modules")
    subject = text_subject(wrapped, transformer.model, task | prompts_of(model), texts, stated)
    subject.labels = labels
    return subject, (RerankerOracle if kind == "CrossEncoder" else EmbedderOracle)(model, texts)

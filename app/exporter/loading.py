"""Tells a model's task from its own configuration."""

import re
from collections.abc import Callable
from typing import Any

import image_models
import sentence_models
import speech_models
import text_models
from oracle import Loaded
from repository import Repository
from subject import BAD_MODEL_FILE, RefusalError, require

# Those that take no text, by the end of the architecture's name.
LOADERS: dict[str, Callable[[Repository], Loaded]] = {
    "ForImageClassification": image_models.classifier,
    "ForImageClassificationWithTeacher": image_models.classifier,
    "ForObjectDetection": image_models.detector,
    "ForSemanticSegmentation": image_models.segmenter,
    "ForCTC": speech_models.transcriber,
}

TASKS = (
    "mpsrun export takes causal language models, encoder-decoder models, text classification, reranking,\n"
    "sentence embeddings, image classification, detection, segmentation, and speech recognition with CTC or Whisper.\n"
    "Export any other model in Python, with torch.export."
)


def task_in_words(architecture: str) -> str:
    if re.search("(ConditionalGeneration|EncoderDecoderModel)$", architecture):
        return "text generation from another kind of input"
    _, found, head = architecture.rpartition("For")
    if not found or not head[:1].isupper():
        return "no task of its own"
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", head).lower().replace("lm", "language modelling")


def is_causal_language_model(config: dict[str, Any], architecture: str) -> bool:
    classes = require("transformers.models.auto.modeling_auto", "transformers").MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    own = classes.get(config.get("model_type"))
    return own is not None and (architecture == own or architecture.endswith("ForCausalLM"))


def generating_loader(
    repository: Repository, config: dict[str, Any], architecture: str
) -> Callable[[Repository], Loaded] | None:
    # They import transformers, which other models may do without.
    import encoder_decoders
    import language_models
    import whisper_models

    if architecture == "WhisperForConditionalGeneration":
        return whisper_models.load
    if architecture == "VisionEncoderDecoderModel":
        return encoder_decoders.photo_to_text
    classes = require("transformers.models.auto.modeling_auto").MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    if architecture == classes.get(config.get("model_type")) and repository.load("AutoConfig").is_encoder_decoder:
        return encoder_decoders.text_to_text
    return language_models.load if is_causal_language_model(config, architecture) else None


def load_repository(repository: Repository) -> Loaded:
    name, config = repository.name, repository.json("config.json")
    if not isinstance(config, dict):
        raise RefusalError(f"{name} has no config.json", code=BAD_MODEL_FILE)
    if "pretrained_cfg" in config:
        return image_models.from_timm(repository, config)
    if "auto_map" in config and config.get("model_type") not in require("transformers").CONFIG_MAPPING:
        raise RefusalError(f"{name} needs code of its own, which mpsrun export does not run", TASKS)
    architecture = (config.get("architectures") or ["a model"])[0]
    for ending, load in LOADERS.items():
        if architecture.endswith(ending):
            return load(repository)
    is_classifier = architecture.endswith("ForSequenceClassification")
    kind = sentence_models.saved_kind(repository, config, is_classifier)
    if kind:
        return sentence_models.load(repository, kind)
    if is_classifier:
        return text_models.classifier(repository)
    if load_generator := generating_loader(repository, config, architecture):
        return load_generator(repository)
    raise RefusalError(f"{name} is {architecture}, for {task_in_words(architecture)}", TASKS)


def load_subject(name: str) -> Loaded:
    if name.startswith("torchvision:"):
        return image_models.from_torchvision(name.partition(":")[2])
    repository = Repository(name)
    subject, oracle = load_repository(repository)
    subject.sources = repository.sources()
    return subject, oracle

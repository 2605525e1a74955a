"""Tells a model's task from its own configuration."""

import inspect
import re
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import image_models
import photo_embedders
import picture_models
import sentence_models
import span_models
import speech_models
import text_models
import two_towers
from oracle import Loaded
from repository import Repository
from subject import BAD_MODEL_FILE, RefusalError, require

Loader = Callable[[Repository], Loaded]

# By the end of the architecture's name.
LOADERS: dict[str, Loader] = {
    "ForImageClassification": image_models.classifier,
    "ForImageClassificationWithTeacher": image_models.classifier,
    "ForObjectDetection": image_models.detector,
    "ForSemanticSegmentation": image_models.segmenter,
    "ForDepthEstimation": picture_models.depth_estimator,
    "ForImageSuperResolution": picture_models.restorer,
    "ForCTC": speech_models.transcriber,
    "ForTokenClassification": span_models.entity_finder,
}

TASKS = (
    "mpsrun export takes models that generate, classify or embed, rerankers, entities, questions, CLIP,\n"
    "detection, segmentation, depth, super-resolution, and speech recognition with CTC or Whisper."
)


def is_listed(architecture: str, task: str) -> bool:
    """Whether transformers has the class among those for this task."""
    classes = getattr(
        require("transformers.models.auto.modeling_auto", "transformers"), f"MODEL_FOR_{task}_MAPPING_NAMES"
    )
    return architecture in classes.values()


def listed_loader(architecture: str) -> Loader | None:
    """For the tasks that the end of a name does not tell."""
    if is_listed(architecture, "AUDIO_CLASSIFICATION"):
        return speech_models.classifier
    if is_listed(architecture, "QUESTION_ANSWERING"):
        return span_models.question_answerer
    if is_listed(architecture, "ZERO_SHOT_IMAGE_CLASSIFICATION"):
        return two_towers.load
    is_bare = re.search("(?<!EncoderDecoder)Model(WithProjection)?$", architecture)
    own: Any = getattr(require("transformers"), architecture, None) if is_bare else None
    if (
        getattr(own, "main_input_name", None) == "pixel_values"
        and "input_ids" not in inspect.signature(own.forward).parameters
    ):
        return partial(photo_embedders.load, architecture=architecture)
    return None


def hint_for_own_task(name: str) -> str:
    command = shlex.join([sys.executable, str(Path(__file__).with_name("own_task.py")), name, "model.pt2"])
    return f"{TASKS}\nThis short script exports its plain outputs, and is a start for your own:\n{command}"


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


def generating_loader(repository: Repository, config: dict[str, Any], architecture: str) -> Loader | None:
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
    may_be_static = config is None or (isinstance(config, dict) and config.get("model_type") == "model2vec")
    if may_be_static and repository.json("modules.json"):
        return sentence_models.load(repository, "SentenceTransformer")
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
    if load_listed := listed_loader(architecture):
        return load_listed(repository)
    is_classifier = architecture.endswith("ForSequenceClassification")
    kind = sentence_models.saved_kind(repository, config, is_classifier)
    if kind:
        return sentence_models.load(repository, kind)
    if is_classifier:
        return text_models.classifier(repository)
    if load_generator := generating_loader(repository, config, architecture):
        return load_generator(repository)
    raise RefusalError(f"{name} is {architecture}, for {task_in_words(architecture)}", hint_for_own_task(name))


def load_subject(name: str) -> Loaded:
    if name.startswith("torchvision:"):
        return image_models.from_torchvision(name.partition(":")[2])
    repository = Repository(name)
    subject, oracle = load_repository(repository)
    subject.sources = repository.sources()
    return subject, oracle

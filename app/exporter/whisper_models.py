"""Whisper: its log-mel spectrogram as a third program, and its settings for languages and time stamps."""

from functools import partial
from typing import Any

import torch
from encoder_decoders import export_both, subject_of
from language_models import load_generator
from oracle import Loaded
from repository import Repository
from sound_features import LogMel
from source_oracles import WhisperOracle
from speech_oracle import FULL_SCALE, made_up_speech
from subject import Programs, RefusalError, Subject, require
from torch import Tensor, nn

THRESHOLDS = ("no_speech_threshold", "logprob_threshold", "compression_ratio_threshold")


def export_log_mel(extractor: Any) -> Any:
    sample = (torch.zeros(1, extractor.sampling_rate), torch.tensor(0.0))
    program = torch.export.export(LogMel(extractor), sample, dynamic_shapes=[{1: torch.export.Dim.AUTO}, None])
    rate, exported = extractor.sampling_rate, program.module()
    samples = made_up_speech(1.3, rate) / FULL_SCALE
    right = extractor(samples.numpy(), sampling_rate=rate, return_tensors="pt")["input_features"]
    window = nn.functional.pad(samples, (0, extractor.n_samples - len(samples))).unsqueeze(0)
    found, _ = exported(window, exported(window, torch.tensor(0.0))[1].max())
    if found.shape != right.shape or not found.allclose(right, 0, 1e-5):
        raise RefusalError(f"its {type(extractor).__name__} computes other features than Whisper's")
    return program


def export_all(name: str, sample: Tensor, extractor: Any, subject: Subject) -> Programs:
    return {**export_both(name, (sample,), subject), "features": export_log_mel(extractor)}


def usual_prompt(model: Any, language: int | None, task: int | None) -> list[int | None]:
    """What follows the first token without --language and --translate. None stands for the language that is heard."""
    settings = model.generation_config
    if getattr(settings, "language", None) or getattr(settings, "task", None):
        return [language, task]
    forced = getattr(settings, "forced_decoder_ids", None) or getattr(model.config, "forced_decoder_ids", None) or []
    prompt = [token for _, token in forced if token != settings.no_timestamps_token_id]
    return prompt or ([None] if getattr(settings, "lang_to_id", None) else [])


def speech_settings(model: Any, extractor: Any) -> dict[str, Any]:
    settings = model.generation_config
    if not hasattr(settings, "no_timestamps_token_id"):
        raise RefusalError(
            "its generation_config.json knows no time stamps", "Copy that of the Whisper that it was trained from."
        )
    if getattr(settings, "condition_on_prev_tokens", False):
        raise RefusalError("its settings ask for condition_on_prev_tokens, which is not supported")
    is_multilingual = getattr(settings, "is_multilingual", True)
    tokens = getattr(settings, "lang_to_id", {}) if is_multilingual else {}
    languages = {token.strip("<|>"): index for token, index in tokens.items()}
    all_names = require("transformers.models.whisper.tokenization_whisper").TO_LANGUAGE_CODE
    names = {name: code for name, code in all_names.items() if code in languages}
    stated = (getattr(settings, "language", None) or "").lower().strip("<|>")
    language = languages.get(names.get(stated, stated))
    tasks = getattr(settings, "task_to_id", {}) if is_multilingual else {}
    task = tasks.get(getattr(settings, "task", None) or "transcribe")
    return {
        "samples_per_frame": extractor.hop_length,
        "frames_per_window": extractor.nb_max_frames,
        "frames_per_timestamp": extractor.nb_max_frames // model.config.max_source_positions,
        "first_timestamp": settings.no_timestamps_token_id + 1,
        "latest_first_timestamp": getattr(settings, "max_initial_timestamp_index", None),
        "prompt": usual_prompt(model, language, task),
        "language": language,
        "task": task,
        "translate": tasks.get("translate"),
        "languages": languages,
        "language_names": names,
    }


def load(repository: Repository) -> Loaded:
    model = load_generator(repository, "WhisperForConditionalGeneration")
    extractor, tokenizer = repository.load("AutoFeatureExtractor"), repository.load("AutoTokenizer")
    sample = torch.randn(1, extractor.feature_size, extractor.nb_max_frames) / 3
    subject = subject_of(repository, model, tokenizer, (sample,))
    subject.export = partial(export_all, repository.name, sample, extractor)
    subject.task["task"] = "transcribe"
    subject.preprocessing = {"sample-rate": extractor.sampling_rate, "channels": 1}
    subject.files["speech.json"] = speech_settings(model, extractor)
    for name in THRESHOLDS:
        if getattr(model.generation_config, name, None) is not None:
            message = f"the model's {name} is not applied, since mpsrun has its own rules for silence and repeats"
            subject.findings.append({"kind": "setting_ignored", "severity": "warning", "message": message})
    return subject, WhisperOracle(model, tokenizer, extractor)

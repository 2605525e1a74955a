"""Models like CLIP and SigLIP. The main program embeds photos, and the program "text" embeds texts."""

from functools import partial
from typing import Any

import torch
from agreement import Reference
from binary import Line, Mpsrun
from image_models import image_subject
from image_steps import flags_of_processor
from oracle import Loaded, classes_in, classes_of_pipeline
from photo_embedders import ProcessorOracle
from photo_oracle import TriedPhoto, records_of_photos
from pruning import pruned
from repository import Repository
from subject import Programs, RefusalError, Subject, require
from text_models import TextModel, subject_with_samples, trial_texts_for
from text_oracle import TRIAL_CLASSES, Items, TextOracle
from tokenizer_files import siglip_as_fast
from torch import Tensor, nn
from tracing import export_program, with_length
from trial_texts import TrialTexts

SIGLIP_LENGTH = 64


def is_siglip(model: Any) -> bool:
    return "siglip" in model.config.model_type


class PhotoTower(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Tensor) -> Any:
        return self.model.get_image_features(pixel_values=pixel_values).pooler_output


class TextTower(nn.Module):
    """SigLIP reads the last of 64 tokens, so a text is padded to those here."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__()
        self.model, self.names = model, tokenizer.model_input_names
        self.fillers = {"input_ids": tokenizer.pad_token_id}

    def forward(self, inputs: dict[str, Tensor]) -> Any:
        own = {name: tensor for name, tensor in inputs.items() if name in self.names}
        if is_siglip(self.model):
            own = {name: with_length(tensor, SIGLIP_LENGTH, self.fillers.get(name, 0)) for name, tensor in own.items()}
        return self.model.get_text_features(**own).pooler_output


class TextTowerOracle(TextOracle):
    name = "get_text_features"

    def __init__(self, model: Any, texts: TrialTexts, tokenizer: Any) -> None:
        super().__init__(model, texts)
        self.tokenizer = tokenizer

    def flags(self, subject: Subject) -> list[object]:
        return ["--method", "text"]

    def items(self) -> Items:
        return self.texts.singles()

    def answer(self, texts: list[str]) -> list[Tensor]:
        padding = "max_length" if is_siglip(self.model) else False
        inputs = self.tokenizer(
            texts, padding=padding, truncation=True, max_length=self.texts.limit, return_tensors="pt"
        )
        return [self.model.get_text_features(**inputs).pooler_output]


class TowersOracle(ProcessorOracle):
    name = "transformers' pipeline"

    def __init__(self, photos: PhotoTower, processor: Any, of_texts: TextTowerOracle) -> None:
        super().__init__(photos, processor)
        self.of_texts = of_texts
        self.pipeline = require("transformers").ZeroShotImageClassificationPipeline(
            model=photos.model, image_processor=processor, tokenizer=of_texts.tokenizer, device="cpu"
        )

    def scores(self, each: TriedPhoto) -> list[Tensor]:
        inputs = self.pipeline.preprocess(each.photo, candidate_labels=TRIAL_CLASSES)
        inputs["pixel_values"] = each.pixels
        return [classes_of_pipeline(self.pipeline.postprocess(self.pipeline.forward(inputs)))[1]]

    def compare_further(
        self, subject: Subject, mpsrun: Mpsrun, tried: list[TriedPhoto], lines: dict[str, Line]
    ) -> None:
        self.of_texts.compare(subject, mpsrun)
        each = tried[0]
        line = mpsrun.batch(records_of_photos(subject, [each]), "--classes", ",".join(TRIAL_CLASSES))[each.name]
        reference = Reference(self.model, partial(self.scores, each), rtol=1e-4)
        self.require_none(reference.difference([classes_in(line)[1]]), f"{each.name} with zero-shot classes")


def export_towers(of_texts: Subject, of_photos: Subject) -> Programs:
    programs = {"model": pruned(export_program(of_photos)), "text": pruned(export_program(of_texts))}
    of_photos.findings += of_texts.findings
    if of_texts.is_padding_harmless:
        of_photos.task["padding"] = "harmless" if of_texts.is_padding_harmless(programs["text"]) else "harmful"
    return programs


def load(repository: Repository) -> Loaded:
    model, own_tokenizer = (
        repository.load_model("AutoModelForZeroShotImageClassification"),
        repository.load("AutoTokenizer"),
    )
    processor = repository.load("AutoImageProcessor")
    if not hasattr(model, "logit_scale") or processor.model_input_names != ["pixel_values"]:
        raise RefusalError(f"{type(model).__name__} takes other inputs than CLIP, or scores in another way")
    tokenizer = siglip_as_fast(own_tokenizer) if type(own_tokenizer).__name__ == "SiglipTokenizer" else own_tokenizer
    texts = trial_texts_for(repository, model, tokenizer, "")
    positions = model.config.text_config.max_position_embeddings
    texts.limit = SIGLIP_LENGTH if is_siglip(model) else min(positions, tokenizer.model_max_length)
    of_texts = subject_with_samples(TextModel(TextTower(model, own_tokenizer)), {}, texts, texts.limit)

    photos = PhotoTower(model)
    oracle = TowersOracle(photos, processor, TextTowerOracle(model, texts, own_tokenizer))
    scoring = {"scale": model.logit_scale.exp().item(), "bias": getattr(model, "logit_bias", torch.zeros(1)).item()}
    task = {"task": "embed", "scores": "sigmoid" if is_siglip(model) else "softmax", "text_tower": scoring}
    subject = image_subject(photos, task, flags_of_processor(processor), oracle)
    subject.tokenizer, subject.export = of_texts.tokenizer, partial(export_towers, of_texts)
    return subject, oracle

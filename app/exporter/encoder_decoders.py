"""Models that write a text from a source: from another text, as T5 and BART do, or from a photo."""

from functools import partial
from typing import Any

import torch
from decoder_graph import CacheLayout, Feeding, cache_layouts
from decoder_trials import blank_caches, difference, in_float32, own_logits, some_ids
from encoder_graph import SourceDecoder, conditioned, export_encoder, export_source_decoder, source_of
from image_steps import flags_of_processor, require_known_filter
from language_models import (
    MOST_TOKENS_IN_CALL,
    exporting,
    load_generator,
    settings_of,
    stated_context,
    try_decoder,
    with_first_feeding,
)
from oracle import Loaded
from photo_oracle import made_up_photo
from repository import Repository
from source_oracles import PhotoToTextOracle, TextToTextOracle
from stand_ins import without_clamps
from subject import FAILS_ON_CPU, Programs, RefusalError, Subject, first_line
from tokenizer_files import tokenizer_text
from torch import Tensor

BEAMS_TRIED = 3
LONG_TEXT = 150
PADDING = 9


def difference_of_beams(step: Any, model: Any, layouts: list[CacheLayout]) -> str | None:
    ids = torch.cat([some_ids(model, 3) for _ in range(BEAMS_TRIED)])
    caches = [torch.cat([cache] * BEAMS_TRIED) for cache in blank_caches(layouts, 4)]
    step(ids[:, :2], torch.tensor(0), torch.arange(1), caches)
    found = step(ids[:, 2:], torch.tensor(2), torch.arange(1), caches)
    return difference(found, torch.cat([own_logits(model, row)[:, 2:] for row in ids.split(1)]), "for several beams")


def padded(inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """As mpsrun pads a text, to another length than the sample's."""
    if len(inputs) == 1:
        return inputs
    ids, mask = inputs
    return torch.cat([ids, ids[:, -1:].expand(1, PADDING)], 1), torch.nn.functional.pad(mask, (0, PADDING))


def some_text(model: Any, length: int) -> tuple[Tensor, Tensor]:
    """No padding id is among its ids, which some models would give no position."""
    vocabulary = model.get_encoder().get_input_embeddings().weight.size(0)
    ids = torch.randint(vocabulary // 2, vocabulary - 1, (1, length))
    return ids, torch.ones_like(ids)


def try_long_text(subject: Subject, encoder: Any) -> None:
    """Some encoders attend in blocks, or in another way from some length on, which an export fixes."""
    (lengths, *_) = encoder.range_constraints.values()
    if lengths.upper < subject.task["most_source_tokens"]:
        subject.task["most_source_tokens"] = int(lengths.upper)
        message = f"the file takes at most {lengths.upper} tokens, since the model treats longer texts in another way"
        subject.findings.append({"kind": "context_limited", "severity": "warning", "message": message})
    length = min(LONG_TEXT, subject.task["most_source_tokens"] - PADDING)
    text = some_text(subject.model, length)
    with in_float32(subject.model):
        try:
            source = encoder.module()(*padded(text))
        except AssertionError as error:
            raise RefusalError(
                f"its encoder's export takes only some lengths: {first_line(error)}", code=FAILS_ON_CPU
            ) from error
        pairs = zip(source, source_of(conditioned(subject.model, *text)), strict=False)
        if any(difference(found[..., :length, :], right, "") for found, right in pairs):
            raise RefusalError("its encoder gives other outputs for a text with padding", code=FAILS_ON_CPU)


def export_both(name: str, sample: tuple[Tensor, ...], subject: Subject) -> Programs:
    model = subject.model
    with exporting(model), without_clamps(model):
        encoder = export_encoder(model, sample)
    if "most_source_tokens" in subject.task:
        try_long_text(subject, encoder)
    example, sample_source = conditioned(model, *sample), encoder.module()(*sample)
    layouts = cache_layouts(example, name)
    with in_float32(subject.model):
        own, source = conditioned(model, *sample), encoder.module()(*padded(sample))

    def export(feeding: Feeding) -> Programs:
        with exporting(model):
            decoder = export_source_decoder(SourceDecoder(example, feeding), layouts, sample_source)
        exported = decoder.module()

        def step(*arguments: Any) -> Any:
            return exported(*arguments, source)

        try_decoder(subject, step, own, layouts, feeding)
        with in_float32(subject.model):
            if wrong := difference_of_beams(step, own, layouts):
                raise RefusalError(f"it gives {wrong}")
        decoder.example_inputs = None  # A source is large, and mpsrun needs only its shapes.
        return {"model": decoder, "encoder": encoder}

    return with_first_feeding(name, model, export)


def usable_positions(part: Any, config: Any, name: str) -> int:
    """RoBERTa's start after its padding id."""
    table = getattr(getattr(part.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return (getattr(config, name, None) or stated_context(config)) - (0 if padding is None else padding + 1)


def subject_of(repository: Repository, model: Any, tokenizer: Any, sample: tuple[Tensor, ...]) -> Subject:
    config = getattr(model.config, "decoder", model.config)
    context = usable_positions(model.get_decoder(), config, "max_decoder_position_embeddings")
    task = {"task": "generate", "context": context, "most_tokens_in_call": MOST_TOKENS_IN_CALL}
    subject = Subject(model.eval(), task, {}, {}, tokenizer=tokenizer_text(repository.name, tokenizer))
    subject.export = partial(export_both, repository.name, sample)
    settings = settings_of(model)
    settings.setdefault("decoder_start_token_id", settings.get("bos_token_id"))
    if settings["decoder_start_token_id"] is None:
        raise RefusalError(f"{repository.name} states no decoder_start_token_id")
    subject.files = {"generation_config.json": settings}
    return subject


def text_to_text(repository: Repository) -> Loaded:
    model, tokenizer = load_generator(repository, "AutoModelForSeq2SeqLM"), repository.load("AutoTokenizer")
    encoder, config = model.get_encoder(), getattr(model.config, "encoder", model.config)
    subject = subject_of(repository, model, tokenizer, some_text(model, 7))
    subject.task["vocabulary"] = encoder.get_input_embeddings().weight.size(0)
    subject.task["most_source_tokens"] = usable_positions(encoder, config, "max_encoder_position_embeddings")
    return subject, TextToTextOracle(model, tokenizer)


def photo_to_text(repository: Repository) -> Loaded:
    model = load_generator(repository, "VisionEncoderDecoderModel")
    repository.fetch_tokenizer()
    # For these models, AutoTokenizer reads only a tokenizer.json.
    stated = (repository.json("tokenizer_config.json") or {}).get("tokenizer_class") or ""
    needs_own_class = stated.endswith("Tokenizer") and not repository.path("tokenizer.json")
    tokenizer = repository.load(stated if needs_own_class else "AutoTokenizer")
    processor = repository.load("AutoImageProcessor")
    flags = {"preprocess": "none", "layout": "nchw", **flags_of_processor(processor)}
    require_known_filter(flags)
    oracle = PhotoToTextOracle(model, tokenizer, processor)
    subject = subject_of(repository, model, tokenizer, (oracle.pixels(made_up_photo(371, 502)),))
    subject.preprocessing = flags
    return subject, oracle

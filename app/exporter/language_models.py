"""Causal language models, of any family whose cache is keys and values."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from functools import partial
from typing import Any
from unittest import mock

from chat_formats import chat_format_of
from decoder_graph import FEEDINGS, CacheLayout, Decoder, Feeding, cache_layouts, export_decoder
from decoder_trials import beyond_windows, difference_at, difference_in_large_cache, difference_in_pieces, in_float32
from generation_oracle import GenerationOracle
from oracle import Loaded
from repository import Repository
from stand_ins import stand_ins
from subject import FAILS_ON_CPU, Programs, RefusalError, Subject, first_line, require
from tokenizer_files import tokenizer_text

# For a model whose positions have no stated end.
USUAL_CONTEXT = 8192
MOST_TOKENS_IN_CALL = 512
MOST_GATHERED_BYTES = 256 << 20


def stated_context(config: Any) -> int:
    names = ("max_position_embeddings", "max_target_positions", "max_seq_len", "seq_length")
    lengths = (getattr(config, name, None) for name in names)
    return next((length for length in lengths if isinstance(length, int) and length > 0), USUAL_CONTEXT)


def length_dependent_rotations(model: Any) -> Iterator[tuple[Any, int]]:
    """The rotary embeddings that change their frequencies from some length on, each with that length."""
    for part in model.modules():
        kinds = getattr(part, "rope_type", {})
        for layer_type, kind in kinds.items() if isinstance(kinds, dict) else [(None, kinds)]:
            if kind == "longrope":
                parameters = part.config.rope_parameters
                yield part, parameters.get(layer_type, parameters)["original_max_position_embeddings"]
            elif "dynamic" in kind:
                yield part, part.original_max_seq_len


@contextmanager
def first_frequencies(model: Any) -> Iterator[None]:
    with ExitStack() as patches:
        for part, _ in list(length_dependent_rotations(model)):
            plain = dict.fromkeys(part.rope_type, "default") if isinstance(part.rope_type, dict) else "default"
            patches.enter_context(mock.patch.object(part, "rope_type", plain))
        yield


def stacked_experts(model: Any) -> list[Any]:
    return [weight for name, weight in model.named_parameters() if weight.dim() == 3 and "expert" in name]


def most_tokens_in_call(model: Any) -> int:
    """A mixture of experts copies the weights of its chosen experts for each token."""
    chosen = getattr(model.config.get_text_config(), "num_experts_per_tok", None) or 8
    bytes_for_token = chosen * max((weight[0].nbytes for weight in stacked_experts(model)), default=1)
    return max(1, min(MOST_TOKENS_IN_CALL, MOST_GATHERED_BYTES // bytes_for_token))


def limit_context(subject: Subject, length: int, reason: str) -> None:
    if length < subject.task["context"]:
        subject.task["context"] = length
        message = f"the file holds at most {length} tokens, since {reason}"
        subject.findings.append({"kind": "context_limited", "severity": "warning", "message": message})


@contextmanager
def exporting(model: Any) -> Iterator[None]:
    # An export that fails prints all of the graph that it has so far.
    with redirect_stderr(io.StringIO()), stand_ins(model), first_frequencies(model):
        yield


def try_decoder(subject: Subject, step: Any, model: Any, layouts: list[CacheLayout], feeding: Feeding) -> None:
    """Refuses a `step` that differs from the model, and limits the context to what has been shown."""
    context = subject.task["context"]
    # A model might need its length only from some position on, so it gets no context beyond the trial.
    if feeding.hides_cached_length:
        context = min(context, USUAL_CONTEXT)
    far_position = context - 1 if feeding.hides_cached_length else min(context - 1, beyond_windows(layouts))
    windows = [layout.window for layout in layouts if layout.window]
    with in_float32(subject.model):
        difference = difference_in_pieces(step, model, layouts) or difference_in_large_cache(
            step, model, layouts, context
        )
        far_on = None if difference else difference_at(step, model, layouts, far_position)
        if far_on and windows and not difference_at(step, model, layouts, min(windows) - 1):
            limit_context(subject, min(windows), "the model's mask does not follow its sliding window")
        else:
            difference = difference or far_on
    if difference:
        raise RefusalError(f"it gives {difference}")
    limit_context(subject, context, "the model was tried no further")


def with_first_feeding(name: str, model: Any, export: Callable[[Feeding], Programs]) -> Programs:
    """That works."""
    failures = []
    for feeding in FEEDINGS:
        try:
            return export(feeding)
        except Exception as error:
            failures.append(error)
    message = f"{name} is {type(model).__name__}, which does not work with a cache of fixed size"
    raise RefusalError(f"{message}: {first_line(failures[0])}", code=FAILS_ON_CPU) from failures[0]


def export_language_model(name: str, subject: Subject) -> Programs:
    model = subject.model
    layouts = cache_layouts(model, name)

    def export(feeding: Feeding) -> Programs:
        with exporting(model):
            program = export_decoder(Decoder(model, feeding), layouts)
        try_decoder(subject, program.module(), model, layouts, feeding)
        return {"model": program}

    return with_first_feeding(name, model, export)


def settings_of(model: Any) -> dict[str, Any]:
    """transformers ignores the keys that it does not know."""
    known = require("transformers").GenerationConfig().to_dict()
    stated = json.loads(model.generation_config.to_json_string())
    return {key: value for key, value in stated.items() if key in known}


def load_generator(repository: Repository, kind: str) -> Any:
    if "quantization_config" in repository.json("config.json"):
        raise RefusalError(f"{repository.name} is quantized", "Export the model that it was made from.")
    repository.fetch("generation_config.json")
    repository.json("generation_config.json")  # transformers would pass over a damaged one.
    model = repository.load_model(kind, dtype="auto")
    # Its other ways need operators that only Python has.
    if stacked_experts(model):
        model.set_experts_implementation("batched_mm")
    return model


def load(repository: Repository) -> Loaded:
    model = load_generator(repository, "AutoModelForCausalLM")
    repository.fetch("chat_template.jinja")
    tokenizer = repository.load("AutoTokenizer")
    context = stated_context(model.config.get_text_config())
    task = {"task": "generate", "context": context, "most_tokens_in_call": most_tokens_in_call(model)}
    task["vocabulary"] = model.get_input_embeddings().weight.size(0)
    subject = Subject(model.eval(), task, {}, {}, tokenizer=tokenizer_text(repository.name, tokenizer))
    subject.export = partial(export_language_model, repository.name)
    for _, length in length_dependent_rotations(model):
        limit_context(subject, length, "the model's rotary embedding changes beyond that")
    chat_format = chat_format_of(tokenizer)
    if reason := chat_format.get("unsupported"):
        message = f"the file needs --raw, since its chat template cannot be followed: {reason}"
        subject.findings.append({"kind": "chat_format_unknown", "severity": "warning", "message": message})
    exceptions = chat_format.get("exceptions", [])
    if refused := [f"{' and '.join(rule['texts'])!r} from the {rule['role']}" for rule in exceptions if rule["texts"]]:
        message = f"the chat template has rules of its own for messages that mpsrun will refuse: {', '.join(refused)}"
        subject.findings.append({"kind": "chat_format_unknown", "severity": "warning", "message": message})
    subject.files = {"generation_config.json": settings_of(model), "chat_format.json": chat_format}
    return subject, GenerationOracle(model, tokenizer)

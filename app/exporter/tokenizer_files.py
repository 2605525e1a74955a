"""The tokenizer.json of a model that generates text, or whose tokenizer has none."""

import base64
import json
from pathlib import Path
from typing import Any

from subject import BAD_MODEL_FILE, RefusalError, require

# What the setting clean_up_tokenization_spaces does, in its order.
CLEAN_UP = [[text, text.strip()] for text in (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")]
SPACE_MARK = "\u2581"


def replacing(old: str, new: str, kind: str = "String") -> dict[str, Any]:
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def sentencepiece_normalizer(spec: Any) -> dict[str, Any]:
    charsmap = base64.b64encode(spec.precompiled_charsmap).decode()
    steps = [{"type": "Precompiled", "precompiled_charsmap": charsmap}] if charsmap else []
    return {"type": "Sequence", "normalizers": [*steps, replacing(r"\A +| +\z| +(?= )", "", "Regex")]}


def unigram_model(path: str) -> Any:
    model = require("sentencepiece.sentencepiece_model_pb2", "sentencepiece protobuf").ModelProto()
    model.ParseFromString(Path(path).read_bytes())
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM:
        raise RefusalError("its SentencePiece model is no Unigram, which is not supported")
    return model


def siglip_as_fast(tokenizer: Any) -> Any:
    """Its own has no tokenizer.json. It drops the case and the punctuation before SentencePiece gets a text."""
    source, tokenizers = unigram_model(tokenizer.vocab_file), require("tokenizers")
    pieces = [(piece.piece, piece.score) for piece in source.pieces]
    file = json.loads(tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, tokenizer.unk_token_id)).to_str())
    steps = [{"type": "Lowercase"}] if tokenizer.do_lower_case else []
    steps += [replacing(r"[!-/:-@\[-`{-~]", "", "Regex"), replacing(r"\s+", " ", "Regex")]
    file["normalizer"] = {"type": "Sequence", "normalizers": [*steps, sentencepiece_normalizer(source.normalizer_spec)]}
    file["pre_tokenizer"] = {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": "first"}
    backend, end = tokenizers.Tokenizer.from_str(json.dumps(file)), tokenizer.eos_token
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        f"$A {end}", special_tokens=[(end, tokenizer.eos_token_id)]
    )
    backend.add_special_tokens([*tokenizer.added_tokens_decoder.values()])
    return require("transformers").PreTrainedTokenizerFast(tokenizer_object=backend, **tokenizer.special_tokens_map)


def marian_file(tokenizer: Any) -> dict[str, Any]:
    """Marian cuts a text with SentencePiece, and looks the pieces up in a vocabulary of both languages."""
    if tokenizer.separate_vocabs:
        raise RefusalError("it has a vocabulary for each language, which is not supported")
    source = unigram_model(tokenizer.spm_files[0])
    vocabulary = tokenizer.get_vocab()
    languages = [token for token in vocabulary if token.startswith(">>") and token.endswith("<<")]
    added = [
        {"id": vocabulary[token], "content": token, "special": token not in languages, "normalized": False}
        for token in [*tokenizer.all_special_tokens, *languages]
    ]
    end = {"id": "end", "ids": [tokenizer.eos_token_id], "tokens": [tokenizer.eos_token]}
    template = [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "end", "type_id": 0}}]
    pieces = [[piece.piece, piece.score] for piece in source.pieces if piece.type == piece.NORMAL]
    decoders = [replacing(SPACE_MARK, " "), {"type": "Fuse"}, replacing(r"\A\s+|\s+\z", "", "Regex")]
    return {
        "added_tokens": added,
        "normalizer": sentencepiece_normalizer(source.normalizer_spec),
        "pre_tokenizer": {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": "always"},
        "model": {"type": "Marian", "pieces": pieces, "vocab": vocabulary, "unk_id": tokenizer.unk_token_id},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": template,
            "pair": template,
            "special_tokens": {"end": end},
        },
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def tokenizer_text(name: str, tokenizer: Any) -> str:
    is_marian = type(tokenizer).__name__ == "MarianTokenizer"
    if not is_marian and not hasattr(tokenizer, "backend_tokenizer"):
        raise RefusalError(f"{type(tokenizer).__name__} has no tokenizer.json", code=BAD_MODEL_FILE)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise RefusalError(f"{name} has no vocabulary", "Save its tokenizer beside it.", BAD_MODEL_FILE)
    file = marian_file(tokenizer) if is_marian else json.loads(tokenizer.backend_tokenizer.to_str())
    # transformers ignores the setting for BPE.
    if tokenizer.clean_up_tokenization_spaces and file["model"]["type"] != "BPE":
        own = file["decoder"] or {"type": "WordPiece", "prefix": "\0", "cleanup": False}
        steps = [own, {"type": "Fuse"}, *(replacing(old, new) for old, new in CLEAN_UP)]
        file["decoder"] = {"type": "Sequence", "decoders": steps}
    return json.dumps(file, ensure_ascii=False)

"""Tiny encoder-decoder models with random weights: of any of transformers' families for text, a TrOCR and a Whisper."""

from pathlib import Path
from typing import Any

import torch
import transformers
from tiny_language_models import MOST_PARAMETERS, SPECIAL_TOKENS, byte_tokenizer, save_language_model, tiny_config

WHISPER_LANGUAGES = ["<|en|>", "<|de|>"]
WHISPER_TASKS = ["<|translate|>", "<|transcribe|>"]
WHISPER_TOKENS = ["<|startoftranscript|>", *WHISPER_LANGUAGES, *WHISPER_TASKS, "<|nospeech|>", "<|notimestamps|>"]


def with_random_weights(kind: Any, config: Any) -> Any:
    with torch.device("meta"):
        parameters = kind.from_config(config).num_parameters()
    if parameters > MOST_PARAMETERS:
        raise ValueError(f"it still has {parameters} parameters")
    torch.manual_seed(0)
    model = kind.from_config(config).eval()
    # With the usual weights, a model only repeats its last token.
    for name, weight in model.named_parameters():
        if weight.dim() > 1 and weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.15 if "attn" in name else 0.5)
    model.generation_config.update(decoder_start_token_id=1, eos_token_id=2, pad_token_id=0, forced_eos_token_id=None)
    return model


def save_text_model(family: str, folder: Path, tokenizer: Any = None, **changes: Any) -> Path:
    kind = transformers.CONFIG_MAPPING[family]
    sizes = {"d_kv": 8, "d_ff": 48, "num_decoder_layers": 2} if hasattr(kind(), "d_kv") else {}
    config = tiny_config(kind, is_decoder=False, **sizes | changes)
    return save_language_model(with_random_weights(transformers.AutoModelForSeq2SeqLM, config), folder, tokenizer)


def save_trocr(folder: Path) -> Path:
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        tiny_config(transformers.ViTConfig, image_size=32, patch_size=8, hidden_size=24),
        tiny_config(transformers.TrOCRConfig),
    )
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return save_language_model(with_random_weights(transformers.AutoModelForImageTextToText, config), folder)


def save_whisper(folder: Path, seconds: int = 2, **sizes: Any) -> Path:
    """Its window has this many seconds."""
    tokenizer = byte_tokenizer(SPECIAL_TOKENS[:2])
    tokenizer.add_tokens(["<|endoftext|>", *WHISPER_TOKENS], special_tokens=True)
    ids = tokenizer.get_vocab()
    end, start = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
    sizes = {"vocab_size": len(ids) + 50 * seconds + 1, "max_target_positions": 64} | sizes
    config = tiny_config(transformers.WhisperConfig, is_decoder=False, max_source_positions=50 * seconds, **sizes)
    model = with_random_weights(transformers.AutoModelForSpeechSeq2Seq, config)
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=start,
        eos_token_id=end,
        pad_token_id=end,
        max_length=sizes["max_target_positions"],
        begin_suppress_tokens=[end],
        suppress_tokens=[0, 1, *range(start, ids["<|notimestamps|>"])],
        is_multilingual=True,
        lang_to_id={token: ids[token] for token in WHISPER_LANGUAGES},
        task_to_id={token.strip("<|>"): ids[token] for token in WHISPER_TASKS},
        no_timestamps_token_id=ids["<|notimestamps|>"],
        max_initial_timestamp_index=10,
    )
    transformers.WhisperFeatureExtractor(feature_size=config.num_mel_bins, chunk_length=seconds).save_pretrained(folder)
    return save_language_model(model, folder, tokenizer)

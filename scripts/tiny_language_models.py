"""A tiny language model of any of transformers' causal families, with random weights and a tokenizer of bytes."""

import inspect
from pathlib import Path
from typing import Any

import tokenizers
import torch
import torchscript
import transformers

torchscript.restore_script_decorator()

SPECIAL_TOKENS = ["<pad>", "<s>", "</s>"]
VOCABULARY = 264
MOST_PARAMETERS = 30_000_000

# Each family takes those of these names that it knows.
SIZES: dict[str, Any] = {
    "hidden_size n_embd d_model emb_dim word_embed_proj_dim embedding_size": 32,
    "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers": 2,
    "num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim v_head_dim global_head_dim kv_channels hidden_size_per_layer_input": 8,
    "rotary_dim qk_rope_head_dim qk_nope_head_dim": 4,
    "kv_lora_rank q_lora_rank": 16,
    "intermediate_size ffn_dim n_inner dff decoder_ffn_dim encoder_ffn_dim ffn_hidden_size intermediate_size_mlp": 48,
    "moe_intermediate_size shared_expert_intermediate_size expert_ffn_hidden_size": 16,
    "num_experts num_local_experts n_routed_experts moe_num_experts": 4,
    "num_experts_per_tok moe_k moe_topk": 2,
    "n_shared_experts n_group topk_group first_k_dense_replace": 1,
    "num_kv_shared_layers pad_token_id": 0,
    "vocab_size vocab_size_per_layer_input": VOCABULARY,
    "max_position_embeddings n_positions max_seq_len original_max_position_embeddings": 600,
    "sliding_window window_size attention_chunk_size": 24,
    "bos_token_id decoder_start_token_id": 1,
    "eos_token_id forced_eos_token_id": 2,
    # With the usual range, the logits would hardly depend on the text.
    "initializer_range init_std": 0.2,
    "is_decoder": True,
    "attention_types": [[["global", "local"], 1]],
}


def tiny_config(kind: Any, **changes: Any) -> Any:
    known = inspect.signature(kind.__init__).parameters
    sizes = {name: size for names, size in SIZES.items() for name in names.split() if name in known}
    if "kv_lora_rank" in sizes:
        sizes["num_key_value_heads"] = 4
        sizes.pop("head_dim", None)
    for name in {"text_config", "vision_config", "audio_config"} & {*known}:
        if part := getattr(kind(), name):
            sizes[name] = tiny_config(type(part)).to_dict()
    return kind(**sizes | changes)


def tiny_model(family: str, **changes: Any) -> Any:
    config = tiny_config(transformers.CONFIG_MAPPING[family], **changes)
    with torch.device("meta"):
        parameters = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    if parameters > MOST_PARAMETERS:
        raise ValueError(f"it still has {parameters} parameters")
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():
        # Some routers start as zeros, so that all of their experts tie.
        if weight.dim() > 1 and not weight.any():
            torch.nn.init.normal_(weight, std=0.2)
    return model


def byte_tokenizer(special_tokens: list[str] = SPECIAL_TOKENS, **options: Any) -> Any:
    symbols = special_tokens + sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(special_tokens)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **options)


def save_language_model(model: Any, folder: Path, tokenizer: Any = None) -> Path:
    model.save_pretrained(folder)
    (tokenizer or byte_tokenizer()).save_pretrained(folder)
    return folder


def greedy_tokens(folder: Path | str, ids: list[int], count: int, **settings: Any) -> list[int]:
    """What transformers generates from the saved model, in float32."""
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompt = torch.tensor([ids])
    settings = {"do_sample": False, "max_new_tokens": count, **settings}
    tokens: list[int] = model.generate(prompt, attention_mask=torch.ones_like(prompt), **settings)[0].tolist()
    return tokens[len(ids) :]

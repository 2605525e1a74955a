"""An exported language model gives the tokens of transformers' `generate`."""

import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from decoders import ENGINES, generate
from exporting import assert_same_tokens, carried_task, export
from subject import RefusalError

pytestmark = pytest.mark.usefixtures("pretrained")

FAMILIES = """
llama mistral qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 gpt2 gpt_neox gptj gpt_bigcode opt bloom falcon olmo2
cohere2 granite starcoder2 mixtral qwen3_moe deepseek_v3 gpt_oss gpt_neo xglm roberta gemma4_unified
"""
# The caches grow within the answer, which lies far beyond the sliding windows.
PROMPT = ("The owl hunts at night, and the mice hide. " * 6)[:248]


def saved(family, dtype=torch.float32, **changes):
    from tiny_language_models import save_language_model, tiny_model

    model = tiny_model(family, **changes)
    model.generation_config.eos_token_id = None
    save_language_model(model.to(dtype), Path("model"))
    return "model"


@pytest.mark.parametrize("family", FAMILIES.split())
def test_tiny_models_of_many_families(family):
    assert export(saved(family)) == []
    assert_same_tokens("model", PROMPT, 16)


@pytest.mark.usefixtures("samples")
def test_distilgpt2():
    export("distilbert/distilgpt2")
    assert_same_tokens("distilbert/distilgpt2", "  The café in São Paulo 🙂 was", 12)


def test_the_file_has_the_weights_once_in_their_own_dtype():
    export(saved("llama", torch.bfloat16, tie_word_embeddings=True, vocab_size=20_000))
    with zipfile.ZipFile("model.pt2") as archive:
        weights = sum(entry.file_size for entry in archive.infolist() if "/weights/weight_" in entry.filename)
    assert weights == pytest.approx(Path("model/model.safetensors").stat().st_size, 0.01)
    assert_same_tokens("model", "The owl", 12, "--dtype", "float32")


@pytest.mark.parametrize("own", [torch.float32, torch.bfloat16])
def test_a_cast_to_float16_still_tells_late_positions_apart(own):
    export(saved("llama", own, max_position_embeddings=4096))
    for engine in ENGINES:
        result = generate(
            "model.pt2", "--text", PROMPT * 12, "--max-new-tokens", 2, "--dtype", "float16", "--engine", engine
        )
        (logits,) = result.report["comparison"]["outputs"]
        assert logits["max_abs_error"] < 0.01 * logits["scale"]


@pytest.mark.parametrize("body", ["m.content | upper", "m.content.replace('/quiet', '')"])
def test_a_chat_template_that_is_not_followed_in_full_is_a_warning(body):
    from tiny_language_models import byte_tokenizer

    model = saved("llama")
    byte_tokenizer(chat_template="{% for m in messages %}<s>{{ " + body + " }}{% endfor %}").save_pretrained(model)
    assert export(model) == ["chat_format_unknown"]
    assert "--raw" in generate("model.pt2", "--text", "/quiet", code=2).complaint
    generate("model.pt2", "--text", "/quiet", "--raw", "--max-new-tokens", 2)


def test_a_rotary_embedding_that_changes_ends_the_context():
    factors = {"short_factor": [1.0, 1.5, 2.0, 2.5], "long_factor": [9.0] * 4, "rope_theta": 1e4}
    model = saved("phi3", original_max_position_embeddings=300, rope_parameters={"rope_type": "longrope", **factors})
    assert export(model) == ["context_limited"]
    assert carried_task()["context"] == 300
    assert_same_tokens("model", PROMPT, 16)


def test_layers_may_share_the_keys_and_values_of_others():
    kinds = ["sliding_attention", "full_attention"] * 2
    export(saved("gemma4_text", num_hidden_layers=4, num_kv_shared_layers=2, layer_types=kinds))
    assert_same_tokens("model", PROMPT, 16)


def test_a_window_at_the_end_of_the_cache_is_found_although_a_short_trial_would_not_show_it(monkeypatch):
    monkeypatch.setattr("decoder_graph.tables_at", lambda *_: nullcontext())
    with pytest.raises(RefusalError, match=r"GPTNeoForCausalLM.*nearly empty"):
        export(saved("gpt_neo", window_size=256, max_position_embeddings=2048))


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("mamba", {}, "MambaForCausalLM, which has no cache of keys and values"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "Lfm2ForCausalLM, which has a cache of"),
        ("doge", {}, "DogeForCausalLM, which does not work with a cache of fixed size"),
    ],
)
def test_other_models_are_refused_by_name(family, changes, named):
    with pytest.raises(RefusalError, match=named):
        export(saved(family, **changes))
    assert not Path("model.pt2").exists()

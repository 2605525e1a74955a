"""A model's own settings, and sampling, mean what they do in transformers."""

import pytest
import torch
from batching import batch
from decoders import ENGINES, SPELLER, generate, ids_of, text_of, with_extras, write_records
from harness import DEVICE

PROMPT = "the owl and the owl"


@pytest.fixture(scope="module")
def llama(pretrained, tmp_path_factory):
    from exporting import export
    from tiny_language_models import save_language_model, tiny_model

    folder = tmp_path_factory.mktemp("llama")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        model = tiny_model("llama")
        model.generation_config.eos_token_id = None
        export(save_language_model(model, folder / "model"))
    return folder


def generated_by_transformers(folder, text, **settings):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model")
    inputs = tokenizer(text, return_tensors="pt", return_token_type_ids=False)
    result = model.generate(**inputs, tokenizer=tokenizer, output_scores=True, return_dict_in_generate=True, **settings)
    return result.sequences[0, inputs.input_ids.size(1) :].tolist(), result.scores


# Each is made from the tokens that come without any, so that it changes them.
SETTINGS = {
    "penalty": lambda _: {"repetition_penalty": 3.0},
    "reward": lambda _: {"repetition_penalty": 0.5},
    "n-grams": lambda _: {"no_repeat_ngram_size": 2, "repetition_penalty": 0.3},
    "single tokens": lambda _: {"no_repeat_ngram_size": 1},
    "bad words": lambda plain: {"bad_words_ids": [plain[2:4], [plain[7]]]},
    "bias": lambda plain: {"sequence_bias": [[[plain[1], 77], 30.0], [[plain[5]], -2.5]], "repetition_penalty": 1.2},
    "end tokens": lambda plain: {"eos_token_id": [plain[9], plain[4]], "bad_words_ids": [[plain[4]], [5]]},
    "least length": lambda plain: {"eos_token_id": plain[2], "min_length": len(PROMPT) + 3},
    "least new tokens": lambda plain: {"eos_token_id": plain[2], "min_new_tokens": 3, "min_length": 1},
    "suppressed": lambda plain: {"suppress_tokens": plain[3:6], "begin_suppress_tokens": plain[:1]},
    "forced last": lambda _: {"forced_eos_token_id": 2, "forced_bos_token_id": 1},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_change_greedy_tokens_as_in_transformers(llama, name):
    plain, _ = generated_by_transformers(llama, PROMPT, max_new_tokens=40)
    settings = SETTINGS[name](plain)
    wanted, _ = generated_by_transformers(llama, PROMPT, max_new_tokens=40, **settings)
    assert wanted != plain
    model = with_extras(llama / "model.pt2", generation_config=settings)
    for engine in ENGINES:
        assert ids_of(generate(model, "--text", PROMPT, "--max-new-tokens", 40, "--engine", engine)) == wanted


def test_a_forced_first_token(llama):
    settings = {"forced_bos_token_id": 1, "begin_suppress_tokens": list(range(100, 260))}
    wanted, _ = generated_by_transformers(llama, "a", max_new_tokens=5, **settings)
    model = with_extras(llama / "model.pt2", generation_config=settings)
    assert ids_of(generate(model, "--text", "a", "--max-new-tokens", 5)) == wanted


@pytest.mark.parametrize(
    ("settings", "engine"),
    [
        ({}, "libtorch"),
        ({"temperature": 0.7, "top_k": 0}, "mlx"),
        ({"temperature": 1.5, "top_k": 12, "top_p": 0.8}, "mlx"),
        ({"top_k": 0, "top_p": 0.6, "repetition_penalty": 0.5}, "libtorch"),
        ({"top_k": 0, "min_p": 0.2, "temperature": 0.8}, "mlx"),
    ],
    ids=str,
)
def test_samples_follow_transformers_distribution(llama, settings, engine):
    count, settings = 1500, {"do_sample": True, **settings}
    _, (scores,) = generated_by_transformers(llama, PROMPT, max_new_tokens=1, **settings)
    expected = count * scores[0].double().softmax(0)
    model = with_extras(llama / "model.pt2", generation_config=settings)
    items = write_records({"id": i, "text": PROMPT} for i in range(count))
    lines = batch(model, items, "--max-new-tokens", 1, "--engine", engine, device=DEVICE).report["results"]
    found = torch.tensor([line["answer"]["token_ids"][0] for line in lines]).bincount(minlength=len(expected))
    assert found[expected == 0].sum() == 0

    # Pearson's test, with the rare tokens as one class.
    is_rare = expected < 5
    found, expected = (torch.cat([side[~is_rare], side[is_rare].sum(0, True)]) for side in (found, expected))
    statistic = ((found - expected) ** 2 / expected)[expected > 0].sum()
    freedom = (expected > 0).sum() - 1
    assert freedom > 3
    assert torch.special.gammaincc(freedom / 2, statistic / 2) > 1e-3


def test_a_seed_repeats_a_sample_on_each_engine():
    def sample(seed, engine):
        return ids_of(
            generate(
                SPELLER, "--text", "1", "--temperature", 5, "--max-new-tokens", 30, "--seed", seed, "--engine", engine
            )
        )

    assert sample(1, "libtorch") == sample(1, "mlx") != sample(2, "mlx")


def test_flags_replace_the_models_settings():
    model = with_extras(SPELLER, generation_config={"eos_token_id": 3, "do_sample": True, "temperature": 50.0})
    assert text_of(generate(model, "--text", "42")) != "forty-two"
    for flags in (["--temperature", 0], ["--top-k", 1], ["--top-p", 0], ["--min-p", 1]):
        assert text_of(generate(model, "--text", "42", *flags)) == "forty-two"


def test_a_stop_string_of_the_model_is_kept():
    assert (
        text_of(generate(with_extras(SPELLER, generation_config={"stop_strings": ["y-"]}), "--text", "42")) == "forty-"
    )


def test_the_models_own_limit_is_not_applied_in_silence():
    result = generate(with_extras(SPELLER, generation_config={"eos_token_id": 3, "max_length": 6}), "--text", "42")
    assert text_of(result) == "forty-two"
    assert "max_length" in result.findings("setting_ignored")[0]["message"]


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"num_beam_groups": 2, "num_beams": 4}, ["--beams", 1]),
        ({"typical_p": 0.5, "do_sample": True}, ["--temperature", 0]),
        ({"guidance_scale": 2.0}, None),
        ({"penalty_alpha": 0.6, "top_k": 4}, None),
        ({"temprature": 2.0}, None),
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_followed_is_refused_by_name(settings, remedy):
    model = with_extras(SPELLER, generation_config={**settings, "eos_token_id": 3})
    assert next(iter(settings)) in generate(model, "--text", "42", code=2).error["message"]
    if remedy:
        assert text_of(generate(model, "--text", "42", *remedy)) == "forty-two"

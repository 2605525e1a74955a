"""`run` with a language model: prompts, the ends of an answer, and where it goes."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from decoders import ENGINES, SPELLER, Attender, generate, ids_of, reciter, text_of, tokenizer_of, with_extras
from harness import DEVICE, MPSRUN, REAL_DEVICE, ROOT, invoke, mpsrun, run
from torch import nn


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "flags", [[], ["--once"], ["--optimize", "off"], ["--dtype", "float16"], ["--dtype", "bfloat16"]]
)
def test_the_speller_spells(engine, flags):
    result = generate(SPELLER, "--text", " 42\n", "--engine", engine, *flags)
    about = result.report["generation"]
    assert (text_of(result), ids_of(result)[-1]) == ("forty-two", 3)
    assert (about["prompt_tokens"], about["new_tokens"], about["finish_reason"]) == (4, 10, "stop")
    assert (result.status, about["checked_tokens"]) == (("skipped", 0) if "--once" in flags else ("match", 8))
    assert result.report["engine"]["name"] == engine


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("length", [1, 2, 17, 250, 256, 513])
def test_prompts_of_any_length_give_the_eager_models_tokens(engine, length):
    model, text = Attender(), ("thequickbrownfox" * 40)[:length]
    result = generate(model.saved(), "--text", text, "--max-new-tokens", 20, "--engine", engine)
    assert ids_of(result) == model.greedy(text, 20)
    assert result.kinds <= {"device_chosen"}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_long_prompt_goes_in_pieces_and_the_answer_fills_the_context(engine):
    model, text = Attender(), ("thequickbrownfox" * 20)[:293]
    path = with_extras(model.saved(), task={"task": "generate", "context": 300, "most_tokens_in_call": 48})
    result = generate(path, "--text", text, "--engine", engine)
    assert ids_of(result) == model.greedy(text, 7)
    assert [result.report["generation"][key] for key in ("finish_reason", "ended_by")] == ["length", "context"]


def test_the_first_step_at_each_size_of_cache_is_checked():
    result = generate(Attender().saved(), "--text", "a", "--max-new-tokens", 520)
    assert result.report["generation"]["checked_tokens"] == 8 + 2


# On a GPU, later steps are queued ahead, and whether they copy depends on its pace.
@pytest.mark.parametrize(("device", "count"), [("mps-emulated", 20), (REAL_DEVICE, 2)])
def test_a_step_on_mlx_is_one_region_that_copies_no_cache(device, count):
    result = generate(SPELLER, "--text", "77", "--max-new-tokens", count, "--engine", "mlx", device=device)
    plan = result.report["optimization"]
    assert (plan["regions"], plan["copied_state_bytes"]) == (1, 0)


class Deep(Attender):
    """Each of its layers makes 4 MB of temporaries for a piece of 512 tokens."""

    LAYERS, BYTES_OF_LAYER = 48, 4 << 20

    def __init__(self):
        layers = [nn.Sequential(nn.Linear(16, 1024), nn.Tanh(), nn.Linear(1024, 16)) for _ in range(self.LAYERS)]
        super().__init__(nn.Sequential(*layers))


def test_a_prompt_on_mlx_holds_the_temporaries_of_few_layers_at_once():
    model, text = Deep(), "thequickbrownfox" * 32
    result = generate(model.saved(), "--text", text, "--max-new-tokens", 1, "--engine", "mlx", device=REAL_DEVICE)
    assert (ids_of(result), result.report["optimization"]["copied_state_bytes"]) == (model.greedy(text, 1), 0)
    assert result.report["generation"]["peak_device_bytes"] < Deep.LAYERS * Deep.BYTES_OF_LAYER / 6


def test_times_are_given_only_for_real_devices():
    about = generate(SPELLER, "--text", "77", device="cpu").report["generation"]
    assert about["first_token_ms"] > 0
    assert about["tokens_per_second"] == about["cpu_tokens_per_second"] > 0
    emulated = generate(SPELLER, "--text", "77", device="mps-emulated").report["generation"]
    assert not [key for key in emulated if key.endswith(("_ms", "_second"))]


@pytest.mark.parametrize(
    ("flags", "text", "count", "ended_by"),
    [
        (["--max-new-tokens", 3], "for", 3, "max_new_tokens"),
        (["--max-new-tokens", 10], "forty-two", 10, "end_token"),
        (["--stop", "y-t"], "fort", 7, "stop_text"),
        (["--stop", "wo", "--stop", "-"], "forty", 6, "stop_text"),
        (["--stop", "y-x", "--stop", "two!"], "forty-two", 10, "end_token"),
        (["--stop", "f"], "", 1, "stop_text"),
    ],
)
def test_where_an_answer_ends(flags, text, count, ended_by):
    result = generate(SPELLER, "--text", "42", *flags)
    assert (text_of(result), len(ids_of(result)), result.report["generation"]["ended_by"]) == (text, count, ended_by)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("prompt.txt", b"\xef\xbb\xbf42\r\n"),
        ("prompt.json", b'\xef\xbb\xbf[{"role": "user", "content": "42"}]\r\n'),
        ("prompt.jsonl", b'{"id": 1, "messages": [{"role": "user", "content": "42"}]}\n'),
        ("prompt.json", b'{"messages": [{"role": "user", "content": "42", "name": null}]}'),
    ],
)
def test_a_prompt_in_a_file(name, content):
    Path(name).write_bytes(content)
    assert text_of(generate(SPELLER, "-i", name)) == "forty-two"


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--text", "1" * 94], "96 tokens"),
        (["--text", "", "--raw"], "no tokens"),
        (["--text", "1", "--text", "2"], "one prompt"),
        (["--text", "1", "--system", "Be brief"], "no system message"),
        (["--text", "1", "--system", "Be brief", "--raw"], "--raw"),
        (["--text", "1", "--max-tokens", 5], "--max-new-tokens"),
        (["--text", "1", "--beams", 65], "at most 64 beams"),
        (["--text", "1", "--stop", ""], "--stop"),
        (["--text", "1", "--top-p", 1.5], "--top-p"),
        (["--text", "1", "-o", "out.npy"], ".txt"),
        (["--text", "1", "-o", "-"], "standard output"),
        (["-i", "Why is the sky blue?"], "--text"),
        (["--text", os.fsdecode(b"caf\xe9")], "UTF-8"),
    ],
)
def test_bad_input_is_named(flags, named):
    assert named in generate(SPELLER, *flags, code=2).complaint


def test_a_token_that_the_model_lacks_is_bad_input():
    model = with_extras(SPELLER, task={"task": "generate", "context": 96, "vocabulary": 14})
    assert "id 16" in generate(model, "--text", "a", code=2).complaint


def test_flags_of_generation_are_refused_for_other_models():
    assert "--task generate" in run(ROOT / "models/digits.pt2", "--temperature", 1, code=2).complaint
    assert "forward(ids, start" in run(ROOT / "models/digits.pt2", "--task", "generate", code=3).complaint


def test_a_typed_special_token_stays_text():
    def prompt_of(*flags):
        return generate(SPELLER, "--text", "<end>", "--max-new-tokens", 1, *flags).report["generation"]["prompt_ids"]

    assert prompt_of() == [1, 0, 20, 29, 19, 0, 2]
    assert prompt_of("--raw") == [0, 20, 29, 19, 0]
    assert prompt_of("--special-tokens") == [1, 3, 2]


@pytest.mark.parametrize(
    "files",
    [
        {"generation_config": "{"},
        {"generation_config": []},
        {"generation_config": {"temperature": "hot"}},
        {"generation_config": {"top_p": 2}},
        {"generation_config": {"eos_token_id": [-1]}},
        {"generation_config": {"bad_words_ids": [[]]}},
        {"generation_config": {"forced_bos_token_id": 9999}},
        {"chat_format": "plain"},
        {"chat_format": {}},
        {"chat_format": {"plain": {name: ["a"] for name in ("only_turn", "first_turn", "middle_turn", "last_turn")}}},
        {"tokenizer": {"model": {}}},
        {"task": {"task": "generate", "context": 0}},
        {"task": {"task": "generate"}},
    ],
    ids=str,
)
def test_a_damaged_extra_file_is_a_bad_model(files):
    assert generate(with_extras(SPELLER, **files), "--text", "1", code=3).error["message"]


def test_the_answer_is_saved_or_printed_alone():
    generate(SPELLER, "--text", "42", "-o", "answer.txt")
    result = generate(SPELLER, "--text", "42", "-o", "answer.json")
    assert (
        Path("answer.txt").read_text() == invoke(SPELLER, "--text", "42", "-d", DEVICE, "-o", "-").stdout == "forty-two"
    )
    assert json.loads(Path("answer.json").read_text())["answer"] == result.report["answer"]


def test_a_top_label_is_an_answer_too(save):
    Path("labels.txt").write_text("cat\ndog\n")
    flags = [save(torch.export.export(torch.nn.Identity(), (torch.ones(1, 2),))), "-i", "[[0, 3]]"]
    assert invoke(*flags, "-d", "cpu", "--labels", "labels.txt", "-o", "-").stdout == "dog\n"
    run(*flags, "--labels", "labels.txt", "--expect-answer", "dog")
    assert "was cat, is dog" in run(*flags, "--labels", "labels.txt", "--expect-answer", "cat", code=1).complaint
    run(*flags, "--expect-answer", "dog", code=2)


HOSTILE = ["a", "\x1b", "[2J", "\r", "\n", ":", ":", "error", "\x9b", "\t", "#", "#", "[", "é"]


def hostile_model():
    tokens = list(dict.fromkeys(HOSTILE))
    return reciter([0, *map(tokens.index, HOSTILE)], len(tokens), tokenizer=tokenizer_of(tokens))


def test_a_model_cannot_steer_a_terminal_or_a_log():
    model, harmless = hostile_model(), "a\\x1b[2J\\x0d\n\\x3a:error\\x9b\t##\\x5bé\n"
    assert invoke(model, "--text", "a", "-d", "cpu").stdout.startswith(harmless)
    assert (
        invoke(model, "--text", "a", "-d", "cpu", "-o", "-", text=False, errors=None).stdout
        == "".join(HOSTILE).encode()
    )
    terminal, its_other_end = pty.openpty()
    subprocess.run([MPSRUN, model, "--text", "a", "-d", "cpu", "-o", "-"], stdout=its_other_end, check=True, timeout=60)
    assert os.read(terminal, 1000).decode() == harmless.replace("\n", "\r\n")


def test_an_interrupted_answer_is_kept():
    model = Attender()
    command = [MPSRUN, model.saved(10**6), "--text", "a", "-d", "cpu", "-o", "answer.txt"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        start = process.stdout.read(20)
        process.send_signal(signal.SIGINT)
        shown = start + process.stdout.read().partition("\n")[0]
    assert process.returncode == 130
    assert [ord(letter) - ord("a") for letter in start] == model.greedy("a", 20)
    assert Path("answer.txt").read_text() == shown


def test_a_suite_demands_an_answer_and_a_speed():
    cases = {
        "right": {"expect-answer": "forty-two", "min-tokens-per-second": 0.001},
        "wrong": {"expect-answer": "forty"},
        "slow": {"min-tokens-per-second": 1e9},
    }
    suite = {"schema": 1, "defaults": {"model": str(SPELLER), "text": ["42"]}}
    Path("suite.json").write_text(json.dumps(suite | {"cases": [{"name": k, **case} for k, case in cases.items()]}))
    items = mpsrun("test", "suite.json", "-d", "cpu", code=1).report["items"]
    assert [item["exit_code"] for item in items] == [0, 1, 8]
    items = mpsrun("test", "suite.json", "-d", "mps-emulated", code=1).report["items"]
    assert [item["status"] for item in items] == ["skipped", "failed", "skipped"]

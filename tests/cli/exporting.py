"""Runs the exporter in the tests' own process, since importing its libraries takes longer than a tiny export."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from decoders import ENGINES, generate, ids_of, text_of
from harness import MPSRUN
from loading import load_subject
from saving import save_subject


def export(name, change=lambda subject: None):
    """Returns the findings. `change` may spoil what was loaded."""
    subject, oracle = load_subject(str(name))
    change(subject)
    save_subject(subject, oracle, Path("model.pt2"), MPSRUN, print)
    return [finding["kind"] for finding in subject.findings]


def exported_once(name):
    """A fixture with the file of a pretrained model, for all tests of a module."""

    @pytest.fixture(scope="module")
    def file(samples, tmp_path_factory):
        folder = tmp_path_factory.mktemp("original")
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            export(name)
        yield folder / "model.pt2"
        shutil.rmtree(folder)

    return file


def exported_architecture(name):
    """A fixture with the folder of one of the survey's models. Its one export is each test's model.pt2."""
    folders = []

    @pytest.fixture
    def folder(tmp_path_factory):
        from tiny_architectures import ARCHITECTURES

        if not folders:
            path = tmp_path_factory.mktemp(name)
            ARCHITECTURES[name].save(path)
            export(path)
            shutil.copy("model.pt2", path)
            folders.append(path)
        shutil.copy(folders[0] / "model.pt2", ".")
        return folders[0]

    return folder


def carried_task():
    with zipfile.ZipFile("model.pt2") as archive:
        return json.loads(archive.read(next(name for name in archive.namelist() if name.endswith("/task.json"))))


def own_answer(folder, text, **settings):
    """The tokens and the text that a model with an encoder gives in transformers."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
    inputs = tokenizer(text, return_tensors="pt", return_token_type_ids=False)
    tokens = model.generate(**inputs, tokenizer=tokenizer, **settings)[0, 1:].tolist()
    return tokens, tokenizer.decode(tokens, skip_special_tokens=True)


def assert_same_tokens(name, text, count, *flags, model="model.pt2"):
    """As the saved model of this name gives in float32, on both engines."""
    from tiny_language_models import greedy_tokens
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    ids = tokenizer(text)["input_ids"]
    if tokenizer.chat_template:
        ids = tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)[
            "input_ids"
        ]
    wanted = greedy_tokens(name, ids, count)
    for engine in ENGINES:
        result = generate(model, "--text", text, "--max-new-tokens", count, "--engine", engine, *flags)
        assert (result.report["generation"]["prompt_ids"], ids_of(result)) == (ids, wanted)
        assert text_of(result) == tokenizer.backend_tokenizer.decode(wanted)
        assert "plan_abandoned" not in result.kinds


def assert_greedy_in_bfloat16(name, question, answer, count):
    """Each token of the answer is transformers' first choice in float32, or as near to it as bfloat16 can tell."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
    written = tokenizer(answer, add_special_tokens=False)["input_ids"]
    assert len(written) == count
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    logits = model(torch.tensor([prompt["input_ids"] + written[:-1]])).logits[0, -count:].detach()
    torch.testing.assert_close(
        logits[range(count), written], logits.max(1).values, rtol=2 * torch.finfo(torch.bfloat16).eps, atol=0
    )

"""A model with an encoder gives the tokens of transformers' `generate`, greedily and with beams."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from batching import batch
from decoders import ENGINES, generate, ids_of, text_of, with_extras, write_records
from exporting import export, own_answer
from harness import DEVICE, MPS_RULES, diff, mpsrun
from PIL import Image
from subject import RefusalError

pytestmark = pytest.mark.usefixtures("pretrained")

FAMILIES = "t5 mt5 bart mbart marian pegasus blenderbot"
TEXT = "The owl hunts at night, and the mice hide."


def answer_of(result):
    return ids_of(result), text_of(result)


@pytest.fixture(scope="module")
def exported_bart(pretrained, tmp_path_factory):
    from tiny_encoder_decoders import save_text_model

    folder = tmp_path_factory.mktemp("bart")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        export(save_text_model("bart", Path("model")))
    return folder


@pytest.fixture
def bart(exported_bart):
    shutil.copytree(exported_bart, ".", dirs_exist_ok=True)
    return "model.pt2"


@pytest.mark.parametrize("family", FAMILIES.split())
def test_tiny_models_of_many_families(family):
    from tiny_encoder_decoders import save_text_model

    assert export(save_text_model(family, Path("model"))) == []
    for engine, beams in [("libtorch", 1), ("mlx", 3)] if family < "n" else [("libtorch", 3), ("mlx", 1)]:
        result = generate("model.pt2", "--text", TEXT, "--beams", beams, "--max-new-tokens", 14, "--engine", engine)
        assert answer_of(result) == own_answer("model", TEXT, num_beams=beams, max_new_tokens=14)
        # T5 masks a permuted bias with `where`.
        assert result.kinds <= ({"workaround"} if "t5" in family and engine == "libtorch" else set())


@pytest.mark.parametrize(
    ("family", "named"),
    [("m2m_100", "M2M100ForConditionalGeneration, which does not work"), ("longt5", "takes only some lengths")],
)
def test_what_an_export_cannot_follow_is_refused(family, named):
    from tiny_encoder_decoders import save_text_model

    with pytest.raises(RefusalError, match=named):
        export(save_text_model(family, Path("model")))


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 4},
        {"num_beams": 3, "length_penalty": 2.0, "early_stopping": True, "min_length": 5},
        {"num_beams": 3, "length_penalty": 2.0, "early_stopping": "never"},
        {"num_beams": 5, "length_penalty": -0.5, "no_repeat_ngram_size": 2},
        {"num_beams": 2, "forced_bos_token_id": 9, "forced_eos_token_id": 2, "min_length": 30},
        {"num_beams": 3, "repetition_penalty": 1.6, "renormalize_logits": True, "suppress_tokens": [*range(50, 200)]},
        {"num_beams": 2, "encoder_no_repeat_ngram_size": 1},
        {"num_beams": 2, "max_length": 270, "min_length": 265},
        {"max_length": 6, "min_length": 9},
    ],
    ids=str,
)
def test_the_files_own_settings_have_transformers_meaning(bart, settings):
    # So many end tokens let the beams end at many lengths.
    ends = 2 if "forced_eos_token_id" in settings else [*range(2, 264, 9)]
    settings = {"max_length": 24, "eos_token_id": ends, **settings}
    model = with_extras(bart, generation_config={"decoder_start_token_id": 1, **settings})
    texts = [TEXT, "".join(map(chr, range(32, 250))), "Snow.", "a b c d e f"][: 1 if settings["max_length"] > 99 else 4]
    lines = batch(model, write_records([{"text": text} for text in texts]), "--engine", "libtorch").report["results"]
    assert [line["answer"]["token_ids"] for line in lines] == [own_answer("model", t, **settings)[0] for t in texts]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_causal_model_searches_too(engine):
    from tiny_language_models import greedy_tokens, save_language_model, tiny_model

    export(save_language_model(tiny_model("llama"), Path("model")))
    result = generate("model.pt2", "--text", TEXT, "--beams", 3, "--max-new-tokens", 12, "--engine", engine)
    prompt = result.report["generation"]["prompt_ids"]
    assert ids_of(result) == greedy_tokens("model", prompt, 12, num_beams=3) != greedy_tokens("model", prompt, 12)
    assert "does not sample" in generate("model.pt2", "--beams", 2, "--temperature", 0.5, code=2).complaint


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_checkpoint_in_half_precision(family):
    from tiny_encoder_decoders import save_text_model
    from transformers import AutoModelForSeq2SeqLM

    AutoModelForSeq2SeqLM.from_pretrained(save_text_model(family, Path("model")), dtype=torch.float16).save_pretrained(
        "model"
    )
    export("model")
    flags = ["model.pt2", "--text", TEXT, "--max-new-tokens", 9, "--beams", 2]
    for engine in ENGINES:
        assert generate(*flags, "--engine", engine).report["comparison"]["precision"] == "float16"


def test_a_text_that_is_too_long_is_cut_only_on_request(bart):
    text = TEXT * 15
    assert "--max-tokens 600" in generate(bart, "--text", text, code=2).complaint
    result = generate(bart, "--text", text, "--max-tokens", 600, "--max-new-tokens", 9, "--engine", "libtorch")
    assert answer_of(result) == own_answer("model", text[:600], max_new_tokens=9)
    assert result.kinds == {"text_cut"}


def test_a_batch_saves_each_answer_and_goes_on_after_a_bad_item(bart):
    records = [{"id": "a", "text": TEXT}, {"id": "b", "text": ""}, {"id": "c", "text": TEXT * 3}]
    flags = [write_records(records), "--max-new-tokens", 5, "--output-dir", "out"]
    assert "--output-format" in batch(bart, *flags, code=2).complaint
    first, bad, last = batch(bart, *flags, "--output-format", "txt", code=2).report["results"]
    assert "no tokens" in bad["error"]["message"]
    for line, text in [(first, TEXT), (last, TEXT * 3)]:
        assert Path(line["file"]).read_bytes().decode() == own_answer("model", text, max_new_tokens=5)[1]


@pytest.mark.skipif(DEVICE != "mps-emulated", reason="needs the emulator's faults")
class TestFaults:
    FLAGS = ("--text", TEXT, "--max-new-tokens", 9, "--beams", 2, "--engine", "libtorch")

    def test_one_in_the_encoder_is_found_named_and_repaired(self, bart):
        faults = "aten::gelu=corrupt"
        assert "the encoder's outputs" in generate(bart, *self.FLAGS, faults=faults, code=1).complaint
        assert "aten::gelu" in diff(bart, "--text", TEXT, "--engine", "libtorch", faults=faults, code=1).complaint
        repaired = generate(bart, *self.FLAGS, "--repair", faults=faults)
        assert answer_of(repaired) == own_answer("model", TEXT, num_beams=2, max_new_tokens=9)

    def test_one_in_the_copies_between_beams_is_found(self, bart):
        result = generate(bart, *self.FLAGS, faults="aten::index_select=corrupt", code=1)
        assert "answer" not in result.report


def test_the_other_commands_take_it(bart):
    flags = ["--text", TEXT, "-d", DEVICE]
    assert mpsrun("check", bart).report["items"][0]["check"]["run_works"]
    assert diff(bart, "--text", TEXT, "--engine", "libtorch").report["operators_checked"] > 100
    if MPS_RULES:
        assert "a plain load" in generate(bart, "--max-new-tokens", 2, "--strict", code=5).complaint
    cases = mpsrun("bench", bart, "-d", "cpu", "--prompt-lengths", "9,70", "--rounds", 2).report["bench"]["cases"]
    assert [case["prompt_tokens"] for case in cases] == [9, 70]
    assert mpsrun("compare", bart, bart, *flags).report["compare"]["kl_divergence"] < 1e-9
    assert (
        mpsrun("compare", bart, bart, *flags, "--flags-b", "--dtype bfloat16").report["compare"]["kl_divergence"] > 1e-7
    )
    assert "several programs" in mpsrun("fix", bart, "-o", "fixed.pt", code=2).complaint
    assert len(mpsrun("run", bart, "--method", "encoder", "-d", DEVICE).report["outputs"]) == 5
    assert "is for Whisper" in generate(bart, "--language", "de", code=2).complaint
    assert "transcribes" in generate(bart, "-o", "answer.srt", code=2).complaint


def test_each_program_has_only_its_own_weights_and_python_loads_the_file(bart):
    with zipfile.ZipFile(bart) as archive:
        name = next(name for name in archive.namelist() if name.endswith("encoder_weights_config.json"))
        of_decoder = [weight for weight in json.loads(archive.read(name))["config"] if ".decoder." in weight]
    assert len(of_decoder) == 8
    assert all(".encoder_attn." in weight for weight in of_decoder)
    assert not [name for name in torch.export.load(bart).state_dict if ".encoder." in name]


def test_marian_cuts_a_text_as_its_own_tokenizer_does():
    import sentencepiece
    from tiny_encoder_decoders import save_text_model
    from transformers import MarianTokenizer

    pieces = ["</s>", "<unk>", "<pad>", ">>de<<"]
    for name, text in [("source", TEXT + " Cats sleep."), ("target", "Die Eule jagt über den Mäusen, öfter im Süden.")]:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([text] * 9), model_prefix=name, vocab_size=40, hard_vocab_limit=False, minloglevel=2
        )
        pieces += [line.split("\t")[0] for line in Path(f"{name}.vocab").read_text().splitlines()[3:]]
    vocabulary = {piece: i for i, piece in enumerate(piece for piece in dict.fromkeys(pieces) if piece != "C")}
    Path("vocab.json").write_text(json.dumps(vocabulary))
    tokenizer = MarianTokenizer("source.model", "target.model", "vocab.json")
    export(save_text_model("marian", Path("model"), tokenizer, vocab_size=len(vocabulary)))
    for text in [TEXT, ">>de<< Cats  hunt über\tthe ﬁeld, üö 中文 ", " Die Eule\u00a0jagt"]:
        result = generate("model.pt2", "--text", text, "--max-new-tokens", 9, "--engine", "libtorch")
        assert result.report["generation"]["prompt_ids"] == tokenizer(text)["input_ids"]
        assert answer_of(result) == own_answer("model", text, max_new_tokens=9)


def test_trocr_reads_photos():
    import transformers
    from tiny_encoder_decoders import save_trocr

    export(save_trocr(Path("model")))
    model = transformers.VisionEncoderDecoderModel.from_pretrained("model")
    processor = transformers.AutoImageProcessor.from_pretrained("model")
    Path("photos").mkdir()
    wanted = []
    for seed in range(2):
        photo = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (32, 32, 3), np.uint8))
        photo.save(f"photos/{seed}.png")
        pixels = processor(photo, return_tensors="pt")["pixel_values"]
        wanted.append(model.generate(pixels, num_beams=2, max_new_tokens=9)[0, 1:].tolist())
    assert wanted[0] != wanted[1]
    flags = ["--beams", 2, "--max-new-tokens", 9]
    assert ids_of(generate("model.pt2", "-i", "photos/0.png", *flags, "--engine", "libtorch")) == wanted[0]
    assert [line["answer"]["token_ids"] for line in batch("model.pt2", "photos", *flags).report["results"]] == wanted


@pytest.mark.usefixtures("samples")
def test_t5_small():
    name = "google-t5/t5-small"
    text = "translate English to German: The café isn't open yet , but the owner's dog is waiting outside."
    export(name)
    for beams in (1, 4):
        wanted = own_answer(name, text, num_beams=beams, max_new_tokens=40)
        for engine in ENGINES:
            assert answer_of(generate("model.pt2", "--text", text, "--beams", beams, "--engine", engine)) == wanted

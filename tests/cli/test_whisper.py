"""Whisper gives the text and the time stamps of transformers' long-form decoding."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from batching import batch
from decoders import ENGINES, generate, with_extras
from exporting import export, exported_once
from harness import DEVICE, diff, invoke, mpsrun
from speaking import ENGLISH, GERMAN, ffmpeg, own_transcript, spoken, transcript_in

pytestmark = pytest.mark.usefixtures("pretrained")

TINY = "openai/whisper-tiny"
FAST = ("--engine", "libtorch")


def noise(name, seconds):
    """It swells and fades, and is loudest near its end."""
    time = np.arange(int(seconds * 16000)) / 16000
    loudness = np.abs(np.sin(5 * time)) ** 9 * 10 ** (4 * (time / seconds - 1))
    soundfile.write(name, np.random.default_rng(0).normal(0, 0.2, len(time)) * loudness, 16000, "FLOAT")
    return name


@pytest.fixture(scope="module")
def exported_random(pretrained, tmp_path_factory):
    from tiny_encoder_decoders import save_whisper

    folder = tmp_path_factory.mktemp("random")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        export(save_whisper(Path("model")))
    return folder


@pytest.fixture
def random_whisper(exported_random):
    shutil.copytree(exported_random, ".", dirs_exist_ok=True)
    return "model.pt2"


whisper = exported_once(TINY)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("seconds", "flags", "settings"),
    [
        (0.7, [], {}),
        (9.013, [], {}),
        (5, ["--language", "German", "--max-new-tokens", 7], {"language": "de", "max_new_tokens": 7}),
        (3, ["--translate", "--beams", 3], {"task": "translate", "num_beams": 3}),
    ],
    ids=str,
)
def test_random_weights_take_every_turn_that_transformers_takes(random_whisper, engine, seconds, flags, settings):
    result = generate(random_whisper, "-i", noise("a.wav", seconds), "--raw", "--engine", engine, *flags)
    assert transcript_in(result.report) == own_transcript("model", "a.wav", **settings)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_checkpoint_in_half_precision(random_whisper, dtype):
    from transformers import WhisperForConditionalGeneration

    WhisperForConditionalGeneration.from_pretrained("model", dtype=dtype).save_pretrained("model")
    export("model")
    flags = [random_whisper, "-i", noise("a.wav", 3), "--raw"]
    assert transcript_in(generate(*flags, "--dtype", "float32").report) == own_transcript("model", "a.wav")
    for engine in ENGINES:
        assert generate(*flags, "--engine", engine).report["comparison"]["precision"] == str(dtype).removeprefix(
            "torch."
        )


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["-i", "a.wav", "--language", "xx"], "de en"),
        (["-i", "a.wav", "--sample-rate", 8000], "--sample-rate is not for Whisper"),
        (["-i", "a.wav", "--stop", "."], "--stop is not for Whisper"),
        (["--text", "Hello"], "--text is not for Whisper"),
        (["-i", "model/config.json"], "it is no recording"),
        (["-i", "a.wav", "-i", "a.wav"], "one recording"),
        (["-o", "sample.srt"], "there is none"),
    ],
    ids=str,
)
def test_what_it_cannot_follow_is_refused(random_whisper, flags, named):
    noise("a.wav", 1)
    assert named in generate(random_whisper, *flags, *FAST, code=2).complaint


def test_the_other_commands_take_it(random_whisper):
    recording = ["-i", noise("a.wav", 3)]
    assert mpsrun("check", random_whisper).report["items"][0]["check"]["run_works"]
    assert diff(random_whisper, *recording, *FAST).report["operators_checked"] > 100
    (case,) = mpsrun("bench", random_whisper, *recording, "-d", "cpu", "--rounds", 2).report["bench"]["cases"]
    assert case["tokens_per_second"] > 0


@pytest.mark.skipif(DEVICE != "mps-emulated", reason="needs the emulator's faults")
def test_a_wrong_device_leaves_no_transcript(random_whisper):
    flags = ["-i", noise("a.wav", 3), "-o", "a.srt", *FAST]
    assert "answer" not in generate(random_whisper, *flags, faults="aten::gelu=corrupt", code=1).report
    assert not Path("a.srt").exists()


def test_a_loop_is_broken(random_whisper):
    settings = json.loads(Path("model/generation_config.json").read_text())
    known = ("decoder_start_token_id", "eos_token_id", "suppress_tokens")
    stuck = {key: settings[key] for key in known} | {"sequence_bias": [[[70], 1000.0]]}
    model, flags = with_extras(random_whisper, generation_config=stuck), ["-i", noise("a.wav", 1), *FAST]
    assert generate(model, *flags, "--raw").report["answer"]["token_ids"].count(70) > 50
    guarded = generate(model, *flags)
    assert guarded.report["answer"]["token_ids"].count(70) == 1
    assert guarded.kinds == {"repeats_broken"}


@pytest.mark.parametrize(
    ("text", "voice"),
    [(ENGLISH[:120], "en"), (GERMAN[:90], "de"), (ENGLISH * 9, "en"), (GERMAN * 10, "de")],
    ids=["short English", "short German", "long English", "long German"],
)
def test_whisper_tiny(whisper, text, voice):
    wanted = own_transcript(TINY, spoken(text, "speech.wav", voice))
    assert (soundfile.info("speech.wav").duration > 120) == (len(text) > 200)
    for engine in ENGINES:
        result = generate(whisper, "-i", "speech.wav", "--engine", engine)
        assert transcript_in(result.report) == wanted
        assert (result.report["answer"]["language"], result.status) == (voice, "match")


def test_it_translates(whisper):
    wanted = own_transcript(TINY, spoken(GERMAN, "speech.wav", "de"), task="translate")
    assert transcript_in(generate(whisper, "-i", "speech.wav", "--translate", *FAST).report) == wanted


def test_silence_and_hiss_give_no_text_and_decide_no_language(whisper):
    speech, rate = soundfile.read(spoken(GERMAN[:90], "speech.wav", "de"))
    hiss = np.random.default_rng(0).normal(0, 0.003, 30 * rate)
    soundfile.write("late.wav", np.concatenate([np.zeros(30 * rate), hiss, speech]), rate)
    result = generate(whisper, "-i", "late.wav", *FAST)
    answer = result.report["answer"]
    assert (answer["cues"][0]["start"], answer["language"]) == (pytest.approx(60, abs=1), "de")
    assert "0:00 to 0:59" in result.findings("silence_skipped")[0]["message"]

    soundfile.write("silent.wav", np.zeros(3 * rate), rate)
    assert own_transcript(TINY, "silent.wav")["text"]
    assert generate(whisper, "-i", "silent.wav", *FAST).report["answer"] == {"text": "", "token_ids": [], "cues": []}


@pytest.mark.parametrize("seconds", [29, 29.7, 29.93])
def test_speech_that_starts_at_a_windows_end_is_whole(whisper, seconds):
    speech, rate = soundfile.read(spoken(ENGLISH[:64], "speech.wav"))
    soundfile.write("late.wav", np.concatenate([np.zeros(int(seconds * rate)), speech]), rate)
    assert generate(whisper, "-i", "late.wav", "--once", *FAST).report["answer"]["text"] == ENGLISH[:64]


def test_a_window_that_runs_out_of_tokens_says_so(whisper):
    result = generate(whisper, "-i", spoken(ENGLISH[:64], "speech.wav"), "--max-new-tokens", 4, "--once", *FAST)
    assert (result.report["generation"]["finish_reason"], result.kinds) == ("length", {"text_cut"})


def test_a_folder_of_recordings(whisper):
    Path("talks").mkdir()
    ffmpeg("-i", spoken(ENGLISH[:120], "speech.wav"), "talks/a.m4a")
    ffmpeg("-i", "talks/a.m4a", "-c:a", "pcm_f32le", "decoded.wav")
    Path("talks/b.m4a").write_bytes(Path("talks/a.m4a").read_bytes()[:9000])
    soundfile.write("talks/c.wav", np.zeros(0), 16000)
    wanted = own_transcript(TINY, "decoded.wav")["text"] + "\n"
    flags = ["talks", "--output-dir", "out", *FAST]
    lines = batch(whisper, *flags, code=2).report["results"]
    assert [line.get("exit_code") for line in lines] == [None, 2, 2]
    assert Path(lines[0]["file"]).read_text() == wanted

    Path(lines[0]["file"]).write_text("Corrected.")
    assert "--overwrite" in batch(whisper, *flags, code=9).complaint
    assert Path(lines[0]["file"]).read_text() == "Corrected."
    assert invoke(whisper, "-i", "talks/a.m4a", "-d", DEVICE, "-o", "-", *FAST).stdout == wanted


def test_compare_counts_the_words_that_differ(whisper):
    flags = [whisper, whisper, "-i", spoken(ENGLISH[:64], "speech.wav"), "-d", DEVICE, *FAST]
    assert mpsrun("compare", *flags, "--max-wer", 0).report["compare"]["word_errors"] == {"errors": 0, "words": 11}
    assert "--max-wer" in mpsrun("compare", *flags, "--max-error", 1, code=2).complaint

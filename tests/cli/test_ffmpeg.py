"""What a Mac records is read through ffmpeg, which gets that file and nothing else."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from batching import batch
from building import scripted
from harness import run
from speaking import ffmpeg

VIDEO = ["-f", "lavfi", "-i", "color=size=16x16:duration=2"]


@pytest.fixture
def model(save):
    time = np.arange(44100) / 44100
    soundfile.write("tone.wav", np.stack([np.sin(2000 * time), np.sin(900 * time)], 1) / 3, 44100)
    return save(scripted(torch.nn.Identity()))


def heard(model, name, *flags):
    run(model, "-i", name, "-o", "heard.npy", "--once", *flags)
    return np.load("heard.npy")


@pytest.mark.parametrize("name", ["a.m4a", "a.mov", "a.mp4", "a.aac", "a.mkv"])
def test_it_gives_the_samples_that_ffmpeg_decodes(model, name):
    ffmpeg(*(VIDEO if name[2:] in ("mov", "mp4", "mkv") else []), "-i", "tone.wav", "-c:a", "aac", name)
    wanted = np.frombuffer(ffmpeg("-i", name, "-vn", "-ar", 16000, "-f", "f32le", "-"), np.float32).reshape(-1, 2)
    found = heard(model, name, "--sample-rate", 16000, "--channels", 1)
    np.testing.assert_allclose(found[0], wanted.mean(1), atol=1e-6)


def test_a_sound_that_starts_late_keeps_its_time(model):
    ffmpeg(*VIDEO, "-itsoffset", 0.5, "-i", "tone.wav", "-c:a", "pcm_s16le", "late.mov")
    assert (np.abs(heard(model, "late.mov")[0]) > 0.01).argmax() / 44100 == pytest.approx(0.5, abs=0.002)


@pytest.mark.parametrize("name", ["-y.m4a", "concat:a|b.m4a", "$(touch x) 'é'.m4a", "no ending"])
def test_a_name_is_only_a_name(model, name):
    ffmpeg("-i", "tone.wav", "a.m4a")
    shutil.copy("a.m4a", name)
    before = set(Path().iterdir())
    np.testing.assert_array_equal(heard(model, f"./{name}"), heard(model, "a.m4a"))
    run(model, "-i", "a.m4a", "--once", env={"FFREPORT": "1"})
    assert set(Path().iterdir()) - before == {Path("heard.npy")}


def test_a_bad_recording_is_an_error_of_its_item(model):
    Path("all").mkdir()
    ffmpeg("-i", "tone.wav", "-movflags", "faststart", "all/whole.m4a")
    ffmpeg("-i", "tone.wav", "index-last.m4a")
    ffmpeg(*VIDEO, "all/mute.mp4")
    whole = Path("all/whole.m4a").read_bytes()
    Path("all/cut.m4a").write_bytes(whole[: len(whole) // 2])
    Path("all/unfinished.m4a").write_bytes(Path("index-last.m4a").read_bytes()[:5000])
    Path("all/empty.m4a").touch()
    Path("all/list.m4a").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nwhole.m4a\n#EXT-X-ENDLIST\n")
    lines = batch(model, "all", "--output-dir", "out", code=2).report["results"]
    errors = {Path(line["id"]).stem: line.get("error", {}).get("message", "") for line in lines}
    assert not errors.pop("whole")
    causes = {
        "cut": "cannot be read",
        "unfinished": "moov atom",
        "empty": "empty",
        "list": "holds text",
        "mute": "no sound",
    }
    assert {name: cause in errors[name] for name, cause in causes.items()} == dict.fromkeys(errors, True)


@pytest.mark.parametrize(
    ("flags", "copies"),
    [("-q:a 0 -write_xing 0 a.mp3", 1), ("-id3v2_version 0 a.mp3", 3), ("-ar 8000 a.mp3", 1), ("a.ogg", 2)],
)
def test_all_of_a_joined_file_or_one_without_a_length_is_read(model, flags, copies):
    ffmpeg("-i", "tone.wav", "-af", "afade=out:d=0.3,apad=pad_dur=2", *flags.split())
    path = Path(flags.split()[-1])
    path.write_bytes(path.read_bytes() * copies)
    assert heard(model, path, "--sample-rate", 8000).shape[1] / 8000 == pytest.approx(3 * copies, abs=0.2)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.opus"])
def test_damage_that_libsndfile_would_play_over_is_an_error(model, name):
    ffmpeg("-stream_loop", 5, "-i", "tone.wav", name)
    whole = Path(name).read_bytes()
    heard(model, name)
    half = len(whole) // 2
    for damaged, cause in [(whole[:half], "cut short"), (whole[:half] + bytes(900) + whole[half + 900 :], "damaged")]:
        Path(name).write_bytes(damaged)
        assert cause in run(model, "-i", name, code=2).error["message"]

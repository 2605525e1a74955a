from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from batching import answers
from building import scripted
from harness import run
from torch import Tensor, nn


class Same(nn.Module):
    def forward(self, x: Tensor):
        return x.clone()


class Duration(nn.Module):
    def forward(self, x: Tensor, sr: int = 16000):
        return torch.tensor([x.size(-1) / sr])


class DurationOfList(nn.Module):
    def forward(self, parts: list[Tensor], sample_rate: Tensor):
        return (parts[0].size(-1) + parts[1].size(-1)) / sample_rate.reshape(1)


class Faster(nn.Module):
    def forward(self, x: Tensor, rate: int):
        return x[:, ::rate].clone()


def tone(hertz, rate, seconds=0.25):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def given(model, recording, *flags):
    result = run(model, "-i", recording, "-o", "out.npy", "--once", *flags, device="cpu")
    return np.load("out.npy"), result


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [("WAV", "PCM_16"), ("WAV", "PCM_U8"), ("WAVEX", "PCM_24"), ("WAV", "FLOAT"), ("FLAC", "PCM_16")],
)
def test_a_recording_is_given_as_it_is(save, kind, subtype):
    soundfile.write("sound", np.stack([tone(440, 44100), tone(880, 44100)], 1), 44100, subtype, format=kind)
    samples, result = given(save(scripted(Same())), "sound")
    np.testing.assert_array_equal(samples, soundfile.read("sound", dtype="float32")[0].T)
    assert (result.inputs["x"]["sample_rate"], result.inputs["x"]["detail"]) == (44100, "2 channels at 44100 Hz")


@pytest.mark.parametrize("kind", ["MP3", "OGG", "AIFF", "CAF", "AU"])
def test_other_formats_are_known_by_their_first_bytes(save, kind):
    soundfile.write("sound", tone(440, 16000), 16000, format=kind)
    assert not Path("sound").read_bytes().startswith(b"ID3")
    samples, _ = given(save(scripted(Same())), "sound")
    np.testing.assert_allclose(samples[0], soundfile.read("sound", dtype="float32")[0], atol=1e-4)


def test_channels_and_rate_are_converted_on_request(save):
    # The high tone is above what 16 kHz holds, and must vanish instead of folding down.
    soundfile.write("a.wav", np.stack([tone(440, 44100), tone(15000, 44100)], 1), 44100, "FLOAT")
    samples, result = given(save(scripted(Same())), "a.wav", "--channels", 1, "--sample-rate", 16000)
    assert samples.shape == (1, 4000)
    np.testing.assert_allclose(samples[0, 200:-200], tone(440, 16000)[200:-200] / 2, atol=1e-4)
    assert "mixed to 1 channel, resampled to 16000 Hz" in result.inputs["x"]["detail"]


@pytest.mark.parametrize(("flags", "rate"), [([], 16000), (["-i", "sr=8000"], 8000), (["-i", "sr=44100"], 44100)])
def test_a_recording_is_resampled_to_the_rate_that_the_model_is_told(save, flags, rate):
    soundfile.write("a.wav", tone(440, 44100), 44100)
    seconds, result = given(save(scripted(Duration())), "a.wav", *flags)
    assert (seconds.tolist(), result.inputs["x"]["sample_rate"]) == ([0.25], rate)
    assert ("sample_rate_differs" in result.kinds) == (rate != 44100)


def test_each_item_and_each_part_of_a_list_is_resampled(save):
    for rate in [8000, 48000]:
        soundfile.write(f"{rate}.wav", tone(440, rate), rate)
    assert answers(save(scripted(Duration())), "8000.wav", "48000.wav", "-i", "sr=24000") == [[0.25], [0.25]]
    seconds, _ = given(save(scripted(DurationOfList())), '["8000.wav", "48000.wav"]', "-i", "sample_rate=scalar:16000")
    assert seconds.tolist() == [0.5]


def test_two_rates_that_were_asked_for_must_agree(save):
    soundfile.write("a.wav", tone(440, 44100), 44100)
    model = save(scripted(Duration()))
    assert "-i sr=8000" in run(model, "-i", "a.wav", "--sample-rate", 8000, code=2).complaint
    assert given(model, "a.wav", "--sample-rate", 8000, "-i", "sr=8000")[0].tolist() == [0.25]


def test_a_small_rate_is_no_sample_rate(save):
    soundfile.write("a.wav", tone(440, 8000), 8000)
    assert given(save(scripted(Faster())), "a.wav", "-i", "rate=2")[0].shape == (1, 1000)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_cut_recording_is_refused(save, name):
    soundfile.write(name, tone(440, 16000, 2), 16000)
    data = Path(name).read_bytes()
    assert "cannot be read" in run(save(scripted(Same())), "-i", save(data[: len(data) // 2]), code=2).complaint


def test_audio_goes_in_and_comes_out(save):
    model = save(scripted(Same()))
    soundfile.write("a.wav", tone(440, 8000), 8000, "FLOAT")
    run(model, "-i", "a.wav", "-o", "out.wav")
    samples, rate = soundfile.read("out.wav")
    assert (rate, samples.tolist()) == (8000, soundfile.read("a.wav")[0].tolist())
    assert run(model, "-i", "a.wav", "--expect", "out.wav").status == "match"
    run(model, "-i", "1x2000", "--expect", "out.wav", code=1)
    assert "--output-rate" in run(model, "-i", "1x100", "-o", "out.wav", code=2).complaint
    run(model, "-i", "2x100", "-o", "out.wav", "--output-rate", 22050)
    assert (soundfile.info("out.wav").samplerate, soundfile.info("out.wav").channels) == (22050, 2)

"""What transformers' feature extractors make of a recording, in operators that export."""

from typing import Any

import torch
from subject import RefusalError, require
from torch import Tensor, nn
from tracing import with_length

DECADES_KEPT = 8
# Kaldi's filter bank, in samples.
FRAME, HOP, PADDED_FRAME = 400, 160, 512
PREEMPHASIS = 0.97


class Standardized(nn.Module):
    def forward(self, samples: Tensor) -> Tensor:
        return (samples - samples.mean(1, keepdim=True)) / (samples.var(1, correction=0, keepdim=True) + 1e-7).sqrt()


def whisper_features(levels: Tensor, loudest: Tensor) -> Tensor:
    return (torch.maximum(levels, loudest - DECADES_KEPT) + 4) / 4


class LogMel(nn.Module):
    """What is far below the `loudest` level of a recording is raised. So it also gives each frame's own level."""

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.hop = extractor.hop_length
        self.window = nn.Buffer(torch.hann_window(extractor.n_fft))
        self.filters = nn.Buffer(torch.from_numpy(extractor.mel_filters).float().T.contiguous())

    def levels(self, samples: Tensor) -> Tensor:
        spectrum = torch.stft(samples, len(self.window), self.hop, window=self.window, return_complex=True)
        return (self.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()

    def forward(self, samples: Tensor, loudest: Tensor) -> tuple[Tensor, Tensor]:
        levels = self.levels(samples)
        return whisper_features(levels, loudest), levels.amax(1)


class WhisperWindow(nn.Module):
    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.log_mel, self.most_samples = LogMel(extractor), extractor.n_samples

    def forward(self, samples: Tensor) -> Tensor:
        levels = self.log_mel.levels(with_length(samples, self.most_samples, 0))
        return whisper_features(levels, levels.amax((1, 2), keepdim=True))


def kaldi_spectrum_matrix() -> Tensor:
    """Takes a frame to the real and imaginary parts of its spectrum. Each step on the way is linear."""
    frames = torch.eye(FRAME, dtype=torch.float64) - 1 / FRAME
    emphasised = frames - PREEMPHASIS * torch.cat([frames[:, :1], frames[:, :-1]], 1)
    spectrum = torch.fft.rfft(emphasised * torch.hann_window(FRAME, periodic=False, dtype=torch.float64), PADDED_FRAME)
    return torch.cat([spectrum.real, spectrum.imag], 1).float()


class FilterBank(nn.Module):
    """The Audio Spectrogram Transformer's. A frame that the recording does not fill is 0 before it is normalised."""

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        rate = extractor.sampling_rate
        filters = require("transformers.audio_utils").mel_filter_bank(
            PADDED_FRAME // 2 + 1,
            extractor.num_mel_bins,
            20,
            rate // 2,
            rate,
            mel_scale="kaldi",
            triangularize_in_mel_space=True,
        )
        self.most_samples = FRAME + HOP * (extractor.max_length - 1)
        self.spectrum = nn.Buffer(kaldi_spectrum_matrix())
        self.filters = nn.Buffer(torch.from_numpy(filters).float().repeat(2, 1))
        self.frame_ends = nn.Buffer(torch.arange(FRAME, self.most_samples + 1, HOP).unsqueeze(1))
        self.mean: float = extractor.mean if extractor.do_normalize else 0
        self.scale: float = 2 * extractor.std if extractor.do_normalize else 1

    def forward(self, samples: Tensor) -> Tensor:
        torch._check(samples.size(1) >= FRAME)
        frames = with_length(samples, self.most_samples, 0).unfold(1, FRAME, HOP)
        levels = ((frames @ self.spectrum).square() @ self.filters).clamp(min=torch.finfo(torch.float32).eps).log()
        return (levels.masked_fill(self.frame_ends > samples.size(1), 0) - self.mean) / self.scale


def features_of(extractor: Any) -> nn.Module:
    """One that cuts a recording has `most_samples`."""
    name = type(extractor).__name__
    if name == "ASTFeatureExtractor":
        return FilterBank(extractor)
    if name == "WhisperFeatureExtractor":
        return WhisperWindow(extractor)
    if name != "Wav2Vec2FeatureExtractor":
        raise RefusalError(f"it takes features from {name}, which is not supported")
    return Standardized() if extractor.do_normalize else nn.Identity()

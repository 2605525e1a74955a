"""transformers' own `generate`, for models with an encoder."""

from typing import Any

import torch
from binary import Mpsrun
from generation_oracle import TEXTS, Continuation, GenerationOracle
from photo_oracle import compared_pixels
from speech_oracle import FULL_SCALE, made_up_speech, write_recording
from subject import RefusalError, Subject
from torch import Tensor


class TextToTextOracle(GenerationOracle):
    def prompts(self, subject: Subject, _mpsrun: Mpsrun) -> list[tuple[list[object], list[int]]]:
        for text in TEXTS:
            ids = self.tokenizer(text)["input_ids"]
            if 0 < len(ids) <= subject.task["most_source_tokens"] and max(ids) < subject.task["vocabulary"]:
                return [(["--text", text], ids)]
        raise RefusalError("its tokenizer gives no ids that the model takes")


class PhotoToTextOracle(GenerationOracle):
    def __init__(self, model: Any, tokenizer: Any, processor: Any) -> None:
        super().__init__(model, tokenizer)
        self.processor = processor

    def pixels(self, photo: Any) -> Tensor:
        pixels: Tensor = self.processor(photo, return_tensors="pt")["pixel_values"]
        return pixels

    def continuations(self, subject: Subject, mpsrun: Mpsrun) -> list[Continuation]:
        photo = compared_pixels(self, self.pixels, subject, mpsrun)[0]
        return [Continuation(["-i", photo.path], [], *self.generate(photo.pixels.to(self.model.dtype)))]


class WhisperOracle(GenerationOracle):
    # No segment is left unfinished after so few, so the answer starts with all of them.
    new_tokens = 4

    def __init__(self, model: Any, tokenizer: Any, extractor: Any) -> None:
        super().__init__(model, tokenizer)
        self.extractor = extractor

    def continuations(self, subject: Subject, mpsrun: Mpsrun) -> list[Continuation]:
        rate = self.extractor.sampling_rate
        samples = made_up_speech(0.9, rate)
        flags: list[object] = ["--raw", "-i", write_recording(mpsrun.scratch / "speech.wav", samples, rate)]
        features = self.extractor((samples / FULL_SCALE).numpy(), sampling_rate=rate, return_tensors="pt")
        options: dict[str, Any] = {"return_timestamps": True, "force_unique_generate_call": True}
        # In half precision, two languages may tie.
        if self.model.dtype != torch.float32 and (languages := subject.files["speech.json"]["languages"]):
            options["language"] = next(iter(languages))
            flags += ["--language", options["language"]]
        tokens, scores = self.generate(features["input_features"].to(self.model.dtype), **options)
        spoken = [token for token in tokens if token != self.model.generation_config.eos_token_id]
        return [Continuation(flags, [], spoken, scores)]

    def require_answer(self, report: Any, right: Continuation, epsilon: float) -> None:
        self.require_same_tokens(report["answer"]["token_ids"][: len(right.tokens)], right, epsilon)

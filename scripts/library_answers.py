"""For each task: one messy input, what its library answers from a saved model, and whether mpsrun answers the same.

Each function gets the model's folder, and a function that runs mpsrun with some flags and returns its report.
It raises AssertionError for a difference.
"""

import json
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

Run = Callable[..., dict[str, Any]]
Folder = Path | str

TEXT = "Zoë (not Zoe\u0308!) met Ada Lovelace 😀 in São Paulo,\tand İzmir's ﬁnal ferry left 東京 at 12:30."
LONG_TEXT = " ".join([TEXT, "The harbour was out of sight.", TEXT.lower(), "Nobody had expected the weather.", TEXT])
QUESTION = "Where did Zoë meet Ada?"
CLASSES = ["travel", "the weather", "a café"]
OF_TEXT = 1e-4
# Two resizers round some of a photo's 8-bit levels to different sides.
OF_PHOTO, LEVELS_OF_PHOTO = 2e-2, 2


def pipeline(task: str, folder: Folder, **options: Any) -> Any:
    load: Any = transformers.pipeline
    return load(task, model=str(folder), device="cpu", **options)


def written_photo() -> Any:
    """As photo.png: of an odd size, and smooth like a real one."""
    patches = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    photo = Image.fromarray(patches).resize((101, 75), Image.Resampling.BICUBIC)
    photo.save("photo.png")
    return photo


def written_recording() -> Any:
    """As sound.wav."""
    time = np.arange(20_001) / 16_000
    samples = 6000 * np.sin(1500 * time + 900 * time**2) + np.random.default_rng(0).normal(0, 500, len(time))
    with wave.open("sound.wav", "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(samples.astype(np.int16).tobytes())
    return samples.astype(np.int16).astype(np.float32) / 32_768


def require_equal(found: Any, right: Any) -> None:
    if isinstance(right, list):
        for found_part, right_part in zip(found, right, strict=False):
            require_equal(found_part, right_part)
    if found != right:
        raise AssertionError(f"{found} in place of {right}")


def require_classes(report: dict[str, Any], right: list[dict[str, Any]], tolerance: float) -> None:
    found = {entry["label"]: entry["probability"] for entry in report["outputs"][0]["top"]}
    require_equal(sorted(found), sorted(entry["label"] for entry in right))
    np.testing.assert_allclose(
        [found[entry["label"]] for entry in right], [entry["score"] for entry in right], atol=tolerance
    )


def require_vector(run: Run, flags: list[str], right: Any, tolerance: float) -> None:
    run(*flags, "-o", "vector.npy")
    wanted = torch.as_tensor(right).detach().flatten().numpy()
    np.testing.assert_allclose(np.load("vector.npy")[0], wanted, atol=tolerance * np.abs(wanted).max())


def require_picture(run: Run, right: Any, levels: int) -> None:
    run("-i", "photo.png", "-o", "answer.png")
    np.testing.assert_allclose(np.array(Image.open("answer.png"), int), np.array(right, int), atol=levels)


def entities(folder: Folder, run: Run, text: str = LONG_TEXT) -> None:
    tagger = pipeline("token-classification", folder, aggregation_strategy="simple")
    right = tagger(text, stride=min(tagger.tokenizer.model_max_length // 4, 128))
    right = [entity for entity in right if entity["start"] < entity["end"]]
    found = run("--text", text)["answer"]["entities"]
    require_equal(
        [(entity["label"], entity["start"], entity["end"], entity["text"]) for entity in found],
        [
            (entity["entity_group"], entity["start"], entity["end"], text[entity["start"] : entity["end"]])
            for entity in right
        ],
    )
    np.testing.assert_allclose(
        [entity["score"] for entity in found], [entity["score"] for entity in right], atol=OF_TEXT
    )


def question(folder: Folder, run: Run, text: str = LONG_TEXT, asked: str = QUESTION) -> None:
    """transformers 5 has no pipeline for it. Each span of each window is tried."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(folder)
    length = min(tokenizer.model_max_length, 384)
    windows = tokenizer(
        asked,
        text,
        truncation="only_second",
        max_length=length,
        stride=min(length // 2, 128),
        return_overflowing_tokens=True,
    )
    spans = []
    for window in windows.encodings:
        inputs = {"input_ids": window.ids, "token_type_ids": window.type_ids, "attention_mask": window.attention_mask}
        result = model(**{name: torch.tensor([inputs[name]]) for name in tokenizer.model_input_names})
        passage = [i for i, sequence in enumerate(window.sequence_ids) if sequence == 1]
        starts, ends = (
            result[name][0, [0, *passage]].softmax(0)[1:].tolist() for name in ("start_logits", "end_logits")
        )
        words = [window.word_to_chars(window.token_to_word(i), 1) for i in passage]
        places = range(len(passage))
        spans += [(starts[i] * ends[j], words[i][0], words[j][1]) for i in places for j in places[i : i + 15]]
    score, start, end = max(spans)
    found = run("--text", asked, "--text", text)["answer"]
    require_equal((found["start"], found["end"], found["text"]), (start, end, text[start:end]))
    np.testing.assert_allclose(found["score"], score, rtol=10 * OF_TEXT)


def zero_shot(folder: Folder, run: Run, text: str = LONG_TEXT) -> None:
    answer = pipeline("zero-shot-classification", folder)(text, CLASSES)
    right = [{"label": label, "score": score} for label, score in zip(answer["labels"], answer["scores"], strict=True)]
    require_classes(run("--text", text, "--classes", ",".join(CLASSES)), right, OF_TEXT)


def text_classes(folder: Folder, run: Run) -> None:
    require_classes(
        run("--text", TEXT), pipeline("text-classification", folder)(TEXT, top_k=None, truncation=True), OF_TEXT
    )


def rerank(folder: Folder, run: Run) -> None:
    right = pipeline("text-classification", folder)({"text": QUESTION, "text_pair": TEXT}, truncation=True)
    np.testing.assert_allclose(run("--text", QUESTION, "--text", TEXT)["answer"]["score"], right["score"], atol=OF_TEXT)


def sentence(folder: Folder, run: Run) -> None:
    from sentence_transformers import SentenceTransformer

    right = SentenceTransformer(str(folder), device="cpu").encode(LONG_TEXT, prompt_name="query")
    require_vector(run, ["--text", LONG_TEXT, "--prompt", "query"], right, OF_TEXT)


def photo_classes(folder: Folder, run: Run) -> None:
    right = pipeline("image-classification", folder)(written_photo())
    require_classes(run("-i", "photo.png"), right, OF_PHOTO)


def segments(folder: Folder, run: Run) -> None:
    right = {
        entry["label"]: np.mean(entry["mask"]) / 255
        for entry in pipeline("image-segmentation", folder)(written_photo())
    }
    found = {entry["label"]: entry["share"] for entry in run("-i", "photo.png")["answer"]["segments"]}
    labels = [*found, *right]
    np.testing.assert_allclose(
        [found.get(label, 0) for label in labels], [right.get(label, 0) for label in labels], atol=OF_PHOTO
    )


def features(folder: Folder, run: Run) -> None:
    right = pipeline("image-feature-extraction", folder)(written_photo(), pool=True)
    require_vector(run, ["-i", "photo.png"], right, OF_PHOTO)


def of_timm(folder: Folder, run: Run) -> None:
    import timm.data

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    steps: Any = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    require_vector(run, ["-i", "photo.png"], model(steps(written_photo()).unsqueeze(0)), OF_PHOTO)


def towers(folder: Folder, run: Run) -> None:
    classifier = pipeline("zero-shot-image-classification", folder)
    right = classifier(written_photo(), candidate_labels=CLASSES)
    require_classes(run("-i", "photo.png", "--classes", ",".join(CLASSES)), right, OF_PHOTO)
    padding = "max_length" if json.loads(Path(folder, "config.json").read_text())["model_type"] == "siglip" else False
    tokens = classifier.tokenizer(QUESTION, padding=padding, return_tensors="pt")
    require_vector(run, ["--text", QUESTION], classifier.model.get_text_features(**tokens).pooler_output, OF_TEXT)


def depth(folder: Folder, run: Run) -> None:
    require_picture(run, pipeline("depth-estimation", folder)(written_photo())["depth"], LEVELS_OF_PHOTO)


def picture(folder: Folder, run: Run) -> None:
    photo, model = written_photo(), transformers.AutoModelForImageToImage.from_pretrained(folder)
    output = model(**transformers.AutoImageProcessor.from_pretrained(folder)(photo, return_tensors="pt")).reconstruction
    levels = output[0, :, : photo.height * model.config.upscale, : photo.width * model.config.upscale].clamp(0, 1) * 255
    require_picture(run, levels.round().permute(1, 2, 0).detach().numpy(), 1)


def sound(folder: Folder, run: Run) -> None:
    right = pipeline("audio-classification", folder)(written_recording())
    require_classes(run("-i", "sound.wav"), right, OF_TEXT)


def speech(folder: Folder, run: Run) -> None:
    right = pipeline("automatic-speech-recognition", folder)(written_recording())
    require_equal(run("-i", "sound.wav")["answer"]["text"], right["text"])


CHECKS: dict[str, Callable[[Folder, Run], None]] = {
    "entities": entities,
    "question": question,
    "zero-shot": zero_shot,
    "text": text_classes,
    "rerank": rerank,
    "sentence": sentence,
    "photo": photo_classes,
    "segments": segments,
    "features": features,
    "timm": of_timm,
    "towers": towers,
    "depth": depth,
    "picture": picture,
    "sound": sound,
    "speech": speech,
}

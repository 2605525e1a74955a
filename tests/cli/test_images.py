"""Images, against Pillow and torchvision."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torchscript
from building import scripted, traced
from harness import run
from PIL import Image, ImageOps, PngImagePlugin
from torch import Tensor, nn
from torchvision import transforms
from torchvision.transforms._presets import ImageClassification

LEVEL = 1 / 255


def picture(height=30, width=40):
    coarse = np.random.default_rng(0).integers(0, 256, (height // 3, width // 3, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height))


def same(x):
    return x.clone()


def first(images: list[Tensor]):
    return images[0]


class Classifier(nn.Module):
    """Returns what it was given too."""

    def __init__(self, channels=3):
        super().__init__()
        self.convolution, self.head = nn.Conv2d(channels, 4, 3), nn.Linear(4, 3)

    def forward(self, x):
        return x.clone(), self.head(self.convolution(x).mean((2, 3)))


def given(model, image, *flags):
    result = run(model, "-i", image, "-o", "out.npz", "--once", *flags, device="cpu")
    return torch.from_numpy(next(iter(np.load("out.npz").values()))), result


def pillows(path, mode="RGB"):
    return transforms.functional.to_tensor(ImageOps.exif_transpose(Image.open(path)).convert(mode))[None]


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("L", "JPEG", {}),
        ("CMYK", "JPEG", {}),
        ("RGB", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("LA", "PNG", {}),
        ("P", "PNG", {"transparency": 0}),
        ("1", "PNG", {}),
    ],
)
def test_each_kind_of_image_is_read_as_pillow_reads_it(save, mode, kind, options):
    picture().convert(mode).save("misnamed.npy", kind, **options)
    torch.testing.assert_close(
        given(save(scripted(same)), "misnamed.npy")[0], pillows("misnamed.npy"), rtol=0, atol=1.01 * LEVEL
    )


@pytest.mark.parametrize(("orientation", "name"), [*((n, "a.jpg") for n in range(2, 9)), (6, "a.png")])
def test_exif_turns_the_image_upright(save, orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture().save(name, exif=exif)
    torch.testing.assert_close(given(save(scripted(same)), name)[0], pillows(name), rtol=0, atol=1.01 * LEVEL)


def test_16_bits_keep_their_precision(save):
    levels = np.array([[0, 1, 258], [30000, 65534, 65535]], dtype=np.uint16)
    Image.fromarray(levels).save("deep.png")
    np.testing.assert_allclose(
        given(save(scripted(same)), "deep.png", "--color", "gray")[0][0, 0], levels / 65535, atol=1e-6
    )


@pytest.mark.parametrize("size", [(375, 500), (1001, 333), (90, 120)])
def test_the_imagenet_preset_is_torchvisions(save, size):
    picture(*size).save("a.png")
    tensor, result = given(save(scripted(same)), "a.png", "--preprocess", "imagenet")
    preset, image = ImageClassification(crop_size=224), Image.open("a.png")
    # Pillow and torch round differently, by up to a level in each of the two passes.
    torch.testing.assert_close(tensor, preset(image)[None], rtol=0, atol=2.01 * LEVEL / 0.224)
    # With the passes in one order they hardly differ. torch scales the width first, and Pillow 13 not always.
    width, height = (256 * side // min(image.size) for side in image.size)
    for step in [(width, image.height), (width, height)]:
        image = image.resize(step, Image.Resampling.BILINEAR)
    assert (tensor[0] - preset(image)).abs().mean() < 0.1 * LEVEL / 0.224
    assert "--resize 256 --interpolation bilinear --crop 224" in result.inputs["x"]["detail"]


def test_flags_set_colour_layout_and_range(save):
    picture().save("a.png")
    flags = ["--color", "bgr", "--layout", "hwc", "--pixel-max", 255, "--mean", "1,2,3", "--std", 2, "--crop", "10x20"]
    wanted = (np.asarray(picture())[10:20, 10:30, ::-1] - [1, 2, 3]) / 2
    np.testing.assert_allclose(given(save(scripted(same)), "a.png", *flags)[0], wanted)
    assert "--resize takes N|HxW" in run("any.pt", "--resize", "big", code=2).complaint


def test_the_model_decides_what_no_flag_says(save):
    picture(300, 400).save("a.png")
    tensor, result = given(save(traced(Classifier(), torch.ones(1, 3, 224, 224))), "a.png")
    assert tensor.equal(given(save(scripted(same)), "a.png", "--preprocess", "imagenet")[0])
    assert "preprocessing_assumed" in result.kinds

    tensor, result = given(save(traced(Classifier(1), torch.ones(1, 1, 28, 28))), "a.png")
    wanted = transforms.functional.to_tensor(Image.open("a.png").convert("L").resize((28, 28), Image.BILINEAR))
    torch.testing.assert_close(tensor[0], wanted, rtol=0, atol=1.01 * LEVEL)
    assert "preprocessing_assumed" not in result.kinds

    as_bytes = traced(torch.clone, torch.ones(1, 8, 8, 3, dtype=torch.uint8))
    np.testing.assert_array_equal(given(save(as_bytes), "a.png")[0][0], picture(300, 400))
    assert given(save(scripted(first)), "a.png")[0].shape == (3, 300, 400)


def test_a_model_carries_its_preprocessing_and_labels():
    picture().save("a.png")
    model = traced(Classifier(), torch.ones(1, 3, 224, 224))
    extras = {
        "preprocess.json": json.dumps({"resize": [12, 16], "mean": 0.5, "std": [0.5] * 3}),
        "labels.txt": "a\nb\nc",
    }
    torchscript.save(model, "model.pt", _extra_files=extras)
    tensor, result = given("model.pt", "a.png")
    assert (tensor.shape, "preprocessing_assumed" in result.kinds) == ((1, 3, 12, 16), False)
    assert result.outputs["output.1"]["top"][0]["label"] == "abc"[model(tensor)[1].argmax()]
    assert given("model.pt", "a.png", "--resize", "6x6")[0].shape == (1, 3, 6, 6)
    torchscript.save(model, "model.pt", _extra_files={"preprocess.json": '{"resze": 8}'})
    assert "Did you mean 'resize'?" in run("model.pt", "-i", "a.png", code=3).complaint


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_cut_image_is_refused(save, name):
    picture(90, 120).save(name)
    data = Path(name).read_bytes()
    assert "cannot be read" in run(save(scripted(same)), "-i", save(data[: len(data) * 3 // 4]), code=2).complaint


def test_an_image_goes_in_and_comes_out(save):
    picture().save("a.png")
    invert = save(traced(lambda x: 1 - x, torch.ones(1, 3, 4, 4)))
    assert "output_clipped" not in run(invert, "-i", "a.png", "-o", "out.png").kinds
    np.testing.assert_array_equal(Image.open("out.png"), ImageOps.invert(picture()))
    assert run(invert, "-i", "a.png", "--expect", "out.png").status == "match"
    run(invert, "-i", "a.png", "--expect", "a.png", code=1)
    assert "output_clipped" in run(invert, "-i", "1x3x4x4", "-o", "out.png").kinds
    assert "not one image" in run(invert, "-i", "2x3x4x4", "-o", "out.png", code=2).complaint


def test_an_output_image_has_the_white_that_the_model_carries():
    picture().save("a.png")
    invert = traced(lambda x: 255 - x, torch.ones(1, 3, 4, 4))
    torchscript.save(invert, "model.pt", _extra_files={"preprocess.json": '{"pixel-max": 255}'})
    run("model.pt", "-i", "a.png", "-o", "out.png")
    np.testing.assert_array_equal(Image.open("out.png"), ImageOps.invert(picture()))


def with_text_chunk(key, text):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt(key, text, zip=True)
    return {"pnginfo": chunks}


def exif_with(tag, value):
    exif = Image.Exif()
    exif[tag] = value
    return exif.tobytes()


XMP = '<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
XMP_ELEMENT = b"<x:xmpmeta><tiff:Orientation>7</tiff:Orientation></x:xmpmeta>"


@pytest.mark.parametrize(
    ("name", "options", "is_turned"),
    [
        ("a.jpg", {"xmp": XMP.encode()}, True),
        ("a.jpg", {"xmp": XMP_ELEMENT, "exif": exif_with(0x010F, "maker")}, True),
        ("a.jpg", {"xmp": XMP.encode(), "exif": exif_with(0x0112, 1)}, False),
        ("a.webp", {"xmp": XMP_ELEMENT, "lossless": True}, True),
        ("a.tiff", {"tiffinfo": {700: XMP.encode()}}, True),
        ("a.tiff", {"tiffinfo": {700: XMP.encode(), 274: 1}}, False),
        ("a.png", with_text_chunk("XML:com.adobe.xmp", XMP), True),
        ("a.png", with_text_chunk("Raw profile type exif", f"\nexif\n32\n{exif_with(0x0112, 8).hex()}\n"), True),
    ],
)
def test_an_orientation_outside_exif_counts_as_in_pillow(save, name, options, is_turned):
    picture().save(name, **options)
    found = given(save(scripted(same)), name)[0]
    assert found.shape[2:] == ((40, 30) if is_turned else (30, 40))
    torch.testing.assert_close(found, pillows(name), atol=LEVEL, rtol=0)


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("a.png", "<html>Not Found</html>", "an image"),
        ("a.JPG", "404", "an image"),
        ("a.jpg", '{"error": "denied"}', "an image"),
        ("a.wav", "Forbidden", "a recording"),
        ("a.npy", "Forbidden", "a file of tensors"),
    ],
)
def test_text_under_the_name_of_another_format_is_named(save, name, text, kind):
    Path(name).write_text(text)
    assert f"named like {kind}, but holds text: '{text}'" in run(save(scripted(same)), "-i", name, code=2).complaint


def test_a_tiff_in_cielab_is_refused(save):
    picture().convert("LAB").save("lab.tiff")
    assert "CIELAB" in run(save(scripted(same)), "-i", "lab.tiff", code=2).complaint

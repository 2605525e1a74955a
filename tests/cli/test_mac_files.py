"""HEIC, WebP, TIFF, CAF and M4A."""

from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import soundfile
from building import scripted
from harness import run
from PIL import Image, ImageOps

pillow_heif.register_heif_opener()


def same(x):
    return x * 1


def photo(mode):
    coarse = np.random.default_rng(0).integers(30, 256, (3, 4, 4), np.uint8)
    return Image.fromarray(coarse).resize((96, 64), Image.Resampling.BICUBIC).convert(mode)


def pixels_of(save, name, *flags):
    run(save(scripted(same)), "-i", name, "--layout", "hwc", "--pixel-max", 255, "-o", "out.npy", *flags, device="cpu")
    return np.load("out.npy")


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize("name", ["a.heic", "a.webp", "a.tiff"])
def test_photos_are_upright_and_have_pillows_pixels(save, name, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    photo("RGB").save(name, exif=exif.tobytes())
    wanted = np.array(ImageOps.exif_transpose(Image.open(name)))
    assert wanted.shape == ((96, 64, 3) if orientation > 4 else (64, 96, 3))
    # Versions of libheif spread a colour sample over its pixels in different ways.
    assert np.abs(pixels_of(save, name) - wanted).mean() <= (1.5 if name == "a.heic" else 0)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.webp", "RGBA", {"lossless": True}),
        ("a.tiff", "RGBA", {"compression": "tiff_lzw"}),
        ("a.tiff", "L", {"big_tiff": True}),
        ("a.tiff", "P", {}),
        ("a.tiff", "1", {}),
    ],
)
def test_other_kinds_of_pixel(save, name, mode, options):
    photo(mode).save(name, **options)
    np.testing.assert_array_equal(pixels_of(save, name, "--color", "rgba"), Image.open(name).convert("RGBA"))


def test_a_tiff_keeps_its_16_bits_and_refuses_floats(save):
    levels = np.arange(12, dtype=np.uint16).reshape(3, 4) * 5001
    Image.fromarray(levels).save("deep.tiff")
    np.testing.assert_allclose(pixels_of(save, "deep.tiff", "--color", "gray")[..., 0], levels / 257, 1e-6)
    Image.fromarray(levels.astype(np.float32)).save("float.tiff")
    assert "np.save" in run(save(scripted(same)), "-i", "float.tiff", code=2).complaint


@pytest.mark.parametrize("name", ["a.heic", "a.webp", "a.tiff"])
def test_a_photo_that_is_too_large_or_cut_short_is_refused(save, name):
    model = save(scripted(same))
    photo("RGB").save(name)
    assert "image-pixels" in run(model, "-i", name, "--limit", "image-pixels=100", code=2).complaint
    Path(name).write_bytes(Path(name).read_bytes()[:-150])
    assert name in run(model, "-i", name, code=2).complaint


@pytest.mark.parametrize("codec", ["PCM_16", "ALAC_16"])
def test_caf_is_read(save, codec):
    soundfile.write("a.caf", np.linspace(-0.5, 0.5, 100), 8000, codec)
    run(save(scripted(same)), "-i", "a.caf", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy")[0], soundfile.read("a.caf")[0], atol=1e-7)


@pytest.mark.parametrize("start", [b"\0\0\0 ftypM4A ", b"\0\0\0 ftypmp42", b"caff\0\1\0\0desc" + bytes(16) + b"aac "])
def test_without_ffmpeg_what_needs_it_names_the_commands_that_help(save, start):
    complaint = run(save(scripted(same)), "-i", save(start + bytes(40)), env={"PATH": "."}, code=2).complaint
    assert "brew install ffmpeg" in complaint
    assert "afconvert" in complaint

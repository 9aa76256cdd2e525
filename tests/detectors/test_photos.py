"""A photo is read right, or refused with its cause."""

import struct
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from roideploy import read_photo
from roideploy._photos import as_pixels
from support.detectors import WIDE

RGB = np.ascontiguousarray(WIDE[:240:5, 100:420:5])
RGB[0, 0] = 255
GREY = np.asarray(Image.fromarray(RGB).convert("L"))
AS_RGB = np.dstack([GREY] * 3)
ALPHA = np.linspace(0, 255, GREY.size).astype(np.uint8).reshape(GREY.shape)
OVER_WHITE = RGB * (ALPHA[..., None] / 255) + (255 - ALPHA[..., None])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warnings.simplefilter("error", UserWarning)


def assert_reads(path, expected, **options):
    for found in (read_photo(path, **options), as_pixels(Path(path), options.get("channels", 3))):
        assert (found.dtype, found.shape) == (np.uint8, expected.shape)
        assert_allclose(found, expected.astype(float), atol=1.01)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp"])
@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA", "CMYK", "1"])
def test_every_orientation(name, mode):
    stored = Image.fromarray(RGB).convert(mode if name == "a.tif" else "RGB")
    for orientation in range(1, 9):
        exif = stored.getexif()
        exif[274] = orientation
        stored.save(name, exif=exif, lossless=True)
        expected = np.asarray(ImageOps.exif_transpose(stored).convert("RGB"))
        assert_reads(name, expected)
        assert_array_equal(as_pixels(stored, 3), expected)
        with Image.open(name) as opened:
            assert_array_equal(as_pixels(opened, 3), expected)


PLANES = {"planarconfig": "separate", "photometric": "rgb"}
TIFFS = {
    "planes": (RGB.transpose(2, 0, 1), PLANES, RGB),
    "deep planes": (RGB.transpose(2, 0, 1) * np.uint16(257), PLANES | {"compression": "lzw"}, RGB),
    "tiles": (RGB, {"tile": (16, 16), "compression": "zstd"}, RGB),
    "big-endian": (RGB * np.uint16(257), {"byteorder": ">", "bigtiff": True}, RGB),
    "float colours": (RGB / 255, {"photometric": "rgb"}, RGB),
    "half floats": ((GREY / 255).astype(np.float16), {}, AS_RGB),
    "floats to 255": (GREY.astype(np.float32), {}, AS_RGB),
    "floats over 1": (GREY / np.float32(200), {}, (AS_RGB / 200).clip(0, 1) * 255),
    "packed 12 bits": (GREY * np.uint16(16) + GREY // 16, {"bitspersample": 12}, AS_RGB),
    "4 bits": (GREY >> 4, {"bitspersample": 4}, (AS_RGB >> 4) * 17),
    "white is 0": (~(GREY * np.uint16(257)), {"photometric": "miniswhite"}, AS_RGB),
    "32 bits": (GREY * np.uint32(0x01010101), {}, AS_RGB),
    "dark 16 bits": (GREY // 32 * np.uint16(257), {}, AS_RGB // 32),
    "alpha": (np.dstack([RGB, ALPHA]), {"extrasamples": ["unassalpha"]}, OVER_WHITE),
    "premultiplied": (
        np.dstack([(RGB * (ALPHA[..., None] / 255)).round(), ALPHA]).astype(np.uint8),
        {"extrasamples": ["assocalpha"]},
        OVER_WHITE,
    ),
    "little ink": (
        np.dstack([~RGB // 8, 0 * GREY]) * np.uint16(256),
        {"photometric": "separated"},
        ~(~RGB // 8),
    ),
    "infrared": (np.dstack([RGB, ALPHA]), {"extrasamples": ["unspecified"]}, RGB),
    "three bands": (RGB, {"photometric": "minisblack", "planarconfig": "contig"}, RGB),
}


@pytest.mark.parametrize("name", TIFFS)
def test_a_layout_of_tiff(name):
    samples, options, expected = TIFFS[name]
    tifffile.imwrite("a.tif", samples, **options)
    assert_reads("a.tif", expected)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("RGB", "jpeg"), ("YCbCr", "jpeg"), ("YCbCr", "tiff_lzw"), ("CMYK", "jpeg")],
)
def test_tiffs_that_lose_a_little(mode, compression):
    options = {"quality": 100} if compression == "jpeg" else {}
    Image.fromarray(RGB).convert(mode).save("a.tif", compression=compression, **options)
    assert np.abs(read_photo("a.tif") - RGB.astype(int)).mean() < 4


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colours"])
def test_fewer_bits_in_16(pixels, bits, name):
    imagecodecs.imwrite(name, (pixels / 255 * (2**bits - 1)).round().astype(np.uint16))
    with pytest.warns(UserWarning, match=f"{name} has no sample above .* {bits}-bit data"):
        assert_reads(name, RGB if pixels is RGB else AS_RGB)


def test_fewer_bits_in_other_formats_and_beside_alpha():
    deep = (RGB / 255 * 4095).round().astype(np.uint16)
    Path("a.ppm").write_bytes(b"P6 64 48 65535\n" + deep.astype(">u2").tobytes())
    Path("a.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep, codecformat="jp2"))
    for opaque in (4095, 65535):
        imagecodecs.imwrite(f"{opaque}.png", np.dstack([deep, np.full_like(deep[..., 0], opaque)]))
    for name in ("a.ppm", "a.jp2", "4095.png", "65535.png"):
        with pytest.warns(UserWarning, match="12-bit data"):
            assert_reads(name, RGB)


def test_other_numbers_of_channels():
    Image.fromarray(np.dstack([RGB, ALPHA])).save("alpha.png")
    Image.fromarray(RGB).save("rgb.png")
    bands = np.dstack([RGB, RGB[..., :2]])
    tifffile.imwrite("bands.tif", bands, photometric="minisblack", planarconfig="contig")
    assert_reads("alpha.png", np.dstack([RGB, ALPHA]), channels=4)
    assert_reads("rgb.png", GREY[..., None], channels=1)
    assert_reads("bands.tif", bands, channels=5)
    with pytest.raises(ValueError, match="it has 3 channels, and 4 are needed"):
        read_photo("rgb.png", channels=4)
    with pytest.raises(ValueError, match="it has 5 channels, and 3 are needed"):
        read_photo("bands.tif")


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
def test_further_pages_and_frames_are_named(name):
    first = Image.fromarray(GREY)
    first.save(name, save_all=True, append_images=[ImageOps.invert(first)], lossless=True)
    with pytest.warns(UserWarning, match=f"{name} has 2 .* all but the first are left out"):
        assert_reads(name, AS_RGB)


def test_a_damaged_tag_beside_the_orientation():
    tags = struct.pack("<HHI4s", 274, 3, 1, b"\x06") + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4)
    Image.fromarray(np.rot90(RGB)).save("a.png", exif=exif)
    assert_reads("a.png", RGB)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (GREY / np.float32(128) - 1, "samples run from -"),
        (GREY / np.float32(40), "not known which is white"),
        (GREY.astype(np.int16) - 100, "negative samples"),
        (GREY.astype(np.complex64), "not real numbers"),
        (GREY * np.float32(np.nan), "only NaN"),
    ],
)
def test_samples_that_are_no_picture(samples, cause):
    tifffile.imwrite("a.tif", samples)
    with pytest.raises(ValueError, match=f"cannot read a.tif: .*{cause}"):
        read_photo("a.tif")


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg", "a.bmp", "a.webp", "a.gif"])
def test_a_file_that_is_cut_short(name):
    Image.fromarray(RGB).save(name)
    content = Path(name).read_bytes()
    for length in (0, 6, 30, len(content) // 2):
        Path(name).write_bytes(content[:length])
        with pytest.raises(ValueError, match=f"cannot read {name}: ."):
            read_photo(name)
    with pytest.raises(ValueError, match="there is no image"):
        read_photo("other.png")


def test_a_huge_picture_is_refused_before_it_is_decoded():
    tifffile.imwrite("a.tif", shape=(20_000, 20_000), dtype=np.uint8)  # a sparse file
    with pytest.raises(ValueError, match="20000×20000 pixels"):
        read_photo("a.tif")

"""A photo is read as the model's own pipeline reads it, or refused with its cause."""

import struct
import subprocess
import sys
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps
from torchvision.datasets.folder import pil_loader
from torchvision.io import decode_image
from torchvision.transforms.v2 import functional as transforms

import roideploy
import roideploy_export
from roideploy import read_photo
from roideploy._photos import Loading, as_pixels, open_pages
from roideploy_export._commands.sources import source_of
from roideploy_export._torch.request import Request
from support import cli, detectors, photo_files, shapes
from support.detectors import WIDE, assert_same
from support.end_to_end import wrapped
from support.photo_files import BANDS, GREY, RGB, RGBA, deep, write_deep_png


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warnings.simplefilter("error", UserWarning)


def by_decode_image(path):
    if path.suffix not in (".png", ".jpg", ".webp", ".gif"):
        return by_pillow(path)
    return transforms.to_dtype(decode_image(path, "RGB")[:3], torch.float32, scale=True)


def by_pillow(path):
    return transforms.pil_to_tensor(pil_loader(path)) / 255


@pytest.mark.parametrize("load", [by_pillow, by_decode_image])
@pytest.mark.parametrize("exif", [None, "ignore"])
def test_every_kind_of_file_as_torchvision_loads_it(load, exif, tmp_path):
    model = shapes.trained()
    settings = source_of(model, None, Request(exif=exif)).describe().settings
    # Pillow cannot open the first, which is taken as RGB.
    files = [file for file in photo_files.write_all(tmp_path) if file.stem != "three bands"]
    assert_array_equal(read_photo(tmp_path / "three bands.tif"), RGB)
    read = photo_files.assert_same_or_refused(
        files,
        settings,
        lambda path: model.transform([load(path)])[0].tensors,
    )
    assert read >= {
        "RGBA.png",
        "CMYK.jpg",
        "12 bits of colours.png",
        "planes.tif",
        "short EXIF.png",
    }
    assert read.isdisjoint({"12 bits of grey.png", "floats.tif", "five bands as an array.tif"})
    assert ("turn 3.jpg" in read) == (exif == "ignore")


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp"])
def test_every_orientation(name):
    stored = Image.fromarray(RGB)
    for orientation in range(1, 9):
        exif = stored.getexif()
        exif[274] = orientation
        stored.save(name, exif=exif, lossless=True)
        expected = np.asarray(ImageOps.exif_transpose(stored))
        assert_array_equal(read_photo(name), expected)
        assert_array_equal(read_photo(name, samples="float32", exif="apply"), expected)
        assert_array_equal(as_pixels(Path(name).read_bytes(), Loading()), expected)


def test_a_model_that_does_not_say_refuses_a_turned_photo():
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(RGB)).save("phone.png", exif=exif)
    with pytest.raises(ValueError, match=r"cannot read phone\.png: .*--exif apply"):
        as_pixels("phone.png", Loading(exif=None))
    with Image.open("phone.png") as opened:
        for _ in range(2):
            assert_array_equal(as_pixels(opened, Loading()), RGB)
        upright = opened.rotate(-90, expand=True)
    Path("phone.png").unlink()
    for loading in (Loading(), Loading(exif=None)):
        assert_array_equal(as_pixels(upright, loading), RGB)


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (deep(BANDS), {"photometric": "minisblack", "planarconfig": "contig", "tile": (16, 16)}),
        (deep(BANDS).transpose(2, 0, 1), {"photometric": "minisblack", "planarconfig": "separate"}),
        (deep(BANDS).transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}),
        (deep(BANDS), {"byteorder": ">", "compression": "lzw"}),
    ],
    ids=["interleaved", "planes", "ImageJ", "an array"],
)
def test_the_layouts_of_bands(samples, options):
    tifffile.imwrite("a.tif", samples, **options)
    assert_array_equal(read_photo("a.tif", channels=5, samples="uint16"), deep(BANDS), strict=True)
    floats = read_photo("a.tif", channels=5, samples="float32")
    assert_array_equal(floats, deep(BANDS).astype(np.float32), strict=True)


@pytest.mark.parametrize("pixels", [GREY[..., None], RGB, RGBA], ids=["grey", "colours", "alpha"])
def test_a_deep_png_is_not_scaled(pixels):
    write_deep_png(Path("a.png"), deep(pixels, 10))
    found = read_photo("a.png", channels=pixels.shape[2], samples="uint16")
    assert_array_equal(found, deep(pixels, 10), strict=True)


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        (deep(GREY), {}, "deeper than bytes, and the model takes uint8.*--samples"),
        (GREY / np.float32(255), {"channels": 1}, "samples are floats"),
        (GREY, {"channels": 1, "samples": "uint16"}, "samples are uint8"),
        (RGB, {"channels": 4}, "it has 3 channels, and the model takes 4"),
        (GREY.astype(np.complex64), {"channels": 1, "samples": "float32"}, "complex64"),
        (GREY * np.float32(np.nan), {"channels": 1, "samples": "float32"}, "NaN"),
    ],
)
def test_samples_that_the_model_does_not_take(samples, options, cause):
    tifffile.imwrite("a.tif", samples)
    with pytest.raises(ValueError, match=f"cannot read a.tif: .*{cause}"):
        read_photo("a.tif", **options)


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
def test_further_pages_and_frames(name):
    first = Image.fromarray(GREY)
    first.save(name, save_all=True, append_images=[ImageOps.invert(first)], lossless=True)
    with pytest.warns(UserWarning, match=f"{name} has 2 pages, and only the first is read"):
        assert_array_equal(read_photo(name, channels=1)[..., 0], GREY)
    loadings = [Loading(1), Loading(1, "raw")] if name == "a.tif" else [Loading(1)]
    for loading in loadings:
        with open_pages(name, loading) as (count, pages):
            assert count == 2
            assert_array_equal([page[..., 0] for page in pages], [GREY, ~GREY])


def pages_of(name, channels):
    with open_pages(name, Loading(channels, "raw", samples="uint16")) as (count, pages):
        found = list(pages)
    assert count == len(found)
    return found


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "TCYX"}},
        {"imagej": True, "metadata": {"axes": "TCYX"}, "truncate": True},
        {"ome": True, "metadata": {"axes": "ZCYX"}},
        {"photometric": "minisblack"},
    ],
)
def test_a_stack_is_read_whole_or_refused(options):
    pictures = deep(np.stack([BANDS, ~BANDS, BANDS[::-1]]))
    tifffile.imwrite("a.tif", pictures.transpose(0, 3, 1, 2), **options)
    assert_array_equal(pages_of("a.tif", 5), pictures)
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[: pictures.nbytes // 2])
    with pytest.raises(ValueError, match="cut short"):
        pages_of("a.tif", 5)


def test_pages_of_other_sizes_keep_their_order():
    pictures = [deep(GREY), deep(GREY)[::2, ::2], deep(~GREY)]
    with tifffile.TiffWriter("a.tif") as tiff:
        for picture in pictures:
            tiff.write(picture, metadata=None)
    for found, picture in zip(pages_of("a.tif", 1), pictures, strict=True):
        assert_array_equal(found[..., 0], picture)


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (BANDS, {}),
        (RGB.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}),
        (np.stack([RGB] * 3), {"imagej": True, "truncate": True}),
    ],
)
def test_a_stack_whose_pages_are_not_its_pictures(samples, options):
    tifffile.imwrite("a.tif", samples, **options)
    with pytest.raises(ValueError, match="save it"):
        read_photo("a.tif")


def test_deep_colours_that_pillow_would_spoil():
    tifffile.imwrite("a.tif", deep(RGB))
    with Image.open("a.tif") as opened, pytest.raises(ValueError, match="keeps 8 bits"):
        as_pixels(opened, Loading(3, "raw", samples="float32"))
    Path("deep.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep(RGB), codecformat="jp2"))
    with pytest.raises(ValueError, match="more than 8 bits"):
        read_photo("deep.jp2")
    Image.fromarray(RGB).save("bytes.jp2")
    assert_array_equal(read_photo("bytes.jp2"), RGB)


def test_a_preview_is_no_page():
    with tifffile.TiffWriter("a.tif") as tiff:
        tiff.write(RGB)
        tiff.write(RGB[::4, ::4], subfiletype=1)
    assert_array_equal(read_photo("a.tif"), RGB)
    assert_array_equal(read_photo("a.tif", samples="float32"), RGB)


def test_a_damaged_tag_beside_the_orientation():
    tags = struct.pack("<HHI4s", 274, 3, 1, b"\x06") + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + tags + bytes(4)
    Image.fromarray(np.rot90(RGB)).save("a.png", exif=exif)
    assert_array_equal(read_photo("a.png"), RGB)


def test_the_extra_is_named_where_a_file_needs_it():
    tifffile.imwrite("lzw.tif", deep(GREY), compression="lzw")
    write_deep_png(Path("deep.png"), deep(RGB))
    Image.fromarray(RGB).save("bytes.tif", compression="tiff_lzw")
    program = """
import sys
sys.modules["imagecodecs"] = None
import roideploy
roideploy.read_photo("bytes.tif"), roideploy.read_photo("deep.png")
for name, channels in (("lzw.tif", 1), ("deep.png", 3)):
    try:
        roideploy.read_photo(name, channels=channels, samples="uint16")
    except ValueError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.count("'codecs' extra") == 2, printed


@pytest.mark.parametrize(
    ("channels", "mean", "options", "white"),
    [(1, 0.1, {"samples": "uint16"}, 65535), (5, 7400, {}, 1)],
    ids=["16 bits", "five bands"],
)
def test_a_model_of_raw_samples(channels, mean, options, white):
    warnings.simplefilter("default")
    photo = np.dstack([WIDE, WIDE[::-1]])[..., :channels].astype(np.uint16) * 40 + 3000
    statistics = {"image_mean": [mean] * channels, "image_std": [mean / 3] * channels}
    model = detectors.on_one_map(torch.nn.Conv2d(channels, 16, 16, 16), **statistics)
    tensor = torch.tensor(photo.astype(np.float32)).permute(2, 0, 1) / white
    detectors.seed_weights(model, tensor.permute(1, 2, 0).numpy() * 255)
    tifffile.imwrite("scan.tif", photo.squeeze())
    roideploy_export.export(model, tensor, "m.onnx", exporter="torchscript", **options)
    with torch.no_grad():
        expected = {name: rows.numpy() for name, rows in model([tensor])[0].items()}
    assert len(expected["boxes"]) > 3
    for path in ("m.onnx", wrapped(Path("m.onnx"), Path("whole.onnx"))):
        assert_same(roideploy.Detector(path)(photo), expected)
        assert_same(roideploy.Detector(path)("scan.tif"), expected)
    cli.succeeds("verify", "m.onnx", "whole.onnx", "--example", "scan.tif")
    cli.succeeds("engine", "whole.onnx", "-o", "whole.engine")


def test_the_export_notices_another_loader(monkeypatch):
    monkeypatch.setattr(
        "roideploy._photos.pillow._rows", lambda image: np.asarray(image)[..., ::-1]
    )
    with pytest.raises(RuntimeError, match="does not read a PNG with alpha as the model's own"):
        roideploy_export.export(shapes.trained(), None, "m.onnx", exporter="torchscript")


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg", "a.bmp", "a.webp", "a.gif"])
def test_a_file_that_is_cut_short(name):
    warnings.filterwarnings("ignore", module="PIL")
    Image.fromarray(RGB).save(name)
    content = Path(name).read_bytes()
    for length in (0, 6, 30, len(content) // 2):
        Path(name).write_bytes(content[:length])
        with pytest.raises(ValueError, match=f"cannot read {name}: ."):
            read_photo(name)
    with pytest.raises(ValueError, match="there is no image"):
        read_photo("other.png")


@pytest.mark.parametrize("samples", ["uint8", "float32"])
@pytest.mark.parametrize(
    "sizes",
    [
        {256: 12_000, 257: 12_000, 278: 12_000, 273: 8, 279: 1},
        {322: 2**15, 323: 2**15, 324: 8, 325: 1},
    ],
    ids=["strips with no data", "a huge tile"],
)
def test_a_small_file_cannot_claim_gigabytes(sizes, samples):
    warnings.simplefilter("ignore")
    tags = {256: 16, 257: 16, 258: 8, 259: 8, 262: 1, 277: 1} | sizes
    entries = b"".join(
        struct.pack("<HHII", tag, 4, 1, value) for tag, value in sorted(tags.items())
    )
    Path("a.tif").write_bytes(b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4))
    with pytest.raises(ValueError, match=r"would take .* MB, which is more than"):
        read_photo("a.tif", samples=samples, channels=3 if samples == "uint8" else 1)

"""A file's windows are those of the pixels that it gives whole."""

import tracemalloc
import zlib

import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from roideploy._photos import as_pixels, large, open_pages
from roideploy._photos.large import LargePhoto, as_large, open_large_pages
from roideploy._photos.loading import Loading
from roideploy._photos.tiff_windows import TiffWindows
from support import shapes

RGB, _ = shapes.picture(1, 150, 210)
BANDS = np.random.default_rng(0).integers(0, 9000, (150, 210, 5), np.uint16)
PLANES, RAW = BANDS.transpose(2, 0, 1), Loading(5, "raw", samples="uint16")
GREY = {"photometric": "minisblack"}
TILES = {"tile": (32, 48)}

IN_WINDOWS = {
    "tiles": (RGB, TILES, Loading()),
    "LZW": (RGB, TILES | {"compression": "lzw", "predictor": True}, Loading(loader="pillow")),
    "JPEG": (RGB, TILES | {"compression": "jpeg", "subsampling": (1, 1)}, Loading()),
    "one strip": (RGB, {"rowsperstrip": 150}, Loading(loader="opencv")),
    "strips": (RGB, {"rowsperstrip": 7, "compression": "zlib"}, Loading()),
    "planes of colours": (
        RGB.transpose(2, 0, 1),
        {"photometric": "rgb", "rowsperstrip": 9},
        Loading(),
    ),
    "alpha": (np.dstack([RGB, RGB[..., 0]]), TILES, Loading()),
    "two more bands": (
        np.dstack([RGB, RGB[..., :2]]),
        {"photometric": "rgb", "extrasamples": (0, 0)},
        Loading(),
    ),
    "grey and alpha": (RGB[..., :2], GREY | {"extrasamples": (2,)}, Loading()),
    "white is zero": (RGB[..., 0], {"photometric": "miniswhite"}, Loading()),
    "bits": (RGB[..., 0] > 90, {"rowsperstrip": 20}, Loading(loader="pillow")),
    "WebP": (RGB, TILES | {"compression": "webp"}, Loading()),
    "grey as colours": (RGB[..., 0], TILES, Loading()),
    "colours as grey": (RGB, TILES, Loading(1)),
    "three bands": (RGB, GREY | TILES | {"planarconfig": "contig"}, Loading()),
    "bands": (BANDS, GREY | {"planarconfig": "contig", "byteorder": ">", "bigtiff": True}, RAW),
    "planes": (PLANES, GREY | TILES | {"planarconfig": "separate", "compression": "zlib"}, RAW),
    "pages": (PLANES, TILES | {"ome": True, "metadata": {"axes": "CYX"}}, RAW),
    "floats": (BANDS[..., 0] / np.float32(7), TILES, Loading(1, "raw", samples="float32")),
}
WHOLE = {
    "turned": (RGB, {"extratags": [(274, "H", 1, 3, True)]}, Loading()),
    "deep colours": (BANDS[..., :3], TILES, Loading()),
    "rows as pages": (BANDS, GREY, RAW),
}


@pytest.mark.parametrize("kind", IN_WINDOWS | WHOLE)
def test_a_kind_of_tiff(kind, tmp_path):
    (samples, options, loading), path = (IN_WINDOWS | WHOLE)[kind], tmp_path / "a.tif"
    tifffile.imwrite(path, samples, **options)
    whole, photo = as_pixels(path, loading), as_large(path, loading)
    assert isinstance(photo._source, TiffWindows) == (kind in IN_WINDOWS)
    assert photo.shape == whole.shape
    for top, left in ((0, 0), (31, 47), (100, 170), (5, 3)):
        wanted = whole[top : top + 64, left : left + 70]
        assert_allclose(photo.window(top, left, 64, 70), wanted, atol=2 * (kind == "JPEG"))


def test_a_sparse_geotiff_with_overviews(tmp_path):
    layout = {"width": 700, "height": 600, "count": 3, "dtype": "uint8", "nodata": 7}
    options = {"tiled": True, "sparse_ok": True, "compress": "deflate"}
    place = rasterio.Affine.scale(2, -2)
    with rasterio.open(tmp_path / "a.tif", "w", transform=place, **layout, **options) as file:
        file.write(RGB.transpose(2, 0, 1), window=((300, 450), (10, 220)))
        file.build_overviews([2, 4])
    with rasterio.open(tmp_path / "a.tif") as file:
        expected = file.read().transpose(1, 2, 0)
    assert_array_equal(as_large(tmp_path / "a.tif", Loading()).window(0, 0, 600, 700), expected)


@pytest.mark.parametrize("kind", ["a mask", "JPEG by bands", "a slide"])
def test_a_file_of_one_picture_with_or_without_tiles(kind, tmp_path):
    path, layout = tmp_path / "a.tif", {"width": 210, "height": 150, "count": 3, "dtype": "uint8"}
    if kind == "a slide":
        with tifffile.TiffWriter(path) as file:
            for step in (1, 8, 2):
                file.write(RGB[::step, ::step], description="Aperio Image Library", metadata=None)
    else:
        layout |= {"compress": "jpeg", "interleave": "band"} if kind != "a mask" else {}
        with rasterio.open(path, "w", transform=rasterio.Affine.scale(2), **layout) as file:
            file.write(RGB.transpose(2, 0, 1))
            if kind == "a mask":
                file.write_mask(RGB[..., 0] > 50)
    for opened in (open_pages, open_large_pages):
        with opened(path, Loading()) as (count, (page,)):
            pixels = page if opened is open_pages else page.overview()
            assert count == 1
            assert np.abs(pixels.astype(int) - RGB).mean() < (6 if "JPEG" in kind else 1e-9)


def test_a_huge_file_that_has_no_windows_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 999)
    tifffile.imwrite(tmp_path / "a.tif", WHOLE["turned"][0], **WHOLE["turned"][1])
    with pytest.raises(ValueError, match="since its tag turns it"):
        as_large(tmp_path / "a.tif", Loading())


def test_the_floats_that_stand_for_no_data_are_refused():
    with pytest.raises(ValueError, match="no data"):
        as_pixels(np.float32([[1, -3.4e38]]), Loading(1, "raw", samples="float32"))


def test_each_page_is_a_photo(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in (RGB, RGB[::-1, :99]):
            file.write(page, **TILES)
    with open_large_pages(tmp_path / "a.tif", Loading()) as (count, (_, second)):
        assert count == 2
        assert_array_equal(second.window(0, 0, 999, 999), RGB[::-1, :99])
    with pytest.warns(UserWarning, match="2 pages"):
        as_large(tmp_path / "a.tif", Loading())


def test_a_damaged_file_is_named(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", RGB, compression="zlib", **TILES)
    content = path.read_bytes()
    path.write_bytes(content[:-999])
    with pytest.raises(ValueError, match=r"a\.tif: it is cut short"):
        as_large(path, Loading())
    path.write_bytes(content[:-999] + bytes(999))
    with pytest.raises(ValueError, match=r"cannot read .*a\.tif"):
        as_large(path, Loading()).overview()
    with pytest.raises(FileNotFoundError):
        as_large(tmp_path / "none.tif", Loading())


@pytest.mark.parametrize("overview_bytes", [10**6, 10**4, 500])
@pytest.mark.parametrize("scale", [2, 4, 16])
def test_shrunken_windows_are_pillows(overview_bytes, scale, monkeypatch):
    monkeypatch.setattr(large, "_MAX_OVERVIEW_BYTES", overview_bytes)
    photo, pixels = LargePhoto(RGB[:144, :208], Loading()), RGB[:144, :208]
    assert_array_equal(photo.window(3, 5, 50, 60), pixels[3:53, 5:65])
    expected = np.array(Image.fromarray(pixels).reduce(scale))
    assert_allclose(photo.window(1, 2, 40, 999, scale), expected[1:41, 2:], atol=1)


def test_a_tiff_beyond_all_limits_takes_little_memory(tmp_path):
    shape, tiles = (60_000, 60_000, 3), iter([zlib.compress(bytes(3 << 20))] * 59**2)
    tifffile.imwrite(
        tmp_path / "a.tif", tiles, shape=shape, dtype="uint8", tile=(1024, 1024), compression="zlib"
    )
    with pytest.raises(ValueError, match="--tile"):
        as_pixels(tmp_path / "a.tif", Loading())
    tracemalloc.start()
    photo = as_large(tmp_path / "a.tif", Loading())
    for left in range(0, 59_000, 3000):
        assert photo.window(59_000, left, 800, 800).shape == (800, 800, 3)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100e6


def test_a_flat_png_is_taken_for_tiles(tmp_path, monkeypatch):
    monkeypatch.setattr("roideploy._photos.loading._FREE_BYTES", 10**5)
    Image.new("RGB", (900, 900)).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="--tile"):
        as_pixels(tmp_path / "a.png", Loading())
    assert as_large(tmp_path / "a.png", Loading(expects_large=True)).shape == (900, 900, 3)

"""Files of every mode, depth and turn, to read both with a framework's loader and with ours."""

import struct
import warnings
import zlib

import numpy as np
import tifffile
from PIL import Image

from roideploy._detector.inputs import normalisation, prepare
from roideploy._photos import open_pages
from support.detectors import WIDE

RGB = np.ascontiguousarray(WIDE[:240:5, 100:420:5])
GREY = np.asarray(Image.fromarray(RGB).convert("L"))
ALPHA = np.linspace(0, 255, GREY.size).astype(np.uint8).reshape(GREY.shape)
RGBA = np.dstack([RGB, ALPHA])
BANDS = np.dstack([RGB, RGB[::-1, :, :2]])

_MODES = {
    "png": ("1", "L", "LA", "P", "RGB", "RGBA"),
    "jpg": ("L", "RGB", "CMYK"),
    "tif": ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr"),
    "webp": ("RGB", "RGBA"),
    "bmp": ("L", "P", "RGB"),
    "gif": ("P",),
    "ppm": ("L", "RGB"),
}
_PLANES = {"planarconfig": "separate", "photometric": "rgb"}
_AS_BANDS = {"planarconfig": "contig", "photometric": "minisblack"}


def deep(pixels, bits=16):
    return (pixels / 255 * (2**bits - 1)).round().astype(np.uint16)


_TIFFS = {
    "planes": (RGB.transpose(2, 0, 1), _PLANES),
    "deep planes": (deep(RGB).transpose(2, 0, 1), _PLANES),
    "tiles": (RGB, {"tile": (16, 16), "compression": "zlib"}),
    "big-endian": (deep(RGB), {"byteorder": ">"}),
    "big-endian grey": (deep(GREY), {"byteorder": ">"}),
    "deep colours": (deep(RGB, 12), {}),
    "deep grey": (deep(GREY, 12), {}),
    "deep alpha": (deep(RGBA), {}),
    "signed": (GREY.astype(np.int16) - 100, {}),
    "32 bits": (GREY * np.uint32(1000), {}),
    "float colours": ((RGB / 255).astype(np.float32), {"photometric": "rgb"}),
    "floats": (GREY.astype(np.float32), {}),
    "dark floats": (GREY / np.float32(200), {}),
    "white is 0": (~GREY, {"photometric": "miniswhite"}),
    "deep white is 0": (~deep(GREY), {"photometric": "miniswhite"}),
    "premultiplied": (np.minimum(RGBA, ALPHA[..., None]), {"extrasamples": ["assocalpha"]}),
    "infrared": (RGBA, {"extrasamples": ["unspecified"]}),
    "three bands": (RGB, _AS_BANDS),
    "five bands": (BANDS, _AS_BANDS),
    "five deep bands": (deep(BANDS, 14), _AS_BANDS),
    "five bands as an array": (deep(BANDS, 14), {}),
}


def write_deep_png(path, samples):
    """Pillow writes no 16-bit colours."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, channels = samples.shape
    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    parts = (chunk(b"IHDR", header), chunk(b"IDAT", rows), chunk(b"IEND", b""))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


def write_all(folder):
    for ending, modes in _MODES.items():
        for mode in modes:
            source = Image.fromarray(RGBA if "A" in mode else RGB)
            source.convert(mode).save(folder / f"{mode}.{ending}", lossless=True, exact=True)
    Image.fromarray(RGBA).quantize().save(folder / "transparent palette.png")
    for ending in ("jpg", "png", "tif", "webp"):
        for orientation in range(1, 9):
            exif = Image.Exif()
            exif[274] = orientation
            Image.fromarray(RGB).save(folder / f"turn {orientation}.{ending}", exif=exif)
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    Image.fromarray(RGB).save(folder / "XMP.jpg", xmp=xmp, exif=b"Exif\0\0II*\0\x08" + bytes(9))
    Image.fromarray(RGB).save(folder / "short EXIF.png", exif=b"Exif\0\0II*\0\x08")
    (folder / "12 bits.ppm").write_bytes(b"P6 64 48 4095\n" + deep(RGB, 12).astype(">u2").tobytes())
    for bits in (8, 12, 16):
        for name, pixels in (("grey", GREY[..., None]), ("colours", RGB), ("alpha", RGBA)):
            write_deep_png(folder / f"{bits} bits of {name}.png", deep(pixels, bits))
    write_deep_png(folder / "deep grey and alpha.png", deep(np.dstack([GREY, ALPHA])))
    for name, (samples, options) in _TIFFS.items():
        tifffile.imwrite(folder / f"{name}.tif", samples, **options)
    return sorted(folder.iterdir())


def assert_same_or_refused(files, settings, own_input, levels=1):
    """`own_input` is from a path to the framework's tensor [1,C,H,W]. Returns the names read.

    Two decoders may round a sample to either side, by so many levels.
    """
    unit, _, std = normalisation(settings)
    read, wrong = set(), []
    for path in files:
        try:
            with open_pages(path, settings.loading) as (_, pages):
                pixels = next(pages)
        except ValueError:
            continue
        read.add(path.name)
        ours = prepare(settings, [pixels], np.float32)["images"]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                theirs = np.asarray(own_input(path))
        except Exception as error:
            wrong.append(f"{path.name}, which the framework refuses: {error}")
            continue
        if ours.shape != theirs.shape:
            wrong.append(f"{path.name}: {ours.shape} for {theirs.shape}")
        elif (gap := (np.abs(ours - theirs) * unit * std[:, None, None]).max()) > levels + 0.1:
            wrong.append(f"{path.name}: off by {gap:.1f}")
    assert not wrong, "\n".join(wrong)
    return read

"""Builds examples/cpp for Windows, and runs it with the DLL from ONNX Runtime's own wheel."""

import json
import shutil
import subprocess

import numpy as np
from PIL import ExifTags, Image
from pycocotools import mask as run_lengths

import roideploy_export
from support import detectors, shapes, stored, wine
from support.partners import assert_partners
from support.paths import BUILD, ROOT

PACKAGES, CONDA = wine.PYTHON.parent / "Lib/site-packages", wine.PYTHON.parent / "Library"


def build(folder):
    """The program, with every DLL that it needs beside it."""
    runtime = PACKAGES / "onnxruntime/capi/onnxruntime.dll"
    (headers,) = (BUILD / "release/headers").rglob("onnxruntime_cxx_api.h")
    settings = {
        "CMAKE_TOOLCHAIN_FILE": ROOT / "cmake/windows-x86_64.cmake",
        "CMAKE_PREFIX_PATH": f"{CONDA};{wine.FOLDER / 'json'}",
        "CMAKE_CXX_FLAGS_RELEASE": "-Wall -Wextra -Werror",
        "CMAKE_BUILD_TYPE": "Release",
        "roideploy_DIR": PACKAGES / "roideploy/lib/cmake/roideploy",
        "ONNXRUNTIME_INCLUDE_DIR": headers.parent,
        "ONNXRUNTIME_LIBRARY": runtime,
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    subprocess.run(
        ["cmake", "-GNinja", "-S", ROOT / "examples/cpp", "-B", folder, *options], check=True
    )
    subprocess.run(["cmake", "--build", folder], check=True)
    needed = [runtime, *(PACKAGES / "roideploy/lib").glob("*.dll"), *(CONDA / "bin").glob("*.dll")]
    for library in (*needed, *wine.PYTHON.parent.glob("*140*.dll")):
        shutil.copy(library, folder)
    return folder / "detect.exe"


def test_it_finds_what_torchvision_found(tmp_path):
    program, folder = build(tmp_path / "build"), tmp_path / "мои 写真"
    folder.mkdir()
    model, (photo, _) = shapes.trained(), shapes.picture(1_000_000)
    expected = detectors.stock_detections(model, photo)[0]
    options = {"end_to_end": True, "exif": "apply", "exporter": "torchscript", "check": False}
    roideploy_export.export(model, None, folder / "model.onnx", **options)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(photo)).save(folder / "a.png", exif=turned)
    Image.fromarray(np.rot90(photo)).save(folder / "b.jpg", exif=turned)
    (folder / "cut.png").write_bytes((folder / "a.png").read_bytes()[:200])
    paths = [
        wine.windows_path(folder / name) for name in ("model.onnx", "cut.png", "a.png", "b.jpg")
    ]
    library = wine.windows_path(program.with_name("roideploy_ort.dll"))
    result = wine.wine(program, "--library", library, *paths)
    assert result.returncode == 1
    assert wine.complaints(result.stderr) == [f"{paths[1]}: it is cut short"]
    png, jpeg = map(json.loads, result.stdout.splitlines())
    assert (jpeg["photo"], jpeg["height"], jpeg["width"]) == (paths[3], *photo.shape[:2])
    rows = png["detections"]
    masks = run_lengths.frPyObjects([row["mask"] for row in rows], *photo.shape[:2])
    found = {
        "boxes": np.float32([row["box"] for row in rows]),
        "scores": np.float32([row["score"] for row in rows]),
        "labels": np.int64([row["label"] for row in rows]),
        "masks": run_lengths.decode(masks).transpose(2, 0, 1).astype(bool),
    }
    assert_partners(
        found,
        expected | {"masks": expected["masks"].reshape(found["masks"].shape) > 0.5},
        **stored.DETECTIONS,
    )

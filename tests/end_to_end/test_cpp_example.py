"""Builds examples/cpp as the manual says, on libraries from conda-forge, and runs it."""

import dataclasses
import hashlib
import json
import struct
import subprocess

import imagecodecs
import numpy as np
import onnx
import pytest
from PIL import ExifTags, Image, PngImagePlugin
from pycocotools import mask as run_lengths

import roideploy
from environments import from_conda
from roideploy._detector.settings import Settings
from support import stored
from support.end_to_end import wrapped
from support.partners import assert_partners
from support.paths import BUILD, DATA, ROOT

PACKAGES = ["onnxruntime-cpp 1.20.1.* *cpu", "libjpeg-turbo 3.*", "libpng 1.6.*", "zlib"]
PACKAGES += ["nlohmann_json 3.*"]


def libraries():
    folder = BUILD / f"cpp-example-{hashlib.sha256(str(PACKAGES).encode()).hexdigest()[:8]}"
    if not (folder / "ready").exists():
        from_conda(folder, PACKAGES)
        (folder / "ready").touch()
    return folder


@pytest.fixture(scope="module")
def detect(tmp_path_factory):
    build = tmp_path_factory.mktemp("cpp")
    options = [f"-DCMAKE_PREFIX_PATH={libraries()}", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"]
    subprocess.run(["cmake", "-S", ROOT / "examples/cpp", "-B", build, *options], check=True)
    subprocess.run(["cmake", "--build", build], check=True)

    def run(*arguments, library=True):
        given = ["--library", roideploy.ort_library_path()] if library else []
        return subprocess.run(
            [build / "detect", *given, *arguments], capture_output=True, text=True
        )

    return run


def detections(result):
    """Each photo's, in the form that `Detector` gives."""
    for line in map(json.loads, result.stdout.splitlines()):
        rows, size = line["detections"], (line["height"], line["width"])
        keys = {"boxes": "box", "scores": "score", "keypoints": "keypoints", "corners": "corners"}
        found = {
            name: np.float32([r[key] for r in rows]) for name, key in keys.items() if key in rows[0]
        }
        found["labels"] = np.int64([row["label"] for row in rows])
        if "mask" in rows[0]:
            masks = run_lengths.frPyObjects([row["mask"] for row in rows], *size)
            found["masks"] = run_lengths.decode(masks).transpose(2, 0, 1).astype(bool)
        yield found


def test_it_has_pytorchs_precision(detect, trained):
    result = detect(trained.path, *trained.files)
    assert (result.returncode, result.stderr) == (0, "")
    found = list(detections(result))
    trained.assert_as_precise(found)
    for ours, expected in zip(found, trained.expected, strict=True):
        assert_partners(ours, expected | {"masks": expected["masks"][:, 0] > 0.5})


@pytest.mark.parametrize("name", ["detectron2", "mmdet", "mmrotate"])
def test_the_other_frameworks(detect, name, tmp_path):
    path = wrapped(DATA / "version-2" / name / "model.onnx", tmp_path / "m.onnx")
    photo, expected = stored.results(DATA / "version-2" / name)
    Image.fromarray(photo).save(tmp_path / "photo.png")
    result = detect(path, tmp_path / "photo.png")
    assert_partners(*detections(result), expected, **stored.DETECTIONS)
    best = json.loads(result.stdout)["detections"][0]
    assert best["name"] == ["cat", "dog"][best["label"]]


def with_exif_rule(rule, source, folder):
    model = onnx.load(source)
    settings = Settings.from_metadata({entry.key: entry.value for entry in model.metadata_props})
    onnx.helper.set_model_props(model, dataclasses.replace(settings, exif=rule).to_metadata())
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"


def test_jpegs_are_turned_upright_and_the_threshold_holds(detect, trained, tmp_path):
    files, exif = [tmp_path / f"{n}.jpg" for n in range(1, 9)], Image.Exif()
    for exif[ExifTags.Base.Orientation], file in enumerate(files, 1):
        Image.fromarray(trained.photos[1]).save(file, exif=exif, quality=95)
    result = detect("--threshold", "0.9", with_exif_rule("apply", trained.path, tmp_path), *files)
    detector = roideploy.Detector(trained.plain, score_threshold=0.9, exif="apply")
    for found, expected in zip(detections(result), detector(files), strict=True):
        assert_partners(found, expected | {"masks": expected["masks"][:, 0] > 0.5})


def test_photos_are_loaded_by_the_files_rules(detect, trained, tmp_path):
    picture, exif = Image.fromarray(trained.photos[1]), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture.save(tmp_path / "plain.jpg")
    picture.save(tmp_path / "turned.jpg", exif=exif)
    picture.putalpha(0)
    picture.save(tmp_path / "clear.png")
    files = [*(tmp_path / n for n in ("plain.jpg", "turned.jpg", "clear.png")), trained.files[1]]
    model = with_exif_rule("ignore", trained.path, tmp_path)
    plain, turned, clear, opaque = detections(detect(model, *files))
    np.testing.assert_equal([turned, clear], [plain, opaque])
    model = with_exif_rule(None, trained.path, tmp_path)
    assert "export the model with --exif" in detect(model, files[1]).stderr


def test_a_png_or_a_tag_of_any_kind_gives_what_detector_gives(detect, trained, tmp_path):
    picture, exif = Image.fromarray(trained.photos[1]), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    xmp = '<x:xmpmeta><rdf:Description tiff:Orientation="8"/></x:xmpmeta>'
    gamma, profile, described = (PngImagePlugin.PngInfo() for _ in range(3))
    gamma.add(b"gAMA", struct.pack(">I", 100_000))
    block = exif.tobytes()
    profile.add_text("Raw profile type exif", f"\nexif\n{len(block)}\n{block.hex()}\n", zip=True)
    described.add_itxt("XML:com.adobe.xmp", xmp)
    picture.save(tmp_path / "turned.png", exif=exif)
    picture.save(tmp_path / "described.jpg", xmp=xmp.encode(), quality=95)
    for name, chunks in {"linear": gamma, "profile": profile, "described": described}.items():
        picture.save(tmp_path / f"{name}.png", pnginfo=chunks)
    picture.quantize().save(tmp_path / "palette.png", transparency=0)
    picture.convert("LA").save(tmp_path / "grey.png")
    deep = trained.photos[1].astype(np.uint16) * 256 + 255
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(deep))
    files, model = sorted(tmp_path.iterdir()), with_exif_rule("apply", trained.path, tmp_path)
    results = zip(detections(detect(model, *files)), roideploy.Detector(model)(files), strict=True)
    for found, expected in results:
        assert found["masks"].shape[1:] == expected.photo_size
        assert_partners(found, expected | {"masks": expected["masks"][:, 0] > 0.5})
    Image.fromarray(deep[..., 0]).save(tmp_path / "deep-grey.png")
    assert "16-bit grey" in detect(model, tmp_path / "deep-grey.png").stderr


def test_a_file_whose_threshold_has_become_a_constant(detect, trained, tmp_path):
    model = onnx.load(trained.path)
    del model.graph.input[1]
    onnx.save(model, tmp_path / "m.onnx")
    threshold = str(trained.expected[1]["scores"][-2:].mean())
    (found,) = detections(detect("--threshold", threshold, tmp_path / "m.onnx", trained.files[1]))
    assert len(found["boxes"]) == len(trained.expected[1]["boxes"]) - 1


def test_bad_input(detect, trained, tmp_path):
    Image.fromarray(trained.photos[1]).save(tmp_path / "whole.jpg")
    bad = {"cut.png": trained.files[1].read_bytes()[:900], "empty.jpg": b"", "text.png": b"text"}
    bad["cut.jpg"] = (tmp_path / "whole.jpg").read_bytes()[:900]
    for name, content in bad.items():
        (tmp_path / name).write_bytes(content)
    paths = [tmp_path, *(tmp_path / name for name in (*bad, "missing.jpg"))]
    result = detect(trained.path, *paths, trained.files[0])
    assert (result.returncode, len(list(detections(result)))) == (1, 1)
    assert [line.split(": ")[0] for line in result.stderr.splitlines()] == [*map(str, paths)]
    assert "--end-to-end" in detect(trained.plain, trained.files[0]).stderr
    assert "give --library" in detect(trained.path, trained.files[0], library=False).stderr
    assert "itself drops" in detect("--threshold", "0.001", trained.path, trained.files[0]).stderr
    assert "not from 0 to 1" in detect("--threshold", "x", trained.path, trained.files[0]).stderr

"""Whole end-to-end files, as their users meet them."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import roideploy
import roideploy_export
from roideploy._detector.inputs import prepare
from roideploy._detector.settings import Settings
from roideploy_export._graph.model_file import load_model
from roideploy_export._passes.end_to_end import prologue
from roideploy_export._passes.portable import PortablePass
from support import cli, detectors, shapes, stand_in_cuda, stored
from support.end_to_end import compiled, open_in, paste, wrapped
from support.partners import assert_partners
from support.paths import DATA


def plain_session(path, options=None):
    options = options or onnxruntime.SessionOptions()
    options.register_custom_ops_library(roideploy.ort_library_path())
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def run(session, **feeds):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def test_onnx_runtime_alone_has_pytorchs_precision(trained):
    onnx.checker.check_model(trained.path)
    session, found = plain_session(trained.path), []
    assert [(given.name, given.type) for given in session.get_inputs()] == [
        ("image", "tensor(uint8)")
    ]
    for photo in trained.photos:
        outputs = run(session, image=photo[None])
        (count,) = outputs.pop("count")
        rows = {name: values[0, :count] for name, values in outputs.items()}
        pairs = zip(rows["masks"], rows.pop("mask_boxes"), strict=True)
        found.append(rows | {"masks": np.stack([paste(*row, *photo.shape[:2]) for row in pairs])})
    trained.assert_as_precise(found)


def test_detector_and_detect(trained, tmp_path):
    for found, expected in zip(
        roideploy.Detector(trained.path)(list(trained.photos[:12])), trained.expected, strict=False
    ):
        detectors.assert_same(found, expected)
    for path in (trained.plain, trained.path):
        cli.succeeds("detect", path, *trained.files[:3], "-o", tmp_path / path.stem)
    plain, ours = (
        json.loads((tmp_path / name / "coco_results.json").read_text())
        for name in ("plain", "model")
    )
    assert len(ours) > 5
    assert [row["segmentation"] for row in ours] == [row["segmentation"] for row in plain]


def test_the_threshold_spares_the_mask_head(trained, tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    scores = trained.expected[1]["scores"]
    threshold = float(scores[1:3].mean())
    detector = roideploy.Detector(trained.path, score_threshold=threshold, sess_options=options)
    assert len(scores) > len(detector(trained.photos[1])["masks"]) == 2
    with open(detector._pipeline.runner.session.end_profiling()) as file:
        nodes = [event["args"] for event in json.load(file) if event["cat"] == "Node"]
    pooled = [n["output_type_shape"][0]["float"] for n in nodes if "RoIAlign" in n["op_name"]]
    assert pooled[-1] == [2, 24, 14, 14]


def test_each_image_of_a_batch_may_have_its_own_threshold(trained):
    session, photos = plain_session(trained.path), np.stack(trained.photos[1:12:5])
    every = run(session, image=photos)
    thresholds = np.float32([0, every["scores"][1, 1], 2])
    found = run(session, image=photos, score_threshold=thresholds)
    assert found.pop("count").tolist() == [every["count"][0], 2, 0]
    for name, rows in found.items():
        assert_array_equal(rows[1, :2], every[name][1, :2])
        assert not rows[1, 2:].any()
        assert not rows[2].any()


def test_half_precision_from_the_command_line_to_an_engine(trained, tmp_path):
    path, example = tmp_path / "half.onnx", ("--example", trained.files[1])
    options = ("--end-to-end", "--fp16", "--exporter", "torchscript", *example)
    printed = cli.succeeds("export", "support.shapes:trained", "-o", path, *options).out
    assert "input image: uint8 [batch, photo_height, photo_width, 3]" in printed
    assert "checked the whole file, with a threshold" in printed
    assert "paired" in cli.succeeds("verify", trained.plain, path, *example).out
    report = roideploy_export.build_engine(path, tmp_path / "half.engine", max_batch=2)
    assert report.inputs == {"image": ("uint8", [-1, -1, -1, 3])}
    assert report.outputs["masks"] == ("float32", [-1, 20, 30, 30])
    assert report.outputs["mask_boxes"] == ("int32", [-1, 20, 4])


@pytest.mark.gpu
def test_on_a_device(trained, tmp_path):
    roideploy_export.build_engine(trained.path, tmp_path / "m.engine", max_batch=2)
    for path, providers in (
        (tmp_path / "m.engine", None),
        (trained.path, ["CUDAExecutionProvider"]),
    ):
        trained.assert_as_precise(roideploy.Detector(path, providers)(list(trained.photos)))


@pytest.mark.parametrize("name", ["detectron2", "mmdet", "mmrotate"])
def test_the_other_frameworks_results(name, tmp_path):
    plain = DATA / "version-2" / name / "model.onnx"
    path, (photo, expected) = wrapped(plain, tmp_path / "m.onnx"), stored.results(plain.parent)
    assert_partners(roideploy.Detector(path)(photo), expected, **stored.DETECTIONS)
    if name != "mmrotate":  # whose stored graph has an Atan
        stand_in_cuda.assert_stays_on_the_device(path)
    Image.fromarray(photo).resize((700, 500)).save(tmp_path / "large.png")
    printed = cli.succeeds("verify", path, plain, "--example", tmp_path / "large.png").out
    assert re.search(r"([1-4]) compared, \1 paired, 0 excused", printed)


def test_detectron2s_resize_masks_and_keypoints_in_openvino(tmp_path):
    plain = DATA / "version-2/detectron2/model.onnx"
    path, (photo, expected) = wrapped(plain, tmp_path / "m.onnx"), stored.results(plain.parent)
    model = load_model(path)
    PortablePass()(model)
    outputs = open_in("openvino", model)({"image": photo[None]})
    assert_allclose(outputs[-1][0], expected["keypoints"], **stored.POSITIONS)


def peak_kilobytes():
    return int(re.search("VmHWM:(.*)kB", Path("/proc/self/status").read_text())[1])


def test_a_tall_strip_takes_little_memory():
    settings = Settings(320, 320, (320, 320), 32, [0] * 3, [1] * 3)
    photos = ir.DataType.UINT8, ["batch", "height", "width", 3]
    strip = np.random.default_rng(0).integers(0, 256, (1, 1_000_000, 1, 3), np.uint8)
    for runtime in ("onnxruntime", "portable"):
        run = compiled(
            runtime, lambda image: prologue.prepare(settings, image).inputs, image=photos
        )
        Path("/proc/self/clear_refs").write_text("5")  # which forgets the peak of earlier tests
        before = peak_kilobytes()
        assert_allclose(run(strip)["images"], prepare(settings, strip, "f")["images"], atol=1e-6)
        # All its rows at their new width would take 3.8 GB.
        assert peak_kilobytes() - before < 200_000


def test_what_cannot_be_end_to_end(tmp_path):
    path = tmp_path / "m.onnx"
    with pytest.raises(ValueError, match="end to end is only for an R-CNN"):
        roideploy_export.export(torch.nn.ReLU(), (torch.ones(1),), path, end_to_end=True)
    arguments = ("support.shapes:trained", "-o", path, "--end-to-end", "--opset", "12")
    assert "needs opset 13 or later" in cli.fails("export", *arguments)
    fractional, options = shapes.trained(min_size=127.5), {"exporter": "torchscript"}
    with pytest.raises(ValueError, match="needs whole numbers"):
        roideploy_export.export(fractional, None, path, end_to_end=True, **options)
    assert not path.exists()

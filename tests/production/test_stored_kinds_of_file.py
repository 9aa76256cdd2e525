"""The portable, int8 and --trim files that users stored keep working."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import roideploy
from roideploy_export._passes.portable.recipe import LOWERINGS
from support import cli, stored
from support.partners import assert_partners
from support.paths import DATA

RELEASE = DATA / "release-0.1"
SEEDED, TRAINED = RELEASE / "seeded", RELEASE / "trained"
OPERATORS = sorted(DATA.glob("release-*/portable-operators/*.onnx"))
each_operator = pytest.mark.parametrize("path", OPERATORS, ids=lambda path: path.stem)


def operator_of(path):
    return path.stem.partition("-")[0]


def without_our_library(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def our_nodes(path):
    nodes = onnx.load(path).graph.node
    return collections.Counter(node.op_type for node in nodes if node.domain == "roideploy")


def converted_back(path, folder):
    cli.succeeds("convert", path, "-o", folder / "ours.onnx", "--no-verify")
    return folder / "ours.onnx"


def assert_gives_the_stored_output(session, path):
    feeds = dict(np.load(path.with_suffix(".npz")))
    expected = feeds.pop("output")
    if operator_of(path) == "LiveRows":  # which is cut on the CPU
        expected = expected[expected >= 0]
    tolerance = {"atol": 2e-3, "rtol": 0} if expected.dtype == np.float16 else stored.VALUES
    assert_allclose(session.run(None, feeds)[0], expected, **tolerance, strict=True)


def test_each_operator_that_has_a_portable_form_is_stored():
    assert {*map(operator_of, OPERATORS)} == LOWERINGS.keys()


@each_operator
def test_a_portable_operator_runs_without_our_library(path):
    assert_gives_the_stored_output(without_our_library(path), path)


@each_operator
def test_a_portable_operator_converts_back(path, tmp_path):
    ours = converted_back(path, tmp_path)
    kinds = [node.op_type for node in onnx.load(ours).graph.node if node.op_type != "Identity"]
    assert kinds == [operator_of(path)]
    assert our_nodes(ours) == {operator_of(path): 1}
    assert_gives_the_stored_output(roideploy.session(ours), path)


@pytest.mark.parametrize("name", ["portable", "portable-end-to-end", "trim"])
def test_a_stored_detector_finds_what_torchvision_found(name):
    photo, expected = stored.results(SEEDED)
    detector = roideploy.Detector(SEEDED / f"{name}.onnx")
    assert detector.class_names == ["__background__", "cat", "dog"]
    assert len(expected["boxes"]) == 5
    assert_partners(detector(photo), expected, **stored.DETECTIONS)


@pytest.mark.parametrize(
    ("name", "runtime"), [("int8", None), ("tuned", None), ("tuned", "onnxruntime")]
)
def test_a_stored_int8_detector_finds_what_torchvision_found(name, runtime):
    photo, expected = stored.results(TRAINED)
    detector = roideploy.Detector(TRAINED / f"{name}.onnx", runtime=runtime)
    assert detector.class_names == ["__background__", "disc", "square", "triangle"]
    assert len(expected["boxes"]) == 4
    # Pasting cuts a box to whole pixels, and one of the tuned file's lies on the edge of two.
    limits = stored.INT8_DETECTIONS | ({"mask_iou": 0.85} if name == "tuned" else {})
    assert_partners(detector(photo), expected, **limits)


def test_a_portable_detector_runs_without_our_library():
    photo, expected = stored.results(SEEDED)
    del expected["masks"]  # which a client has to paste
    session = without_our_library(SEEDED / "portable-end-to-end.onnx")
    (count,), *outputs = session.run(["count", *expected], {"image": photo[None]})
    found = {name: rows[0, :count] for name, rows in zip(expected, outputs, strict=True)}
    found["labels"] = found["labels"].astype(np.int64)
    assert_partners(found, expected, **stored.DETECTIONS)


@pytest.mark.parametrize("name", ["portable", "portable-end-to-end"])
def test_a_portable_detector_converts_back(name, tmp_path):
    path, (photo, expected) = SEEDED / f"{name}.onnx", stored.results(SEEDED)
    assert "boxes" in [output.name for output in without_our_library(path).get_outputs()]
    ours = converted_back(path, tmp_path)
    assert our_nodes(ours) == {"PaddedNMS": 2, "LiveRows": 2, "MultiScaleRoIAlign": 2}
    assert_partners(roideploy.Detector(ours)(photo), expected, **stored.DETECTIONS)

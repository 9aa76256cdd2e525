"""Every stored ONNX file gives its stored results on Windows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import roideploy
import roideploy_export
from support import stored
from support.box_heads import assert_labelled, assert_rows_in_order
from support.partners import assert_partners, assert_same_segments
from support.paths import DATA

NODES = sorted(DATA.glob("release-*/portable-operators/*.onnx"))
DETECTORS = sorted({*DATA.glob("*/*/*.onnx")} - {*NODES})
# These have the results of another folder.
RESULTS = {
    "version-3/detectron2": "version-2/detectron2",
    "version-3/mmrotate": "version-2/mmrotate",
    "version-4/bands-end-to-end": "version-4/bands",
}


def name_of(path):
    return path.relative_to(DATA).as_posix()


@pytest.mark.parametrize("path", NODES, ids=name_of)
def test_a_portable_node_runs_and_converts_back(path, tmp_path):
    feeds = dict(np.load(path.with_suffix(".npz")))
    expected = feeds.pop("output")
    if path.stem == "LiveRows":  # which is cut on the CPU
        expected = expected[expected >= 0]
    assert roideploy_export.convert(path, tmp_path / "ours.onnx", verify=False).replaced == 1
    for file in (path, tmp_path / "ours.onnx"):
        (found,) = roideploy.session(file).run(None, feeds)
        assert_allclose(found, expected, atol=2e-3 if expected.dtype == np.float16 else 1e-4)


@pytest.mark.parametrize("path", DETECTORS, ids=name_of)
def test_a_detector(path):
    folder = name_of(path.parent)
    photo, expected = stored.results(DATA / RESULTS.get(folder, folder))
    detector = roideploy.Detector(path, runtime="onnxruntime")
    if detector.settings.takes_boxes:
        assert_labelled(detector(photo, expected["boxes"]), **expected, first_label=1)
        return
    found, limits = detector(photo), stored.DETECTIONS
    if "trained" in folder:
        limits = stored.INT8_DETECTIONS | {"mask_iou": 0.85}
    if "segment_labels" in expected:
        assert_same_segments(found, expected.pop("segment_labels"))
    if "embeddings" in expected:
        assert_rows_in_order(found, expected.pop("class_scores"), expected.pop("embeddings"))
    assert_partners({name: found[name] for name in expected}, expected, **limits)

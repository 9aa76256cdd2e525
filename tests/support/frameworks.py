"""What the tests of detectron2 and of OpenMMLab share. They run in environments of their own."""

import subprocess

import numpy as np
from numpy.testing import assert_allclose

import roideploy
from support.detectors import PHOTOS
from support.paths import ROOT


def assert_partners(found, expected, pixels=0.1, score=1e-3, mask_iou=0.98):
    """Every detection has one. Two with all but equal scores may come in either order."""
    forms = [{k: (v.shape, v.dtype) for k, v in each.items()} for each in (found, expected)]
    assert forms[0] == forms[1]
    if not len(expected["boxes"]):
        return
    gaps = np.abs(expected["boxes"][:, None] - found["boxes"]).max(2)
    gaps += np.abs(expected["scores"][:, None] - found["scores"])
    order = (gaps + 1e6 * (expected["labels"][:, None] != found["labels"])).argmin(1)
    assert sorted(order) == list(range(len(order)))
    found = {name: rows[order] for name, rows in found.items()}
    assert found["labels"].tolist() == expected["labels"].tolist()
    assert_allclose(found["boxes"], expected["boxes"], atol=pixels, rtol=0)
    assert_allclose(found["scores"], expected["scores"], atol=score, rtol=0)
    if "masks" in expected:
        both = np.minimum(found["masks"], expected["masks"]).sum((1, 2))
        either = np.maximum(found["masks"], expected["masks"]).sum((1, 2))
        assert either.any()
        assert (both[either > 0] / either[either > 0]).min() > mask_iou
    if "keypoints" in expected:  # a point can jump between two peaks that are as high
        errors = np.abs(found["keypoints"] - expected["keypoints"])
        assert np.mean(errors[..., :2].max(2) <= pixels) >= 0.98
        assert_allclose(found["keypoints"][..., 2], expected["keypoints"][..., 2], rtol=0.01)


def assert_same_on_photos(path, predict, least=5, photos=PHOTOS):
    """`predict` is the framework's own whole pipeline, from an RGB photo."""
    detector = roideploy.Detector(path)
    for photo in photos.values():
        expected = predict(photo)
        assert len(expected["boxes"]) >= least
        assert_partners(detector(photo), expected)


def elsewhere(*arguments):
    """Runs the command in the main environment, which has TensorRT and neither framework."""
    command = [ROOT / ".venv/bin/roideploy", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_builds(path):
    engine = path.with_suffix(".engine")
    elsewhere("engine", path, "-o", engine, "--max-batch", "2")
    assert b"PaddedNMS" in engine.read_bytes()

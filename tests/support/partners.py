"""Compares two lists of detections. It needs no PyTorch."""

import numpy as np
from numpy.testing import assert_allclose


def assert_partners(found, expected, pixels=0.1, score=1e-3, mask_iou=0.98):
    """Every detection has one. Two with all but equal scores may come in either order."""
    found = {name: rows for name, rows in found.items() if name != "corners"}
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
    assert_allclose(found["boxes"][:, :4], expected["boxes"][:, :4], atol=pixels, rtol=0)
    assert_allclose(found["boxes"][:, 4:], expected["boxes"][:, 4:], atol=1e-3, rtol=1e-4)
    assert_allclose(found["scores"], expected["scores"], atol=score, rtol=0)
    if "masks" in expected:
        masks = [each["masks"].reshape(len(order), -1) for each in (found, expected)]
        both, either = np.minimum(*masks).sum(1), np.maximum(*masks).sum(1)
        assert either.any()
        assert (both[either > 0] / either[either > 0]).min() > mask_iou
    if "keypoints" in expected:  # a point can jump between two peaks that are as high
        errors = np.abs(found["keypoints"] - expected["keypoints"])
        assert np.mean(errors[..., :2].max(2) <= pixels) >= 0.98
        assert_allclose(found["keypoints"][..., 2], expected["keypoints"][..., 2], rtol=0.01)


def assert_same_segments(found, labels, count=None):
    """`labels` has each pixel's, or -1. A pixel on an edge may fall either way."""
    own = np.array([-1, *(segment["label"] for segment in found.segments)])[found.segment_map]
    assert {segment["is_thing"] for segment in found.segments} == {False, True}
    assert np.mean(own == labels) > 0.999
    assert count in (None, len(found.segments))

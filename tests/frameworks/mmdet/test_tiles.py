"""A trained rotated detector in tiles, against mmrotate's own inference by patches."""

import numpy as np
import pytest
import torch
from mmcv.ops import box_iou_rotated
from mmrotate.apis import inference_detector_by_patches
from mmrotate.structures.bbox import rbox2qbox
from mmrotate.utils.patch import slide_window
from numpy.testing import assert_allclose

import roideploy
from frameworks.mmdet import bars
from roideploy_export import export

OVERLAP = 48


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    path, options = tmp_path_factory.mktemp("bars") / "model.onnx", {"exporter": "torchscript"}
    export(bars.trained(), None, path, config=bars.config(), check=False, **options)
    return roideploy.Detector(path, tile=bars.SIDE, overlap=OVERLAP, score_threshold=0.5)


def by_patches(pixels, iou_threshold=0.1):
    model = bars.trained()
    model.cfg, steps = bars.config(), [bars.SIDE - OVERLAP]
    nms = {"type": "nms_rotated", "iou_threshold": iou_threshold}
    found = inference_detector_by_patches(
        model, pixels[..., ::-1].copy(), [bars.SIDE], steps, [1.0], nms
    )
    return found.pred_instances[found.pred_instances.scores >= 0.5]


def overlaps(boxes, others):
    return box_iou_rotated(torch.as_tensor(boxes), torch.as_tensor(others)).numpy()


def gaps(boxes, others):
    return np.abs(np.asarray(boxes)[:, None] - np.asarray(others)).max(2)


def test_it_agrees_with_mmrotate(detector):
    """They part only where mmrotate prefers a patch that cuts the object to one that has it all."""
    pixels, truth, _ = bars.picture(10**6, 420, 500, longest=40)
    found, expected = detector(pixels), by_patches(pixels)
    assert len(found["scores"]) == len(expected) > 0.95 * len(truth)
    partners = overlaps(expected.bboxes, found["boxes"]).argmax(1)
    assert sorted(partners) == list(range(len(expected)))
    assert found["labels"][partners].tolist() == expected.labels.tolist()
    is_same = gaps(expected.bboxes, found["boxes"]).min(1) < 1e-3
    assert is_same.mean() > 0.85
    assert_allclose(found["scores"][partners][is_same], expected.scores[is_same], atol=1e-4)
    assert gaps(found["boxes"], by_patches(pixels, 1.0).bboxes).min(1).max() < 1e-3

    seams = slide_window(500, 420, [bars.SIDE], [bars.SIDE - OVERLAP]).reshape(-1, 2)
    for corners in rbox2qbox(expected.bboxes[~is_same]).reshape(-1, 4, 2).numpy():
        assert ((corners.min(0) - 3 < seams) & (seams < corners.max(0) + 3)).any()


def test_a_bar_longer_than_a_tile_is_whole(detector):
    pixels, truth, _ = bars.picture(10**6 + 1, 420, 500, longest=200)
    found, longest = detector(pixels), truth[truth[:, 2] > 1.5 * bars.SIDE]
    assert len(found["scores"]) == len(truth)
    assert overlaps(longest, found["boxes"]).max() > 0.8
    assert overlaps(longest, by_patches(pixels).bboxes).max() < 0.5

"""Soft NMS against mmcv's, and the operators that mmcv has only for CUDA against their formulas."""

import mmcv.ops
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from roideploy import ops
from roideploy_export._torch.layers import reference_layers, roi_layers
from support import cases, reference


@pytest.mark.parametrize("split", [10000, 50])
@pytest.mark.parametrize("least", [0.001, 0.3, 2.0])
@pytest.mark.parametrize("method", ["linear", "gaussian", "naive"])
def test_soft_nms(method, least, split):
    torch.manual_seed(0)
    corners = torch.rand(300, 2) * 60
    boxes = torch.cat([corners, corners + 5 + torch.rand(300, 2) * 30], 1)
    scores, labels = torch.rand(300), torch.randint(3, (300,))
    options = {"iou_threshold": 0.4, "method": method, "sigma": 0.3, "min_score": least}
    own = {"type": "soft_nms", "split_thr": split, **options}
    rows, kept = mmcv.ops.batched_nms(boxes, scores, labels, own)
    found = ops.soft_nms(boxes, scores, labels, max_output=80, split_threshold=split, **options)
    expected = torch.full_like(scores, -torch.inf).index_put((kept[:80],), rows[:80, 4])
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("layers", [roi_layers, reference_layers])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("op", ["RoIPoolUnrounded", "DeformRoIPool"])
def test_a_pooling(op, seed, layers):
    _, attributes, inputs = case = cases.make(op, seed)
    height, width, *others = attributes.values()
    function = mmcv.ops.deform_roi_pool if "Deform" in op else mmcv.ops.roi_pool
    with layers():
        found = function(*map(torch.tensor, inputs), (height, width), *others)
    assert_allclose(found, reference.expect(case, gradients=False)[0], atol=1e-4)


@pytest.mark.parametrize("layers", [roi_layers, reference_layers])
@pytest.mark.parametrize(("kernel", "groups", "scale"), [(5, 1, 2), (3, 2, 3), (1, 4, 1)])
def test_carafe(kernel, groups, scale, layers):
    layer, x = mmcv.ops.CARAFEPack(8, scale, kernel, groups), torch.randn(2, 8, 3, 4)
    layer.requires_grad_(False).content_encoder.weight.normal_()
    weights = layer.kernel_normalizer(layer.content_encoder(layer.channel_compressor(x)))
    padded = torch.nn.functional.pad(x, [kernel // 2] * 4)
    expected = torch.empty(2, 8, 3 * scale, 4 * scale)
    for n, c, row, column in np.ndindex(expected.shape):
        window = padded[n, c, row // scale :, column // scale :][:kernel, :kernel]
        own = weights[n, :, row, column].view(groups, kernel, kernel)[c * groups // 8]
        expected[n, c, row, column] = (window * own).sum()
    with layers():
        assert_allclose(layer(x), expected, atol=1e-5)
        assert_allclose(mmcv.ops.carafe(x, weights, kernel, groups, scale), expected, atol=1e-5)

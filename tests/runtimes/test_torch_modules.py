import numpy as np
import pytest
import torch
import torchvision
from torch.testing import assert_close

import roideploy_export
from roideploy import nn
from support import cases, reference, stored

ROIS = torch.tensor([[0, 4, 6, 40, 30], [1, 10, 2, 30, 44], [1, 0, 0, 47, 47.0]])


@pytest.mark.parametrize("strides", [(4, 8, 16, 32), (16,), (4, 16), (32, 32), (8, 16, 32)])
@pytest.mark.parametrize("keywords", [{}, {"canonical_scale": 100, "canonical_level": 3}])
def test_multi_scale_roi_align(strides, keywords):
    maps = {
        f"p{n}": torch.randn(2, 3, 608 // s, 704 // s, requires_grad=True)
        for n, s in enumerate(strides)
    }
    maps["unused"] = torch.zeros(1)
    sides = torch.tensor([20, 56, 111.9999, 112, 200, 223.9999, 224, 447.9999, 448, 590, 0])[
        :, None
    ]
    boxes = [torch.cat([sides * 0, sides * 0, sides, sides], 1), torch.tensor([[50.0, 9, 20, 300]])]
    arguments = (list(maps)[:-1], (3, 2), 2)
    found, expected = (
        module(*arguments, **keywords)(maps, boxes, [(600, 500), (400, 700)])
        for module in (nn.MultiScaleRoIAlign, torchvision.ops.MultiScaleRoIAlign)
    )
    assert_close(found, expected)
    used = list(maps.values())[:-1]
    assert_close(
        *(torch.autograd.grad(o.sum(), used, materialize_grads=True) for o in (found, expected))
    )


def test_a_pyramid_keeps_the_scales_of_its_first_call():
    maps, boxes = {"0": torch.randn(1, 2, 32, 32)}, [ROIS[:, 1:]]
    modules = [
        kind(["0"], 2, 2) for kind in (nn.MultiScaleRoIAlign, torchvision.ops.MultiScaleRoIAlign)
    ]
    for size in (128, 50):
        assert_close(*(module(maps, boxes, [(size, size)]) for module in modules))


def test_rotated_module():
    case, content = cases.golden("rotated_clockwise")
    found = nn.RoIAlignRotated((3, 4), 0.25, clockwise=True)(*map(torch.tensor, case.inputs))
    assert_close(found.numpy(), content["output"], **stored.VALUES)


def test_crop_module():
    case, content = cases.golden("crop_bilinear")
    found = nn.CropAndResize(5, 4, -2.5)(*map(torch.tensor, case.inputs))
    assert_close(found.numpy(), content["output"], **stored.VALUES)


def test_crop_roi_align():
    features, index = torch.randn(2, 3, 50, 60), ROIS[:, 0].long()
    # Inside the map it is aligned RoIAlign with one sample a bin.
    expected = torchvision.ops.roi_align(features, ROIS, (4, 7), 1, 1, aligned=True)
    assert_close(nn.CropRoIAlign(4, 7)(features, ROIS[:, 1:], index), expected, atol=1e-4, rtol=0)
    corners = nn.CropRoIAlign(2, 2, transform_fpcoor=False)(features, ROIS[:1, 1:], index[:1])
    assert_close(corners[0], features[0][:, [6, 30]][:, :, [4, 40]], atol=1e-4, rtol=0)


def test_dcnv2_pooling():
    case, content = cases.golden("deform_classes_parts")
    tensors = list(map(torch.tensor, case.inputs))
    assert_close(
        nn.DCNv2Pooling(0.25, 6, 4, False, 2, 3, 3, 0.1)(*tensors).numpy(),
        content["output"],
        **stored.VALUES,
    )
    with pytest.raises(ValueError, match="must equal part_size, 6"):
        nn.DCNv2Pooling(0.25, 6, 4, False, 2)(*tensors)
    with pytest.raises(ValueError, match="16 channels, but output_dim 4 and group_size 1 need 4"):
        nn.DCNv2Pooling(0.25, 6, 4, True)(*tensors)
    case, content = cases.golden("deform_plain")
    found = nn.DCNv2Pooling(0.25, 5, 4, True)(*map(torch.tensor, case.inputs), torch.empty(0))
    assert_close(found.numpy(), content["output"], **stored.VALUES)


def linear_layers(name, widths):
    state = {}
    for n in range(len(widths) - 1):
        state[f"{name}.{2 * n}.weight"] = torch.randn(widths[n + 1], widths[n]) / 4
        state[f"{name}.{2 * n}.bias"] = torch.randn(widths[n + 1])
    return state


def apply_layers(state, name, x):
    for n in range(0, sum(key.startswith(f"{name}.") for key in state), 2):
        x = torch.nn.functional.linear(
            x.relu() if n else x, state[f"{name}.{n}.weight"], state[f"{name}.{n}.bias"]
        )
    return x.reshape(len(x), -1, 3, 3)


@pytest.mark.parametrize("separate", [False, True])
def test_dcn_pooling_loads_dcnv2s_checkpoints(separate):
    features = torch.randn(2, 4, 12, 12)
    attributes = {
        "output_height": 3,
        "output_width": 3,
        "spatial_scale": 0.25,
        "group_size": 1,
        "sample_per_part": 4,
        "trans_std": 0.125,
    }

    def pool(*offsets):
        inputs = [t.numpy() for t in (features, ROIS, *offsets)]
        return torch.tensor(reference.expect(cases.Case("DeformPSRoIPool", attributes, inputs))[0])

    if separate:
        state = linear_layers("offset_fc", [36, 8, 8, 18]) | linear_layers("mask_fc", [36, 8, 9])
        offsets, mask = (
            apply_layers(state, name, pool().flatten(1)) for name in ("offset_fc", "mask_fc")
        )
    else:
        state = linear_layers("offset_mask_fc", [36, 8, 8, 27])
        offsets, mask = apply_layers(state, "offset_mask_fc", pool().flatten(1)).split(2, 1)
    arguments = (0.25, 3, 4, False, 1, None, 4, 0.125, 8)
    module = nn.DCNPooling(*arguments, separate_mask=separate)
    assert_close(module(features, ROIS), pool() / 2)  # it starts with no shift and an even mask
    module.load_state_dict(state)
    assert_close(module(features, ROIS), pool(offsets) * mask.sigmoid(), atol=1e-4, rtol=0)
    assert module(features, ROIS[:0]).shape == (0, 4, 3, 3)
    with pytest.raises(RuntimeError, match=f"separate_mask={separate}"):
        nn.DCNPooling(*arguments, separate_mask=not separate).load_state_dict(state, strict=False)
    assert not nn.DCNPooling(0.25, 3, 4, True).state_dict()


def test_a_deformable_head_learns_its_offsets_and_exports(tmp_path):
    rows, columns = np.mgrid[:24, :24] / 4
    features = torch.tensor(np.stack([np.sin(rows), np.cos(columns)])[None], dtype=torch.float32)
    rois = torch.tensor([[0, 4, 4, 14, 14], [0, 8, 6, 17, 18.0]])
    # The target is what lies two cells to the right of each box.
    target = (
        torchvision.ops.roi_align(features, rois + torch.tensor([0, 2, 0, 3, 1]), 3, aligned=True)
        / 2
    )
    head = nn.DCNPooling(1.0, 3, 2, False, trans_std=0.1, deform_fc_dim=16)
    optimizer, losses = torch.optim.Adam(head.parameters(), 0.01), []
    for _ in range(60):
        optimizer.zero_grad()
        losses.append((head(features, rois) - target).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 10
    plain = nn.DCNv2Pooling(1.0, 3, 2, True)(features, rois, None)
    assert head.offset_mask_fc(plain.flatten(1))[:, :9].mean() > 0.3
    report = roideploy_export.export(head, (features, rois), tmp_path / "head.onnx")
    assert report.nodes == {"DeformPSRoIPool": 2}
    assert report.difference < 1e-5

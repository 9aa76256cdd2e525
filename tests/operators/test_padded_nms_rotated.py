import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from onnx import TensorProto

from roideploy import ops
from roideploy._core import native
from support import nms, rotated_nms

CASES = {
    "one is kept": lambda: rotated_nms.make(0, max_output=1),
    "all may be kept": lambda: rotated_nms.make(1, max_output=500),
    "a threshold of 0": lambda: rotated_nms.make(2, threshold=0.0),
    "no images": lambda: rotated_nms.make(0, images=0),
    "many groups": lambda: rotated_nms.make(3, images=1, count=900, max_output=700, groups=600),
    "a detector's classes": lambda: rotated_nms.crowded(
        0, count=30_000, max_output=2000, clusters=30, groups=15, live=0.02
    ),
    "far more than are kept": lambda: rotated_nms.crowded(
        0, count=1500, max_output=100, clusters=80, groups=1
    ),
}


@pytest.fixture(scope="module", params=CASES)
def case_and_output(request):
    case = CASES[request.param]()
    return case, rotated_nms.expect(case)


def test_it_keeps_what_shapely_does(host, case_and_output):
    case, output = case_and_output
    assert_array_equal(host.forward(*case), output, strict=True)


def test_at_right_angles_it_equals_torchvision(host):
    """Whole numbers put many overlaps exactly on the threshold."""
    upright, case = nms.make(1, max_output=150), rotated_nms.make(1, max_output=150)
    boxes = case.inputs[0]
    turns = np.random.default_rng(0).integers(-4, 5, boxes.shape[:2])
    boxes[..., 2:4] = np.where(turns[..., None] % 2, boxes[..., [3, 2]], boxes[..., 2:4])
    boxes[..., 4] = turns * np.pi / 2
    assert_array_equal(host.forward(*case), nms.expect(upright))


@pytest.mark.parametrize(("column", "value"), [(0, np.inf), (3, np.nan), (4, -np.inf)])
def test_a_bad_candidate(host, column, value):
    case = rotated_nms.make(0, count=20)
    case.inputs[2][1, 5] = -1
    expected = rotated_nms.expect(case)
    case.inputs[0][1, 5, column] = value
    assert_array_equal(host.forward(*case), expected)  # padding is not looked at
    case.inputs[2][1, 5] = 0
    if host.cuda:
        assert_array_equal(host.forward(*case), expected)
    else:
        with pytest.raises(Exception, match=f"PaddedNMSRotated: row 5 of image 1 has .*{value}"):
            host.forward(*case)


def test_bad_shapes_and_attributes(host):
    op, attributes, (boxes, *others) = rotated_nms.make(0)
    with pytest.raises(Exception, match=r"boxes has shape \[2,150,4\], but must be \[B,N,5\]"):
        host.forward(op, attributes, [boxes[..., 1:], *others])
    with pytest.raises(Exception, match="attribute clockwise is 2"):
        host.forward(op, attributes | {"clockwise": 2}, [boxes, *others])


def test_the_preferred_workspace_never_falls():
    operator = native.Operator("PaddedNMSRotated", {"max_output": 2000, "iou_threshold": 0.1})

    def preferred(count):
        views = [native.tensor(TensorProto.FLOAT, shape) for shape in ((1, count, 5), (1, count))]
        groups = native.tensor(TensorProto.INT32, (1, count))
        return operator.workspace([*views, groups], preferred=True)

    sizes = [preferred(count) for count in range(0, 100_000, 255)]
    assert sizes == sorted(sizes)


@pytest.mark.parametrize("seed", [0, 2])
def test_the_function_takes_a_batch_or_one_image_of_any_type(seed):
    case = rotated_nms.make(seed)
    boxes, scores, groups = map(torch.tensor, case.inputs)
    expected, sense = rotated_nms.expect(case), {} if seed else {"clockwise": False}
    assert_array_equal(ops.padded_nms_rotated(boxes, scores, groups, 0.375, 40, **sense), expected)
    strided = boxes[1].T.contiguous().T
    for given in (strided, strided.double()):
        found = ops.padded_nms_rotated(given, scores[1], groups[1].long(), 0.375, 40, **sense)
        assert_array_equal(found, expected[1], strict=True)
    with pytest.raises(ValueError, match="PaddedNMSRotated: idxs has the group"):
        ops.padded_nms_rotated(boxes, scores, groups + 0.5, 0.375, 40)

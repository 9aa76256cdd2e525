"""The "Bad input" table of docs/operators.md, for every operator on every host."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from roideploy._core import native
from support import cases, reference
from support.hosts import OnnxRuntime, PyTorch

F = np.float32
every_operator = pytest.mark.parametrize("op", cases.POOLINGS)
every_pyramid = pytest.mark.parametrize("op", ["MultiScaleRoIAlign", "MultiScaleRoIAlignRotated"])


def good(op, **options):
    return cases.make(op, 0, channels=6, boxes=4, wild=False, **options)


@every_operator
def test_a_negative_index_is_a_padding_row(host, op):
    case = good(op)
    output, incoming, _ = reference.expect(case)
    case.indices[1], case.coordinates[1], output[1] = -1, np.nan, 0
    assert_allclose(host.forward(*case), output, atol=1e-4)
    if hasattr(host, "backward"):
        incoming[[0, 2, 3]] = 0
        assert not any(gradient.any() for gradient in host.backward(*case, incoming).values())


@every_operator
def test_padding_rows_beside_an_empty_batch(host, op):
    case = good(op)
    case.indices[:] = -1
    maps = [n for n, a in enumerate(case.inputs) if a.ndim == 4 and not ("Deform" in op and n == 2)]
    inputs = [array[:0] if n in maps else array for n, array in enumerate(case.inputs)]
    assert_array_equal(
        host.forward(op, case.attributes, inputs), np.zeros((4, 6, 3, 4), F), strict=True
    )


@every_operator
@pytest.mark.parametrize(
    ("column", "value"),
    [
        (None, 2),
        (None, 2e9),
        (None, np.nan),
        (None, np.inf),
        (0, np.nan),
        (1, np.inf),
        (-1, -np.inf),
    ],
)
def test_a_bad_row(host, op, column, value):
    case = good(op)
    if column is not None:
        case.coordinates[2, column] = value
    else:
        value = value if case.indices.dtype == F or np.isfinite(value) else 7
        case.indices[2] = value
    if host.cuda:
        output = reference.expect(good(op), gradients=False)[0]
        output[2] = np.nan
        assert_allclose(host.forward(*case), output, atol=1e-4)
    else:
        what = "image index" if column is None else "coordinate"
        with pytest.raises(
            Exception, match=f"{op}: row 2 has the {what} {value:g}".replace("+", r"\+")
        ):
            host.forward(*case)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_offset_spoils_only_its_bins(host, value):
    case = good("DeformPSRoIPool", output=(4, 4))
    case.inputs[2] = np.zeros((4, 4, 2, 2), F)
    output = reference.expect(case, gradients=False)[0]
    case.inputs[2][1, 3, 0, 1] = value
    output[1, 3:, :2, 2:] = np.nan
    assert_allclose(host.forward(*case), output, atol=1e-4)


@every_operator
@pytest.mark.parametrize("far", [1e7, 1e9, 1e20, 3e38])
@pytest.mark.parametrize("seed", [0, 2])
def test_huge_boxes_give_finite_values(host, op, far, seed):
    case = cases.make(op, seed, boxes=6, sampling_ratio=seed, spatial_scale=2.0)
    case.coordinates[:, :4] = [
        [0, 0, far, far],
        [-far, -far, far, far],
        [far, far, -far, -far],
        [-far, 1, 2, 3],
        [far, far, far, far],
        [3, 3, far, 4],
    ]
    found = host.forward(*case)
    assert (np.abs(found) < 6).all()
    if hasattr(host, "backward"):
        assert np.isfinite(host.backward(*case, np.ones_like(found))[1 - case.boxes_at]).all()


@pytest.mark.parametrize("far", [1e9, 3e38])
def test_huge_boxes_give_the_formulas_value(host, far):
    features = np.arange(1, 31, dtype=F).reshape(1, 1, 5, 6)
    inputs = [features, F([[0, 0, 0, far, far], [0, -far, -far, far, far]])]
    size = {"output_height": 3, "output_width": 3}
    # One bin covers the whole map, and the others none of it.
    peaks = np.zeros((2, 1, 3, 3), F)
    peaks[0, 0, 0, 0] = peaks[1, 0, 1, 1] = 30
    assert_array_equal(host.forward("RoIPool", size, inputs), peaks)
    assert_allclose(host.forward("RoIAlign", size | {"mode": "max"}, inputs), peaks, atol=1e-5)
    # Its mean is over (far / 3)² samples, of which 6 × 7 read the map.
    ones = [np.ones_like(features), inputs[1][:1]]
    mean = host.forward("RoIAlign", size, ones)
    assert_allclose(mean, peaks[:1] / 30 * F(5 * 6 / (far / 3) ** 2), rtol=1e-4, atol=1e-30)


@every_operator
def test_wrong_shapes(host, op):
    def refused(index, array, message):
        case = good(op, group_size=2)
        case.inputs[index] = np.ascontiguousarray(array)
        with pytest.raises(Exception, match=f"{op}: .*{message}"):
            host.forward(*case)

    case = good(op, group_size=2)
    boxes, features, columns = case.boxes_at, 1 - case.boxes_at, case.boxes.shape[1]
    refused(features, case.features[0], r"has shape \[\d+,13,19\], but must be \[N,C,H,W\]")
    refused(features, case.features[None, None, None], r"has rank 7, but must be \[N,C,H,W\]")
    refused(features, case.features[:, :, :0], "H and W from 1")
    refused(
        boxes, case.boxes[:, 1:], rf"has shape \[4,{columns - 1}\], but must be \[K,{columns}\]"
    )
    refused(boxes, case.boxes[0], rf"has shape \[{columns}\], but must be \[K,{columns}\]")
    if "PS" in op:
        refused(0, case.features[:, 1:], r"has \d+ channels, but must have a multiple of (12|4)")
    if op.startswith("MultiScale"):
        refused(2, case.inputs[2][:1], r"levels\[1\] has shape \[1,6,7,10\].* agree in N and C")
        refused(3, case.inputs[3][:, 1:], r"levels\[2\] has shape \[2,5,4,5\].* agree in N and C")
    if op == "CropAndResize":
        refused(2, case.indices[1:], r"indices has shape \[3\], but must be \[4\]")
    if op == "DeformRoIPool":
        refused(2, np.zeros((3, 2, 3, 4), F), "a row for each of the 4 boxes")
        refused(2, np.zeros((4, 2, 3, 3), F), r"must be \[K,2,3,4\]")
    if op == "DeformPSRoIPool":
        refused(2, np.zeros((3, 2, 3, 3), F), "a row for each of the 4 boxes")
        refused(2, np.zeros((4, 3, 3, 3), F), "an x and a y channel")
        refused(2, np.zeros((4, 8, 3, 3), F), "4 classes, but they must divide the 6")


@every_operator
def test_wrong_types(host, op):
    boxes_at = good(op).boxes_at
    for index, dtype in ((1 - boxes_at, np.int32), (boxes_at, np.float16)):
        case = good(op)
        case.inputs[index] = case.inputs[index].astype(dtype)
        # ONNX Runtime checks types against the operator's schema itself.
        name = np.dtype(dtype).name
        message = (
            rf"tensor\({name}\)"
            if isinstance(host, OnnxRuntime)
            else f"is {name}, but must be float32"
        )
        with pytest.raises(Exception, match=message):
            host.forward(*case)


BAD_ATTRIBUTES = [
    ("output_height", 0, "is 0, but must be at least 1"),
    ("output_width", 4097, "is 4097, but the limit is 4096"),
    ("output_width", 2**40, "but the limit is 4096"),
    ("sampling_ratio", 257, "is 257, but the limit is 256"),
    ("sample_per_part", 257, "is 257, but the limit is 256"),
    ("sample_per_part", 0, "must be at least 1"),
    ("group_size", 0, "must be at least 1"),
    ("aligned", 2, "the limit is 1"),
    ("mode", "cubic", "is 'cubic', but must be '"),
    ("trans_std", np.inf, "must be finite"),
    *(("spatial_scale", bad, "must be finite and positive") for bad in (0.0, -1.0, np.nan, np.inf)),
    ("spatial_scales", [1.0, 0.0, 1.0], "must be finite and positive"),
    ("spatial_scales", [1.0] * 9, "has 9 values, but the limit is 8"),
    ("level_areas", [1.0], "has 1 values, but 3 spatial_scales need 2"),
    ("level_areas", [2.0, 1.0], "must rise"),
]


@every_operator
def test_bad_attributes(host, op):
    case = good(op)
    for name, value, message in BAD_ATTRIBUTES:
        if name in case.attributes:
            with pytest.raises(Exception, match=f"{op}: attribute {name} .*{message}"):
                host.forward(op, case.attributes | {name: value}, case.inputs)
    if isinstance(host, PyTorch):  # whose schema demands every attribute, of its own type
        return
    for parameter in native.operators()[op].parameters:
        name, rest = (
            parameter.name,
            {k: v for k, v in case.attributes.items() if k != parameter.name},
        )
        wrong = 1 if isinstance(case.attributes[name], str | float | list) else 1.0
        with pytest.raises(
            Exception, match=f"{op}: attribute {name} is an? (int|float), but must be"
        ):
            host.forward(op, rest | {name: wrong}, case.inputs)
        if parameter.default is None:
            with pytest.raises(Exception, match=f"{op}: the required attribute {name} is missing"):
                host.forward(op, rest, case.inputs)


@every_pyramid
def test_the_number_of_levels(host, op):
    _, attributes, inputs = good(op)
    with pytest.raises(Exception, match="got 2 levels, but spatial_scales has 3"):
        host.forward(op, attributes, inputs[:-1])
    with pytest.raises(Exception, match="got 9 levels, but the limit is 8"):
        host.forward(op, attributes, inputs[:1] + inputs[1:] * 3)


@every_pyramid
@pytest.mark.parametrize("levels", [1, 8])
def test_the_fewest_and_the_most_levels(host, op, levels):
    scales, areas = [0.5**n for n in range(levels)], [4.0 * 2**n for n in range(levels - 1)]
    case = cases.make(
        op,
        1,
        boxes=30,
        output=(2, 2),
        spatial_scale=1.0,
        spatial_scales=scales,
        level_areas=areas,
    )
    assert_allclose(host.forward(*case), reference.expect(case, gradients=False)[0], atol=1e-4)

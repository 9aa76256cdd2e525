from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper, parser

import roideploy
from support import cases, cli, graphs, reference, stored

SIZE = {"output_height": 3, "output_width": 4}
ALIGN = SIZE | {"spatial_scale": 0.5, "sampling_ratio": 2}
PYRAMID = {
    "output_height": 3,
    "output_width": 3,
    "sampling_ratio": 2,
    "pool_mode": 1,
    "aligned": 1,
    "finest_scale": 4,
    "featmap_strides": [2.0, 4.0, 8.0],
    "roi_scale_factor": -1.0,
}


def convert(model, *options):
    onnx.save(model, "in.onnx")
    printed = cli.succeeds("convert", "in.onnx", "-o", "out.onnx", *options).out
    assert "nothing replaced" in cli.succeeds("convert", "out.onnx", "-o", "again.onnx").out
    assert Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes()
    return printed


def run(inputs):
    return roideploy.session("out.onnx").run(None, graphs.feeds(inputs))[0]


def stock_inputs(case):
    return [case.features, np.ascontiguousarray(case.coordinates), case.indices.astype(np.int64)]


@pytest.mark.parametrize(
    ("opset", "mode", "aligned"),
    [
        (10, None, 0),
        (13, None, 0),
        (16, None, 1),
        (16, "output_half_pixel", 0),
        (22, "half_pixel", 1),
    ],
)
def test_roi_align(opset, mode, aligned):
    case = cases.make("RoIAlign", **ALIGN, aligned=aligned)
    attributes = ALIGN | ({"coordinate_transformation_mode": mode} if mode else {})
    model = graphs.one_node(
        "RoiAlign", attributes, stock_inputs(case), "", opset, [(), (0,), (0,)], np.float32
    )
    helper.set_model_props(model, {"author": "kept"})
    printed = convert(model)
    assert ("Not verified" if opset == 22 else "same") in printed
    assert_allclose(run(stock_inputs(case)), reference.expect(case)[0], atol=1e-4)
    assert run([case.features, *(a[:0] for a in stock_inputs(case)[1:])]).shape == (0, 5, 3, 4)
    converted = onnx.load("out.onnx")
    assert (converted.graph.node[-1].name, converted.metadata_props[0].value) == (
        "the_node",
        "kept",
    )
    assert (converted.graph.input, converted.graph.output) == (
        model.graph.input,
        model.graph.output,
    )


def test_half_precision_boxes_are_widened():
    case = cases.make("RoIAlign", **ALIGN, aligned=1).astype(np.float16)
    case.boxes[:] = case.boxes.astype(np.float16)
    inputs = [
        array.astype(np.float16) if array.ndim == 2 else array for array in stock_inputs(case)
    ]
    convert(graphs.one_node("RoiAlign", ALIGN, inputs, "", 16, output_type=np.float16))
    assert_allclose(run(inputs), reference.expect(case.astype(np.float32))[0], atol=2e-3)


def test_max_roi_pool():
    case = cases.make("RoIPool", spatial_scale=0.5)
    assert "same" in convert(
        graphs.one_node(
            "MaxRoiPool", {"pooled_shape": [3, 4], "spatial_scale": 0.5}, case.inputs, ""
        )
    )
    assert_allclose(run(case.inputs), reference.expect(case)[0])


def test_crop_and_resize():
    case, content = cases.golden("crop_nearest")
    inputs = [*case.inputs, np.int32([4, 6])]
    model = graphs.one_node(
        "CropAndResize", {"mode": "nearest", "extrapolation_value": -2.5}, inputs, "com.microsoft"
    )
    assert "its crop size is not a constant" in convert(model)
    model.graph.initializer.append(numpy_helper.from_array(inputs[3], model.graph.input.pop().name))
    assert "same" in convert(model)
    assert_allclose(run(case.inputs), content["output"], **stored.VALUES)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_mmcv_roi_align(mode):
    case = cases.make("RoIAlign", mode=mode)
    assert "Not verified" in convert(
        graphs.one_node("MMCVRoiAlign", case.attributes, case.inputs, "mmcv")
    )
    assert_allclose(run(case.inputs), reference.expect(case)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("domain", "name"), [("mmcv", "rotated_counter"), ("mmdeploy", "rotated_clockwise")]
)
def test_mmcv_rotated(domain, name):
    case, content = cases.golden(name)
    convert(graphs.one_node("MMCVRoIAlignRotated", case.attributes, case.inputs, domain))
    assert_allclose(run(case.inputs), content["output"], **stored.VALUES)


@pytest.mark.parametrize("size", [(3, 3), (2, 5)])
def test_mmdeploy_pyramid(size):
    case = cases.make("MultiScaleRoIAlign", boxes=40, spatial_scale=0.5, wild=False)
    swapped = {"output_height": size[1], "output_width": size[0]}
    model = graphs.one_node("MMCVMultiLevelRoiAlign", PYRAMID | swapped, case.inputs, "mmdeploy")
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("output", 1, [40, 5, *size]))
    convert(model)
    rois, *maps = map(torch.tensor, case.inputs)
    levels = (
        (torchvision.ops.box_area(rois[:, 1:]).sqrt() / 4 + 1e-6).log2().floor().clamp(0, 2).long()
    )
    assert levels.unique().tolist() == [0, 1, 2]
    each = [torchvision.ops.roi_align(maps[n], rois, size, 0.5 / 2**n, 2, True) for n in range(3)]
    assert_allclose(run(case.inputs), torch.stack(each)[levels, torch.arange(40)], atol=1e-4)


@pytest.mark.parametrize(("aligned", "clockwise"), [(1, 1), (0, 0)])
def test_mmdeploy_rotated_pyramid(aligned, clockwise):
    grid = {"aligned": aligned, "clockwise": clockwise, "sampling_ratio": 2}
    areas = [8.0**2, 16.0**2]  # twice and four times finest_scale, a side
    case = cases.make(
        "MultiScaleRoIAlignRotated",
        boxes=40,
        output=(3, 3),
        wild=False,
        spatial_scale=0.5,
        spatial_scales=[1 / 2, 1 / 4, 1 / 8],
        level_areas=areas,
        **grid,
    )
    assert {*np.digitize(case.boxes[:, 3] * case.boxes[:, 4], areas)} == {0, 1, 2}
    attributes = {name: value for name, value in PYRAMID.items() if name != "pool_mode"} | grid
    convert(graphs.one_node("MMCVMultiLevelRotatedRoiAlign", attributes, case.inputs, "mmdeploy"))
    assert_allclose(run(case.inputs), reference.expect(case, gradients=False)[0], atol=1e-4)


@pytest.mark.parametrize("has_offsets", [False, True])
def test_mmcvs_deformable_pooling(has_offsets):
    case = cases.make("DeformRoIPool", 1, sampling_ratio=2, spatial_scale=0.5)
    attributes = {"pooled_height": 3, "pooled_width": 4, "sampling_ratio": 2.0}
    attributes |= {"spatial_scale": 0.5, "gamma": 0.125}
    case.inputs[2] *= has_offsets
    inputs = case.inputs if has_offsets else case.inputs[:2]
    convert(graphs.one_node("MMCVDeformRoIPool", attributes, inputs, "mmcv"))
    assert_allclose(run(inputs), reference.expect(case, gradients=False)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("domain", "op", "attributes", "dtype", "reason"),
    [
        ("", "RoiAlign", ALIGN | {"mode": "max"}, np.float32, "greatest weighted corner"),
        ("", "RoiAlign", ALIGN, np.float64, "float64"),
        ("", "RoiAlign", ALIGN | {"sampling_ratio": 300}, np.float32, "the limit is 256"),
        ("mmcv", "MMCVRoiAlign", ALIGN, np.float32, "lacks the attribute aligned"),
        ("mmcv", "MMCVDeformRoIPool", {}, np.float32, "lacks the attribute pooled_height"),
        ("", "PyramidROIAlign_TRT", {}, np.float32, "by other rules"),
        (
            "mmdeploy",
            "MMCVMultiLevelRoiAlign",
            PYRAMID | {"pool_mode": 0},
            np.float32,
            "it takes maxima",
        ),
        (
            "mmdeploy",
            "MMCVMultiLevelRoiAlign",
            PYRAMID | {"roi_scale_factor": 1.2},
            np.float32,
            "enlarges",
        ),
        ("mmdeploy", "MMCVMultiLevelRoiAlign", PYRAMID | SIZE, np.float32, "is not square"),
    ],
)
def test_a_node_whose_maths_differs_is_left(domain, op, attributes, dtype, reason):
    inputs = stock_inputs(cases.make("RoIAlign").astype(dtype))
    assert reason in convert(graphs.one_node(op, attributes, inputs, domain))
    assert Path("out.onnx").read_bytes() == Path("in.onnx").read_bytes()


NESTED = """
<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
main (float[2,5,13,19] input_0, float[K,5] input_1, bool input_2) => (float[K,5,3,4] output) {
    a = If (input_2) <
        then_branch = yes () => (float[K,5,3,4] y) {
            y = MaxRoiPool <pooled_shape = [3, 4]> (input_0, input_1)
        },
        else_branch = no () => (float[K,5,3,4] n) { n = local.Fixed (input_0, input_1) }
    >
    b = local.Scaled <scale = 0.5> (input_0, input_1)
    output = Add (a, b)
}
<domain: "local", opset_import: ["" : 18]>
Fixed (x, r) => (z) { z = MaxRoiPool <pooled_shape = [3, 4], spatial_scale = 0.25> (x, r) }
<domain: "local", opset_import: ["" : 18]>
Scaled <scale> (x, r) => (z) {
    z = MaxRoiPool <pooled_shape = [3, 4], spatial_scale: float = @scale> (x, r)
}
"""


def test_subgraphs_and_local_functions():
    assert "with 3 replaced" in convert(parser.parse_model(NESTED))
    assert b"MaxRoiPool" not in Path("out.onnx").read_bytes().replace(b"node_MaxRoiPool", b"")
    features, rois = cases.make("RoIPool").inputs
    for flag, scale in ((True, 1.0), (False, 0.25)):
        expected = sum(
            torchvision.ops.roi_pool(torch.tensor(features), torch.tensor(rois), (3, 4), s)
            for s in (scale, 0.5)
        )
        assert_allclose(run([features, rois, np.array(flag)]), expected)

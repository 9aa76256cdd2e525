"""What the `portable` host does not show: OpenVINO, free shapes, other opsets, and memory."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from roideploy._core import native
from support import attention, cases, deform, graphs, nms, specs
from support.hosts import OnnxRuntime, OpenVino, Portable, in_openvino, lower

LOWERED = [op for op in specs.SPECS if op != "PaddedNMSRotated"]
F = np.float32


def with_free_axes(case, opset=18):
    free = [range(array.ndim) for array in case.inputs]
    output = OnnxRuntime().forward(*case)
    model = graphs.one_node(*case, opset=opset, dynamic=free, output_type=output.dtype)
    model.graph.output[0].type.tensor_type.shape.dim.extend(
        onnx.TensorShapeProto.Dimension() for _ in output.shape
    )
    return lower(model)


def assert_as_our_kernel(run, case):
    found = run(graphs.feeds(case.inputs))
    assert_allclose(found, OnnxRuntime().forward(*case), atol=5e-5, rtol=0, strict=True)


def test_only_rotated_nms_is_refused():
    assert {*LOWERED, "PaddedNMSRotated"} == native.operators().keys()
    with pytest.raises(ValueError, match=r"PaddedNMSRotated \(node the_node\) has no exact form"):
        Portable().forward(*specs.SPECS["PaddedNMSRotated"].make(0))


@pytest.mark.parametrize("op", LOWERED)
def test_one_file_takes_any_shapes_in_openvino(op):
    first = specs.SPECS[op].make(seed=1)
    run = in_openvino(with_free_axes(first))
    assert_as_our_kernel(lambda feeds: run(feeds)["output"], first)
    if op in cases.POOLINGS:
        options = [{"images": 3, "channels": 6, "size": (21, 43), "boxes": 30}, {"boxes": 0}]
        others = [cases.make(op, 1, **given, **first.attributes) for given in options]
        others[0].indices[::3] = -1
        others[0].coordinates[1, :4] *= 40
    else:
        options = {
            "DeformIm2Col": {"size": (12, 5), "images": 3},
            "PrepareImages": {"old": (40, 9), "new": (7, 30)},
            "FindKeypoints": {"boxes": 7, "cells": (9, 4)},
            attention.OP: {"images": 1, "heads": 2, "sizes": [(4, 4), (1, 3), (2, 7)], "points": 5},
        }.get(op, {"count": 7})
        others = [specs.SPECS[op].make(seed=1, **options)]
    for case in others:
        assert_as_our_kernel(lambda feeds: run(feeds)["output"], case)


@pytest.mark.parametrize("opset", [11, 17, 22])
@pytest.mark.parametrize(
    "op", ["MultiScaleRoIAlign", "RoIPool", "PaddedNMS", "DeformIm2Col", attention.OP]
)
def test_other_opsets(op, opset):
    case = specs.SPECS[op].make(seed=1)
    model = with_free_axes(case, opset)
    onnx.checker.check_model(model, full_check=True)
    assert model.opset_import[0].version == max(opset, 16)
    assert_as_our_kernel(lambda feeds: Portable().run(model, feeds), case)


@pytest.mark.parametrize("host", [Portable, OpenVino])
@pytest.mark.parametrize("op", ["RoIAlign", "MultiScaleRoIAlign"])
def test_boxes_that_the_standard_node_cannot_take(host, op):
    """It would fail on an inverted box, and list all the samples of a huge one."""
    case = cases.make(op, 1, sampling_ratio=0, aligned=1, spatial_scale=1.0, mode="avg")
    case.coordinates[:5] = [
        [9, 2, 3, 8],
        [4, 4, 4, 9],
        [-400, -2, 300, 9],
        [0, -1500.5, 12, 3000],
        [-1e6, -1e6, 1e6, 1e6],
    ]
    expected = OnnxRuntime().forward(*case)
    assert expected[2:5].any((1, 2, 3)).all()
    found = host().forward(*case)
    assert_allclose(found, expected, atol=1e-5)
    assert_allclose(found[4], expected[4], rtol=1e-3)  # a mean of mostly zeros


def test_openvino_divides_whole_cells_exactly():
    case = cases.make("RoIPool", size=(70, 70), boxes=60, output=(7, 3), spatial_scale=1.0)
    case.coordinates[:] = np.arange(60)[:, None] * [0, 0, 1, 1]
    assert_array_equal(OpenVino().forward(*case), OnnxRuntime().forward(*case))


def uneven_groups():
    """One large group among small ones, with scores that tie and groups that float32 merges."""
    case = nms.make(1, images=2, count=3000, max_output=2500, groups=2000, threshold=0.5)
    groups = case.inputs[2]
    groups[:, ::3] = 5
    groups[groups >= 0] += 2**28
    return case


@pytest.mark.parametrize("host", [Portable, OpenVino])
@pytest.mark.parametrize(
    "make",
    [
        uneven_groups,
        lambda: nms.make(1, count=400, max_output=400, threshold=0.25),
        lambda: nms.make(1, threshold=0.0),
    ],
    ids=["uneven groups", "overlaps on the threshold", "a threshold of 0"],
)
def test_nms_keeps_the_same_boxes(host, make):
    case = make()
    assert_array_equal(host().forward(*case), nms.expect(case))


def test_nms_orders_more_ties_than_32_bits_can_pair_with_an_index():
    count = 120_000
    scores = np.random.default_rng(0).permutation(np.arange(count) // 2).astype(F)[None]
    groups = np.arange(count, dtype=np.int32)[None]
    attributes = {"max_output": count, "iou_threshold": 0.5}
    found = OpenVino().forward("PaddedNMS", attributes, [np.ones((1, count, 4), F), scores, groups])
    assert_array_equal(found, np.argsort(-scores, kind="stable"))


@pytest.mark.parametrize(("first", "channels"), [(0, 24), (4, 12), (7, 3), (9, 6), (5, 14)])
def test_a_part_of_a_convolution_may_straddle_offset_groups(first, channels):
    case = deform.make(channels=24, groups=3)
    case.attributes |= {"first_channel": first, "channels": channels}
    model = with_free_axes(case)
    assert_as_our_kernel(lambda feeds: Portable().run(model, feeds), case)


def test_live_rows_are_cut_as_the_kernel_cuts_them():
    model = with_free_axes(specs.SPECS["LiveRows"].make())
    for images, cut in (([-1, 0, -1, 1], [1, 3]), ([-1, -1], [-1]), ([], [])):
        assert Portable().run(model, graphs.feeds([F(images)[:, None]])).tolist() == cut


# It imports nothing of ours. ru_maxrss would include the parent's peak.
MEASURE = """
import pathlib, re, sys, numpy, onnxruntime
def kilobytes(key):
    return int(re.search(key + r":\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
for name in sys.argv[1:]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(name + ".onnx", options)
    feeds = dict(numpy.load(name + ".npz"))
    pathlib.Path("/proc/self/clear_refs").write_text("5")
    before = kilobytes("VmRSS")
    session.run(None, feeds)
    print(kilobytes("VmHWM") - before)
"""


def test_memory_is_in_proportion_to_the_inputs_and_the_output(tmp_path):
    """A value for each box and cell would take 1.2 GB, and one for each class and box 360 MB."""
    options = {"images": 1, "channels": 2, "size": (300, 500), "boxes": 1000, "output": (2, 2)}
    chosen = [nms.crowded(0, 90_000, 100, 30, 1000), uneven_groups()]
    for op in ("RoIAlign", "RoIPool", "PSRoIPool", "MultiScaleRoIAlignRotated"):
        case = cases.make(op, 2, wild=False, sampling_ratio=0, **options)
        case.coordinates[3:, :4] /= 10
        case.coordinates[0, :4] = [0, 0, 1e6, 1e6]
        chosen.append(case)
    names = [str(tmp_path / str(n)) for n in range(len(chosen))]
    for name, case in zip(names, chosen, strict=True):
        onnx.save(lower(graphs.one_node(*case)), f"{name}.onnx")
        np.savez(name, **graphs.feeds(case.inputs))
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, *names], text=True)
    megabytes = [int(line) // 1024 for line in printed.split()]
    assert len(megabytes) == len(chosen)
    assert max(megabytes) < 120, megabytes

"""LiveRows, whose output only ONNX Runtime's CPU provider cuts."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import roideploy
from roideploy._core import native
from support import graphs, live_rows
from support.hosts import OnnxRuntime, PyTorch, call_torch, to_torch


def with_images(*images):
    return [np.pad(np.array(images, np.float32)[:, None], [(0, 0), (0, 4)], constant_values=-3)]


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        ((-1, 0, -0.5, -0.0, 7), [1, 3, 4, -1, -1]),
        ((np.nan, -np.inf, np.inf), [0, 2, -1]),
    ],
)
def test_only_a_negative_image_index_is_padding(host, images, expected):
    found = host.forward("LiveRows", {}, with_images(*images))
    assert live_rows.padded(found, len(images)).tolist() == expected


@pytest.mark.parametrize(
    ("images", "cut", "whole"),
    [
        ((-1, 0, -1, 1), [1, 3], [1, 3, -1, -1]),
        ((0, 1), [0, 1], [0, 1]),
        ((-1, -1, -1), [-1], [-1, -1, -1]),
        ((), [], []),
    ],
)
def test_onnxruntime_cuts_the_padding_but_for_one_entry(images, cut, whole):
    assert OnnxRuntime().forward("LiveRows", {}, with_images(*images)).tolist() == cut
    assert PyTorch().forward("LiveRows", {}, with_images(*images)).tolist() == whole


def test_no_other_operator_may_be_cut():
    assert [op.name for op in native.operators().values() if op.may_be_cut] == ["LiveRows"]


def test_onnxruntime_does_not_fold_the_length_of_a_fixed_input():
    model = graphs.one_node("LiveRows", {}, with_images(0, 0, 0))
    model.graph.node.append(helper.make_node("Shape", ["output"], ["length"]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("length", TensorProto.INT64, [1]))
    onnx.checker.check_model(model)
    session = roideploy.session(model, providers=["CPUExecutionProvider"])
    for images, length in (((0, -1, 0), 2), ((0, 0, 0), 3), ((-1, -1, 0), 1)):
        assert session.run(None, graphs.feeds(with_images(*images)))[0].tolist() == [length]


def test_strided_rois():
    case = live_rows.make()
    transposed = to_torch(case.inputs[0]).T.contiguous().T
    assert call_torch("LiveRows", {}, [transposed]).tolist() == live_rows.expect(case).tolist()


@pytest.mark.parametrize(
    ("rois", "message"),
    [
        (np.zeros(5, np.float32), r"has shape \[5\], but must be \[K,columns\]"),
        (np.zeros((3, 0), np.float32), r"has shape \[3,0\], but must be .* the image index first"),
        (np.zeros((3, 5), np.float16), "is float16, but must be float32"),
    ],
)
def test_bad_rois(rois, message):
    with pytest.raises(ValueError, match=f"LiveRows: rois {message}"):
        PyTorch().forward("LiveRows", {}, [rois])

"""The nodes of mmdeploy and of TensorRT's plugin."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import roideploy
import roideploy_export
from support import attention, cli, graphs

MMDEPLOY = ("MMCVMultiScaleDeformableAttention", {"im2col_step": 64}, "mmdeploy")
PLUGIN = ("MultiscaleDeformableAttnPlugin_TRT", {"plugin_version": "1"}, "nvidia")


def foreign(kind, path, starts=(0, 54), constant=False):
    op, attributes, domain = kind
    value, sizes, *points = (case := attention.make()).inputs
    inputs = [value, sizes.astype(np.int64), np.int64(starts), *points]
    model, feeds = graphs.one_node(op, attributes, inputs, domain), graphs.feeds(inputs)
    if constant:
        for name in ("input_1", "input_2"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
        del model.graph.input[1:3]
    onnx.save(model, path)
    return feeds, attention.expect(case)[0]


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("kind", "shape"), [(MMDEPLOY, (2, 7, 24)), (PLUGIN, (2, 7, 3, 8))])
def test_it_becomes_ours(kind, shape, constant, tmp_path):
    feeds, wanted = foreign(kind, tmp_path / "in.onnx", constant=constant)
    printed = cli.succeeds("convert", tmp_path / "in.onnx", "-o", tmp_path / "m.onnx").out
    assert "with 1 replaced" in printed
    (found,) = roideploy.session(tmp_path / "m.onnx").run(None, feeds)
    assert_allclose(found, wanted.reshape(shape), atol=1e-5, strict=True)


def test_levels_that_lie_elsewhere_are_left(tmp_path):
    foreign(MMDEPLOY, tmp_path / "in.onnx", starts=(15, 0), constant=True)
    report = roideploy_export.convert(tmp_path / "in.onnx", tmp_path / "m.onnx")
    assert "do not follow each other" in report.left["the_node"]

import numpy as np
import onnx
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose, assert_array_equal

import roideploy
from support import cli, detectors

pytestmark = pytest.mark.filterwarnings("ignore")


class Pyramid(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.pool = torchvision.ops.MultiScaleRoIAlign(["0", "1", "2"], 3, 2, **options)

    def forward(self, a, b, c, first, second):
        return self.pool({"0": a, "1": b, "2": c}, [first, second], [(256, 256)])


def squares(*sides):
    return torch.tensor([[1.0, 2, 1 + side, 2 + side] for side in sides])


MAPS = tuple(torch.randn(2, 3, side, side) for side in (64, 32, 16))
NAMES = ["a", "b", "c", "first", "second"]


def export_pyramid(opset, **options):
    model, example = Pyramid(**options).eval(), (*MAPS, squares(20, 150, 240), squares(30, 130))
    model(*example)
    if opset >= 18:
        free = {0: torch.export.Dim.DYNAMIC}  # only a strict export leaves `len(rois)` free
        model = torch.export.export(
            model, example, dynamic_shapes=(None, None, None, free, free), strict=True
        )
        extra = {"external_data": False}
    else:
        extra = {"dynamo": False, "dynamic_axes": {"first": [0], "second": [0]}}
    torch.onnx.export(
        model, example, "in.onnx", input_names=NAMES, opset_version=opset, verbose=False, **extra
    )


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def both(*boxes):
    feeds = {name: tensor.numpy() for name, tensor in zip(NAMES, (*MAPS, *boxes), strict=True)}
    return [roideploy.session(path).run(None, feeds)[0] for path in ("out.onnx", "in.onnx")]


@pytest.mark.parametrize(
    ("opset", "options"),
    [(11, {}), (17, {"canonical_scale": 100}), (18, {}), (20, {"canonical_level": 5})],
)
def test_a_pyramid_becomes_one_node_with_the_graphs_own_thresholds(opset, options):
    export_pyramid(opset, **options)
    assert "a pyramid of 3 RoiAlign" in cli.succeeds("convert", "in.onnx", "-o", "out.onnx").out
    types = op_types("out.onnx")
    assert types.count("MultiScaleRoIAlign") == 1
    assert not {"RoiAlign", "RoIAlign", "NonZero", "Log", "ScatterND", "ScatterElements"} & {*types}
    # Areas in single float32 steps across each threshold, and a negative one.
    steps = np.arange(-40, 5, dtype=np.int32)
    areas = np.concatenate(
        [
            (np.float32(side**2).view(np.int32) + steps).view(np.float32)
            for side in (50, 56, 100, 112, 224)
        ]
    )
    first = torch.tensor([[0, 0, area / 128, 128] for area in areas], dtype=torch.float32)
    assert_allclose(*both(first, torch.tensor([[50.0, 0, 10, 90], [3, 3, 3, 3]])), atol=1e-4)


@pytest.mark.parametrize(
    ("op", "changed"), [("Mul", "Add"), ("Floor", "Neg"), ("Equal", "GreaterOrEqual")]
)
def test_a_lookalike_is_replaced_node_by_node(op, changed):
    export_pyramid(17)
    model = onnx.load("in.onnx")
    next(node for node in model.graph.node if node.op_type == op).op_type = changed
    onnx.save(model, "in.onnx")
    cli.succeeds("convert", "in.onnx", "-o", "out.onnx")
    assert [name for name in op_types("out.onnx") if "roialign" in name.lower()] == ["RoIAlign"] * 3
    assert_allclose(*both(squares(20, 150, 240), squares(111, 113)), atol=1e-4)


@pytest.mark.parametrize(("kind", "opset", "poolers"), [("faster", 11, 1), ("mask", 17, 2)])
def test_stock_detectors(kind, opset, poolers):
    image = detectors.to_tensor(detectors.WIDE)
    axes = {"image": [1, 2]}
    torch.onnx.export(
        detectors.small(kind),
        ([image],),
        "in.onnx",
        dynamo=False,
        opset_version=opset,
        input_names=["image"],
        dynamic_axes=axes,
    )
    assert "as fast" in cli.succeeds("convert", "in.onnx", "-o", "out.onnx").out
    assert [name for name in op_types("out.onnx") if "roialign" in name.lower()] == [
        "MultiScaleRoIAlign"
    ] * poolers
    found, expected = (
        roideploy.session(path).run(None, {"image": image.numpy()})
        for path in ("out.onnx", "in.onnx")
    )
    assert len(expected[1]) >= 5
    assert_array_equal(found[1], expected[1])
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=2e-3)

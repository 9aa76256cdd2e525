import copy
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
import torchvision.ops as tv
from numpy.testing import assert_allclose
from onnx.helper import get_attribute_value

import roideploy
import roideploy_export
from roideploy import nn, ops
from roideploy_export._check.tensors import MismatchError
from support.modules import Function

both_exporters = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
DYNAMIC = {"features": [0, 2, 3], "rois": [0]}


def inputs(images=1, size=(20, 24), boxes=1):
    start = torch.rand(boxes, 2) * 40
    index = torch.randint(images, (boxes, 1))
    return torch.randn(images, 18, *size), torch.cat(
        [index, start, start + 5 + torch.rand(boxes, 2) * 40], 1
    )


def our_nodes(path):
    return [node for node in onnx.load(path).graph.node if node.domain == "roideploy"]


def run(path, **tensors):
    return roideploy.session(path).run(None, {name: t.numpy() for name, t in tensors.items()})


class Family(torch.nn.Module):
    """The modules and the functions that `library` shares with torchvision."""

    def __init__(self, modules, functions):
        super().__init__()
        self.functions = functions
        self.poolers = torch.nn.ModuleList(
            [
                modules.RoIAlign((3, 2), 0.25, -1, aligned=True),
                modules.RoIPool(2, 0.25),
                modules.PSRoIAlign(3, 0.25, 2),
                modules.PSRoIPool(3, 0.25),
            ]
        )

    def forward(self, features, rois):
        names = ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")
        called = [getattr(self.functions, name)(features, rois, 3, 0.5) for name in names]
        return [pool(features, rois) for pool in self.poolers] + called


@both_exporters
@pytest.mark.parametrize("library", [(tv, tv), (nn, ops)], ids=["torchvision", "roideploy"])
def test_each_call_is_one_node_of_any_size(exporter, library, tmp_path):
    path = tmp_path / "family.onnx"
    report = roideploy_export.export(
        Family(*library), inputs(), path, exporter=exporter, dynamic=DYNAMIC
    )
    assert report.nodes == {"RoIAlign": 2, "RoIPool": 2, "PSRoIAlign": 2, "PSRoIPool": 2}
    assert len(onnx.load(path).graph.node) == 8
    onnx.checker.check_model(path, full_check=True)
    assert {a.name: get_attribute_value(a) for a in our_nodes(path)[4].attribute} == {
        "output_height": 3,
        "output_width": 2,
        "spatial_scale": 0.25,
        "sampling_ratio": 0,
        "aligned": 1,
        "mode": b"avg",
        "plugin_namespace": b"roideploy",
        "plugin_version": b"1",
    }
    for features, rois in (inputs(3, (31, 17), 7), inputs(2, (5, 5), 0)):
        expected = Family(tv, tv)(features, rois)
        for found, wanted in zip(run(path, features=features, rois=rois), expected, strict=True):
            assert_allclose(found, wanted, atol=1e-4, strict=True)


def the_others(features, rois):
    turned = torch.cat([rois, rois[:, 1:2]], 1)
    offsets = rois[:, 1:3, None, None].sin()
    return (
        ops.roi_align(features, rois, 2, 0.25, 2, mode="max"),
        ops.roi_align_rotated(features, turned, 2, 0.25, clockwise=True),
        ops.deform_ps_roi_pool(features, rois, None, 3, 0.25, 3),
        ops.deform_ps_roi_pool(features, rois, offsets, 3, 0.25, 3, 2, 0.1),
        ops.crop_and_resize(features, rois[:, 1:] / 64, rois[:, 0].long(), (2, 5), "nearest", -1),
        nn.CropRoIAlign(3, 2)(features, rois[:, 1:] / 4, rois[:, 0].int()),
        ops.multi_scale_roi_align([features], rois, 2, [0.25]),
        ops.multi_scale_roi_align_rotated([features, -features], turned, 2, [0.25, 0.125]),
        ops.padded_nms_rotated(turned[:, 1:], rois[:, 1], rois[:, 0].int(), 0.1, 5),
    )


@both_exporters
def test_the_operators_that_torchvision_lacks(exporter, tmp_path):
    path = tmp_path / "others.onnx"
    roideploy_export.export(
        Function(the_others), inputs(2, boxes=3), path, exporter=exporter, dynamic=DYNAMIC
    )
    assert [len(node.input) for node in our_nodes(path)] == [2, 2, 2, 3, 3, 3, 2, 3, 3]
    features, rois = inputs(3, (31, 17), 7)
    for found, wanted in zip(
        run(path, features=features, rois=rois), the_others(features, rois), strict=True
    ):
        assert_allclose(found, wanted, atol=1e-4)


class Pyramid(torch.nn.Module):
    def __init__(self, kind, strides):
        super().__init__()
        self.strides = strides
        self.pool = kind([str(stride) for stride in strides], 3, 2)

    def forward(self, image, boxes):
        maps = {str(s): torch.nn.functional.avg_pool2d(image, s) for s in self.strides}
        return self.pool(maps, boxes, [image.shape[-2:]])


@both_exporters
@pytest.mark.parametrize(
    ("kind", "strides"),
    [
        (tv.MultiScaleRoIAlign, (4, 8, 16, 32)),
        (nn.MultiScaleRoIAlign, (4, 8, 16, 32)),
        (tv.MultiScaleRoIAlign, (4, 16)),
    ],
)
def test_a_pyramid_is_one_node(exporter, kind, strides, tmp_path):
    def boxes(*sides):
        return torch.tensor([[3.0, 5, 3 + side, 5 + side] for side in sides]).reshape(-1, 4)

    model, path = Pyramid(kind, strides), tmp_path / "pyramid.onnx"
    example = (torch.randn(2, 3, 128, 160), [boxes(20, 90), boxes(115)])
    report = roideploy_export.export(
        model, example, path, exporter=exporter, dynamic={"image": [2, 3], "boxes": [0]}
    )
    assert report.nodes == {"MultiScaleRoIAlign": 1}
    assert len(our_nodes(path)[0].input) == 1 + len(strides)
    assert model.pool.scales is None
    image, given = torch.randn(2, 3, 512, 576), [boxes(), boxes(30, 111, 113, 230, 460)]
    (found,) = run(path, image=image, boxes_0=given[0], boxes_1=given[1])
    assert_allclose(found, Pyramid(tv.MultiScaleRoIAlign, strides)(image, given), atol=1e-4)


@both_exporters
@pytest.mark.filterwarnings("ignore")
def test_calling_torch_onnx_export_oneself(exporter, tmp_path):
    model, example = (
        Pyramid(tv.MultiScaleRoIAlign, (4, 8)).eval(),
        (torch.randn(1, 3, 64, 64), [inputs()[1][:, 1:]]),
    )
    with roideploy_export.symbolics() as table:
        options = (
            {"custom_translation_table": table}
            if exporter == "dynamo"
            else {"dynamo": False, "opset_version": 11}
        )
        torch.onnx.export(
            model, example, tmp_path / "own.onnx", input_names=["image", "boxes"], **options
        )
    assert [node.op_type for node in our_nodes(tmp_path / "own.onnx")] == ["MultiScaleRoIAlign"]
    assert model.pool.scales is None
    (found,) = run(tmp_path / "own.onnx", image=example[0], boxes=example[1][0])
    assert_allclose(found, model(*example), atol=1e-4)


@both_exporters
@pytest.mark.filterwarnings("ignore")
def test_the_model_and_pytorch_are_left_as_they_were(exporter, tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.frozen = torch.nn.BatchNorm2d(18), torch.nn.Dropout().eval()

        def forward(self, features, rois):
            return tv.roi_align(self.frozen(self.norm(features)), rois, 2)

    model, example, forward = Model(), inputs(), tv.MultiScaleRoIAlign.forward
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    roideploy_export.export(model, example, tmp_path / "ours.onnx", exporter=exporter)
    assert [module.training for module in model.modules()] == [True, True, False]
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), random)
    assert tv.MultiScaleRoIAlign.forward is forward
    torch.onnx.export(
        model.eval(),
        example,
        tmp_path / "stock.onnx",
        dynamo=exporter == "dynamo",
        opset_version=18,
    )
    assert "RoiAlign" in [node.op_type for node in onnx.load(tmp_path / "stock.onnx").graph.node]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda f, r: tv.roi_align(f, r, 2) + int(torch.jit.is_tracing()),
            "disagrees with PyTorch: output output differs by 1",
        ),
        (lambda f, r: tv.roi_align(f, r, 2) + len(r), "once the dynamic axes are doubled"),
        (lambda f, r: tv.roi_align(f, r, 2) + [0, 1, 2][len(r)], "axes are halved"),
    ],
)
def test_a_mismatch_is_a_failure_that_writes_nothing(function, message, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("precious")
    with pytest.raises(MismatchError, match=message):
        roideploy_export.export(
            Function(function), inputs(boxes=2), path, exporter="torchscript", dynamic=DYNAMIC
        )
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("model.onnx", "precious")
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic": {"boxes": [0]}}, "no input 'boxes'.*features, rois"),
        ({"dynamic": {"rois": [2]}}, "rois has 2 axes"),
        ({"exporter": "jit"}, "'dynamo' or 'torchscript'"),
        ({"output_names": ["a", "b"]}, "got 2 output_names"),
    ],
)
def test_bad_options(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        roideploy_export.export(
            Function(lambda f, r: tv.roi_align(f, r, 2)), inputs(), tmp_path / "m.onnx", **options
        )
    assert not list(tmp_path.iterdir())


@both_exporters
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_that_is_already_in_half_precision(exporter, dtype, tmp_path):
    features, rois = inputs(boxes=3)
    model = Function(lambda f, r: ops.roi_align(f, r, 2, 0.25))
    report = roideploy_export.export(
        model, (features.to(dtype), rois), tmp_path / "m.onnx", exporter=exporter
    )
    assert report.outputs == {"output": f"{str(dtype)[6:]} [3, 18, 2, 2]"}
    assert report.difference == 0


class Cascade(torch.nn.Module):
    """Pools, moves each box by what it saw, and pools again."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(18, 4, 1)
        self.hidden, self.move = torch.nn.Linear(16, 8), torch.nn.Linear(8, 4)

    def forward(self, features, rois):
        maps = torch.nn.functional.interpolate(self.conv(features).relu(), scale_factor=(1.0, 2.0))
        seen = self.hidden(tv.roi_align(maps, rois, 2, 0.5, 2).flatten(1)).relu()
        moved = rois[:, 1:] + 0.01 * self.move(seen) + 0.3
        pooled = tv.roi_align(maps, torch.cat([rois[:, :1], moved], 1), 2, 0.5, 2)
        return {"pooled": pooled.clamp(min=-1e9), "corners": moved * 2, "mean": pooled.mean(1)}


@both_exporters
def test_fp16_keeps_boxes_and_what_computes_them_in_float32(exporter, tmp_path):
    model, path = Cascade(), tmp_path / "half.onnx"
    features, rois = inputs(size=(30, 1500), boxes=5)
    rois[:, 1::2] += 5000.3  # where float16 has steps of 4
    report = roideploy_export.export(model, (features, rois), path, exporter=exporter, fp16=True)
    onnx.checker.check_model(path, full_check=True)
    assert [text.split()[0] for text in report.inputs.values()] == ["float16", "float32"]
    weights = {tuple(t.dims): t.data_type for t in onnx.load(path).graph.initializer}
    half, single = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
    assert [weights[shape] for shape in ((4, 18, 1, 1), (8, 16), (4, 8))] == [half, half, single]
    pooled, corners, mean = run(path, features=features.half(), rois=rois)
    assert (corners.dtype, mean.dtype) == (np.float32, np.float16)
    with torch.no_grad():
        expected = model(features, rois)
    assert_allclose(corners, expected["corners"], atol=2e-3, rtol=0)
    assert_allclose(pooled, expected["pooled"], atol=5e-3)


def test_fp16_keeps_decoded_boxes_in_float32(tmp_path):
    def decode(features, _rois):
        return {
            "boxes": torch.full((4,), 1200.3) + features.mean((2, 3))[:, :4],
            "pooled": tv.roi_align(features, _rois, 2),
        }

    report = roideploy_export.export(
        Function(decode), inputs(), tmp_path / "m.onnx", exporter="torchscript", fp16=True
    )
    assert [text.split()[0] for text in report.outputs.values()] == ["float32", "float16"]


def test_attention_over_boxes(tmp_path):
    class Attending(torch.nn.MultiheadAttention):
        def forward(self, features, rois):
            x = tv.roi_align(features, rois, 1).flatten(1)[None]
            return super().forward(x, x, x)[0]

    report = roideploy_export.export(
        Attending(18, 2, batch_first=True),
        inputs(boxes=3),
        tmp_path / "m.onnx",
        exporter="torchscript",
    )
    assert report.difference < 1e-5
    assert torch.backends.mha.get_fastpath_enabled()


def test_outputs_whose_keys_give_one_name(tmp_path):
    model = Function(lambda f, r: {"x": [f + 1], "count": f.shape[0], "x_0": r + 2})
    features, rois = inputs()
    path = tmp_path / "m.onnx"
    report = roideploy_export.export(model, (features, rois), path, exporter="torchscript")
    assert list(report.outputs) == ["x_0", "x_0_"]
    first, second = run(path, features=features, rois=rois)
    assert_allclose(first, features + 1)
    assert_allclose(second, rois + 2)


def test_nothing_is_dropped_or_changed_in_silence(tmp_path):
    with pytest.raises(ValueError, match="output_1 is a SimpleNamespace"):
        roideploy_export.export(
            Function(lambda f, r: (f, SimpleNamespace(boxes=r))), inputs(), tmp_path / "m.onnx"
        )
    with pytest.raises(ValueError, match="cannot write this model in opset 11"):
        roideploy_export.export(
            Function(lambda f, r: tv.roi_align(f, r, 2).mean((2, 3)).softmax(1)),
            inputs(),
            tmp_path / "m.onnx",
            opset=11,
        )


@both_exporters
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("part", ["whole", "inside"])
def test_a_traced_module(exporter, part, tmp_path):
    pool, example = tv.RoIAlign(3, 0.25, 2), inputs(boxes=2)
    traced = torch.jit.trace(pool, example)
    model, name = (traced, "input") if part == "whole" else (Function(traced), "features")
    report = roideploy_export.export(
        model, example, tmp_path / "m.onnx", exporter=exporter, dynamic={"rois": [0]}
    )
    assert report.nodes == {"RoIAlign": 1}
    assert model.training
    features, rois = inputs(boxes=7)
    (found,) = run(tmp_path / "m.onnx", **{name: features, "rois": rois})
    assert_allclose(found, pool(features, rois), atol=1e-4)


@both_exporters
@pytest.mark.parametrize("library", [tv, nn], ids=["torchvision", "roideploy"])
def test_numpy_numbers_and_a_compiled_module(exporter, library, tmp_path):
    pool = library.RoIAlign(np.int64(3), np.float32(0.25), np.int32(2), np.True_)
    report = roideploy_export.export(
        torch.compile(pool),
        inputs(boxes=2),
        tmp_path / "m.onnx",
        exporter=exporter,
        opset=np.int64(18),
        dynamic={"rois": np.array([0])},
    )
    assert report.nodes == {"RoIAlign": 1}
    features, rois = inputs(boxes=7)
    (found,) = run(tmp_path / "m.onnx", input=features, rois=rois)
    assert_allclose(found, tv.roi_align(features, rois, 3, 0.25, 2, True), atol=1e-4)

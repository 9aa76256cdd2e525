"""The checks round and overflow each float16 value, as ONNX's reference evaluator does."""

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
import torchvision.ops as tv
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

import roideploy_export
from roideploy_export._check.tensors import HALF_TOLERANCE, MismatchError, difference
from roideploy_export._graph.sessions import open_as_declared
from roideploy_export._passes.half import limits
from support import cli, graphs, shapes

HEADER = '<ir_version: 9, opset_import: ["" : 18, "local" : 1]>'
# Each float16 operation in them is correctly rounded, so any two true runs agree in every bit.
BODIES = {
    "a sum that loses its small term": "big = Mul(x, k)  sum = Add(big, x)  y = Sub(sum, big)",
    "an overflow": "big = Mul(x, k)  square = Mul(big, big)  y = Div(square, k)",
    "an underflow": "small = Div(x, k)  square = Mul(small, small)  y = Mul(square, k)",
    "around a ReLU": "big = Mul(x, k)  more = Mul(big, k)  kept = Relu(more)  y = Div(kept, k)",
    "an output that is read on": "y = Div(x, k)  unused = Mul(y, k)",
    "casts": "big = Mul(x, k)  wide = Cast<to=1>(big)  square = Mul(wide, wide)"
    "  narrow = Cast<to=10>(square)  y = Div(narrow, k)",
    "a function": "square = local.Enlarged(x, k)  y = Div(square, k)",
    "a branch": """yes = Constant<value = bool {1}>()
        y = If(yes) <
            then_branch = a () => (float16[N] p) { b = Mul(x, k)  s = Mul(b, b)  p = Div(s, k) },
            else_branch = c () => (float16[N] q) { q = Identity(x) }
        >""",
}
FUNCTION = """<domain: "local", opset_import: ["" : 18]>
    Enlarged (x, k) => (y) { big = Mul(x, k)  y = Mul(big, big) }"""


def saved(body, path, kind="float16"):
    constant = f"c = Constant<value = float {{3000}}>()  k = Cast<to={10 if kind[5:] else 1}>(c)"
    text = f"{HEADER} g ({kind}[N] x) => ({kind}[N] y) {{ {constant} {body} }} {FUNCTION}"
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.mark.parametrize("name", BODIES)
def test_each_value_is_rounded(name, tmp_path):
    path = saved(BODIES[name], tmp_path / "m.onnx")
    feeds = {"x": np.random.default_rng(0).normal(0, 0.1, 1000).astype(np.float16)}
    with np.errstate(over="ignore"):
        (expected,) = ReferenceEvaluator(str(path)).run(None, feeds)
    assert_array_equal(open_as_declared(path)(feeds)["y"], expected, strict=True)


def test_what_follows_a_node_of_ours_is_rounded_though_the_file_states_no_types(tmp_path):
    features, rois = np.full((1, 1, 4, 4), 300, np.float16), np.float32([[0, 0, 0, 3, 3]])
    attributes = {"output_height": 1, "output_width": 1}
    model = graphs.one_node("RoIAlign", attributes, [features, rois], output_type=np.float16)
    model.graph.node[0].output[0] = "pooled"
    model.graph.node.append(onnx.helper.make_node("Mul", ["pooled", "pooled"], ["square"]))
    model.graph.node.append(onnx.helper.make_node("Div", ["square", "pooled"], ["output"]))
    onnx.save(model, path := tmp_path / "m.onnx")
    assert np.isinf(open_as_declared(path)(graphs.feeds([features, rois]))["output"]).all()


def test_layers_agree_with_pytorch_in_half(tmp_path):
    """The offset costs each feature most of its bits, which a run in float32 would keep."""

    class Offset(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.Conv2d(3, 8, 3), torch.nn.Conv2d(8, 4, 3)

        def forward(self, images, rois):
            maps = self.second((self.first(images).relu() + 512) - 512)
            return tv.roi_align(maps.float(), rois, 2, sampling_ratio=2)

    model, path = Offset().eval(), tmp_path / "m.onnx"
    images, rois = torch.randn(1, 3, 12, 12).half(), torch.tensor([[0.0, 1, 1, 6, 5]])
    options = {"exporter": "torchscript", "fp16": True, "check": False}
    roideploy_export.export(model, (images.float(), rois), path, **options)
    (found,) = open_as_declared(path)({"images": images.numpy(), "rois": rois.numpy()}).values()
    with torch.no_grad():
        exact, expected = model(images.float(), rois), model.half()(images, rois)
    assert np.abs(found - exact.numpy()).max() > 0.02
    assert_allclose(found, expected, atol=4e-3)
    with pytest.raises(MismatchError, match=r"differs by.*then float16 is the cause"):
        roideploy_export.export(
            model.float(), (images.float(), rois), path, exporter="torchscript", fp16=True
        )


def test_verify_sees_an_overflow_between_two_nodes(tmp_path):
    body = "big = Mul(x, k)  more = Mul(big, k)  less = Div(more, k)  y = Div(less, k)"
    paths = saved(body, tmp_path / "float.onnx", "float"), saved(body, tmp_path / "half.onnx")
    np.savez(tmp_path / "fits.npz", x=np.float32([0.005, -0.002]))
    np.savez(tmp_path / "overflows.npz", x=np.float32([0.005, 1]))
    cli.succeeds("verify", *paths, "--example", tmp_path / "fits.npz")
    error = cli.fails("verify", *paths, "--example", tmp_path / "overflows.npz")
    assert "infinite values in the file" in error


@pytest.mark.parametrize("end_to_end", [False, True])
def test_a_detectors_check_sees_an_overflow_that_the_pass_missed(end_to_end, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "find_large", lambda _magnitudes: set())
    model = shapes.trained()
    shapes.rescale_between(model.roi_heads.box_head.fc6, model.roi_heads.box_head.fc7, 2.0**15)
    options = {"exporter": "torchscript", "fp16": True, "end_to_end": end_to_end}
    with pytest.raises(MismatchError, match=r"the box head .*infinite values in the file"):
        roideploy_export.export(model, None, tmp_path / "m.onnx", **options)


@pytest.mark.parametrize(
    ("spoil", "passes"),
    [
        (lambda values, noise: values + 0.01 * noise, True),
        (lambda values, noise: values + 0.06 * noise, False),
        (lambda values, _: values * 1.08, False),
        (lambda values, _: np.where(values == values.max(), 0, values), False),
    ],
    ids=["a long tail", "more noise", "a scale", "one value is lost"],
)
def test_a_long_tail_of_errors_is_allowed_in_float16_alone(spoil, passes):
    random = np.random.default_rng(0)
    values = random.normal(size=10_000)
    found = spoil(values, random.laplace(size=values.size))
    assert difference("maps", values, found, HALF_TOLERANCE, is_half=True).ok == passes
    assert not difference("maps", values, found, HALF_TOLERANCE).ok

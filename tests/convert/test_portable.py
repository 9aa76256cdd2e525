"""`convert --portable`, and the way back."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from onnx_ir.passes import common as passes

import roideploy
from roideploy_export._passes.portable import RestorePass, lowered_nodes
from support import cases, cli, graphs, reference, specs
from support.hosts import OnnxRuntime, lower

OURS = 'plugin_namespace = "roideploy", plugin_version = "1", output_height = 3, output_width = 4'
CASE = cases.make("RoIPool", spatial_scale=1.0)
FEEDS = {"x": CASE.features, "rois": CASE.boxes}


def parse(body, functions="", opset=18, inputs=""):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}, "roideploy": 1, "own": 1]>'
        f"g (float[2,5,13,19] x, float[9,5] rois {inputs}) => (float[9,5,3,4] y) {{ {body} }}"
        + functions
    )


def portable(model, *options):
    onnx.save(model, "in.onnx")
    return cli.succeeds("convert", "in.onnx", "-o", "out.onnx", "--portable", *options).out


def back():
    return cli.succeeds("convert", "out.onnx", "-o", "back.onnx", "--no-verify").out


def run_plain(feeds, path="out.onnx"):
    """With no library of ours, so that none of our nodes can be left."""
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, feeds)[
        0
    ]


def op_types(path):
    return [node.op_type for node in ir.load(path).graph.all_nodes()]


def summary(model):
    return [
        (n.domain, n.op_type, n.name, list(n.input), list(n.output), sorted(map(str, n.attribute)))
        for n in model.graph.node
    ]


@pytest.mark.parametrize("op", [op for op in specs.SPECS if op != "PaddedNMSRotated"])
def test_every_operator_comes_back(op):
    half = specs.SPECS[op].half_types
    for seed, dtype in ((0, np.float32), (2, np.float16 if half else np.float32)):
        case = specs.SPECS[op].make(seed=seed).astype(dtype)
        if op == "DeformIm2Col":
            case.attributes = {name: int(value) for name, value in case.attributes.items()}
        original = graphs.one_node(*case)
        portable(original, "--no-verify")
        assert {node.domain for node in ir.load("out.onnx").graph.all_nodes()} == {""}
        back()
        restored = onnx.load("back.onnx")
        assert summary(restored) == summary(original)
        assert restored.opset_import == original.opset_import
        assert not restored.graph.node[0].metadata_props


def test_it_is_verified_and_may_be_converted_again():
    assert "same" in portable(parse(f"y = roideploy.RoIPool<{OURS}>(x, rois)"))
    cli.succeeds("convert", "out.onnx", "-o", "again.onnx", "--portable", "--no-verify")
    assert Path("again.onnx").read_bytes() == Path("out.onnx").read_bytes()


def test_subgraphs_functions_and_types_that_are_not_stated():
    function = (
        '<domain: "own", opset_import: ["": 18, "roideploy": 1]>'
        "Pool<scale>(a, b) => (c) {"
        f"  c = roideploy.RoIPool<{OURS}, spatial_scale: float = @scale>(a, b) }}"
    )
    body = f"""
        half = Cast<to = 10>(x)
        y = If(first) <
            then_branch = a () => (float[9,5,3,4] p) {{
                pooled = own.Pool<scale = 1.0>(half, rois)
                p = Cast<to = 1>(pooled) }},
            else_branch = b () => (float[9,5,3,4] q) {{
                q = roideploy.RoIAlign<{OURS}>(x, rois) }} >"""
    portable(parse(body, function, inputs=", bool first"), "--no-verify")
    assert not onnx.load("out.onnx").functions
    pooled = reference.expect(CASE, gradients=False)[0].astype(np.float16)
    assert_array_equal(run_plain(FEEDS | {"first": np.array(True)}), pooled)
    aligned = OnnxRuntime().forward("RoIAlign", CASE.attributes, CASE.inputs)
    assert_allclose(run_plain(FEEDS | {"first": np.array(False)}), aligned, atol=1e-5)
    back()
    assert sorted(op_types("back.onnx")) == ["Cast", "Cast", "If", "RoIAlign", "RoIPool"]


def test_quantised_neighbours_are_not_part_of_a_lowering():
    body = f"""
        scale = Constant<value_float = 0.03125>()
        zero = Constant<value = int8 {{0}}>()
        a = QuantizeLinear(x, scale, zero)
        b = DequantizeLinear(a, scale, zero)
        c = roideploy.RoIPool<{OURS}>(b, rois)
        d = QuantizeLinear(c, scale, zero)
        y = DequantizeLinear(d, scale, zero)"""
    model = parse(body)
    portable(model, "--no-verify")
    rounded = (reference.expect(CASE, gradients=False)[0] * 32).round().clip(-128, 127) / 32
    assert_array_equal(run_plain(FEEDS), rounded)
    lowered = ir.load("out.onnx")
    lowering = lowered_nodes(lowered)
    others = [node.op_type for node in lowered.graph.all_nodes() if node not in lowering]
    assert others == [node.op_type for node in model.graph.node if not node.domain]


@pytest.mark.parametrize("ir_version", [3, 6])
def test_an_old_file_with_external_weights_and_mmcvs_node(ir_version):
    model = onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": 9, "mmcv": 1]>'
        "g (float[2,5,13,19] x, float[9,5] rois) => (float[1,9,5,3,4] y) {"
        "  a = mmcv.MMCVRoiAlign<output_height = 3, output_width = 4, spatial_scale = 1.0,"
        "    sampling_ratio = 2, aligned = 1>(x, rois)"
        "  b = Add(a, w)"
        "  y = Unsqueeze<axes = [0]>(b) }"
    )
    weights = np.arange(540, dtype=np.float32).reshape(9, 5, 3, 4)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    if ir_version == 3:
        model.graph.input.append(helper.make_tensor_value_info("w", 1, weights.shape))
    helper.set_model_props(model, {"author": "me"})
    onnx.save(model, "in.onnx", save_as_external_data=True, location="weights.bin")
    assert "Not verified" in cli.succeeds("convert", "in.onnx", "-o", "out.onnx", "--portable").out
    Path("weights.bin").unlink()
    case = cases.make("RoIAlign", spatial_scale=1.0, sampling_ratio=2, aligned=1)
    expected = reference.expect(case, gradients=False)[0] + weights
    assert_allclose(run_plain({"x": case.features, "rois": case.boxes})[0], expected, atol=1e-4)
    written = ir.load("out.onnx")
    assert [value.name for value in written.graph.inputs] == ["x", "rois"]
    assert written.metadata_props == {"author": "me"}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (graphs.one_node(*specs.SPECS["PaddedNMSRotated"].make(0)), "PaddedNMSRotated (node the_"),
        (parse("y = own.PyramidROIAlign_TRT(x, rois)"), "own::PyramidROIAlign_TRT has no exact"),
        (parse("y = roideploy.Later(x, rois)"), "Later has no exact"),
        (graphs.one_node(*CASE.astype(np.float64)), "RoIPool (node the_node) gets float64"),
        (parse(f"y = roideploy.RoIPool<{OURS}>(x, x)"), "but must be [K,5]"),
        (parse(f"a = Abs(x) y = roideploy.RoIPool<{OURS}>(a)"), "got 1 inputs, but takes 2"),
        (parse(f"y = roideploy.RoIPool<{OURS}, scale = 2>(x, rois)"), "scale"),
        (
            parse(f"a = Affine(x) y = roideploy.RoIPool<{OURS}>(a, rois)", opset=8),
            "needs opset 16 or later, and this model's 8 cannot be raised",
        ),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_has_no_standard_form_is_refused_by_name(model, message):
    onnx.save(model, "in.onnx")
    Path("out.onnx").write_text("precious")
    assert message in cli.fails("convert", "in.onnx", "-o", "out.onnx", "--portable")
    assert Path("out.onnx").read_text() == "precious"


def test_the_way_back_survives_tools_that_keep_the_values():
    body = f"""
        a = roideploy.RoIAlign<{OURS}>(x, rois)
        b = roideploy.RoIPool<{OURS}>(x, rois)
        y = Add(a, b)"""
    model = ir.from_proto(lower(parse(body)))
    count = len(model.graph)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.DeduplicateInitializersPass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    passes.ShapeInferencePass()(model)
    assert len(model.graph) < count
    for n, node in enumerate(model.graph[:-1]):
        node.name = node.outputs[0].name = f"renamed_{n}"
    ir.save(model, "out.onnx")
    back()
    assert op_types("back.onnx") == ["RoIAlign", "RoIPool", "Add"]
    assert not onnx.load("back.onnx").graph.initializer


def test_no_edit_of_any_node_is_lost():
    """Each node in turn gets another constant, attribute, operator or input."""
    model = ir.from_proto(lower(graphs.one_node(*cases.make("CropAndResize"))))
    looping = ir.from_proto(lower(graphs.one_node(*CASE)))
    body = next(node for node in looping.graph if node.op_type == "Loop").attributes["body"].value
    for edited, nodes in ((model, model.graph[::3]), (looping, body[::2])):
        for node in nodes:
            saved = node.op_type, dict(node.attributes), node.inputs
            if node.op_type == "Constant":
                value = node.attributes["value"].value.numpy()
                other = np.array(value == 0, value.dtype)
                node.attributes["value"] = ir.AttrTensor("value", ir.tensor(other))
            elif node.attributes:
                node.attributes.popitem()
            elif len(set(node.inputs)) > 1:
                node.replace_input_with(0, node.inputs[1])
            else:
                node.op_type = "Relu"
            assert not RestorePass()(edited).modified, node
            node.op_type = saved[0]
            node.attributes.update(saved[1])
            for index, value in enumerate(saved[2]):
                node.replace_input_with(index, value)
        assert RestorePass()(edited).modified


def other_scale(mark):
    fields = json.loads(mark)
    fields["attributes"]["spatial_scale"] = 0.125
    return json.dumps(fields)


@pytest.mark.parametrize(
    "damage",
    [
        other_scale,
        lambda mark: mark[:-5],
        lambda mark: "[]",
        lambda mark: mark.replace("RoIAlign", "Later"),
        lambda mark: mark.replace('"inputs": 2', '"inputs": 2000000000'),
    ],
)
def test_a_wrong_mark_is_not_believed(damage):
    case = cases.make("RoIAlign", sampling_ratio=2, wild=False)
    model = lower(graphs.one_node(*case, output_type=np.float32))
    (mark,) = model.graph.node[-1].metadata_props
    mark.value = damage(mark.value)
    onnx.save(model, "out.onnx")
    assert "left as it was" in back()
    found = roideploy.session("back.onnx").run(None, graphs.feeds(case.inputs))[0]
    assert_allclose(found, reference.expect(case, gradients=False)[0], atol=1e-4)


def test_a_value_that_the_user_reads_from_inside_a_lowering_stays():
    model = ir.from_proto(lower(parse(f"y = roideploy.RoIPool<{OURS}>(x, rois)")))
    table = next(node for node in model.graph if node.op_type == "Transpose").outputs[0]
    table.dtype = ir.DataType.FLOAT
    model.graph.outputs.append(table)
    ir.save(model, "out.onnx")
    back()
    assert "Loop" not in op_types("back.onnx")
    cli.succeeds("convert", "back.onnx", "-o", "again.onnx", "--portable", "--no-verify")
    for path in ("back.onnx", "again.onnx"):
        pooled, rows = roideploy.session(path).run(None, FEEDS)
        assert_array_equal(pooled, reference.expect(CASE, gradients=False)[0])
        assert_array_equal(rows, CASE.features.reshape(2, 5, -1).transpose(0, 2, 1))

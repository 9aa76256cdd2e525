import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import roideploy
from support import cases, graphs, reference

CPU = ["CPUExecutionProvider"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("op", cases.POOLINGS)
def test_shape_inference(op, dtype):
    case = cases.make(op).astype(dtype)
    dynamic = [(0, 2, 3) if array.ndim == 4 else (0,) for array in case.inputs]
    (output,) = roideploy.session(graphs.one_node(*case, dynamic=dynamic)).get_outputs()
    assert output.shape == [f"input_{case.boxes_at}_0", 5, 3, 4]
    assert output.type == {np.float32: "tensor(float)", np.float16: "tensor(float16)"}[dtype]


def test_inputs_of_unknown_shape():
    case = cases.make("RoIAlign")
    model = graphs.one_node(*case)
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    model.graph.node.append(onnx.helper.make_node("Shape", ["output"], ["shape"]))
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("shape"))
    opened = roideploy.session(model)
    assert [type(axis) for axis in opened.get_outputs()[0].shape] == [str, str, int, int]
    found, shape = opened.run(None, graphs.feeds(case.inputs))
    assert_allclose(found, reference.expect(case)[0], atol=1e-4)
    assert shape.tolist() == [9, 5, 3, 4]


def test_an_optional_input_with_an_empty_name():
    case = cases.make("DeformPSRoIPool", 3)
    model = graphs.one_node(*case)
    model.graph.node[0].input.append("")
    (found,) = roideploy.session(model).run(None, graphs.feeds(case.inputs))
    assert_allclose(found, reference.expect(case)[0], atol=1e-4)


@pytest.mark.parametrize("op", cases.POOLINGS)
def test_a_session_works_after_an_error(op):
    case, bad = cases.make(op), cases.make(op)
    bad.indices[0] = 9
    session = roideploy.session(graphs.one_node(*case), providers=CPU)
    with pytest.raises(Exception, match="row 0 has the image index 9"):
        session.run(None, graphs.feeds(bad.inputs))
    assert_allclose(
        session.run(None, graphs.feeds(case.inputs))[0], reference.expect(case)[0], atol=1e-4
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spatial_scale": 0.0}, "spatial_scale is 0, but must be finite and positive"),
        ({"output_height": [7, 7]}, "output_height is of another type, but must be an int"),
        ({"plugin_version": "2"}, "plugin_version '2'.*upgrade roideploy"),
    ],
)
def test_bad_attributes_are_refused_when_the_model_loads(change, message):
    op, attributes, inputs = cases.make("RoIAlign")
    with pytest.raises(Exception, match=message):
        roideploy.session(graphs.one_node(op, attributes | change, inputs))


def test_session_takes_a_path_bytes_or_a_model_and_reuses_options(tmp_path):
    case = cases.make("RoIPool")
    model, options = graphs.one_node(*case), onnxruntime.SessionOptions()
    onnx.save(model, tmp_path / "a.onnx")
    for given in (tmp_path / "a.onnx", str(tmp_path / "a.onnx"), model.SerializeToString(), model):
        (found,) = roideploy.session(given, options).run(None, graphs.feeds(case.inputs))
        assert_allclose(found, reference.expect(case)[0])
    with pytest.raises(FileNotFoundError, match=r"b\.onnx"):
        roideploy.session(tmp_path / "b.onnx")


def test_the_library_works_alone(tmp_path):
    case = cases.make("RoIAlign")
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(shutil.copy(roideploy.ort_library_path(), tmp_path)))
    session = onnxruntime.InferenceSession(graphs.one_node(*case).SerializeToString(), options, CPU)
    assert_allclose(
        session.run(None, graphs.feeds(case.inputs))[0], reference.expect(case)[0], atol=1e-4
    )


@pytest.mark.parametrize(
    ("missing", "statement", "extra"),
    [
        ("torch", "roideploy.ops", "'torch' extra"),
        ("torch", "import roideploy.nn", "'torch' extra"),
        ("torch", "roideploy_export.export", "'torch' extra"),
        ("onnxruntime", "roideploy.session(b'')", "'cpu' or the 'gpu' extra"),
    ],
)
def test_a_missing_dependency_names_its_extra(missing, statement, extra):
    code = f"import sys; sys.modules[{missing!r}] = None; import roideploy, roideploy_export; "
    code += statement
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.splitlines()[-1].endswith(
        f"{missing} is not installed. Install roideploy with the {extra}."
    )

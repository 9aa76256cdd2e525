import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from PIL import Image

import roideploy
from roideploy_export._check.synthetic_inputs import synthetic_inputs
from roideploy_export._graph.model_file import load_model
from support import cases, cli, graphs


def pool_with_weights(scale=0.5):
    """Its features are a constant, so that there is data to keep outside the file."""
    case = cases.make("RoIPool")
    attributes = {"pooled_shape": [3, 4], "spatial_scale": scale}
    model = graphs.one_node(
        "MaxRoiPool", attributes, case.inputs, "", dynamic=[(), (0,)], output_type=np.float32
    )
    model.graph.initializer.append(
        numpy_helper.from_array(case.features, model.graph.input.pop(0).name)
    )
    return model, case


def save_external(path, model):
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")


def test_external_data_stays_external():
    model, case = pool_with_weights()
    save_external("from/in.onnx", model)
    assert "same" in cli.succeeds("convert", "from/in.onnx", "-o", "to/out.onnx").out
    assert sorted(path.name for path in Path("to").iterdir()) == ["out.onnx", "out.onnx.data"]
    Path("from/weights.bin").unlink()
    assert_array_equal(
        numpy_helper.to_array(onnx.load("to/out.onnx").graph.initializer[0]), case.features
    )


def test_a_model_of_more_than_two_gigabytes():
    model, _ = pool_with_weights()
    size = 2**31 + 64
    big = model.graph.initializer.add(
        name="big", data_type=onnx.TensorProto.UINT8, dims=[size], data_location=1
    )
    big.external_data.add(key="location", value="big.bin")
    model.graph.output.append(helper.make_tensor_value_info("big", onnx.TensorProto.UINT8, [size]))
    Path("in.onnx").write_bytes(model.SerializeToString())
    with open("big.bin", "wb") as file:
        file.seek(size - 3)
        file.write(b"end")
    cli.succeeds("convert", "in.onnx", "-o", "out.onnx", "--no-verify")
    assert (
        load_model("out.onnx").graph.initializers["big"].const_value.numpy()[-3:].tobytes()
        == b"end"
    )
    Path("out.onnx.data").unlink()


def relocate(location):
    def damage():
        model = onnx.load("m/in.onnx", load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location or str(
            Path("weights.bin").resolve()
        )
        Path("weights.bin").write_bytes(Path("m/weights.bin").read_bytes())
        Path("m/link.bin").symlink_to("../weights.bin")
        Path("m/in.onnx").write_bytes(model.SerializeToString())

    return damage


def cut(path, length):
    return lambda: Path(path).write_bytes(Path(path).read_bytes()[:length])


@pytest.mark.parametrize("command", ["convert", "verify", "engine", "triton"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut("m/in.onnx", 0), "is empty"),
        (cut("m/in.onnx", 99), "is cut short"),
        (cut("m/in.onnx", -6), "is cut short"),
        (lambda: Path("m/in.onnx").write_text("a note"), "is not an ONNX model"),
        (lambda: Path("m/in.onnx").unlink(), "there is no model file"),
        (lambda: Path("m/weights.bin").unlink(), "weights.bin, which is missing"),
        (cut("m/weights.bin", 99), "the external data of m/in.onnx, is cut short"),
        *(
            (relocate(place), "outside its folder")
            for place in ("../weights.bin", None, "link.bin")
        ),
    ],
)
def test_a_bad_file_changes_nothing(command, damage, message):
    save_external("m/in.onnx", pool_with_weights()[0])
    Path("out").write_text("precious")
    damage()
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    rest = {"verify": ["m/in.onnx"], "triton": ["-o", "."]}.get(command, ["-o", "out"])
    assert message in cli.fails(command, "m/in.onnx", *rest)
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_the_input_is_never_the_output():
    save_external("in.onnx", pool_with_weights()[0])
    for output in ("in.onnx", "weights.bin"):
        assert "is also an input" in cli.fails("convert", "in.onnx", "-o", output)


def test_verify():
    for name, scale in (("a.onnx", 0.5), ("b.onnx", 0.25)):
        onnx.save(pool_with_weights(scale)[0], name)
    printed = cli.succeeds("verify", "a.onnx", "a.onnx", "--provider", "CPU").out
    assert printed.count(" ms") == 2
    assert "output output differs by" in cli.fails("verify", "a.onnx", "b.onnx")
    np.savez("point.npz", input_1=np.zeros((1, 5)))  # at which the scale does not matter
    cli.succeeds("verify", "a.onnx", "b.onnx", "--example", "point.npz")
    np.savez("other.npz", rois=np.zeros((1, 5)))
    assert "must hold the model's inputs: input_1" in cli.fails(
        "verify", "a.onnx", "b.onnx", "--example", "other.npz"
    )
    assert "no provider 'abacus'" in cli.fails("verify", "a.onnx", "b.onnx", "--provider", "abacus")


@pytest.mark.gpu
def test_verify_on_cuda_and_with_an_engine():
    onnx.save(graphs.one_node(*cases.make("RoIAlign"), output_type=np.float32), "a.onnx")
    cli.succeeds("engine", "a.onnx", "-o", "a.engine")
    assert "same" in cli.succeeds("verify", "a.onnx", "a.engine", "--provider", "cuda").out


@pytest.mark.parametrize("op", cases.POOLINGS)
def test_made_up_boxes_are_valid(op):
    case = cases.make(op, spatial_scale=0.25)
    free = [
        (0,) if array.ndim < 4 or (index == 2 and "RoIPool" in op) else ()
        for index, array in enumerate(case.inputs)
    ]
    onnx.save(graphs.one_node(*case, dynamic=free), "m.onnx")
    made = cases.Case(op, case.attributes, list(synthetic_inputs(load_model("m.onnx")).values()))
    assert set(made.indices) == {0, 1}
    extent = np.ones(2) if op == "CropAndResize" else np.array([19, 13]) * 4
    start, end = made.coordinates[:, :2], made.coordinates[:, 2:4]
    if op.endswith("Rotated"):
        start, end = start - end / 2, start + end / 2
    assert ((start >= 0) & (start < end) & (end <= extent)).all()
    assert (end.max(0) > 0.8 * extent).all()
    cli.succeeds("verify", "m.onnx", "m.onnx")


def test_none_of_this_needs_pytorch():
    model, _ = pool_with_weights()
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("output", 1, ["K", 5, 3, 4]))
    onnx.save(model, "in.onnx")
    code = (
        "import sys; sys.modules['torch'] = None; from roideploy_export._cli import main;"
        "sys.exit(main('convert in.onnx -o out.onnx'.split()) or main('verify in.onnx "
        "out.onnx'.split())"
        " or main('triton out.onnx -o repository'.split()))"
    )
    assert b"tritonserver" in subprocess.check_output([sys.executable, "-c", code])


def test_a_wrong_example_is_an_error_even_if_nothing_is_run():
    onnx.save(pool_with_weights()[0], "in.onnx")
    np.savez("wide.npz", input_1=np.zeros((2, 6)))
    np.savez("index.npz", input_1=np.full((2, 5), 99))
    Image.new("RGB", (9, 9)).save("photo.png")
    messages = {
        "wide.npz": "input_1 in wide.npz has the shape [2, 6], but the model takes [?, 5]",
        "photo.png": "does not take a photo",
        "gone.npz": "there is no example file gone.npz",
    }
    for example, message in messages.items():
        for more in ([], ["--no-verify"]):
            assert message in cli.fails(
                "convert", "in.onnx", "-o", "o", "--example", example, *more
            )
    assert "fails on the inputs" in cli.fails(
        "convert", "in.onnx", "-o", "o", "--example", "index.npz"
    )
    assert not Path("o").exists()


def test_a_comparison_of_nothing_is_no_pass():
    onnx.save(pool_with_weights()[0], "in.onnx")
    np.savez("none.npz", input_1=np.zeros((0, 5)))
    printed = cli.succeeds("convert", "in.onnx", "-o", "out.onnx", "--example", "none.npz").out
    assert "Not verified" in printed
    assert "same" not in printed
    assert "nothing was compared" in cli.fails(
        "verify", "in.onnx", "out.onnx", "--example", "none.npz"
    )


@pytest.mark.parametrize("place", ["initializer", "constant"])
@pytest.mark.parametrize("coordinates", [False, True])
def test_sparse_weights_are_kept(place, coordinates):
    model, case = pool_with_weights()
    dense = np.where(case.features > 0.5, case.features, 0)
    indices = np.argwhere(dense) if coordinates else np.flatnonzero(dense)
    name = model.graph.initializer.pop().name
    parts = numpy_helper.from_array(dense[dense != 0], name), numpy_helper.from_array(indices)
    sparse = helper.make_sparse_tensor(*parts, dense.shape)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("output", 1, ["K", 5, 3, 4]))
    if place == "initializer":
        model.graph.sparse_initializer.append(sparse)
    else:
        model.graph.node.insert(0, helper.make_node("Constant", [], [name], sparse_value=sparse))
    onnx.save(model, "in.onnx")
    cli.succeeds("convert", "in.onnx", "-o", "out.onnx", "--no-verify")
    cli.succeeds("triton", "in.onnx", "-o", ".")
    rois = case.inputs[1]
    expected = torchvision.ops.roi_pool(torch.tensor(dense), torch.tensor(rois), (3, 4), 0.5)
    for path in ("out.onnx", "in/1/model.onnx"):
        assert_array_equal(roideploy.session(path).run(None, {"input_1": rois})[0], expected)


def test_the_standard_opset_may_be_spelt_out():
    features, rois = cases.make("RoIAlign").inputs
    inputs = [features, rois[:, 1:], rois[:, 0].astype(np.int64)]
    model = graphs.one_node("RoiAlign", {"output_height": 2}, inputs, "", output_type=np.float32)
    onnx.save(model, "short.onnx")
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    onnx.save(model, "long.onnx")
    assert "1 replaced" in cli.succeeds("convert", "long.onnx", "-o", "out.onnx", "--no-verify").out
    cli.succeeds("verify", "short.onnx", "out.onnx")


@pytest.mark.parametrize("aligned", [0, 1])
def test_caffe2s_roi_align(aligned):
    features, rois = cases.make("RoIAlign").inputs
    grid = {"pooled_h": 3, "pooled_w": 2, "spatial_scale": 0.5, "order": "NCHW", "aligned": aligned}
    onnx.save(graphs.one_node("RoIAlign", grid, [features, rois], "org.pytorch._caffe2"), "in.onnx")
    cli.succeeds("convert", "in.onnx", "-o", "out.onnx")
    (found,) = roideploy.session("out.onnx").run(None, graphs.feeds([features, rois]))
    tensors = map(torch.tensor, (features, rois))
    assert_allclose(found, torchvision.ops.roi_align(*tensors, (3, 2), 0.5, -1, aligned), atol=1e-5)


@pytest.mark.parametrize(
    ("domain", "op", "attributes", "reason"),
    [
        ("org.pytorch._caffe2", "RoIAlign", {"order": "NHWC"}, "not NCHW"),
        ("org.pytorch._caffe2", "RoIAlignRotated", {}, "what this RoI operator computes"),
        ("", "ROIAlign_TRT", {}, "what this RoI operator computes"),
        ("mmdeploy", "TRTBatchedNMS", {}, "the runtime must supply it"),
    ],
)
def test_every_foreign_node_that_is_left_is_named(domain, op, attributes, reason):
    onnx.save(graphs.one_node(op, attributes, cases.make("RoIAlign").inputs, domain), "in.onnx")
    printed = cli.succeeds("convert", "in.onnx", "-o", "out.onnx").out
    assert re.search(f"the_node.*{op}.*left as it was.*{reason}", printed)

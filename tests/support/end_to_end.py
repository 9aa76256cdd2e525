"""Runs the parts of an end-to-end graph alone, and pastes its masks as a client would."""

import numpy as np
import onnx_ir as ir
import onnxruntime
from PIL import Image

import roideploy
from roideploy_export._graph.builder import Builder
from roideploy_export._graph.model_file import load_model, save_model
from roideploy_export._passes.end_to_end import EndToEndPass
from roideploy_export._passes.portable import PortablePass
from support.hosts import in_openvino

RUNTIMES = ["onnxruntime", "openvino"]


def open_in(runtime, model):
    """A function from named inputs to the outputs. Only the first runtime keeps our nodes."""
    if runtime != "onnxruntime":
        PortablePass()(model)
    proto = ir.to_proto(model)
    if runtime == "openvino":
        run = in_openvino(proto)
        return lambda feeds: list(run(feeds).values())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = roideploy.session(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def compiled(runtime, function, **inputs):
    """`function` makes tensors by name from its inputs, each of which is a type and a shape."""
    builder = Builder(18, "part/")
    values = [ir.val(name, dtype, ir.Shape(shape)) for name, (dtype, shape) in inputs.items()]
    results = function(*(builder.read(value, value.dtype) for value in values))
    outputs = [tensor.named(f"result.{name}").value for name, tensor in results.items()]
    opsets = {"": 18, "roideploy": 1}
    graph = ir.Graph(values, outputs, nodes=builder.nodes, opset_imports=opsets, name="part")
    run = open_in(runtime, ir.Model(graph, ir_version=10))

    def call(*arrays):
        feeds = {value.name: array for value, array in zip(values, arrays, strict=True)}
        return dict(zip(results, run(feeds), strict=True))

    return call


def wrapped(plain, path):
    """What `--end-to-end` would have written, with no new trace."""
    model = load_model(plain)
    EndToEndPass()(model)
    save_model(model, path)
    return path


def paste(mask, box, height, width):
    """Probabilities [height,width], by one plain resize into the box."""
    left, top, right, bottom = map(int, box)
    resized = Image.fromarray(mask).resize((right - left, bottom - top), Image.Resampling.BILINEAR)
    canvas = Image.new("F", (width, height))
    canvas.paste(resized, (left, top))
    return np.asarray(canvas)

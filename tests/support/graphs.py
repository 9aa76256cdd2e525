"""One-node ONNX models, written with ONNX's own helpers and none of roideploy's."""

import numpy as np
import onnx
from onnx import AttributeProto, helper


def one_node(op, attributes, inputs, domain="roideploy", opset=18, dynamic=(), output_type=None):
    """`dynamic` has, for each input, the axes to leave free."""
    names = [f"input_{index}" for index in range(len(inputs))]
    node = helper.make_node(op, names, ["output"], "the_node", domain=domain)
    if domain == "roideploy":
        attributes = {"plugin_namespace": "roideploy", "plugin_version": "1"} | attributes
    for name, value in attributes.items():
        kind = AttributeProto.FLOATS if isinstance(value, list) and not value else None
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    values = []
    for name, array, free in zip(names, inputs, dynamic or [()] * len(inputs), strict=True):
        shape = [f"{name}_{n}" if n in free else size for n, size in enumerate(array.shape)]
        values.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
        )
    output = helper.make_empty_tensor_value_info("output")
    if output_type is not None:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(output_type))
        output = helper.make_tensor_value_info("output", element, None)
    opsets = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
    return helper.make_model(
        helper.make_graph([node], op, values, [output]), opset_imports=opsets, ir_version=9
    )


def feeds(inputs):
    return {f"input_{index}": array for index, array in enumerate(inputs)}


def save_dynamic(case, path):
    """Saves a pooling whose batch, map sizes and boxes are free, and returns their ranges."""
    free = [(0, 2, 3) if array.ndim == 4 else (0,) for array in case.inputs]
    onnx.save(one_node(*case, dynamic=free, output_type=case.features.dtype), path)
    return {
        name: [
            [int(array.ndim == 4) if n in axes else size for n, size in enumerate(array.shape)],
            array.shape,
            [4 * size if n in axes else size for n, size in enumerate(array.shape)],
        ]
        for (name, array), axes in zip(feeds(case.inputs).items(), free, strict=True)
    }

"""Has ONNX Runtime's quantiser write a plan, and removes the Q/DQ pairs that it does not need."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._core.extras import require
from roideploy_export._graph.nodes import remove_if_unused
from roideploy_export._graph.rewrite import Rewrite
from roideploy_export._graph.roles import SHAPE_ONLY
from roideploy_export._passes.int8.calibration import STEPS, Measurements, Range
from roideploy_export._passes.int8.plan import Plan, data_inputs
from roideploy_export._passes.int8.weights import Scales, round_weights

_LEAST_RANGE = 1e-3


def _slope_and_offset(gate: ir.Node) -> tuple[float, float]:
    return gate.attributes.get_float("alpha", 0.2), gate.attributes.get_float("beta", 0.5)


def _ranges_by_name(plan: Plan, measured: Mapping[ir.Value, Range]) -> dict[str, Range]:
    ranges = {value: measured[source] for value, source in plan.measured_values().items()}
    for gate in (node for node in plan.between if node.op_type == "HardSigmoid"):
        (source,), (result,) = data_inputs(gate), gate.outputs
        ranges[result] = 0.0, 1.0
        # In a hard swish, all values at which the gate is shut give 0.
        if all(user is gate or _multiplies(user, result) for user in source.consumers()):
            slope, offset = _slope_and_offset(gate)
            low, high = ranges[source]
            ranges[source] = max(low, min(-offset / slope, 0)), high
    return {str(value.name): bounds for value, bounds in ranges.items()}


def _multiplies(node: ir.Node, value: ir.Value) -> bool:
    return node.op_type == "Mul" and value in node.inputs


def _quantized(
    model: ir.Model, plan: Plan, ranges: Mapping[str, Range], scales: Mapping[str, Scales]
) -> ir.Model:
    require("onnxruntime")
    from onnxruntime import quantization
    from onnxruntime.quantization import calibrate, quant_utils

    proto, nodes = ir.to_proto(model), plan.nodes()
    quant_utils.add_infer_metadata(proto)  # its own inference would not know our nodes
    # Older releases want a range for each softmax, although they leave it alone.
    ranges = {**ranges, **{n.output[0]: (0, 1) for n in proto.graph.node if n.op_type == "Softmax"}}
    bounds = {name: (np.float32(low), np.float32(high)) for name, (low, high) in ranges.items()}
    overrides = {
        name: [{"axis": axis, "scale": np.array(s), "zero_point": np.array(0)} for s in values]
        for name, (axis, values) in scales.items()
    }
    kinds = quantization.QuantType
    quantizer = quantization.QDQQuantizer(
        proto,
        per_channel=True,
        reduce_range=False,
        weight_qType=kinds.QInt8,
        activation_qType=kinds.QUInt8 if plan.for_cpu else kinds.QInt8,
        tensors_range=calibrate.TensorsData(calibrate.CalibrationMethod.MinMax, bounds),
        nodes_to_quantize=[node.name for node in nodes],
        nodes_to_exclude=[],
        op_types_to_quantize=[node.op_type for node in nodes],
        extra_options={
            "ActivationSymmetric": not plan.for_cpu,
            "QuantizeBias": plan.for_cpu,
            "ForceQuantizeNoInputCheck": True,
            "TensorQuantOverrides": overrides,
            "MinimumRealRange": _LEAST_RANGE,
        },
    )
    result = ir.from_proto(quantizer.quantize_model())
    assert isinstance(result, ir.Model)
    result.producer_name, result.producer_version = model.producer_name, model.producer_version
    result.metadata_props.clear()
    result.metadata_props.update(model.metadata_props)
    result.graph.sort()
    return result


def _dequantizer(value: ir.Value | None) -> ir.Node | None:
    node = value.producer() if value else None
    return node if node and node.op_type == "DequantizeLinear" else None


def _pair_before(value: ir.Value | None) -> tuple[ir.Value, ir.Value] | None:
    """The float32 value that went into the Q/DQ pair which gives this one, and its int8 form."""
    if (dequantizer := _dequantizer(value)) and (integers := dequantizer.inputs[0]):
        quantizer = integers.producer()
        if quantizer and quantizer.op_type == "QuantizeLinear" and quantizer.inputs[0]:
            return quantizer.inputs[0], integers
    return None


def _gate_as_addition(gate: ir.Node) -> None:
    """A hard sigmoid has no integer kernel. Its slope joins a scale, and its range clips it."""
    slope, offset = _slope_and_offset(gate)
    dequantizer, op = _dequantizer(gate.inputs[0]), Rewrite(gate)
    assert dequantizer
    integers, scale, zero = dequantizer.inputs
    assert scale
    assert scale.const_value is not None
    sloped = op("DequantizeLinear", integers, np.asarray(scale.const_value.numpy() * slope), zero)
    one, nought = np.array(1, np.uint8), np.array(0, np.uint8)
    gate_sum = op("Add", sloped, op("DequantizeLinear", one, np.array(offset, np.float32), nought))
    op.finish(gate_sum)


class QuantizePass(ir.passes.PassBase):
    """The model that it is given is left with rounded weights."""

    def __init__(self, plan: Plan, measured: Measurements) -> None:
        self._plan, self._measured = plan, measured
        self._planned = {node.name: node for node in plan.nodes()}

    @property
    def in_place(self) -> bool:
        return False

    @property
    def changes_input(self) -> bool:
        return True

    def _is_int8(self, value: ir.Value) -> bool:
        node = value.producer()
        planned = self._planned.get(node.name) if node else None
        return planned is not None and self._plan.gives_int8(planned)

    def _bypass_needless_pairs(self, node: ir.Node) -> None:
        """The quantiser rounds a value for all its readers, and each result of a planned node."""
        planned = self._planned.get(node.name)
        for index, value in enumerate(node.inputs):
            pair = _pair_before(value)
            if not (value and pair) or (planned and self._plan.takes_int8(planned, index)):
                continue
            source, integers = pair
            if not self._is_int8(source):
                node.replace_input_with(index, source)
            elif node.op_type in SHAPE_ONLY:
                node.replace_input_with(index, integers)
            remove_if_unused(value)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        plan, ranges = self._plan, _ranges_by_name(self._plan, self._measured.ranges)
        inputs = {n: ranges[str(data_inputs(n)[0].name)] for n in plan.nodes() if n in plan.layers}
        steps = {n: max(high - low, _LEAST_RANGE) / STEPS for n, (low, high) in inputs.items()}
        result = _quantized(model, plan, ranges, round_weights(steps, self._measured.means))
        graph = result.graph
        for node in list(graph):
            if node.graph:
                self._bypass_needless_pairs(node)
        for index, output in enumerate(graph.outputs):
            if (pair := _pair_before(output)) and not self._is_int8(source := pair[0]):
                source.name, output.name = output.name, source.name
                source.type, source.shape = output.type, output.shape
                graph.outputs[index] = source
        for gate in [n for n in graph if n.op_type == "HardSigmoid" and n.name in self._planned]:
            _gate_as_addition(gate)
        passes.RemoveUnusedNodesPass()(result)
        return ir.passes.PassResult(result, modified=True)

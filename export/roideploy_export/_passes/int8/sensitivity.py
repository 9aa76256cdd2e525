"""Finds the layers that suffer most when their input is rounded.

Each layer gets a twin, which reads the same input after rounding. So one run shows the error that
each layer makes by itself, as a share of its own result.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy._runtime.runner import cast_feeds
from roideploy_export._passes.int8.calibration import STEPS, Range, open_probed
from roideploy_export._passes.int8.plan import Plan, data_inputs


def _rounding(value: ir.Value, bounds: Range, for_cpu: bool) -> list[ir.Node]:
    """The last node gives the value as eight bits would hold it."""
    low, high = bounds if for_cpu else (-max(map(abs, bounds)), max(map(abs, bounds)))
    step = max(high - low, 1e-6) / STEPS
    numbers = np.array(step, np.float32), np.array(round(-low / step), np.uint8)
    constants = [ir.node("Constant", [], {"value": ir.tensor(number)}) for number in numbers]
    grid = [constant.outputs[0] for constant in constants]
    integers = ir.node("QuantizeLinear", [value, *grid])
    return [*constants, integers, ir.node("DequantizeLinear", [integers.outputs[0], *grid])]


def _with_twins(model: ir.Model, bounds: Mapping[str, Range], for_cpu: bool) -> ir.Model:
    """A copy whose outputs are the sums of squares of each layer's error, and of its result."""
    model = model.clone()
    model.graph.outputs.clear()
    for layer in [node for node in model.graph if node.name in bounds]:
        rounding = _rounding(data_inputs(layer)[0], bounds[str(layer.name)], for_cpu)
        inputs = [rounding[-1].outputs[0], *layer.inputs[1:]]
        twin = ir.node(layer.op_type, inputs, dict(layer.attributes))
        error = ir.node("Sub", [twin.outputs[0], layer.outputs[0]])
        sums = [ir.node("ReduceSumSquare", [node.outputs[0]]) for node in (error, layer)]
        for part, total in zip(("error", "size"), sums, strict=True):
            total.outputs[0].name = f"{layer.name}:{part}"
            model.graph.outputs.append(total.outputs[0])
        model.graph.insert_after(layer, [*rounding, twin, error, *sums])
    return model


def _rounded_by(layer: ir.Node, plan: Plan) -> list[ir.Node]:
    """The nearest layers before it, which on a CPU give their results in int8."""
    found, pending, seen = [], data_inputs(layer), set()
    while pending:
        node = pending.pop().producer()
        if node is None or node in seen or not plan.gives_int8(node):
            continue
        seen.add(node)
        if node in plan.layers:
            found.append(node)
        elif node.op_type != "Add" or not found:  # a chain of residuals reaches far back
            pending += data_inputs(node)
    return found


def by_sensitivity(
    model: ir.Model,
    plan: Plan,
    ranges: Mapping[ir.Value, Range],
    examples: Iterable[Mapping[str, Array]],
    threads: int | None,
) -> list[list[str]]:
    """For each layer from the most sensitive on, the layers that spare it the rounding."""
    sources, layers = plan.measured_values(), [n for n in plan.nodes() if n in plan.layers]
    bounds = {str(layer.name): ranges[sources[data_inputs(layer)[0]]] for layer in layers}
    runner = open_probed(_with_twins(model, bounds, plan.for_cpu), threads)
    sums = {layer: np.zeros(2) for layer in layers}
    for feeds in examples:
        outputs = runner(cast_feeds(runner, feeds))
        for layer in layers:
            sums[layer] += [outputs[f"{layer.name}:{part}"].item() for part in ("error", "size")]
    layers.sort(key=lambda layer: -sums[layer][0] / max(sums[layer][1], np.finfo(float).tiny))
    return [[str(node.name) for node in (layer, *_rounded_by(layer, plan))] for layer in layers]

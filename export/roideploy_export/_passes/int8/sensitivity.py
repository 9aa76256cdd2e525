"""Finds the layers whose rounding does most harm to a model's results.

The model runs once for each layer, with only that layer's input rounded, and the error is taken at
the last layers. Whatever follows those gets their exact values, so each run has the same boxes.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._core.arrays import Array
from roideploy._runtime.runner import cast_feeds
from roideploy_export._io.table import tracked
from roideploy_export._passes.int8.calibration import STEPS, Range, open_probed
from roideploy_export._passes.int8.plan import Plan, data_inputs

_CHOSEN = "rounded layer"


def _rounding(value: ir.Value, bounds: Range, for_cpu: bool) -> list[ir.Node]:
    """The last node gives the value as eight bits would hold it."""
    low, high = bounds if for_cpu else (-max(map(abs, bounds)), max(map(abs, bounds)))
    step = max(high - low, 1e-6) / STEPS
    numbers = np.array(step, np.float32), np.array(round(-low / step), np.uint8)
    constants = [ir.node("Constant", [], {"value": ir.tensor(number)}) for number in numbers]
    grid = [constant.outputs[0] for constant in constants]
    integers = ir.node("QuantizeLinear", [value, *grid])
    return [*constants, integers, ir.node("DequantizeLinear", [integers.outputs[0], *grid])]


def _branch(nodes: list[ir.Node], name: str) -> ir.Graph:
    for n, node in enumerate(nodes):
        node.outputs[0].name = f"{name}:{n}"
    return ir.Graph([], nodes[-1].outputs, nodes=nodes, name=name)


def _giving(model: ir.Model, last: Collection[str]) -> ir.Model:
    """A copy whose outputs are those of the last layers."""
    model = model.clone()
    model.graph.outputs.clear()
    model.graph.outputs.extend(node.outputs[0] for node in model.graph if node.name in last)
    return model


def _switched(model: ir.Model, bounds: Mapping[str, Range], for_cpu: bool) -> ir.Model:
    """It takes its outputs' exact values, and the place in `bounds` of the layer to round."""
    graph, places = model.graph, {name: place for place, name in enumerate(bounds)}
    for value in graph.outputs:
        graph.inputs.append(exact := ir.val(f"{value.name}:exact", ir.DataType.FLOAT, value.shape))
        for node, index in value.uses():
            node.replace_input_with(index, exact)
    graph.inputs.append(chosen := ir.val(_CHOSEN, ir.DataType.INT64, []))
    for layer in [node for node in graph if node.name in bounds]:
        name, value = str(layer.name), data_inputs(layer)[0]
        place = ir.node("Constant", [], {"value_int": places[name]})
        is_chosen = ir.node("Equal", [chosen, place.outputs[0]])
        branches = {
            "then_branch": _branch(_rounding(value, bounds[name], for_cpu), f"{name}:rounded"),
            "else_branch": _branch([ir.node("Identity", [value])], f"{name}:as it is"),
        }
        switch = ir.node("If", is_chosen.outputs, branches)
        graph.insert_before(layer, [place, is_chosen, switch])
        layer.replace_input_with(0, switch.outputs[0])
    return passes.NameFixPass()(model).model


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
    last = {str(node.name) for node in plan.last}
    original = open_probed(_giving(model, last), threads)
    switched = open_probed(_switched(_giving(model, last), bounds, plan.for_cpu), threads)
    errors = dict.fromkeys(layers, 0.0)
    for feeds in examples:
        exact = original(cast_feeds(original, feeds))
        given = cast_feeds(original, feeds) | {f"{name}:exact": v for name, v in exact.items()}
        spreads = {name: values.var() for name, values in exact.items() if values.size}
        for place, layer in enumerate(tracked(layers, "Probing layers")):
            found = switched(given | {_CHOSEN: np.array(place, np.int64)})
            for name, spread in spreads.items():
                if spread:
                    errors[layer] += np.square(found[name] - exact[name]).mean() / spread
    layers.sort(key=lambda layer: -errors[layer])
    return [[str(node.name) for node in (layer, *_rounded_by(layer, plan))] for layer in layers]

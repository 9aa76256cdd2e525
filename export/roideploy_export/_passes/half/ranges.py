"""Measures the greatest magnitude of each value of a float32 graph.

The graph itself reduces each value to its extremes, so no run holds more than a plain one does.
"""

import itertools
from collections.abc import Iterable, Mapping

import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy._core.extras import require
from roideploy._runtime.runner import cast_feeds
from roideploy_export._graph import stages
from roideploy_export._graph.nodes import fed_inputs
from roideploy_export._graph.sessions import frugal_options, open_graph
from roideploy_export._passes.half.values import is_float

Examples = Iterable[Mapping[str, Array]]

_SIGNS = {"ReduceMin": -1, "ReduceMax": 1}
_LOGIT_SPREAD = 30.0  # some scores then pass any threshold


def _measured_values(model: ir.Model) -> list[ir.Value]:
    computed = (v for node in model.graph if node.op_type != "Constant" for v in node.outputs)
    return [value for value in (*fed_inputs(model), *computed) if value.name and is_float(value)]


def _add_probes(model: ir.Model, names: list[str]) -> None:
    """Its outputs become the least and the greatest of each named value, in that order."""
    graph, by_name = model.graph, ir.convenience.create_value_mapping(model.graph)
    graph.outputs.clear()
    for name in names:
        probes = [ir.node(op, [by_name[name]], {"keepdims": 0}) for op in _SIGNS]
        for probe in probes:
            probe.outputs[0].name = f"{name}:{probe.op_type}"
            graph.outputs.append(probe.outputs[0])
        if (producer := by_name[name].producer()) is None:
            graph.extend(probes)
        else:
            graph.insert_after(producer, probes)


def _measure(copy: ir.Model, examples: Examples, magnitudes: dict[ir.Value, float]) -> None:
    _add_probes(copy, [str(value.name) for value in magnitudes])
    ort, options = require("onnxruntime"), frugal_options()
    # Each probe then runs at once, and frees its value. A change of layout would put them last.
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    runner = open_graph(copy, options)
    for feeds in examples:
        try:
            extremes = runner(cast_feeds(runner, feeds))
        except Exception as error:
            raise ValueError(
                "float16 needs the range of each value, but the exported model fails in "
                f"ONNX Runtime, so try the other exporter, or float32: {error}"
            ) from None
        for value in magnitudes:
            sizes = [sign * float(extremes[f"{value.name}:{op}"]) for op, sign in _SIGNS.items()]
            magnitudes[value] = max(magnitudes[value], *sizes)


def measure_magnitudes(model: ir.Model, examples: Examples) -> dict[ir.Value, float]:
    """Over all the examples, which are read one at a time. Constants are left out."""
    magnitudes = dict.fromkeys(_measured_values(model), 0.0)
    if not magnitudes:
        return magnitudes
    examples = iter(examples)
    first = next(examples)
    _measure(model.clone(), itertools.chain([first], examples), magnitudes)
    # A detector may find nothing in its examples, and its last heads would then see no features.
    if stages.randomise_logits(copy := model.clone(), _LOGIT_SPREAD):
        _measure(copy, [first], magnitudes)
    return magnitudes

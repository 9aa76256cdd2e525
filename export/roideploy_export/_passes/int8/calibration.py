"""Measures the values of a plan on examples, in memory that does not grow with them.

Each gets the range in which eight bits lose least. A range rounds all values and clips the
greatest. So only the greatest need be known closely, and the graph itself reduces each cell to the
extremes of its channels before a histogram counts them.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy._core.extras import require
from roideploy._core.native import DOMAIN
from roideploy._runtime.runner import Runner, cast_feeds, open_model
from roideploy._runtime.session import CPU
from roideploy_export._graph.model_file import save_model
from roideploy_export._graph.roles import feature_inputs, is_pooling
from roideploy_export._graph.sessions import frugal_options
from roideploy_export._io.files import temporary_folder
from roideploy_export._passes.int8.plan import Plan, data_inputs

Range = tuple[float, float]

STEPS = 255
_DROPPED_BITS = 17  # of a float32, which leaves bins that are at most 1.6% wide
_BINS = 1 << (31 - _DROPPED_BITS)
_EDGES = (np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS).view(np.float32)
# A rare large value is more often an object than noise, and each cell shows only one of them.
_CLIPPING_WEIGHT = 4
_SIDES = {"ReduceMin": -1, "ReduceMax": 1}


class _Tail:
    """The sizes of the values on one side of 0."""

    def __init__(self) -> None:
        self._counts, self._greatest = np.zeros(_BINS, np.int64), 0.0

    def add(self, values: Array) -> None:
        sizes = values[values > 0]
        self._counts += np.bincount(sizes.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)
        self._greatest = max(self._greatest, float(sizes.max(initial=0)))

    def bound(self, count: float, other_side: float) -> float:
        """That with the least squared error, where `count` values are rounded."""
        if not (bins := np.flatnonzero(self._counts)).size:
            return 0.0
        sizes = np.minimum(_EDGES[bins + 1].astype(float), self._greatest)
        beyond, sums, squares = (
            (self._counts[bins] * sizes**power)[::-1].cumsum()[::-1] for power in range(3)
        )
        clipping = squares - 2 * sizes * sums + sizes**2 * beyond
        rounding = count * ((sizes + other_side) / STEPS) ** 2 / 12
        return float(sizes[(_CLIPPING_WEIGHT * clipping + rounding).argmin()])


def _boxes_of_rows(graph: ir.Graph) -> dict[ir.Value, ir.Value]:
    """For each value that follows a pooling of ours, the boxes of the latest one."""
    latest: dict[ir.Value, tuple[int, ir.Value]] = {}
    for place, node in enumerate(graph):
        earlier = [latest[value] for value in node.inputs if value in latest]
        if node.domain == DOMAIN and is_pooling(node) and node.op_type != "CropAndResize":
            rois = next(v for v in node.inputs if v and v not in feature_inputs(node))
            earlier.append((place, rois))
        if earlier:
            latest.update(dict.fromkeys(node.outputs, max(earlier, key=lambda pair: pair[0])))
    return {value: rois for value, (_, rois) in latest.items()}


def _extremes(value: ir.Value, channels: ir.Value, opset: int) -> dict[str, ir.Node]:
    if value.shape is None or len(value.shape) < 3:
        return {side: ir.node("Identity", [value]) for side in _SIDES}
    if opset < 18:
        return {side: ir.node(side, [value], {"axes": [1]}) for side in _SIDES}
    return {side: ir.node(side, [value, channels]) for side in _SIDES}


def _probed(model: ir.Model, values: Sequence[ir.Value], layers: Sequence[ir.Node]) -> ir.Model:
    """A copy whose outputs are named for a value or a layer, and for what they tell of it."""
    model = model.clone()
    graph, by_name = model.graph, ir.convenience.create_value_mapping(model.graph)
    boxes = _boxes_of_rows(graph)
    axes = ir.node("Constant", [], {"value": ir.tensor([1], ir.DataType.INT64)})
    graph.insert_before(graph[0], axes)
    graph.outputs.clear()

    def attach(name: str, value: ir.Value, probes: dict[str, ir.Node]) -> None:
        if value in boxes:
            probes["boxes"] = ir.node("Identity", [boxes[value]])
        for part, probe in probes.items():
            probe.outputs[0].name = f"{name}:{part}"
            graph.outputs.append(probe.outputs[0])
        graph.insert_after(value.producer() or axes, list(probes.values()))

    for n, value in enumerate(by_name[str(given.name)] for given in values):
        probes = _extremes(value, axes.outputs[0], model.opset_imports[""])
        attach(f"value {n}", value, probes | {"size": ir.node("Size", [value])})
    for n, layer in enumerate(layers):
        value = by_name[str(data_inputs(layer)[0].name)]
        op = "GlobalAveragePool" if layer.op_type == "Conv" else "Identity"
        attach(f"layer {n}", value, {"rows": ir.node(op, [value])})
    return model


def _live(outputs: Mapping[str, Array], name: str, part: str) -> Array:
    """Without the rows of padding, which an older export has."""
    rows, boxes = outputs[f"{name}:{part}"], outputs.get(f"{name}:boxes")
    if boxes is None or not rows.ndim or not len(boxes) or len(rows) % len(boxes):
        return rows
    is_live = boxes[:, 0] >= 0
    return rows if is_live.all() else rows[is_live.repeat(len(rows) // len(boxes))]


class Measurements(NamedTuple):
    """They lack whatever saw nothing but padding."""

    ranges: dict[ir.Value, Range]
    means: dict[ir.Node, Array]  # of each layer's input channels

    def for_copy(self, model: ir.Model) -> "Measurements":
        values = ir.convenience.create_value_mapping(model.graph)
        nodes = {node.name: node for node in model.graph}
        return Measurements(
            {values[str(value.name)]: bounds for value, bounds in self.ranges.items()},
            {nodes[layer.name]: means for layer, means in self.means.items()},
        )


def open_probed(model: ir.Model, threads: int | None) -> Runner:
    options = frugal_options()
    order = require("onnxruntime").ExecutionOrder
    options.execution_order = order.PRIORITY_BASED  # each probe runs at once
    with temporary_folder() as folder:
        save_model(model, path := Path(folder, "probed.onnx"))
        return open_model(path, [CPU], options=options, threads=threads)


class Calibration:
    def __init__(self, model: ir.Model, plan: Plan, threads: int | None) -> None:
        self._values = list(dict.fromkeys(reversed(plan.measured_values().values())))
        self._tails = [{side: _Tail() for side in _SIDES} for _ in self._values]
        self._counts = [0.0] * len(self._values)
        self._layers = [node for node in plan.layers if node.op_type != "ConvTranspose"]
        self._sums: dict[ir.Node, tuple[Array, int]] = {}
        self._runner = open_probed(_probed(model, self._values, self._layers), threads)

    def add(self, feeds: Mapping[str, Array]) -> None:
        outputs = self._runner(cast_feeds(self._runner, feeds))
        for n, value in enumerate(self._values):
            for side, sign in _SIDES.items():
                extremes = _live(outputs, f"value {n}", side)
                if not np.isfinite(extremes).all():
                    raise ValueError(f"the value {value.name} has NaN or infinity")
                self._tails[n][side].add(sign * extremes)
            live_share = extremes.size / max(outputs[f"value {n}:{side}"].size, 1)
            self._counts[n] += int(outputs[f"value {n}:size"]) * live_share
        for n, layer in enumerate(self._layers):
            if (rows := _live(outputs, f"layer {n}", "rows")).size:
                rows = rows.reshape(-1, rows.shape[1 if layer.op_type == "Conv" else -1])
                sums, count = self._sums.get(layer, (0, 0))
                self._sums[layer] = sums + rows.sum(0, np.float64), count + len(rows)

    def measurements(self) -> Measurements:
        ranges = {}
        for value, tails, count in zip(self._values, self._tails, self._counts, strict=True):
            below, above = tails.values()
            if count:
                low = below.bound(count, above.bound(count, 0))
                ranges[value] = -low, above.bound(count, low)
        return Measurements(ranges, {node: sums / n for node, (sums, n) in self._sums.items()})

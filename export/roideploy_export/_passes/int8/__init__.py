"""Static int8 for the convolutions and dense layers of a graph, in Q/DQ form.

`FoldingPass` and, for a CPU, `IntegerFormsPass` change no value. A `Plan` then chooses the nodes,
a `Calibration` finds their values' ranges, and `QuantizePass` writes the result. A portable file
gets our nodes back for those steps, and is lowered again after them, so it keeps its way back.
"""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy_export._graph import plain, stages
from roideploy_export._passes.int8.calibration import Calibration, Measurements
from roideploy_export._passes.int8.folding import FoldingPass
from roideploy_export._passes.int8.forms import IntegerFormsPass
from roideploy_export._passes.int8.plan import Plan
from roideploy_export._passes.int8.qdq import QuantizePass
from roideploy_export._passes.int8.sensitivity import by_sensitivity
from roideploy_export._passes.portable import PortablePass, RestorePass
from roideploy_export._passes.quantized_pooling import join_poolings

Examples = Iterable[tuple[object, Mapping[str, Array]]]  # each with what it is called
PROBED = 3  # examples, which are enough to measure the layers' errors on


@dataclass(frozen=True)
class Int8:
    """A calibrated model, which can be written with any of its layers in float32."""

    _folded: ir.Model
    _plan: Plan
    _measured: Measurements
    _is_portable: bool
    examples: int

    @property
    def layers(self) -> list[str]:
        """Those that can take int8."""
        return [str(node.name) for node in self._plan.all_layers if node in self._plan.layers]

    @property
    def all_layers(self) -> int:
        return len(self._plan.all_layers)

    def layers_to_keep(self, examples: Examples, threads: int | None) -> Iterator[list[str]]:
        """None at first, and then ever more of the most sensitive ones, up to half of all."""
        yield []
        feeds = [arrays for _, arrays in examples]
        groups = by_sensitivity(self._folded, self._plan, self._measured.ranges, feeds, threads)
        kept: dict[str, None] = {}
        tried, most = 0, len(self.layers) // 2
        for group in groups:
            if len(kept | dict.fromkeys(group)) > most:
                break
            kept |= dict.fromkeys(group)
            if len(kept) >= 2 * tried:
                tried = len(kept)
                yield list(kept)
        if len(kept) > tried:
            yield list(kept)

    def model(self, in_float32: Collection[str] = ()) -> ir.Model:
        model = self._folded.clone()
        plan = self._plan.for_copy(model, in_float32)
        model = QuantizePass(plan, self._measured.for_copy(model))(model).model
        if self._is_portable:
            PortablePass()(model)
        else:
            join_poolings(model.graph)
        return model


def to_int8(
    given: ir.Model, examples: Examples, *, for_cpu: bool, keep: Sequence[str], threads: int | None
) -> Int8:
    """`keep` has patterns of the names of layers that stay in float32."""
    model = given.clone()
    is_portable = RestorePass()(model).modified
    # As outputs for a while, these keep the names by which a graph is made end to end.
    outputs = len(model.graph.outputs)
    stages.expose(model, ("detections.",))
    model = FoldingPass()(model).model
    ends = {str(node.name) for node in model.graph if plain.PREFIX in str(node.name)}
    if for_cpu:
        IntegerFormsPass(ends)(model)
    while len(model.graph.outputs) > outputs:
        model.graph.outputs.pop()
    plan = Plan(model, for_cpu, keep, ends)
    if not plan.layers:
        raise ValueError(
            "the model has no convolution or dense layer to quantise. "
            "One that gives a result itself keeps float32"
        )
    calibration, count = Calibration(model, plan, threads), 0
    for name, feeds in examples:
        try:
            calibration.add(feeds)
        except ValueError as error:
            raise ValueError(f"on {name}, {error}") from None
        count += 1
    measured, sources = calibration.measurements(), plan.measured_values()
    if unseen := [node for node in plan.nodes() if sources[node.outputs[0]] not in measured.ranges]:
        layers = len(plan.layers.intersection(unseen))
        message = f"no box of any example reached {layers} layers, so those keep float32"
        warnings.warn(message, stacklevel=1)
        plan.leave_out(unseen)
    return Int8(model, plan, measured, is_portable, count)

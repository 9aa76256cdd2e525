"""Runs two models on the same inputs, and compares their outputs and their times."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from roideploy._detector.resize import Array
from roideploy._run import EngineRunner, Runner
from roideploy_export import _arrays, _compare, _nodes, _pairing
from roideploy_export._compare import Difference
from roideploy_export._made_up_inputs import make_inputs
from roideploy_export._table import print_rows
from roideploy_export._timing import median_times

Arrays = Mapping[str, Array]


class CannotRunError(RuntimeError):
    pass


def inputs_for(model: ir.Model, example: str | None) -> Arrays:
    if example is None:
        return make_inputs(model)
    names, given = (
        [str(value.name) for value in _nodes.fed_inputs(model)],
        _arrays.read_example(example),
    )
    arrays = dict(zip(names, given, strict=False)) if isinstance(given, list) else given
    if len(given) != len(names) or arrays.keys() != set(names):
        raise ValueError(f"{example} must hold the model's inputs: {', '.join(names)}")
    return arrays


class Run:
    """A model that has run once."""

    def __init__(self, name: str, model: Runner | EngineRunner, inputs: Arrays) -> None:
        if model.dtypes.keys() != inputs.keys():
            raise ValueError(f"{name} takes {', '.join(model.dtypes)}, and not {', '.join(inputs)}")
        self.name = name
        feeds = {key: array.astype(model.dtypes[key]) for key, array in inputs.items()}
        self.again = lambda: model(feeds)
        try:
            self.outputs = {key: np.asarray(value) for key, value in self.again().items()}
        except Exception as error:
            raise CannotRunError(f"{name} fails on the inputs: {error}") from None


def _as_detections(outputs: Arrays) -> Arrays | None:
    """The outputs of one image of our detectors, or of torchvision's, whatever their names."""
    if "count" in outputs and "boxes" in outputs and len(outputs["count"]) == 1:
        return {
            name: rows[0, : outputs["count"][0]]
            for name, rows in outputs.items()
            if name != "count"
        }
    kinds = {(2, "f"): "boxes", (1, "i"): "labels", (1, "f"): "scores"}
    named: dict[str, Array] = {}
    for name, array in outputs.items():
        kind = kinds.get((array.ndim, array.dtype.kind), name)
        named[name if kind in named else kind] = array
    rows = {array.shape[:1] for array in named.values()}
    return (
        named
        if named.keys() >= {*kinds.values()} and len(rows) == 1 and named["boxes"].shape[1:] == (4,)
        else None
    )


def compare(first: Run, second: Run, tolerance: float) -> list[Difference]:
    a, b = first.outputs, second.outputs
    if len(a) != len(b):
        raise _compare.MismatchError(
            f"{first.name} has {len(a)} outputs, and {second.name} {len(b)}"
        )
    b = b if a.keys() == b.keys() else dict(zip(a, b.values(), strict=True))
    differences = [_compare.difference(name, a[name], b[name], tolerance) for name in a]
    expected, found = _as_detections(a), _as_detections(b)
    if all(difference.ok for difference in differences) or expected is None or found is None:
        return differences
    if all(
        _compare.difference(n, expected[n], found[n], tolerance).largest == 0
        for n in ("boxes", "labels")
    ):
        return differences  # the rows are the same ones, so nothing excuses the rest
    # Detections whose scores all but tie may come in another order.
    return _pairing.compare_detections(
        expected, found, tolerance, strict=tolerance < _compare.HALF_TOLERANCE
    )


def report(
    first: Run, second: Run, differences: Sequence[Difference], seconds: float = 0.5
) -> None:
    """Prints the comparison, and raises if it failed."""
    rows = [
        [d.name, f"{d.largest:.3g}", f"{d.allowed:.3g}", "same" if d.ok else "DIFFERENT"]
        for d in differences
    ]
    print_rows(["output", "largest difference", "allowed", "verdict"], rows)
    if not any(array.size for array in (_as_detections(first.outputs) or first.outputs).values()):
        print("Nothing was detected or returned, so this shows little. Try --example.")
    a, b = median_times({"a": first.again, "b": second.again}, seconds, pause=0.1).values()
    print(f"{first.name}: {a:.2f} ms\n{second.name}: {b:.2f} ms ({a / b:.2f}× as fast)")
    if faults := [difference for difference in differences if not difference.ok]:
        raise _compare.MismatchError(f"the models disagree: {faults[0]}")

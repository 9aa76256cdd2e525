"""What the TopK nodes of a file choose, which among close values is up to rounding."""

import functools
from pathlib import Path

import onnx_ir as ir

from roideploy._core.arrays import Array
from roideploy._runtime.runner import Runner, cast_feeds
from roideploy_export._check.tensors import Arrays
from roideploy_export._graph.sessions import open_as_declared


def top_k_indices(model: ir.Model) -> list[ir.Value]:
    return [node.outputs[1] for node in model.graph if node.op_type == "TopK"]


def _give_indices(model: ir.Model) -> None:
    model.graph.outputs[:] = top_k_indices(model)
    for value in model.graph.outputs:
        value.dtype = ir.DataType.INT64


class TopKChoices:
    """It opens the file only when it is first asked."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @functools.cached_property
    def _runner(self) -> Runner:
        return open_as_declared(self._path, _give_indices)

    def __call__(self, feeds: Arrays) -> list[Array]:
        return list(self._runner(cast_feeds(self._runner, feeds)).values())

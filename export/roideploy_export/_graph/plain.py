"""The plain graph inside an end-to-end detector. Identity nodes mark its inputs and outputs."""

import dataclasses

import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._detector.settings import BOXES_INPUT, COUNT_INPUT, PHOTO_INPUT, Settings

PREFIX = "end_to_end/"  # of the nodes around it, whose arithmetic must stay exact
PLAIN = "plain."  # of the marks

INPUTS = ("images", "image_sizes", "photo_ratios", BOXES_INPUT, COUNT_INPUT)
FINENESS = 4  # an end-to-end graph resamples a mask to that many cells for each of the head's


def resampled_cells(cells: int) -> int:
    """They run from the centre of the zero on one side of the mask to that on the other."""
    return FINENESS * (cells + 1) + 1


def cells_of_head(resampled: int) -> int:
    return (resampled - 1) // FINENESS - 1


def _marks(model: ir.Model) -> dict[str, ir.Value]:
    values = (node.outputs[0] for node in model.graph if node.op_type == "Identity")
    return {str(v.name).removeprefix(PLAIN): v for v in values if str(v.name).startswith(PLAIN)}


def _feed(model: ir.Model, name: str, mark: ir.Value, dtype: ir.DataType | None) -> None:
    given = ir.val(name, dtype, mark.shape)
    mark.replace_all_uses_with(given)
    model.graph.inputs.append(given)


def keep_ends(model: ir.Model) -> None:
    """Takes the plain graph out. Its inputs become outputs `plain.NAME`, and its outputs inputs."""
    for name, mark in _marks(model).items():
        if name in INPUTS:
            model.graph.outputs.append(mark)
        else:  # half precision is cast to float32 next, so it need not be rounded first
            mark.name = f"{PREFIX}unused.{name}"
            is_half = mark.dtype == ir.DataType.FLOAT16
            _feed(model, PLAIN + name, mark, ir.DataType.FLOAT if is_half else mark.dtype)
    passes.RemoveUnusedNodesPass()(model)


def unwrap(model: ir.Model) -> None:
    """Leaves the plain graph of an end-to-end detector, and any other model as it is."""
    settings, graph = Settings.from_metadata(model.metadata_props), model.graph
    if settings is None or not settings.end_to_end:
        return
    for value in graph.outputs:
        value.name = f"{PREFIX}unused.{value.name}"
    graph.outputs.clear()
    replaced = [value for value in graph.inputs if value.name in (PHOTO_INPUT, *INPUTS)]
    for name, mark in _marks(model).items():
        if name in INPUTS:
            _feed(model, name, mark, mark.dtype)
        else:
            mark.name = name
            graph.outputs.append(mark)
    passes.RemoveUnusedNodesPass()(model)
    for value in replaced:
        graph.inputs.remove(value)
    model.metadata_props.update(dataclasses.replace(settings, end_to_end=False).to_metadata())

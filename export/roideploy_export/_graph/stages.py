"""The values that pass between the stages of a detector. Each is the output of an Identity node."""

import onnx_ir as ir
from onnx_ir.passes import common as passes

PREFIX = "stage."
_UP_TO_PROPOSALS = ("maps.", "objectness.", "anchor_deltas.", "proposals.")


def _boundaries(model: ir.Model) -> list[ir.Value]:
    values = (node.outputs[0] for node in model.graph if node.op_type == "Identity")
    return [value for value in values if str(value.name).startswith(PREFIX)]


def expose(model: ir.Model) -> None:
    """Makes each of them an output, too."""
    model.graph.outputs.extend(_boundaries(model))


def randomise_logits(model: ir.Model, spread: float) -> bool:
    """Has the stages after each box head read random logits. Returns whether it has such heads."""
    logits = [v for v in _boundaries(model) if str(v.name).startswith(f"{PREFIX}logits.")]
    for value in logits:
        uses, producer = value.uses(), value.producer()
        assert producer is not None
        noise = ir.node("RandomNormalLike", [value], {"scale": spread, "seed": 0.0})
        model.graph.insert_after(producer, noise)
        for node, index in uses:
            node.replace_input_with(index, noise.outputs[0])
    return bool(logits)


def cut(model: ir.Model) -> None:
    """Makes each of them an output, and has the next stage read an input in its place.

    The output is `stage.NAME`, and the input `NAME`.
    """
    for value in _boundaries(model):
        given = ir.Value(name=str(value.name).removeprefix(PREFIX), type=value.type)
        value.replace_all_uses_with(given)
        model.graph.inputs.append(given)
        model.graph.outputs.append(value)


def keep_heads(model: ir.Model) -> None:
    """Takes out of a graph that was cut the stages up to the choice of proposals."""
    for value in _boundaries(model):
        if str(value.name).removeprefix(PREFIX).startswith(_UP_TO_PROPOSALS):
            model.graph.outputs.remove(value)
    passes.RemoveUnusedNodesPass()(model)

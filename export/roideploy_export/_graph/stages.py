"""The values that pass between the stages of a detector. Each is the output of an Identity node."""

import itertools

import onnx_ir as ir
from onnx_ir.passes import common as passes

PREFIX = "stage."
SCORE_FACTORS = "score_factors"  # by which a branch changes the detections' scores
POINTS = "points."  # the cells that PointRend predicts anew in each step
DOUBTS = "doubts."  # of all cells, by which a framework chooses those. No file gives them
STATES = "states."  # that each head hands on, in a detector with learnt proposals
DETECTION_STATES = "detection_states"  # the last head's, of each detection's proposal
_UP_TO_PROPOSALS = ("maps.", "objectness.", "anchor_deltas.", "proposals.")


def _boundaries(model: ir.Model) -> list[ir.Value]:
    values = (node.outputs[0] for node in model.graph if node.op_type == "Identity")
    return [value for value in values if str(value.name).startswith(PREFIX)]


def proposal_suppression(model: ir.Model) -> ir.Node:
    """The node that chooses the proposals. It takes each level's best anchors in turn."""
    before = itertools.takewhile(
        lambda node: node.outputs[0].name != f"{PREFIX}proposals.groups", model.graph
    )
    return [node for node in before if node.op_type.startswith("PaddedNMS")][-1]


def expose(model: ir.Model, starts: tuple[str, ...] = ("",)) -> None:
    """Makes each of them whose name starts so an output, too."""
    names = tuple(PREFIX + start for start in starts)
    model.graph.outputs.extend(v for v in _boundaries(model) if str(v.name).startswith(names))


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

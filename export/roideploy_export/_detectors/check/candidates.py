"""The candidates among which a detector selects, from the values that reach that stage."""

import dataclasses

import numpy as np
import torch
from torch import Tensor

from roideploy._detector.resize import Array
from roideploy_export._check.candidates import Candidates
from roideploy_export._detectors.description import BoxKind, Description
from roideploy_export._detectors.reference import Stages

# Scores near 0 are rounded more finely than those near 1, down to about this size.
_LEAST_SCORE = 0.05


def _of_image(stages: Stages, name: str, image: int) -> Tensor:
    return torch.tensor(stages[name][image : image + 1].astype(np.float32))


def _decoded(
    kind: BoxKind, deltas: Tensor, references: Tensor, sizes: Tensor, precision: float
) -> tuple[Array, Array]:
    """The clipped boxes [N,4], and how far rounding may move each coordinate."""

    def sides(boxes: Tensor) -> Tensor:
        return (boxes[..., 2:] - boxes[..., :2]).abs()

    boxes = kind.decode(deltas, references)
    slack = precision * (sides(boxes) + sides(references) + 1).reshape(1, -1, 2).tile(2)
    boxes = boxes.reshape(1, -1, 4)
    clipped, lowest, highest = (kind.clip(boxes + n * slack, sizes)[0] for n in (0, -1, 1))
    return clipped.numpy(), torch.maximum(highest - clipped, clipped - lowest).numpy()


def _score_slack(scores: Array, precision: float) -> Array:
    slack: Array = precision * np.sqrt(np.abs(scores) + _LEAST_SCORE**2)
    return slack


def proposal_candidates(
    description: Description, stages: Stages, image: int, precision: float
) -> Candidates:
    network, sizes = description.proposal_network, _of_image(stages, "image_sizes", image)
    images = torch.empty(stages["images"].shape, device="meta")
    levels = []
    for level in range(sum(name.startswith("objectness.") for name in stages)):
        grid = _of_image(stages, f"objectness.{level}", image)
        logits = grid.permute(0, 2, 3, 1).flatten()
        deltas = _of_image(stages, f"anchor_deltas.{level}", image).permute(0, 2, 3, 1)
        # The last that makes the level's top-k, and the first that does not.
        ranked = torch.cat([logits.sort(descending=True).values, torch.tensor([-torch.inf])])
        count = min(network.top_k, len(logits))
        last_in, first_out = ranked[count - 1], ranked[count]
        slack = precision * (last_in.abs() + 1)
        # A framework that ranks by score cannot tell apart the logits whose scores round alike.
        ranks = network.score(logits)
        near = (logits >= last_in - slack) | (ranks == network.score(last_in))
        anchors = network.anchors(level, images, grid)[near]
        deltas = deltas.reshape(len(logits), -1)[near]
        boxes, box_slack = _decoded(network.kind, deltas, anchors, sizes, precision)
        scores = ranks[near].numpy()
        ties = (logits <= first_out + slack) | (ranks == network.score(first_out))
        optional = ties[near].numpy()
        groups = np.full(len(scores), level)
        levels.append((boxes, scores, groups, box_slack, _score_slack(scores, precision), optional))
    return Candidates(*(np.concatenate(parts) for parts in zip(*levels, strict=True)))


def detection_candidates(
    description: Description, stages: Stages, image: int, precision: float
) -> Candidates:
    sizes, heads = _of_image(stages, "image_sizes", image), description.box_heads
    live = torch.tensor(stages["proposals.groups"][image] >= 0)
    last = len(heads) - 1
    logits = [_of_image(stages, f"logits.{n}", image)[:, live] for n in range(len(heads))]
    deltas = _of_image(stages, f"deltas.{last}", image)[:, live]
    pooled = f"refined.{last - 1}" if last else "proposals.boxes"
    references = _of_image(stages, pooled, image)[:, live, None]
    table = description.class_scores(logits)[0].numpy()
    moves = deltas.expand(-1, -1, table.shape[1], -1)
    boxes, box_slack = _decoded(heads[-1].kind, moves, references, sizes, precision)
    labels = np.tile(np.arange(table.shape[1]) + description.settings.first_label, len(table))
    scores = table.ravel()
    optional = np.zeros(len(scores), bool)
    return Candidates(boxes, scores, labels, box_slack, _score_slack(scores, precision), optional)


def with_groups_apart(candidates: Candidates) -> Candidates:
    """The frameworks move each group far from the others for one NMS, which rounds its boxes."""
    extent = np.abs(candidates.boxes).max(initial=0) + 1
    rounding = np.spacing(((candidates.groups + 1) * extent).astype(np.float32))
    return dataclasses.replace(candidates, box_slack=candidates.box_slack + rounding[:, None])

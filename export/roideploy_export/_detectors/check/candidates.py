"""The candidates among which a detector selects, from the values that reach that stage."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from roideploy._core.arrays import Array
from roideploy._detector.overlap import is_rotated, sides
from roideploy_export._check.candidates import Candidates
from roideploy_export._detectors.description import BoxKind, Description
from roideploy_export._detectors.reference import Stages

# Scores near 0 are rounded more finely than those near 1, down to about this size.
_MIN_SCORE = 0.05
_NUDGE = 1e-4  # of a delta, which moves a box by some roundings


def _of_image(stages: Stages, name: str, image: int) -> Tensor:
    return torch.tensor(stages[name][image : image + 1].astype(np.float32))


def _upright_slack(
    kind: BoxKind, boxes: Tensor, pixels: Tensor, sizes: Tensor
) -> tuple[Tensor, Tensor]:
    slack = pixels.tile(2)
    clipped, lowest, highest = (kind.clip(boxes + n * slack, sizes) for n in (0, -1, 1))
    slack = torch.maximum(highest - clipped, clipped - lowest)
    return slack, slack


def _rotated_slack(
    boxes: Tensor, pixels: Tensor, nudged: Iterable[Tensor]
) -> tuple[Tensor, Tensor]:
    """A nudge shows where a rectangle is about to get other numbers, as when its angle wraps."""
    margins = pixels.amax(-1, keepdim=True).tile(4)
    angles = margins[..., :1] / boxes[..., 2:4].amax(-1, keepdim=True).clamp(min=1e-3)
    jumps = torch.stack([(other - boxes).abs() for other in nudged]).amax(0)
    return torch.cat([margins, 2 * angles], -1) + jumps, 2 * margins


def _decoded(
    kind: BoxKind,
    deltas: Tensor,
    references: Tensor,
    sizes: Tensor,
    precision: float,
    photo_ratios: Tensor | None = None,
) -> dict[str, Array]:
    """The fields of `Candidates` that concern their boxes."""

    def decode(moves: Tensor) -> Tensor:
        decoded = kind.decode(moves, references)
        return decoded.reshape(1, -1, decoded.shape[-1])

    unclipped = decode(deltas)
    boxes = kind.clip(unclipped, sizes)
    reference_sides = np.broadcast_to(sides(references.numpy()), (*deltas.shape[:-1], 2))
    whole = unclipped if unclipped.shape == boxes.shape else boxes  # which `clip` may first make
    extents = np.abs(sides(whole.numpy())) + np.abs(reference_sides).reshape(1, -1, 2)
    pixels = precision * (torch.tensor(extents) + 1)
    if is_rotated(boxes.numpy()):
        nudges = _NUDGE * torch.cat([torch.eye(deltas.shape[-1]), -torch.eye(deltas.shape[-1])])
        nudged = (kind.clip(decode(deltas + nudge), sizes) for nudge in nudges)
        slack, margins = _rotated_slack(boxes, pixels, nudged)
    else:
        slack, margins = _upright_slack(kind, unclipped, pixels, sizes)
    if photo_ratios is not None:
        margins = margins * photo_ratios.max()
    fields = {"boxes": boxes, "box_slack": slack, "margins": margins}
    fields["outlines"] = kind.outline(boxes, photo_ratios)
    return {name: values[0].numpy() for name, values in fields.items()}


def _score_slack(scores: Array, precision: float) -> Array:
    slack: Array = precision * np.sqrt(np.abs(scores) + _MIN_SCORE**2)
    return slack


def proposal_candidates(
    description: Description, stages: Stages, image: int, precision: float
) -> Candidates:
    network, sizes = description.rpn, _of_image(stages, "image_sizes", image)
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
        scores = ranks[near].numpy()
        ties = (logits <= first_out + slack) | (ranks == network.score(first_out))
        levels.append(
            {
                "scores": scores,
                "score_slack": _score_slack(scores, precision),
                "groups": np.full(len(scores), level),
                "optional": ties[near].numpy(),
                **_decoded(network.kind, deltas, anchors, sizes, precision),
            }
        )
    return Candidates(
        **{name: np.concatenate([each[name] for each in levels]) for name in levels[0]}
    )


def detection_candidates(
    description: Description, stages: Stages, image: int, precision: float
) -> Candidates:
    sizes, heads = _of_image(stages, "image_sizes", image), description.box_heads
    live = torch.tensor(stages["proposals.groups"][image] >= 0)
    last = len(heads) - 1
    logits = [_of_image(stages, f"logits.{n}", image)[:, live] for n in description.scoring_heads]
    deltas = _of_image(stages, f"deltas.{last}", image)[:, live]
    pooled = f"refined.{last - 1}" if last else "proposals.boxes"
    references = _of_image(stages, pooled, image)[:, live, None]
    table = description.class_scores(logits)[0].numpy()
    moves = deltas.expand(-1, -1, table.shape[1], -1)
    ratios = _of_image(stages, "photo_ratios", image) if "photo_ratios" in stages else None
    return Candidates(
        scores=table.ravel(),
        score_slack=_score_slack(table.ravel(), precision),
        groups=np.tile(np.arange(table.shape[1]) + description.settings.first_label, len(table)),
        optional=np.zeros(table.size, bool),
        **_decoded(heads[-1].kind, moves, references, sizes, precision, ratios),
    )


def with_groups_apart(candidates: Candidates) -> Candidates:
    """The frameworks move each group far from the others for one NMS, which rounds its boxes."""
    extent = 2 * np.abs(candidates.outlines).max(initial=0) + 1
    rounding = np.spacing(((candidates.groups + 1) * extent).astype(np.float32)) / 2
    return dataclasses.replace(candidates, margins=candidates.margins + rounding[:, None])

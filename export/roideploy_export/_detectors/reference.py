"""The framework's own detector, as the check runs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from roideploy._core.arrays import Array

# What passes between stages, named and padded as in `DetectorGraph`:
#   the graph's inputs, maps.N, maps.context.N, objectness.N, anchor_deltas.N, proposals.boxes,
#   proposals.groups, logits.N, deltas.N, refined.N (the boxes that head N hands on),
#   detections.boxes, detections.scores, detections.groups, each branch's output, semantic, and
#   those that `_graph/stages.py` names. A proposal's group need only say whether it is padding.
Stages = Mapping[str, Array]
# What the framework returns for one photo. Each is an array, but for masks that are too many to
# hold. Those are pasted as they are sliced or iterated over.
Results = Mapping[str, Any]
SEGMENTED = "segmented"  # among those of a panoptic model


class Segmented(NamedTuple):
    """What a panoptic model makes of one photo. Each is [H,W]."""

    channels: Array  # the best of the semantic head's
    margins: Array  # by how much it is the best
    ids: Array  # the same in each segment
    labels: Array  # as `Detector` numbers them, or -1 where there is no segment


@dataclass(frozen=True)
class Recording:
    stages: Stages  # as each was computed, before anything took its place
    results: Sequence[Results]


class Reference(Protocol):
    def __call__(self, photos: Sequence[Array], given: Stages) -> Recording:
        """Runs the framework's own code on a batch of [H,W,C] photos.

        The next stage reads any of the `given` values that stand for a choice, such as proposals.
        """

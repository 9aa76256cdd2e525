"""A two-stage detector as data, in no framework's terms.

Numbers and small objects hold each rule in which frameworks differ, and callables hold the learned
layers. In shapes, B counts images, R boxes and C classes, without the background.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from torch import Tensor, nn

from roideploy._detector.settings import Settings
from roideploy_export._graph.selection import Selection

# The heads pool these from the feature maps. They are [R,1+columns]: the image's index, or -1 for
# padding, and the box.
RoIs = Tensor


class BoxKind(Protocol):
    """All that depends on what a box is, and on how its deltas are coded.

    An upright box is x1, y1, x2, y2. A rotated one is cx, cy, w, h and clockwise radians.
    """

    def decode(self, deltas: Tensor, references: Tensor) -> Tensor:
        """Boxes of this kind, from anchors or boxes of any kind. The two broadcast."""

    def clip(self, boxes: Tensor, image_sizes: Tensor, /) -> Tensor:
        """[B,R,columns], by each image's height and width [B,2]."""

    def shorter_side(self, boxes: Tensor) -> Tensor: ...

    def outline(self, boxes: Tensor, photo_ratios: Tensor | None, /) -> Tensor:
        """The upright or rotated boxes whose overlaps decide the suppression.

        Where the graph takes them, `photo_ratios` [B,2] lead to the photo's pixels along x and y.
        """


@dataclass(frozen=True)
class ProposalNetwork:
    # From the feature maps to each level's objectness [B,A,H,W] and deltas [B,A*D,H,W].
    head: Callable[[list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
    # From a level's index, the images and its objectness to its anchors [H*W*A,columns].
    anchors: Callable[[int, Tensor, Tensor], Tensor]
    top_k: int  # for each level, by objectness
    score: Callable[[Tensor], Tensor]  # from objectness to what the selection goes by
    kind: BoxKind
    selection: Selection


@dataclass(frozen=True)
class LearntProposals:
    """The same for every image. Each has a state, which goes from head to head."""

    boxes: Callable[[], Tensor]  # [R,4], as shares of the image's sides
    states: Callable[[], Tensor]  # [R,E]


@dataclass(frozen=True)
class BoxHead:
    # From the feature maps and boxes to logits, and to deltas [R,C,D] or [R,1,D]. A head that
    # follows this one gets each box of its best class. Where proposals have states, it also takes
    # those [B,R,E], gets every row, and gives the new states third.
    predict: Callable[..., Sequence[Tensor]]
    kind: BoxKind


@dataclass(frozen=True)
class Branch:
    """What is predicted for each final detection, such as its mask."""

    output: str
    # From the maps, boxes and labels [R]. If it rescores, to that and a factor [R] for each score.
    # Where proposals have states, it also takes those of each detection.
    predict: Callable[..., Tensor | tuple[Tensor, Tensor]]
    rescores: bool = False
    chooses_points: bool = False  # it also takes a `points.Mark`, and passes each choice through it


@dataclass(frozen=True)
class Description:
    settings: Settings  # how photos are prepared and results finished, outside the graph
    module: nn.Module  # owns every weight that the callables use
    backbone: Callable[[Tensor], list[Tensor]]
    proposal_network: ProposalNetwork | LearntProposals | None  # or the caller gives the boxes
    box_heads: Sequence[BoxHead]  # more than one make a cascade
    # From the logits of the `scoring_heads` to a column for each label from 0, which may be the
    # background's.
    label_scores: Callable[[Sequence[Tensor]], Tensor]
    selection: Selection
    branches: Sequence[Branch] = ()
    # From the feature maps to further ones, which the heads and the branches get after those.
    context: Callable[[list[Tensor]], list[Tensor]] = lambda _maps: []
    head_outputs: Sequence[str] = ()  # of `HEAD_OUTPUTS`
    # From the feature maps to logits [B,S,H,W] of the stuff, for panoptic segmentation.
    semantic_head: Callable[[list[Tensor]], Tensor] | None = None

    @property
    def rpn(self) -> ProposalNetwork:
        """For code that has no use for a description without one."""
        assert isinstance(self.proposal_network, ProposalNetwork)
        return self.proposal_network

    @property
    def has_states(self) -> bool:
        return isinstance(self.proposal_network, LearntProposals)

    @property
    def scoring_heads(self) -> range:
        """The indices of those whose logits count. With states, the last has seen the others."""
        count = len(self.box_heads)
        return range(count - 1 if self.has_states else 0, count)

    @property
    def rescores(self) -> bool:
        return any(branch.rescores for branch in self.branches)

    def stored_settings(self) -> Settings:
        """With those rules of the selection that `Detector` needs too."""
        if self.settings.takes_boxes:
            return self.settings
        least = float(self.selection.min_score.value)
        return replace(
            self.settings,
            score_threshold=0.0 if self.rescores else max(least, 0.0),
            nms_threshold=self.selection.iou_threshold,
            nms_across_classes=self.selection.across_groups,
        )

    def class_scores(self, logits: Sequence[Tensor]) -> Tensor:
        """[B,R,C]."""
        scores, first = self.label_scores(logits), self.settings.first_label
        return scores[..., first:] if first else scores

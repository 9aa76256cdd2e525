"""The graph that runs any description, in stages. Nothing in it branches or loops on data."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from roideploy import ops
from roideploy._detector.settings import SEMANTIC
from roideploy_export._detectors import embeddings
from roideploy_export._detectors.boundaries import boundaries, boundary
from roideploy_export._detectors.description import (
    BoxKind,
    Branch,
    Description,
    LearntProposals,
    ProposalNetwork,
)
from roideploy_export._detectors.padded import (
    LiveRows,
    Rows,
    as_rois,
    best_first,
    by_image,
    gather,
    top_k,
    zero_padding,
)
from roideploy_export._graph.selection import ANY_NUMBER, Selection
from roideploy_export._graph.stages import DETECTION_STATES, POINTS, SCORE_FACTORS, STATES


def is_finite(*parts: Tensor) -> Tensor:
    """[B,R], from tensors that are [B,R,...]."""
    sums = [part.reshape(*part.shape[:2], -1).abs().sum(2) for part in parts]
    return torch.stack(sums).sum(0) < math.inf


def _choose(
    kind: BoxKind, rules: Selection, candidates: Rows, photo_ratios: Tensor | None
) -> tuple[Rows, Tensor]:
    """The candidates with their new scores, and the indices of those kept: best first, then -1."""
    boxes, scores, groups = candidates
    admitted = candidates.live
    if rules.min_score != ANY_NUMBER:
        admitted = admitted & rules.min_score.admits(scores)
    if rules.min_side != ANY_NUMBER:
        admitted = admitted & rules.min_side.admits(kind.shorter_side(boxes))
    rivals = groups
    if rules.across_groups:
        rivals = torch.zeros_like(groups)
        if int(groups.shape[1]) >= rules.crowd:
            is_crowd = admitted.float().sum(1, keepdim=True) >= rules.crowd
            rivals = torch.where(is_crowd, groups, rivals)
    rivals = torch.where(admitted, rivals, -1)
    outlines = kind.outline(boxes, photo_ratios)
    limits = rules.iou_threshold, rules.max_output
    if rules.decay:
        scores = ops.soft_nms(outlines, scores, rivals, *limits, **rules.decay._asdict())
        _, kept, exists = top_k(scores, rules.max_output)
        return Rows(boxes, scores.clamp(min=0), groups), torch.where(exists, kept, -1)
    suppress = ops.padded_nms if int(outlines.shape[2]) == 4 else ops.padded_nms_rotated
    return candidates, suppress(outlines, scores, rivals, *limits).long()


def _taken(candidates: Rows, kept: Tensor) -> Rows:
    boxes, scores, groups = (gather(values, kept.clamp(min=0)) for values in candidates)
    return Rows(boxes, scores, torch.where(kept >= 0, groups, -1))


def select(
    kind: BoxKind, rules: Selection, candidates: Rows, photo_ratios: Tensor | None = None
) -> Rows:
    """Those that the rules keep, best first."""
    return _taken(*_choose(kind, rules, candidates, photo_ratios))


def output_names(description: Description) -> list[str]:
    branches = (branch.output for branch in description.branches)
    semantic = [SEMANTIC] if description.semantic_head else []
    return ["boxes", "scores", "labels", "count", *branches, *description.head_outputs, *semantic]


def _marked(name: str, rows: Rows) -> Rows:
    return Rows(*(boundary(f"{name}.{field}", part) for field, part in rows._asdict().items()))


def _given_rows(sizes: Tensor, boxes: Tensor, count: Tensor) -> Rows:
    places = torch.arange(boxes.shape[1], device=boxes.device).int()
    # Only a cascade needs the sizes, and the exporters differ on an input that nothing reads.
    live = (places < count[:, None]) & (sizes[:, :1] > 0)
    return Rows(boxes, live.float(), live.int() - 1)


def _learnt_rows(proposals: LearntProposals, sizes: Tensor) -> Rows:
    boxes = proposals.boxes() * sizes.float()[:, None, [1, 0, 1, 0]]
    zeros = boxes[..., 0] * 0
    return Rows(boxes, zeros, zeros.int())


class _BoxHeadResults(NamedTuple):
    """What the box heads say of each proposal."""

    logits: list[Tensor]  # of the scoring heads
    deltas: Tensor  # of the last one
    references: Tensor  # the boxes that those move
    on_request: list[Tensor]  # [B,R,...] for each of the description's `head_outputs`
    states: list[Tensor]  # the last head's [B,R,E], if there are any


class DetectorGraph(nn.Module):
    """Takes a padded batch of normalised images, and the height and width of each.

    Some detectors also take the ratios of each photo's sides to those. One with no proposal
    network takes boxes [B,R,columns], and how many of them each image has. With `trim`, the heads
    run on the live rows alone on every host, and not only on a CPU.
    """

    def __init__(self, description: Description, trim: bool) -> None:
        super().__init__()
        self.model = description.module
        self.description = description
        self.trim = trim

    def propose(
        self, network: ProposalNetwork, images: Tensor, sizes: Tensor, maps: list[Tensor]
    ) -> Rows:
        """A proposal's group is its level."""
        objectness, deltas = network.head(maps)
        objectness = boundaries("objectness", objectness)
        deltas = boundaries("anchor_deltas", deltas)
        levels = []
        for level, (logits, moves) in enumerate(zip(objectness, deltas, strict=True)):
            by_anchor = logits.permute(0, 2, 3, 1).flatten(1)
            top, indices, exists = top_k(by_anchor, network.top_k)
            columns = int(moves.shape[1] // logits.shape[1])
            moves = moves.permute(0, 2, 3, 1).reshape(images.shape[0], -1, columns)
            anchors = network.anchors(level, images, logits)[indices]
            groups = torch.where(exists, level, -1).int()
            levels.append((top, gather(moves, indices), anchors, groups))
        top, moves, anchors, groups = (torch.cat(parts, 1) for parts in zip(*levels, strict=True))
        boxes = network.kind.decode(moves, anchors)
        if network.selection.finite_only:
            groups = torch.where(is_finite(boxes, top), groups, -1)
        candidates = Rows(network.kind.clip(boxes, sizes), network.score(top), groups)
        return select(network.kind, network.selection, candidates)

    def _best_class(self, logits: Tensor, deltas: Tensor) -> Tensor:
        """From deltas [B,R,C or 1,D] to [B,R,D]."""
        if int(deltas.shape[2]) == 1:
            return deltas[:, :, 0]
        labels = self.description.class_scores([logits]).argmax(2)
        return deltas.gather(2, labels[..., None, None].expand(-1, -1, 1, deltas.shape[3]))[:, :, 0]

    def candidates(
        self, logits: Sequence[Tensor], boxes: Tensor, live: Tensor, sizes: Tensor
    ) -> Rows:
        """Each class of each proposal, from the scoring heads' logits and the last one's boxes.

        Those are [B,R,C or 1,columns].
        """
        description, kind = self.description, self.description.box_heads[-1].kind
        scores = description.class_scores(logits)
        if description.selection.finite_only:
            live = live & is_finite(boxes, scores)
        classes = scores.shape[2]
        labels = (
            torch.arange(classes, device=scores.device).int() + description.settings.first_label
        )
        return Rows(
            kind.clip(boxes.expand(-1, -1, classes, -1).flatten(1, 2), sizes),
            scores.flatten(1),
            torch.where(live[..., None], labels, -1).flatten(1),
        )

    def run_branch(
        self, branch: Branch, maps: list[Tensor], detections: Rows, states: Sequence[Tensor]
    ) -> list[Tensor]:
        live, steps = LiveRows(detections, self.trim), itertools.count()

        def mark(cells: Tensor) -> Tensor:
            return live.take(boundary(f"{POINTS}{next(steps)}", live.put_back(cells)))

        further = [mark] if branch.chooses_points else [*map(live.take, states)]
        results = branch.predict(maps, live.rois, live.groups, *further)
        return [*map(live.put_back, [results] if isinstance(results, Tensor) else results)]

    def run_box_head(
        self, n: int, maps: list[Tensor], rows: Rows, states: Sequence[Tensor]
    ) -> list[Tensor]:
        """Its logits and deltas, any new states, and the last head's embeddings if wanted."""
        description, head = self.description, self.description.box_heads[n]
        live = None if states else LiveRows(rows, self.trim)
        rois = live.rois if live else as_rois(rows)
        if "embeddings" in description.head_outputs and head is description.box_heads[-1]:
            with embeddings.watching_layers(description.module) as embeddings_of:
                results = [*head.predict(maps, rois, *states)]
                results.append(embeddings_of(results[0]))
        else:
            results = [*head.predict(maps, rois, *states)]
        tables = [live.put_back(each) if live else by_image(each, rows) for each in results]
        names = [f"logits.{n}", f"deltas.{n}", *(f"{STATES}{n}" for _ in states), embeddings.STAGE]
        return list(map(boundary, names, tables))

    def run_box_heads(self, maps: list[Tensor], rows: Rows, sizes: Tensor) -> _BoxHeadResults:
        description, all_logits, states = self.description, [], []
        if isinstance(learnt := description.proposal_network, LearntProposals):
            states = [learnt.states()[None].expand(sizes.shape[0], -1, -1)]
        earlier_heads = description.box_heads[:-1]
        for n, head in enumerate(earlier_heads):
            logits, deltas, *states = self.run_box_head(n, maps, rows, states)
            all_logits.append(logits)
            boxes = head.kind.decode(self._best_class(logits, deltas), rows.boxes)
            rows = rows._replace(boxes=boundary(f"refined.{n}", head.kind.clip(boxes, sizes)))
        logits, deltas, *others = self.run_box_head(len(earlier_heads), maps, rows, states)
        scoring = [[*all_logits, logits][n] for n in description.scoring_heads]
        on_request = [
            others[-1] if name == "embeddings" else description.label_scores(scoring)
            for name in description.head_outputs
        ]
        return _BoxHeadResults(scoring, deltas, rows.boxes, on_request, others[: len(states)])

    def detect(
        self, maps: list[Tensor], proposals: Rows, sizes: Tensor, photo_ratios: Tensor | None = None
    ) -> tuple[Rows, list[Tensor], list[Tensor]]:
        """The detections, their rows of the outputs that are there on request, and any states."""
        results = self.run_box_heads(maps, proposals, sizes)
        kind = self.description.box_heads[-1].kind
        boxes = kind.decode(results.deltas, results.references[:, :, None])
        candidates = self.candidates(results.logits, boxes, proposals.live, sizes)
        candidates, kept = _choose(kind, self.description.selection, candidates, photo_ratios)
        count = int(proposals.boxes.shape[1])
        classes = int(candidates.scores.shape[1]) // count
        sources = torch.div(kept.clamp(min=0), classes, rounding_mode="trunc")
        on_request = [gather(each, sources) for each in results.on_request]
        states = [boundary(DETECTION_STATES, gather(each, sources)) for each in results.states]
        return _taken(candidates, kept), on_request, states

    def label(self, maps: list[Tensor], given: Rows, sizes: Tensor) -> tuple[Rows, list[Tensor]]:
        """The first two of those for boxes that stay as they are. Each gets its best class."""
        results = self.run_box_heads(maps, given, sizes)
        scores, classes = self.description.class_scores(results.logits).max(2)
        labels = classes.int() + self.description.settings.first_label
        return Rows(given.boxes, scores, torch.where(given.live, labels, -1)), results.on_request

    def forward(self, images: Tensor, sizes: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        description = self.description
        pyramid = boundaries("maps", description.backbone(images))
        maps = pyramid + boundaries("maps.context", description.context(pyramid))
        states: list[Tensor] = []
        if network := description.proposal_network:
            proposals = (
                _learnt_rows(network, sizes)
                if isinstance(network, LearntProposals)
                else self.propose(network, images, sizes, pyramid)
            )
            proposals = _marked("proposals", proposals)
            detections, on_request, states = self.detect(maps, proposals, sizes, *others)
        else:
            given = _marked("proposals", _given_rows(sizes, *others))
            detections, on_request = self.label(maps, given, sizes)
        detections = _marked("detections", detections)

        further = []
        for branch in description.branches:
            result, *factors = self.run_branch(branch, maps, detections, states)
            further.append(result)
            if branch.rescores:
                scores = detections.scores * boundary(SCORE_FACTORS, *factors)
                detections = detections._replace(scores=scores)
        columns = [*detections, *further, *on_request]
        if description.rescores and network:
            order = best_first(detections)
            columns = [gather(values, order) for values in columns]

        outputs = [zero_padding(values, detections.live) for values in columns]
        outputs.insert(3, detections.live.int().sum(1).int())
        if description.semantic_head:
            outputs.append(description.semantic_head(pyramid))
        return tuple(outputs)

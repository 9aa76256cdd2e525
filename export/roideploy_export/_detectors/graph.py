"""The graph that runs any description, in stages. Nothing in it branches or loops on data."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from roideploy import ops
from roideploy_export._check.selection import ANY_NUMBER, Selection
from roideploy_export._detectors.boundaries import boundaries, boundary
from roideploy_export._detectors.description import BoxKind, Branch, Description
from roideploy_export._detectors.padded import Rows, for_each_box, gather, top_k, zero_padding


def is_finite(*parts: Tensor) -> Tensor:
    """[B,R], from tensors that are [B,R,...]."""
    sums = [part.reshape(*part.shape[:2], -1).abs().sum(2) for part in parts]
    return torch.stack(sums).sum(0) < math.inf


def select(
    kind: BoxKind, rules: Selection, candidates: Rows, photo_ratios: Tensor | None = None
) -> Rows:
    """Those that the rules keep, best first."""
    boxes, scores, groups = candidates
    admitted = candidates.live
    if rules.min_score != ANY_NUMBER:
        admitted = admitted & rules.min_score.admits(scores)
    if rules.min_side != ANY_NUMBER:
        admitted = admitted & rules.min_side.admits(kind.shorter_side(boxes))
    rivals = torch.where(admitted, torch.zeros_like(groups) if rules.across_groups else groups, -1)
    outlines = kind.outline(boxes, photo_ratios)
    suppress = ops.padded_nms if int(outlines.shape[2]) == 4 else ops.padded_nms_rotated
    kept = suppress(outlines, scores, rivals, rules.iou_threshold, rules.max_output).long()
    boxes, scores, groups = (gather(values, kept.clamp(min=0)) for values in candidates)
    return Rows(boxes, scores, torch.where(kept >= 0, groups, -1))


def output_names(description: Description) -> list[str]:
    return [
        "boxes",
        "scores",
        "labels",
        "count",
        *(branch.output for branch in description.branches),
    ]


def _marked(name: str, rows: Rows) -> Rows:
    return Rows(*(boundary(f"{name}.{field}", part) for field, part in rows._asdict().items()))


class DetectorGraph(nn.Module):
    """Takes a padded batch of normalised images, and the height and width of each.

    Some detectors also take the ratios of each photo's sides to those. With `trim`, the heads
    run on the live rows alone on every host, and not only on a CPU.
    """

    def __init__(self, description: Description, trim: bool) -> None:
        super().__init__()
        self.model = description.module
        self.description = description
        self.trim = trim

    def propose(
        self, images: Tensor, sizes: Tensor, objectness: Sequence[Tensor], deltas: Sequence[Tensor]
    ) -> Rows:
        """From the proposal head's outputs. A proposal's group is its level."""
        network = self.description.proposal_network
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
        """Each class of each proposal, from every head's logits and the last one's boxes.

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

    def run_branch(self, branch: Branch, maps: list[Tensor], detections: Rows) -> Tensor:
        (result,) = for_each_box(
            lambda rois, labels: [branch.predict(maps, rois, labels)], detections, self.trim
        )
        return zero_padding(result, detections.live)

    def run_box_head(self, n: int, maps: list[Tensor], rows: Rows) -> tuple[Tensor, Tensor]:
        head = self.description.box_heads[n]
        logits, deltas = for_each_box(lambda rois, _: head.predict(maps, rois), rows, self.trim)
        return boundary(f"logits.{n}", logits), boundary(f"deltas.{n}", deltas)

    def forward(
        self, images: Tensor, sizes: Tensor, photo_ratios: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        description = self.description
        maps = boundaries("maps", description.backbone(images))
        objectness, anchor_deltas = description.proposal_network.head(maps)
        objectness = boundaries("objectness", objectness)
        anchor_deltas = boundaries("anchor_deltas", anchor_deltas)
        rows = _marked("proposals", self.propose(images, sizes, objectness, anchor_deltas))

        *earlier_heads, last_head = description.box_heads
        all_logits = []
        for n, head in enumerate(earlier_heads):
            logits, deltas = self.run_box_head(n, maps, rows)
            all_logits.append(logits)
            boxes = head.kind.decode(self._best_class(logits, deltas), rows.boxes)
            rows = rows._replace(boxes=boundary(f"refined.{n}", head.kind.clip(boxes, sizes)))
        logits, deltas = self.run_box_head(len(earlier_heads), maps, rows)
        all_logits.append(logits)
        boxes = last_head.kind.decode(deltas, rows.boxes[:, :, None])
        candidates = self.candidates(all_logits, boxes, rows.live, sizes)
        detections = select(last_head.kind, description.selection, candidates, photo_ratios)
        detections = _marked("detections", detections)

        outputs = [zero_padding(values, detections.live) for values in detections]
        outputs.append(detections.live.int().sum(1).int())
        outputs += [self.run_branch(branch, maps, detections) for branch in description.branches]
        return tuple(outputs)

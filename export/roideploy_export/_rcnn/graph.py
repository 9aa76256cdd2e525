"""An R-CNN's inference, written so that no shape depends on data and nothing branches or loops."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from roideploy.nn._pyramid import pool_pyramid
from roideploy_export._rcnn import boxes as geometry

_LEAST_DETECTION = 1e-2  # torchvision drops boxes with a shorter side


def _anchors(cells: Tensor, images: Tensor, grid: Tensor) -> Tensor:
    """[H*W*A,4], in the order of the RPN's outputs."""
    y, x = (
        torch.arange(grid.shape[axis], device=grid.device)
        * (images.shape[axis] // grid.shape[axis])
        for axis in (2, 3)
    )
    along_x = torch.tensor([1.0, 0, 1, 0], device=grid.device)
    shifts = y.float()[:, None, None, None] * (1 - along_x) + x.float()[:, None, None] * along_x
    return (shifts + cells.to(shifts)).reshape(-1, 4)


class PaddedRCNN(nn.Module):
    """Takes a padded batch of normalised images, and the height and width of each.

    With `trim`, the heads run on the live rows alone. That shape does depend on data.
    """

    def __init__(self, model: Any, trim: bool) -> None:
        super().__init__()
        self.model = model
        self.trim = trim
        heads = model.roi_heads
        self.output_names = ["boxes", "scores", "labels", "count"]
        self.output_names += ["masks"] * heads.has_mask() + [
            "keypoint_heatmaps"
        ] * heads.has_keypoint()

    def _propose(self, images: Tensor, maps: list[Tensor], corner: Tensor) -> tuple[Tensor, Tensor]:
        rpn = self.model.rpn
        levels = []
        for level, (cells, logits, deltas) in enumerate(
            zip(rpn.anchor_generator.cell_anchors, *rpn.head(maps), strict=True)
        ):
            scores, indices, real = geometry.best(
                logits.permute(0, 2, 3, 1).flatten(1), rpn.pre_nms_top_n()
            )
            moves = geometry.take(
                deltas.permute(0, 2, 3, 1).reshape(images.shape[0], -1, 4), indices
            )
            anchors = _anchors(cells, images, logits)[indices]
            levels.append((scores, moves, anchors, torch.where(real, level, -1).int()))
        logits, moves, anchors, groups = (
            torch.cat(parts, 1) for parts in zip(*levels, strict=True)
        )
        scores = logits.sigmoid()
        boxes, large = geometry.clip(
            geometry.decode(rpn.box_coder, moves, anchors), corner, rpn.min_size
        )
        live = large & (scores >= rpn.score_thresh)
        kept, live = geometry.suppress(
            boxes, scores, groups, live, rpn.nms_thresh, rpn.post_nms_top_n()
        )
        return geometry.take(boxes, kept), live

    def _per_box(
        self, head: Callable[..., Tensor], boxes: Tensor, live: Tensor, *more: Tensor
    ) -> Tensor:
        """head(rois, *more) on [B,K] boxes, as [B,K,...]. Rows that are not live hold anything."""
        image = torch.arange(live.shape[0], device=live.device).float()[:, None]
        rois = torch.cat([torch.where(live, image, -1.0)[..., None], boxes], 2)
        rows = [tensor.flatten(0, 1) for tensor in (rois, *more)]
        if not self.trim:
            result = head(*rows)
        else:
            # The first row always runs, so that no layer meets an empty batch.
            first = torch.arange(rows[0].shape[0], device=live.device) == 0
            running = live.flatten() | first
            chosen = running.nonzero()[:, 0]
            if torch.compiler.is_exporting():
                torch._check(chosen.shape[0] > 0)
            result = head(*(tensor.index_select(0, chosen) for tensor in rows))
            result = result.index_select(0, running.long().cumsum(0) - 1)
        return result.reshape(-1, live.shape[1], *result.shape[1:])

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        images, sizes = inputs
        heads = self.model.roi_heads
        maps = self.model.backbone(images)
        maps = maps if isinstance(maps, Mapping) else {"0": maps}
        corner = sizes.float()[:, None, [1, 0, 1, 0]]

        def pool(pooler: Any, rois: Tensor) -> Tensor:
            return pool_pyramid(pooler, maps, rois, [images.shape[2:]])

        def classify(rois: Tensor) -> Tensor:
            logits, deltas = heads.box_predictor(heads.box_head(pool(heads.box_roi_pool, rois)))
            return torch.cat(
                [logits.softmax(1)[..., None], deltas.reshape(-1, logits.shape[1], 4)], 2
            )

        proposals, live = self._propose(images, list(maps.values()), corner)
        classes = self._per_box(classify, proposals, live)[:, :, 1:]  # without the background
        scores = classes[..., 0]
        boxes = geometry.decode(heads.box_coder, classes[..., 1:], proposals[:, :, None])
        boxes, large = geometry.clip(boxes.flatten(1, 2), corner, _LEAST_DETECTION)
        each = torch.arange(1, scores.shape[2] + 1, dtype=torch.int32, device=images.device)
        labels = torch.where(live[..., None] & (scores > heads.score_thresh), each, -1).flatten(1)
        scores = scores.flatten(1)
        kept, live = geometry.suppress(
            boxes, scores, labels, large, heads.nms_thresh, heads.detections_per_img
        )

        def cleared(rows: Tensor) -> Tensor:
            return torch.where(live[(..., *[None] * (rows.ndim - 2))], rows, 0)

        boxes, scores, labels = (
            cleared(geometry.take(rows, kept)) for rows in (boxes, scores, labels)
        )
        outputs = [boxes, scores, labels, live.int().sum(1).int()]

        def segment(rois: Tensor, label: Tensor) -> Tensor:
            logits: Tensor = heads.mask_predictor(heads.mask_head(pool(heads.mask_roi_pool, rois)))
            index = label.long()[:, None, None, None].expand(-1, 1, *logits.shape[2:])
            return logits.gather(1, index)[:, 0].sigmoid()

        def locate(rois: Tensor) -> Tensor:
            heatmaps: Tensor = heads.keypoint_predictor(
                heads.keypoint_head(pool(heads.keypoint_roi_pool, rois))
            )
            return heatmaps

        if heads.has_mask():
            outputs.append(cleared(self._per_box(segment, boxes, live, labels)))
        if heads.has_keypoint():
            outputs.append(cleared(self._per_box(locate, boxes, live)))
        return tuple(outputs)

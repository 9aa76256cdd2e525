"""PointRend, which enlarges a coarse mask step by step, and predicts its least sure cells anew.

A point is x and y as shares of its box, and points are [R or 1,P,2].
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from roideploy import ops
from roideploy_export._detectors.padded import top_k

# It gets each row's chosen cells [R,P], and returns those that the next step is to take.
Mark = Callable[[Tensor], Tensor]


class Levels:
    """Feature maps that are read as `grid_sample` reads them, with zeros all around."""

    def __init__(self, maps: Sequence[Tensor], scales: Sequence[float]) -> None:
        self._maps = [torch.nn.functional.pad(level, (1, 1, 1, 1)) for level in maps]
        self._scales = scales

    def on_grid(self, rois: Tensor, size: Sequence[int]) -> Tensor:
        """[R,C,*size], at the centres of a grid over each box. The levels' channels are joined."""
        pooled = []
        for level, scale in zip(self._maps, self._scales, strict=True):
            on_level = torch.cat([rois[:, :1], rois[:, 1:] * scale + 1], 1)
            pooled.append(ops.roi_align(level, on_level, (size[0], size[1]), 1.0, 1, True))
        return torch.cat(pooled, 1) if len(pooled) > 1 else pooled[0]

    def at(self, rois: Tensor, points: Tensor) -> Tensor:
        """[R,C,P]. Each point is pooled as a box of no size."""
        count, boxes = int(points.shape[1]), rois[:, None]
        places = points * (boxes[..., 3:] - boxes[..., 1:3]) + boxes[..., 1:3]
        dots = torch.cat([boxes[..., :1].expand(-1, count, 1), places, places], 2)
        pooled = self.on_grid(dots.reshape(-1, 5), (1, 1))
        return pooled.reshape(-1, count, int(pooled.shape[1])).transpose(1, 2)


def sample_cells(cells: Tensor, points: Tensor) -> Tensor:
    """From each box's own [R,C,H,W] to [R,C,P], with zeros all around."""

    def weights(shares: Tensor, length: int) -> Tensor:
        centres = torch.arange(length, device=cells.device).float()[:, None] + 0.5
        return (1 - (shares[:, None] * length - centres).abs()).clamp(min=0)

    height, width = map(int, cells.shape[2:])
    down, across = weights(points[..., 1], height), weights(points[..., 0], width)
    return cells.flatten(2) @ (down[:, :, None] * across[:, None]).flatten(1, 2)


def _centres(cells: Tensor, height: int, width: int) -> Tensor:
    """Of the cells with those flat indices."""
    rows = ((cells.float() + 0.5) / width).floor()
    return torch.stack([(cells.float() - rows * width + 0.5) / width, (rows + 0.5) / height], 2)


class Subdivision(NamedTuple):
    # From the features [R,F,P] and the coarse masks [R,C,P] at points to logits [R,C or 1,P].
    point_head: Callable[[Tensor, Tensor], Tensor]
    levels: Levels
    rois: Tensor
    labels: Tensor
    coarse: Tensor  # [R,C or 1,H,W]

    def _own(self, logits: Tensor) -> Tensor:
        """From [R,C or 1,N] to [R,N]."""
        if int(logits.shape[1]) > 1:
            chosen = self.labels.long()[:, None, None].expand(-1, 1, int(logits.shape[2]))
            logits = logits.gather(1, chosen)
        return logits[:, 0]

    def _predict(self, features: Tensor, points: Tensor) -> Tensor:
        return self._own(self.point_head(features, sample_cells(self.coarse, points)))

    def coarse_logits(self) -> Tensor:
        """[R,H,W], of each row's own class."""
        return self._own(self.coarse.flatten(2)).reshape(-1, *map(int, self.coarse.shape[2:]))

    def every_cell(self, height: int, width: int) -> Tensor:
        """[R,height,width]."""
        cells = torch.arange(height * width, device=self.rois.device)[None]
        features = self.levels.on_grid(self.rois, (height, width)).flatten(2)
        return self._predict(features, _centres(cells, height, width)).reshape(-1, height, width)

    def refined(self, logits: Tensor, count: int, mark: Mark) -> Tensor:
        """[R,H,W], with the `count` cells that are nearest to 0 predicted anew."""
        height, width = map(int, logits.shape[1:])
        if count >= height * width:
            return self.every_cell(height, width)
        flat = logits.flatten(1)
        cells = mark(top_k(-flat.abs(), count)[1].reshape(-1, count))
        points = _centres(cells, height, width)
        anew = self._predict(self.levels.at(self.rois, points), points)
        return flat.scatter(1, cells, anew).reshape(-1, height, width)


def enlarged(logits: Tensor, factor: int) -> Tensor:
    """[R,H,W]."""
    height, width = (int(side) * factor for side in logits.shape[1:])
    larger = torch.nn.functional.interpolate(logits[:, None], scale_factor=factor, mode="bilinear")
    return larger.reshape(-1, height, width)

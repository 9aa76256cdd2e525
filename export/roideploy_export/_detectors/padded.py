"""Rows of boxes in tensors of fixed shapes. A row that would be dropped is marked instead."""

from typing import NamedTuple

import torch
from torch import Tensor

from roideploy import ops
from roideploy._torch.library import OPS

_TENSORRT_MAX_TOP_K = 3840
_PADDING_SCORE = -1e30


class Rows(NamedTuple):
    boxes: Tensor  # [B,R,columns]
    scores: Tensor  # [B,R]
    groups: Tensor  # int32 [B,R]: levels or labels, and -1 for padding

    @property
    def live(self) -> Tensor:
        return self.groups >= 0


def gather(rows: Tensor, indices: Tensor) -> Tensor:
    """From [B,N,...], by [B,K]."""
    if further := rows.shape[2:]:
        indices = indices[(..., *[None] * len(further))].expand(-1, -1, *further)
    return rows.gather(1, indices)


def top_k(scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `count` greatest of [B,N], which may have fewer: scores, indices, and which exist."""
    scores = torch.nn.functional.pad(scores, (0, count), value=_PADDING_SCORE)
    if count <= _TENSORRT_MAX_TOP_K:
        scores, indices = scores.topk(count)
    else:  # empty boxes suppress nothing, so this only sorts
        zeros = torch.zeros_like(scores)
        empty_boxes = zeros[..., None].expand(-1, -1, 4)
        indices = ops.padded_nms(empty_boxes, scores, zeros.int(), 1.0, count).long()
        scores = gather(scores, indices)
    exists = scores > _PADDING_SCORE
    return scores, torch.where(exists, indices, 0), exists


def best_first(rows: Rows) -> Tensor:
    """Indices [B,R] that leave the padding at the end."""
    scores = torch.where(rows.live, rows.scores, _PADDING_SCORE)
    return top_k(scores, int(scores.shape[1]))[1]


def zero_padding(values: Tensor, live: Tensor) -> Tensor:
    """[B,R,...], with zeros where `live` [B,R] is false."""
    lengths = map(int, values.shape[2:])  # so that the file states them
    values = values.reshape(-1, live.shape[1], *lengths)
    return torch.where(live[(..., *[None] * (values.ndim - 2))], values, 0)


def _rows_to_run(rois: Tensor, trim: bool) -> Tensor:
    """Indices that hold all the live rows, and may end in any number of -1. Never empty."""
    if trim:
        # The first row always runs, so that no layer meets an empty batch.
        is_first = torch.arange(rois.shape[0], device=rois.device) == 0
        chosen = ((rois[:, 0] >= 0) | is_first).nonzero()[:, 0]
    else:
        chosen = OPS.LiveRows(rois).long()
    if torch.compiler.is_exporting():
        torch._check(chosen.shape[0] > 0)
    return chosen


def _places_in(chosen: Tensor, groups: Tensor) -> Tensor:
    """Where each row of `groups` is among the chosen, or 0."""
    # Every -1 goes to one spare place at the front. ONNX Runtime would pad integers on the host.
    places = torch.cat([groups.new_zeros(1), torch.zeros_like(groups)])
    counting = torch.arange(chosen.shape[0], device=chosen.device).int()
    return places.scatter(0, chosen + 1, counting)[1:]


def as_rois(rows: Rows) -> Tensor:
    """[B*R,1+columns]."""
    image = torch.arange(rows.live.shape[0], device=rows.live.device).float()[:, None]
    return torch.cat([torch.where(rows.live, image, -1.0)[..., None], rows.boxes], 2).flatten(0, 1)


def by_image(values: Tensor, rows: Rows) -> Tensor:
    """From [B*R,...] to [B,R,...]."""
    return values.reshape(-1, rows.groups.shape[1], *values.shape[1:])


class LiveRows:
    """The rows of all images on which a head runs, with the live ones first.

    ONNX Runtime's CPU provider leaves out the padding after them, and the other hosts keep it, so
    that their shapes are fixed. `trim` leaves it out on every host, with a node that TensorRT
    cannot build.
    """

    def __init__(self, rows: Rows, trim: bool) -> None:
        rois, groups = as_rois(rows), torch.where(rows.live, rows.groups, 0).flatten()
        chosen = _rows_to_run(rois, trim)
        self._rows, self._sources = rows, chosen.clamp(min=0)
        self._places = _places_in(chosen, groups)
        self.rois = torch.where(chosen[:, None] >= 0, rois.index_select(0, self._sources), -1.0)
        self.groups = groups.index_select(0, self._sources)

    def take(self, values: Tensor) -> Tensor:
        """From [B,R,...] to these rows."""
        return values.flatten(0, 1).index_select(0, self._sources)

    def put_back(self, values: Tensor) -> Tensor:
        """The reverse. The rows of padding hold anything."""
        return by_image(values.index_select(0, self._places), self._rows)


def by_class(deltas: Tensor, columns: int) -> Tensor:
    """From [R,C*columns] to [R,C,columns]."""
    return deltas.reshape(-1, int(deltas.shape[1]) // columns, columns)

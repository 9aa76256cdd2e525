"""Both kinds of RoIPool, and PSRoIPool, whose bins are whole cells.

ONNX's MaxRoiPool is not used: a far box overflows its integers, and few runtimes have it.
"""

import numpy as np

from roideploy_export._graph.tensor import FLOAT, INT, Tensor, where
from roideploy_export._passes.portable.arithmetic import divide, round_half_away
from roideploy_export._passes.portable.bins import Bins, Line, reduce_bins
from roideploy_export._passes.portable.boxes import Attributes, Pyramid, scaled
from roideploy_export._passes.portable.grid import Axis, output_axes
from roideploy_export._passes.portable.table import Table, cell_rows

_LOWEST = float(np.finfo(np.float32).min)


def _line(axis: Axis, start: Tensor, length: Tensor, limit: Tensor) -> Line:
    extent, last = divide(length.at_least(1), axis.bins), limit.cast(FLOAT)
    first = (start + (axis.numbers * extent).floor()).clip(0, last)
    count = (start + ((axis.numbers + 1) * extent).ceil()).clip(0, last) - first
    return Line(first, 0, 1, 1, count, count.at_least(1).reciprocal())


def _comparable(cells: Tensor) -> Tensor:
    """So that a maximum passes over NaN."""
    return where(cells > _LOWEST, cells, _LOWEST)


def _pool(attributes: Attributes, features: Tensor, rois: Tensor, sensitive: bool) -> Tensor:
    pyramid = Pyramid(attributes, rois, [features])
    rows, columns = output_axes(rois.builder, attributes)
    x1, y1, x2, y2 = (
        round_half_away(scaled(end, pyramid.scale)) for end in pyramid.boxes.coordinates
    )
    if sensitive:
        groups, extra, unread = rows.bins * columns.bins, 0, 1
        plane = pyramid.plane(groups, (rows.numbers * columns.bins + columns.numbers).cast(INT))
        cells = cell_rows(features, groups=groups)
    else:
        extra, unread = 1, 0
        plane, cells = pyramid.plane(), _comparable(cell_rows(features))
    bins = Bins(
        (rois.length(), 1, rows.bins, columns.bins),
        pyramid.live,
        pyramid.boxes.fill,
        plane,
        _line(rows, y1, y2 - y1 + extra, plane.height - unread),
        _line(columns, x1, x2 - x1 + extra, plane.width - unread),
        "mean" if sensitive else "max",
        margin=None,
    )
    return reduce_bins(Table([cells]), bins)


def roi_pool(attributes: Attributes, features: Tensor, rois: Tensor) -> Tensor:
    return _pool(attributes, features, rois, sensitive=False)


def roi_pool_unrounded(attributes: Attributes, features: Tensor, rois: Tensor) -> Tensor:
    pyramid = Pyramid(attributes, rois, [features])
    rows, columns = output_axes(rois.builder, attributes)
    plane, (x1, y1, x2, y2) = pyramid.plane(), pyramid.boxes.coordinates

    def line(axis: Axis, low: Tensor, high: Tensor, limit: Tensor) -> Line:
        start, last = scaled(low, pyramid.scale), limit.cast(FLOAT)
        length = scaled(high + 1, pyramid.scale) - start
        extent = divide(length, axis.bins)
        first = (axis.numbers * extent + start).floor().clip(0, last)
        end = ((axis.numbers + 1) * extent + start).ceil().clip(0, last)
        return Line(first, 0, 1, 1, where(length > 0, end - first, 0), 1)

    bins = Bins(
        (rois.length(), 1, rows.bins, columns.bins),
        pyramid.live,
        pyramid.boxes.fill,
        plane,
        line(rows, y1, y2, plane.height),
        line(columns, x1, x2, plane.width),
        "max",
        margin=None,
    )
    return reduce_bins(Table([_comparable(cell_rows(features))]), bins)


def ps_roi_pool(attributes: Attributes, features: Tensor, rois: Tensor) -> Tensor:
    return _pool(attributes, features, rois, sensitive=True)

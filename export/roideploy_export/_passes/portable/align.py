"""RoIAlign and its relatives: upright, rotated, position-sensitive, and over a pyramid."""

import math
from collections.abc import Sequence

from roideploy_export._graph.tensor import FLOAT, INT, Tensor, arange, concat
from roideploy_export._passes.portable.bins import Bins, Frame, reduce_bins
from roideploy_export._passes.portable.boxes import Attributes, Pyramid, scaled
from roideploy_export._passes.portable.grid import grid_line, output_axes
from roideploy_export._passes.portable.table import Table, cell_rows

_NO_KERNEL_FROM = 22  # ONNX Runtime cannot load the RoiAlign of later opsets
_SPARE_CELLS = 64


def _corners(pyramid: Pyramid) -> list[Tensor]:
    """In the cells of each box's level."""
    return [scaled(coordinate, pyramid.scale) for coordinate in pyramid.boxes.coordinates]


def _span(first: Tensor, last: Tensor, aligned: bool) -> tuple[Tensor, Tensor]:
    """A side's start and length."""
    if aligned:
        start = first - 0.5
        return start, (last - 0.5) - start
    return first, (last - first).at_least(1)


def _by_samples(
    attributes: Attributes, rois: Tensor, maps: Sequence[Tensor], sensitive: bool = False
) -> Tensor:
    pyramid = Pyramid(attributes, rois, maps)
    rows, columns = output_axes(rois.builder, attributes)
    groups = rows.bins * columns.bins if sensitive else 1
    within = (rows.numbers * columns.bins + columns.numbers).cast(INT) if sensitive else 0
    plane = pyramid.plane(groups, within)
    x1, y1, x2, y2 = _corners(pyramid)
    aligned, ratio = sensitive or attributes["aligned"], attributes["sampling_ratio"]
    bins = Bins(
        (rois.length(), 1, rows.bins, columns.bins),
        pyramid.live,
        pyramid.boxes.fill,
        plane,
        grid_line(rows, *_span(y1, y2, aligned), ratio, -1, plane.height.cast(FLOAT)),
        grid_line(columns, *_span(x1, x2, aligned), ratio, -1, plane.width.cast(FLOAT)),
        "max" if attributes.get("mode") == "max" else "mean",
    )
    return reduce_bins(Table([cell_rows(level, groups=groups) for level in maps]), bins)


def _by_standard_nodes(attributes: Attributes, rois: Tensor, maps: Sequence[Tensor]) -> Tensor:
    """Each level's RoiAlign gets its own boxes, and only those that every runtime can take."""
    builder, pyramid = rois.builder, Pyramid(attributes, rois, maps)
    aligned, ratio = attributes["aligned"], max(attributes["sampling_ratio"], 0)
    size = {name: attributes[name] for name in ("output_height", "output_width")}
    x1, y1, x2, y2 = corners = _corners(pyramid)
    live, oversized = pyramid.live, None
    if ratio == 0:
        # A runtime lists every sample, even of a box that is far larger than the map.
        plane, height, width = pyramid.plane(), _span(y1, y2, aligned)[1], _span(x1, x2, aligned)[1]
        fits = height <= (2 * plane.height + _SPARE_CELLS).cast(FLOAT)
        fits = fits & (width <= (2 * plane.width + _SPARE_CELLS).cast(FLOAT))
        live = live & (height > 0) & (width > 0)
        live, oversized = live & fits, (live & ~fits).nonzero()

    boxes, images = concat(corners, 1).view(rois.length(), 4), pyramid.boxes.image.flatten()
    shape = (maps[0].lengths(2)[1], *size.values())
    results, taken = [builder.constant([0, math.nan]).unsqueeze(1, 2, 3).expand(2, *shape)], []
    for n, level in enumerate(maps):
        rows = (live if pyramid.level is None else live & pyramid.level.equals(n)).nonzero()
        taken.append(rows)
        pooled = level.cast(FLOAT).apply(
            "RoiAlign",
            boxes.gather(rows),
            images.gather(rows),
            coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
            mode="avg",
            sampling_ratio=ratio,
            spatial_scale=1.0,
            **size,
        )
        results.append(pooled)
    if oversized is not None:
        taken.append(oversized)
        pooled = builder.branch(
            (oversized.length() > 0).scalar(),
            lambda: _by_samples(attributes, rois.gather(oversized), maps),
            lambda: results[0].apply("Identity"),
        )
        results.append(pooled)
    rows = concat(taken)
    places = pyramid.boxes.bad.cast(INT).flatten().scatter(rows, arange(rows.length()) + 2)
    return concat(results).gather(places)


def multi_scale_roi_align(attributes: Attributes, rois: Tensor, *maps: Tensor) -> Tensor:
    # The maximum of ONNX's RoiAlign is that of the weighted corners, and not of the samples.
    if attributes.get("mode") == "max" or rois.builder.opset >= _NO_KERNEL_FROM:
        return _by_samples(attributes, rois, maps)
    return _by_standard_nodes(attributes, rois, maps)


def roi_align(attributes: Attributes, features: Tensor, rois: Tensor) -> Tensor:
    return multi_scale_roi_align(attributes, rois, features)


def ps_roi_align(attributes: Attributes, features: Tensor, rois: Tensor) -> Tensor:
    return _by_samples(attributes, rois, [features], sensitive=True)


def multi_scale_roi_align_rotated(attributes: Attributes, rois: Tensor, *maps: Tensor) -> Tensor:
    pyramid = Pyramid(attributes, rois, maps, rotated=True)
    plane, aligned = pyramid.plane(), attributes["aligned"]
    *box, angle = pyramid.boxes.coordinates
    x, y, width, height = (scaled(coordinate, pyramid.scale) for coordinate in box)
    angle, offset = -angle if attributes["clockwise"] else angle, 0.5 if aligned else 0
    frame = Frame(angle.apply("Cos"), angle.apply("Sin"), y - offset, x - offset)

    # Along a side of the box, only samples within the map's reach of the map's middle can read it.
    half_height, half_width = plane.height.cast(FLOAT) * 0.5, plane.width.cast(FLOAT) * 0.5
    dy, dx, reach = half_height - frame.y, half_width - frame.x, half_height + half_width + 4
    middles = dx * frame.sin + dy * frame.cos, dx * frame.cos - dy * frame.sin
    rows, columns = axes = output_axes(rois.builder, attributes)
    lines = []
    for axis, side, middle in zip(axes, (height, width), middles, strict=True):
        length, ratio = side if aligned else side.at_least(1), attributes["sampling_ratio"]
        lines.append(grid_line(axis, length * -0.5, length, ratio, middle - reach, middle + reach))
    shape = (rois.length(), 1, rows.bins, columns.bins)
    bins = Bins(shape, pyramid.live, pyramid.boxes.fill, plane, lines[0], lines[1], frame=frame)
    return reduce_bins(Table([cell_rows(level) for level in maps]), bins)


def roi_align_rotated(attributes: Attributes, features: Tensor, rois: Tensor) -> Tensor:
    return multi_scale_roi_align_rotated(attributes, rois, features)

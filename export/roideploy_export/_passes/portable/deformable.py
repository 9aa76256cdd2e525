"""The operators whose samples are moved by learnt offsets."""

import math

import numpy as np

from roideploy_export._graph.tensor import FLOAT, INT, Length, Tensor, arange, where
from roideploy_export._passes.portable.arithmetic import Real, divide, round_half_away
from roideploy_export._passes.portable.bins import Bins, Line, reduce_bins
from roideploy_export._passes.portable.boxes import Attributes, Pyramid, scaled
from roideploy_export._passes.portable.grid import Axis, grid_line, output_axes
from roideploy_export._passes.portable.table import OFF_THE_MAP, Plane, Table, cell_rows


def _offsets_of_bins(offsets: Tensor, boxes: Tensor, rows: Axis, columns: Axis) -> list[Tensor]:
    """Along x and along y, each as [K,classes,Ph,Pw]."""
    _, channels, *sides = offsets.lengths(4)
    offsets = offsets.slice(0, boxes).cast(FLOAT)
    for n, (axis, parts) in enumerate(zip((rows, columns), sides, strict=True), 2):
        shares = offsets.builder.constant(np.arange(axis.bins) / axis.bins)
        offsets = offsets.gather(
            (shares * parts.cast(FLOAT)).floor().cast(INT).at_most(parts - 1), n
        )
    pairs = offsets.view(boxes, channels // 2, 2, rows.bins, columns.bins)
    return [pairs.gather(n, 2) for n in (0, 1)]


def deform_ps_roi_pool(
    attributes: Attributes, features: Tensor, rois: Tensor, offsets: Tensor | None = None
) -> Tensor:
    builder, pyramid = rois.builder, Pyramid(attributes, rois, [features])
    rows, columns = output_axes(builder, attributes)
    side, samples = attributes["group_size"], attributes["sample_per_part"]
    group_y, group_x = (np.arange(axis.bins) * side // axis.bins for axis in (rows, columns))
    within = builder.constant(group_y[:, None] * side + group_x, INT)
    live, fill = pyramid.live, pyramid.boxes.fill
    classes: Length = 1
    shift_x: Real = 0
    shift_y: Real = 0
    if offsets is not None:
        classes = offsets.lengths(2)[1] // 2
        within = within + (arange(classes) * side**2).unsqueeze(1, 2)
        along_x, along_y = _offsets_of_bins(offsets, rois.length(), rows, columns)
        finite = along_x.is_finite() & along_y.is_finite()
        live, fill = live & finite, where(live & ~finite, math.nan, fill)
        shift_x, shift_y = along_x * attributes["trans_std"], along_y * attributes["trans_std"]

    def line(axis: Axis, first: Tensor, last: Tensor, shift: Real) -> Line:
        start = scaled(round_half_away(first), pyramid.scale) - 0.5
        length = (scaled(round_half_away(last) + 1, pyramid.scale) - 0.5 - start).at_least(0.1)
        extent = divide(length, axis.bins)
        base = start + axis.numbers * extent + (shift * length if isinstance(shift, Tensor) else 0)
        return Line(base, 0, divide(extent, samples), 1, samples, 1)

    x1, y1, x2, y2 = pyramid.boxes.coordinates
    bins = Bins(
        (rois.length(), classes, rows.bins, columns.bins),
        live,
        fill,
        pyramid.plane(classes * side**2, within),
        line(rows, y1, y2, shift_y),
        line(columns, x1, x2, shift_x),
        "inside",
        margin=0.5,
    )
    return reduce_bins(Table([cell_rows(features, classes, side**2)]), bins)


def deform_roi_pool(
    attributes: Attributes, features: Tensor, rois: Tensor, offsets: Tensor
) -> Tensor:
    pyramid = Pyramid(attributes, rois, [features])
    rows, columns = output_axes(rois.builder, attributes)
    along_x, along_y = offsets.slice(0, rois.length()).cast(FLOAT).split(2, axis=1)
    plane, finite = pyramid.plane(), along_x.is_finite() & along_y.is_finite()

    def line(axis: Axis, first: Tensor, last: Tensor, offset: Tensor, size: Tensor) -> Line:
        start = scaled(first, pyramid.scale) - 0.5
        length = (scaled(last, pyramid.scale) - 0.5) - start
        moved = start + where(finite, offset, 0) * attributes["gamma"] * length
        return grid_line(axis, moved, length, attributes["sampling_ratio"], -1, size.cast(FLOAT))

    x1, y1, x2, y2 = pyramid.boxes.coordinates
    bins = Bins(
        (rois.length(), 1, rows.bins, columns.bins),
        pyramid.live & finite,
        where(pyramid.live & ~finite, math.nan, pyramid.boxes.fill),
        plane,
        line(rows, y1, y2, along_y, plane.height),
        line(columns, x1, x2, along_x, plane.width),
    )
    return reduce_bins(Table([cell_rows(features)]), bins)


def _block_depth(first: int, channels: int, in_group: Tensor) -> Tensor:
    """The most channels that divide the sampled ones into blocks, each within an offset group."""
    builder, common = in_group.builder, math.gcd(first, channels)
    divisors = builder.integers([n for n in range(1, common + 1) if common % n == 0])
    fitting = divisors * (in_group // divisors * divisors).equals(in_group).cast(INT)
    ends = builder.integers([first, first + channels - 1]) // in_group
    in_one_group = ends.gather([0]).equals(ends.gather([1]))
    return where(in_one_group, channels, fitting.max(0, keepdims=True))


def _origins(
    attributes: Attributes, side: str, pad: str, length: Tensor, taps: list[int]
) -> Tensor:
    """Where each tap of each output lies along one axis before it is moved, as [T,length]."""
    dilated = [tap * attributes[f"dilation_{side}"] - attributes[f"pad_{pad}"] for tap in taps]
    outputs: Tensor = arange(length) * attributes[f"stride_{side}"]
    return (length.builder.integers(dilated).unsqueeze(1) + outputs).cast(FLOAT)


def deform_im2col(
    attributes: Attributes, features: Tensor, offsets: Tensor, mask: Tensor | None = None
) -> Tensor:
    """ONNX's DeformConv is not used: it needs opset 19, and few runtimes have it."""
    first, channels = attributes["first_channel"], attributes["channels"]
    taps = attributes["kernel_height"] * attributes["kernel_width"]
    images, all_channels, height, width = features.lengths(4)
    _, offset_channels, rows, columns = offsets.lengths(4)
    groups = offset_channels // (2 * taps)
    depth = _block_depth(first, channels, all_channels // groups)
    blocks = features.builder.integers([channels]) // depth
    group_of_block = (arange(blocks) * depth + first) // (all_channels // groups)

    def of_blocks(values: Tensor, *inner: int) -> Tensor:
        grouped = values.cast(FLOAT).view(images, groups, *inner, rows, columns)
        return grouped.gather(group_of_block, 1)

    def in_order(values: Tensor) -> Tensor:
        """From [N,blocks,T,Ho,Wo] to a vector, in the order of channels-last samples."""
        return values.view(images, blocks, taps, rows * columns).transpose(0, 3, 2, 1).flatten()

    tap_y, tap_x = (n.tolist() for n in np.divmod(np.arange(taps), attributes["kernel_width"]))
    top = _origins(attributes, "height", "top", rows, tap_y).unsqueeze(2)
    left = _origins(attributes, "width", "left", columns, tap_x).unsqueeze(1)
    pairs = of_blocks(offsets, taps, 2)
    y, x = in_order(top + pairs.gather(0, 3)), in_order(left + pairs.gather(1, 3))
    factor = where(
        y.is_nan() | x.is_nan(), math.nan, 1 if mask is None else in_order(of_blocks(mask, taps))
    )
    y, x = (
        where((at >= -1) & (at < size.cast(FLOAT)), at, OFF_THE_MAP)
        for at, size in ((y, height), (x, width))
    )
    table = Table([cell_rows(features.slice(first, first + channels, 1), blocks)])
    starts = (arange(images * blocks) * (height * width)).view(images, 1, blocks)
    starts = starts.expand(images, rows * columns * taps, blocks).flatten()
    samples = table.bilinear(Plane(starts, height, width), y, x, factor)
    if attributes["channels_last"]:
        return samples.view(images, rows, columns, taps * channels)
    samples = samples.view(images, rows * columns, taps, channels).transpose(0, 3, 2, 1)
    return samples.view(images, channels * taps, rows, columns)

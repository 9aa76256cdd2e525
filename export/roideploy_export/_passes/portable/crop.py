"""CropAndResize, which has one sample a bin."""

from roideploy_export._graph.tensor import FLOAT, Tensor, where
from roideploy_export._passes.portable.arithmetic import divide, round_half_away
from roideploy_export._passes.portable.boxes import Attributes, read_boxes, scaled
from roideploy_export._passes.portable.grid import Axis, output_axes
from roideploy_export._passes.portable.table import OFF_THE_MAP, Plane, Table, cell_rows


def _positions(axis: Axis, start: Tensor, end: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """And which of them are on the map."""
    last = size.cast(FLOAT) - 1
    if axis.bins == 1:
        at = (start + end) * 0.5 * last
    else:
        at = start * last + axis.numbers * divide((end - start) * last, axis.bins - 1)
        at = where(axis.numbers.equals(axis.bins - 1), end * last, at)
    return at, (at >= 0) & (at <= last)


def crop_and_resize(
    attributes: Attributes, features: Tensor, corners: Tensor, indices: Tensor
) -> Tensor:
    images, _, height, width = features.lengths(4)
    boxes = read_boxes(indices.cast(FLOAT).unsqueeze(1, 2, 3), corners.unsqueeze(2, 3), 4, images)
    y1, x1, y2, x2 = (scaled(coordinate, 1) for coordinate in boxes.coordinates)
    rows, columns = output_axes(features.builder, attributes)
    y, has_row = _positions(rows, y1, y2, height)
    x, has_column = _positions(columns, x1, x2, width)
    has_row = has_row & boxes.live
    y, x = where(has_row, y, OFF_THE_MAP), where(has_column, x, OFF_THE_MAP)

    table, inside = Table([cell_rows(features)]), has_row & has_column
    plane = Plane(boxes.image * (height * width), height, width)
    if attributes["mode"] == "nearest":
        values = table.nearest(plane, round_half_away(y), round_half_away(x), inside)
    else:
        values = table.bilinear(plane, y, x)
    values = values.view(corners.length(), rows.bins, columns.bins, table.depth)
    fill = where(boxes.live, attributes["extrapolation_value"], boxes.fill)
    return where(inside, values.transpose(0, 3, 1, 2), fill)

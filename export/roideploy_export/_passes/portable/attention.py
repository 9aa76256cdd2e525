"""MultiScaleDeformableAttention, as a loop over its levels."""

from collections.abc import Sequence

from roideploy_export._graph.tensor import FLOAT, INT, Tensor, where
from roideploy_export._passes.portable.boxes import Attributes

_LINEAR_FROM = 20  # the opset in which GridSample's mode got this name


def multi_scale_deformable_attention(
    _attributes: Attributes, value: Tensor, sizes: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    builder = value.builder
    images, cells, heads, depth = value.lengths(4)
    _, queries, _, levels, points = weights.lengths(5)
    maps, sizes = images * heads, sizes.cast(INT)
    planes = value.cast(FLOAT).transpose(0, 2, 3, 1).view(maps, depth, cells)
    # GridSample is not safe with NaN or with huge locations, and -1 is off every level.
    grids = where((locations > -1) & (locations < 2), locations, -1) * 2 - 1
    grids = grids.transpose(3, 0, 2, 4, 1, 5).view(levels, maps, points, queries, 2)
    shares = weights.cast(FLOAT).transpose(3, 0, 2, 4, 1).view(levels, maps, 1, points, queries)
    mode = "linear" if builder.opset >= _LINEAR_FROM else "bilinear"

    def add_level(level: Tensor, start: Tensor, sums: Tensor) -> Sequence[Tensor]:
        index = level.scalar()
        height, width = sizes.gather(index).split(2, 0)
        end = start + height * width
        own = planes.slice(start, end, 2).view(maps, depth, height, width)
        samples = own.apply("GridSample", grids.gather(index), mode=mode)
        sums = sums + (samples * shares.gather(index)).sum(2)
        return (level + 1 < levels).scalar(), level + 1, end, sums

    zero = builder.integers([0])
    *_, sums = builder.loop(
        [zero, zero, builder.constant(0).expand(maps, depth, queries)], add_level
    )
    return sums.view(images, heads * depth, queries).transpose(0, 2, 1)

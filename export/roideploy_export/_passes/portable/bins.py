"""Reduces the samples of each bin, for the poolings that ONNX has no node for.

Bins differ in their numbers of samples. So they are sorted by that number, and a loop takes as many
at a time as have about the output's size in samples. Time is then in proportion to the samples, and
memory to the output.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

from roideploy_export._graph.tensor import FLOAT, INT, Length, Tensor, arange, where
from roideploy_export._passes.portable.arithmetic import Real, divide
from roideploy_export._passes.portable.table import OFF_THE_MAP, Plane, Table

_MIN_STEP = 2**20  # elements that one step of the loop may always take


class Line(NamedTuple):
    """The samples of each bin along one axis, but for some that cannot read the map."""

    base: Real
    phase: Real
    extent: Real
    divisor: Real
    samples: Real
    weight: Real  # of each in a mean

    def position(self, sample: Tensor) -> Tensor:
        return divide((sample.cast(FLOAT) + self.phase) * self.extent, self.divisor) + self.base


class Frame(NamedTuple):
    """Places a rotated box, whose lines are relative to its centre, on the map."""

    cos: Tensor
    sin: Tensor
    y: Tensor
    x: Tensor


@dataclass(frozen=True)
class Bins:
    """Each tensor broadcasts to `shape`."""

    shape: tuple[Tensor, Length, int, int]  # boxes, blocks of channels, and the output's sides
    live: Tensor
    fill: Tensor  # the result of those that are not live, or have no samples
    plane: Plane
    y: Line
    x: Line
    # "inside" is the mean of the samples that read the map. In the others, the rest are zeros.
    reduction: Literal["mean", "max", "inside"] = "mean"
    margin: float | None = 1.0  # how far outside a sample reads the map. None for whole cells
    frame: Frame | None = None


Parts = TypeVar("Parts", Line, Plane, Frame)


def _each(parts: Parts, change: Callable[[Tensor], Tensor]) -> Parts:
    changed: list[Any] = [change(part) if isinstance(part, Tensor) else part for part in parts]
    return type(parts)(*changed)


def _changed(bins: Bins, change: Callable[[Tensor], Tensor]) -> Bins:
    plane, y, x = _each(bins.plane, change), _each(bins.y, change), _each(bins.x, change)
    frame = None if bins.frame is None else _each(bins.frame, change)
    return replace(bins, plane=plane, y=y, x=x, frame=frame)


def _integer(count: Real) -> Length:
    return count.cast(INT) if isinstance(count, Tensor) else int(count)


def _read(table: Table, bins: Bins, y: Tensor, x: Tensor, exists: Tensor) -> tuple[Tensor, Tensor]:
    """The samples, and which of them read the map."""
    if bins.margin is None:
        return table.nearest(bins.plane, y, x, exists), exists
    if frame := bins.frame:
        y, x = y * frame.cos - x * frame.sin + frame.y, y * frame.sin + x * frame.cos + frame.x
    last_y, last_x = (size.cast(FLOAT) - 1 for size in (bins.plane.height, bins.plane.width))
    inside = exists & (y >= -bins.margin) & (y <= last_y + bins.margin)
    inside = inside & (x >= -bins.margin) & (x <= last_x + bins.margin)
    y, x = (where(inside, v.clip(0, last), OFF_THE_MAP) for v, last in ((y, last_y), (x, last_x)))
    return table.bilinear(bins.plane, y, x), inside


def _reduce_some(table: Table, bins: Bins, counts: Tensor, max_count: Tensor) -> Tensor:
    """For a vector of bins, whose samples are laid out as [max_count, bins]."""
    sample = arange(max_count).unsqueeze(1)
    if bins.reduction == "max":  # a bin with fewer repeats its last
        sample = sample.at_most(counts - 1)
    across = _integer(bins.x.samples)
    row = sample // across
    y, x = bins.y.position(row), bins.x.position(sample - row * across)
    values, inside = _read(table, bins, y, x, sample < counts)
    if bins.reduction == "inside":
        counted = inside.cast(FLOAT).sum(0).at_least(1)
        return values.sum(0) * counted.reciprocal().unsqueeze(1)
    if bins.reduction == "mean":
        weight = bins.y.weight * bins.x.weight
        return values.sum(0) * (weight.unsqueeze(1) if isinstance(weight, Tensor) else weight)
    if bins.margin is None:
        return values.max(0)
    # What ReduceMax makes of NaN depends on the runtime.
    return values.max(0) + where(values.is_nan(), values, 0).sum(0)


def reduce_bins(table: Table, bins: Bins) -> Tensor:
    """Gives [K,C,Ph,Pw] in float32."""

    def flat(tensor: Tensor) -> Tensor:
        return tensor.expand(*bins.shape).flatten()

    counts = flat(bins.live.cast(INT) * _integer(bins.y.samples) * _integer(bins.x.samples))
    counts, order = counts.sort(descending=True)
    every, total = _changed(bins, flat), counts.length()
    wanted = (counts > 0).nonzero().length()
    builder = total.builder
    budget = total.at_least(builder.integers([_MIN_STEP]) // table.depth.at_least(1))

    def step(start: Tensor, results: Tensor) -> Sequence[Tensor]:
        max_count = builder.integers([counts.slice(start, start + 1), 1]).max(0, keepdims=True)
        end = (start + (budget // max_count).at_least(1)).at_most(wanted)
        chosen = order.slice(start, end)
        some = _changed(every, lambda tensor: tensor.gather(chosen))
        reduced = _reduce_some(table, some, counts.slice(start, end), max_count)
        return (end < wanted).scalar(), end, results.scatter(chosen, reduced)

    unread = flat(bins.fill).unsqueeze(1).expand(total, table.depth)
    _, results = builder.loop([builder.integers([0]), unread], step)
    boxes, blocks, height, width = bins.shape
    results = results.view(boxes * blocks, height * width, table.depth).transpose(0, 2, 1)
    return results.view(boxes, table.depth * blocks, height, width)

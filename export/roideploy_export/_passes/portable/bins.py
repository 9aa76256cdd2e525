"""Reduces the samples of each bin, for the poolings that ONNX has no node for.

Bins differ in their numbers of samples. So they are sorted by that number, and a loop takes as many
at a time as have about the output's size in samples. Time is then in proportion to the samples, and
memory to the output.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeVar

from roideploy_export._passes.portable.builder import FLOAT, INT, Length, Operand, Term
from roideploy_export._passes.portable.table import OFF_THE_MAP, Plane, Table

_LEAST_STEP = 2**20  # elements that one step of the loop may always take


class Line(NamedTuple):
    """The samples of each bin along one axis, but for some that cannot read the map."""

    base: Operand
    phase: Operand
    extent: Operand
    divisor: Operand
    samples: Operand
    weight: Operand  # of each in a mean

    def position(self, sample: Term) -> Term:
        return (sample.cast(FLOAT) + self.phase) * self.extent / self.divisor + self.base


class Frame(NamedTuple):
    """Places a rotated box, whose lines are relative to its centre, on the map."""

    cos: Term
    sin: Term
    y: Term
    x: Term


@dataclass(frozen=True)
class Bins:
    """Each term broadcasts to `shape`."""

    shape: tuple[Term, Length, int, int]  # boxes, blocks of channels, and the output's sides
    live: Term
    fill: Term  # the result of those that are not live, or have no samples
    plane: Plane
    y: Line
    x: Line
    # "inside" is the mean of the samples that read the map. In the others, the rest are zeros.
    reduction: Literal["mean", "max", "inside"] = "mean"
    margin: float | None = 1.0  # how far outside a sample reads the map. None for whole cells
    frame: Frame | None = None


Parts = TypeVar("Parts", Line, Plane, Frame)


def _each(parts: Parts, change: Callable[[Term], Term]) -> Parts:
    changed: list[Any] = [change(part) if isinstance(part, Term) else part for part in parts]
    return type(parts)(*changed)


def _changed(bins: Bins, change: Callable[[Term], Term]) -> Bins:
    plane, y, x = _each(bins.plane, change), _each(bins.y, change), _each(bins.x, change)
    frame = None if bins.frame is None else _each(bins.frame, change)
    return replace(bins, plane=plane, y=y, x=x, frame=frame)


def _integer(count: Operand) -> Length:
    return count.cast(INT) if isinstance(count, Term) else int(count)


def _read(table: Table, bins: Bins, y: Term, x: Term, exists: Term) -> tuple[Term, Term]:
    """The samples, and which of them read the map."""
    if bins.margin is None:
        return table.nearest(bins.plane, y, x, exists), exists
    if frame := bins.frame:
        y, x = y * frame.cos - x * frame.sin + frame.y, y * frame.sin + x * frame.cos + frame.x
    last_y, last_x = (size.cast(FLOAT) - 1 for size in (bins.plane.height, bins.plane.width))
    inside = exists & (y >= -bins.margin) & (y <= last_y + bins.margin)
    inside = inside & (x >= -bins.margin) & (x <= last_x + bins.margin)
    y, x = (inside.choose(v.clip(0, last), OFF_THE_MAP) for v, last in ((y, last_y), (x, last_x)))
    return table.bilinear(bins.plane, y, x), inside


def _reduce_some(table: Table, bins: Bins, counts: Term, most: Term) -> Term:
    """For a vector of bins, whose samples are laid out as [most, bins]."""
    sample = most.count_up().unsqueeze(1)
    if bins.reduction == "max":  # a bin with fewer repeats its last
        sample = sample.at_most(counts - 1)
    across = _integer(bins.x.samples)
    row = sample // across
    y, x = bins.y.position(row), bins.x.position(sample - row * across)
    values, inside = _read(table, bins, y, x, sample < counts)
    if bins.reduction == "inside":
        counted = inside.cast(FLOAT).reduce("Sum").at_least(1)
        return values.reduce("Sum") * counted.reciprocal().unsqueeze(1)
    if bins.reduction == "mean":
        weight = bins.y.weight * bins.x.weight
        return values.reduce("Sum") * (weight.unsqueeze(1) if isinstance(weight, Term) else weight)
    if bins.margin is None:
        return values.reduce("Max")
    # What ReduceMax makes of NaN depends on the runtime.
    return values.reduce("Max") + values.is_nan().choose(values, 0).reduce("Sum")


def reduce_bins(table: Table, bins: Bins) -> Term:
    """Gives [K,C,Ph,Pw] in float32."""

    def flat(term: Term) -> Term:
        return term.expand(*bins.shape).flatten()

    counts = flat(bins.live.cast(INT) * _integer(bins.y.samples) * _integer(bins.x.samples))
    counts, order = counts.sort(falling=True)
    every, total = _changed(bins, flat), counts.length()
    wanted = (counts > 0).nonzero().length()
    builder = total.builder
    budget = total.at_least(builder.integers([_LEAST_STEP]) // table.depth.at_least(1))

    def step(start: Term, results: Term) -> Sequence[Term]:
        most = builder.integers([counts.slice(start, start + 1), 1]).reduce("Max", keep=True)
        end = (start + (budget // most).at_least(1)).at_most(wanted)
        chosen = order.slice(start, end)
        some = _changed(every, lambda term: term.take(chosen))
        reduced = _reduce_some(table, some, counts.slice(start, end), most)
        return (end < wanted).scalar(), end, results.put(chosen, reduced)

    unread = flat(bins.fill).unsqueeze(1).expand(total, table.depth)
    _, results = builder.repeat([builder.integers([0]), unread], step)
    boxes, blocks, height, width = bins.shape
    results = results.reshape(boxes * blocks, height * width, table.depth).transpose(0, 2, 1)
    return results.reshape(boxes, table.depth * blocks, height, width)

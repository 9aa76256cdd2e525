"""Each framework's bilinear resize in a graph, to the pixel.

ONNX's Resize is none of them exactly, and its antialiasing is ignored or refused by some runtimes.
Each function resizes one axis, which is never the last, so that whole lines are gathered.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roideploy_export._graph.tensor import FLOAT, INT, Tensor, arange
from roideploy_export._passes.end_to_end.integers import exact_divmod, exact_quotient, fixed_point

_OPENCV_ONE = 1 << 11
_PILLOW_BITS = 22
_HALF_WEIGHT = 1 << (_PILLOW_BITS // 2)  # float32 and TF32 multiply such a half exactly
_BLOCK = 8  # new lines that read one window of old ones


@dataclass(frozen=True)
class Axis:
    index: int  # 1 of [B,W,C,H], and then 2 of [B,C,H,W]
    old: Tensor
    new: Tensor
    widest_window: Tensor  # a bound that grows with the photo, by which TensorRT plans its memory

    @property
    def is_across(self) -> bool:
        return self.index == 1

    def along(self, values: Tensor) -> Tensor:
        return values.reshape(-1, *[1] * (3 - self.index))

    def neighbours(self, image: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The lines at those cells, and the ones after them."""
        first, second = (
            image.gather((cells.cast(INT) + step).clip(0, self.old - 1), self.index)
            for step in (0, 1)
        )
        return first, second


def _as_pytorch(image: Tensor, axis: Axis) -> Tensor:
    scale = axis.old.cast(FLOAT) / axis.new.cast(FLOAT)
    at = scale * (arange(axis.new).cast(FLOAT) + 0.5) - 0.5
    cells = at.floor()
    first, second = axis.neighbours(image, cells)
    move = axis.along(at - cells)
    return first * (1 - move) + second * move


def _opencv_positions(axis: Axis) -> Tensor:
    """Each is the float32 nearest to its fraction. An odd last bit stands for any further ones."""
    bottom = 2 * axis.new
    cells, rest = exact_divmod((2 * arange(axis.new) + 1) * axis.old + axis.new, bottom)
    bits, rest = fixed_point(rest, bottom, 23)
    return (cells - 1).cast(FLOAT) + (2 * bits + rest.at_most(1)).cast(FLOAT) * 2.0**-24


def _high_half(values: Tensor, weights: Tensor) -> Tensor:
    """(values * weights) >> 16. The product has two bits more than a float32 holds."""
    high = (weights * (1 / 4)).floor()
    return ((values * high + (values * (weights * (1 / 4) - high)).floor()) * 2.0**-14).floor()


def _as_opencv(image: Tensor, axis: Axis) -> Tensor:
    at = _opencv_positions(axis)
    if axis.is_across:
        at = at.clip(0, (axis.old - 1).cast(FLOAT))
    cells = at.floor()
    first, second = axis.neighbours(image, cells)
    share = axis.along(at - cells)
    stay, move = ((1 - share) * _OPENCV_ONE).round(), (share * _OPENCV_ONE).round()
    if axis.is_across:
        return (first * (stay * (1 / 16)) + second * (move * (1 / 16))).floor()
    return ((_high_half(first, stay) + _high_half(second, move) + 2) * (1 / 4)).floor()


def _pillow_weights(axis: Axis, blocks: Tensor) -> tuple[Tensor, Tensor]:
    """The old lines that each block reads [blocks,window], and weights [blocks,_BLOCK,window].

    A weight falls off in a straight line from a new line's centre. In these units a new line is
    2 * old wide, and an old one 2 * new.
    """
    old, new = axis.old, axis.new
    lines = arange(blocks * _BLOCK).at_most(new - 1).reshape(blocks, _BLOCK, 1)
    centres, reach = (2 * lines + 1) * old, 2 * old.at_least(new)
    window = exact_quotient((_BLOCK - 1) * old + reach, new) + 2
    window = window.at_most(axis.widest_window).clip(1, old)
    starts = exact_quotient((centres.gather([0], 1) - reach + new).at_least(0), 2 * new)
    cells = starts.at_most(old - window) + arange(window)
    heights = (reach - abs((2 * cells + 1) * new - centres)).at_least(0)
    total = heights.sum(2).unsqueeze(2)
    doubled, _ = fixed_point(heights, total, _PILLOW_BITS + 1)
    return cells.gather(0, 1), ((doubled + 1).cast(FLOAT) * 0.5).floor()


def _as_pillow(image: Tensor, axis: Axis) -> Tensor:
    """Its sums have 30 bits, so the high and the low half of the weights are summed apart."""
    blocks = (axis.new + _BLOCK - 1) // _BLOCK
    cells, weights = _pillow_weights(axis, blocks)
    high = (weights * (1 / _HALF_WEIGHT)).round()
    low = weights * (1 / _HALF_WEIGHT) - high
    shape = image.shape()
    before, after = shape.slice(0, axis.index), shape.slice(axis.index + 1, 4)
    windows = (image.reshape(0, 0, -1) if axis.is_across else image).gather(cells, axis.index)
    sums = (high * (1 / _HALF_WEIGHT)) @ windows + (low @ windows).floor() * (1 / _HALF_WEIGHT)
    lines = (sums + 0.5).floor().reshape(before, blocks * _BLOCK, after)
    return lines.slice(0, axis.new, axis.index)


_RESIZES: dict[str, Callable[[Tensor, Axis], Tensor]] = {
    "pytorch": _as_pytorch,
    "pillow": _as_pillow,
    "opencv": _as_opencv,
}


def resize(kind: str, image: Tensor, old: Tensor, new: Tensor, least_side: int) -> Tensor:
    """From float32 [B,H,W,C] to [B,C,*new]. A square photo would get sides of `least_side`."""
    if kind == "none":
        return image.transpose(0, 3, 1, 2)
    if kind == "rounded":
        return resize("pytorch", image, old, new, least_side).round()
    # A block reads a line more to either side, and no side shrinks more than the longer one could.
    longer = old.gather([0]).at_least(old.gather([1])).at_least(least_side)
    widest_window = (_BLOCK + 2) * longer // least_side + 3
    for index, side in zip((1, 2), np.array([[1], [0]]), strict=True):
        axis = Axis(index, old.gather(side), new.gather(side), widest_window)
        image = _RESIZES[kind](image.transpose(0, 2, 3, 1), axis)
    return image

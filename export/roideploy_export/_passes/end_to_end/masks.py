"""Gives each mask with a box of whole pixels, into which one bilinear resize pastes it."""

import numpy as np

from roideploy._detector.masks import FINENESS, resampled_cells
from roideploy._detector.settings import Settings
from roideploy_export._passes.end_to_end.tensors import FLOAT, INT, Tensor, join, where


def _as_torchvision(masks: Tensor, boxes: Tensor, cells: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """It pastes in just that way, once the mask has a border and the box has grown with it."""
    starts, ends = boxes.part(0, 2), boxes.part(2, 4)
    growth = [(length + 2) / length for length in cells[::-1]]
    centres, halves = (ends + starts) * 0.5, (ends - starts) * 0.5 * growth
    # Some runtimes would round in a cast.
    first, last = (
        where(edge < 0, edge.ceil(), edge.floor()) for edge in (centres - halves, centres + halves)
    )
    return masks.apply("Pad", [0, 0, 1, 1] * 2), join(first, last.at_least(first) + 1)


def _resampling(start: Tensor, end: Tensor, cells: int) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: the weights [B,D,new cells,cells], and the pixels that the new cells span.

    The pasted mask runs straight from one cell's centre to the next, and to zero half a cell beyond
    the box. Where the new cells are enough for its pixels, they are those pixels. Otherwise they
    are laid so that one lies on each of those centres, as nearly as whole pixels allow.
    """
    count, side = resampled_cells(cells), end - start
    margin = side * ((count / (FINENESS * cells) - 1) / 2)
    first, stop = (start - margin).round(), (end + margin).round()
    # The frameworks paste no further than this on a CPU.
    near, far = start.floor() - 1, end.ceil() + 1
    fits = far - near <= count
    first, stop = where(fits, near, first), where(fits, near + count, stop)
    centres = first + (stop - first) / count * (np.arange(count) + 0.5)
    # mmdetection keeps a box with no side, and reads the middle of its mask.
    middle = where(centres.equals(start), -1, start.writer.tensor(0.5, FLOAT))
    shares = where(side > 0, (centres - start) / side.at_least(1e-20), middle)
    at = where(fits & (centres > far), -1, shares) * cells - 0.5
    return (1 - abs(at.new_axes(3) - np.arange(cells))).at_least(0), first, stop


def to_paste(
    settings: Settings, masks: Tensor, boxes: Tensor, cells: tuple[int, int]
) -> tuple[Tensor, Tensor, list[int]]:
    """From masks [B,D,*cells] over `boxes` to the new ones, their boxes, and their cells."""
    if settings.framework == "torchvision":
        masks, pixels = _as_torchvision(masks, boxes, cells)
        return masks, pixels.cast(INT), [length + 2 for length in cells]
    across, left, right = _resampling(boxes.part(0, 1), boxes.part(2, 3), cells[1])
    down, top, bottom = _resampling(boxes.part(1, 2), boxes.part(3, 4), cells[0])
    masks = down @ masks @ across.transpose(0, 1, 3, 2)
    return masks, join(left, top, right, bottom).cast(INT), [*map(resampled_cells, cells)]

"""Puts off a framework's pasting of masks, which takes a photo's size for each detection.

The framework's run gets a placeholder, and its own pasting is called later for the rows that are
read. A few masks, or small ones, are pasted in the run as usual.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from roideploy._core.arrays import Array
from roideploy_export._detectors.reference import Recording

PasteRows = Callable[[slice], Tensor]

_MAX_PIXELS = 2**24  # that are pasted at once


class DeferredMasks:
    """Like an array of masks that can only be sliced, or gone through."""

    def __init__(self, paste: PasteRows, count: int) -> None:
        self._paste = paste
        first = paste(slice(1))
        self.placeholder = first.new_zeros(()).expand(count, *first.shape[1:])

    def __len__(self) -> int:
        return len(self.placeholder)

    def __getitem__(self, rows: slice) -> Array:
        return self._paste(rows).numpy(force=True)

    def __iter__(self) -> Iterator[Array]:
        step = max(_MAX_PIXELS // self.placeholder[0].numel(), 1)
        for start in range(0, len(self), step):
            yield from self[start : start + step]


class Pasting:
    """That of one run."""

    def __init__(self, may_defer: bool) -> None:
        self._may_defer = may_defer
        self.unclaimed: list[DeferredMasks] = []

    def is_too_large(self, count: int, size: Sequence[int]) -> bool:
        return self._may_defer and count * size[0] * size[1] > _MAX_PIXELS

    def defer(self, paste: PasteRows, count: int) -> Tensor:
        self.unclaimed.append(masks := DeferredMasks(paste, count))
        return masks.placeholder

    def by_box(self, paste: Callable[..., Tensor], arguments: Sequence[Any]) -> Tensor:
        """Stands for a function that takes masks, their boxes and the photo's size."""
        masks, boxes, size, *options = arguments
        if not self.is_too_large(len(masks), size):
            return paste(*arguments)
        return self.defer(lambda rows: paste(masks[rows], boxes[rows], size, *options), len(masks))

    def claim(self, result: Tensor) -> Array | DeferredMasks:
        """Any tensor that the framework returned, as an array or as the masks it stands for."""
        for masks in self.unclaimed:
            if result is masks.placeholder and not result._version:  # which counts its changes
                self.unclaimed.remove(masks)
                return masks
        return result.numpy(force=True)


def with_deferred_pasting(run: Callable[[Pasting], Recording]) -> Recording:
    """If the model's own code works on the pasted masks, it runs again, and gets the real ones."""
    pasting = Pasting(may_defer=True)
    try:
        recording = run(pasting)
    except Exception:
        if not pasting.unclaimed:
            raise
    else:
        if not pasting.unclaimed:
            return recording
    return run(Pasting(may_defer=False))

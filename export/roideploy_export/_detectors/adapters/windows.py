"""Swin's shifted windows, with no branch on the map's size and no assignment to slices."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_MASKED = -100.0  # the bias between cells that the shift brought together

# From windows [N,height,width,C], and their biases [N,1,cells,cells] or None, to windows.
Attention = Callable[[Tensor, Tensor | None], Tensor]


def on_the_device(length: Any, device: torch.device) -> Tensor:
    """A length as a tensor [1]. As a plain number, ONNX Runtime would copy it from the host."""
    return torch.arange(length, device=device)[-1:] + 1


class _ShiftedAxis(NamedTuple):
    sources: Tensor  # where each cell of the padded axis comes from
    places: Tensor  # where the real ones go
    wrapped: Tensor  # whether each came round the end


def _axis(
    length: Any, padded: Any, shift: int, least_shifted: int, device: torch.device
) -> _ShiftedAxis:
    cells, count = torch.arange(padded, device=device), on_the_device(padded, device)
    step = (count >= least_shifted).long() * shift
    places = (torch.arange(length, device=device) - step + count) % count
    return _ShiftedAxis((cells + step) % count, places, cells + step >= count)


def _mask(down: Tensor, across: Tensor, window: Sequence[int]) -> Tensor:
    """[windows,1,cells,cells], from which cells wrapped round on each axis."""
    regions = 2 * down.long().reshape(-1, 1, window[0], 1) + across.long().reshape(-1, 1, window[1])
    regions = regions.reshape(-1, 1, window[0] * window[1])
    return (regions[..., None] != regions[:, :, None]).float() * _MASKED


def attend_in_windows(
    x: Tensor, window: Sequence[int], shift: Sequence[int], attend: Attention, shifts_one: bool
) -> Tensor:
    """`x` is [B,H,W,C]. `shifts_one` says whether an axis that has a single window is shifted."""
    batch, height, width, channels = x.shape
    rows, columns = (height + window[0] - 1) // window[0], (width + window[1] - 1) // window[1]
    padding = (0, 0, 0, columns * window[1] - width, 0, rows * window[0] - height)
    x = torch.nn.functional.pad(x, padding)
    down, across = (
        _axis(length, count * side, step, side if shifts_one else side + 1, x.device)
        for length, count, side, step in zip(
            (height, width), (rows, columns), window, shift, strict=True
        )
    )
    bias = None
    if any(shift):
        x = x.index_select(1, down.sources).index_select(2, across.sources)
        bias = _mask(down.wrapped, across.wrapped, window).repeat(batch, 1, 1, 1)

    x = x.reshape(batch, rows, window[0], columns, window[1], channels).transpose(2, 3)
    x = attend(x.reshape(-1, window[0], window[1], channels), bias)
    x = x.reshape(batch, rows, columns, window[0], window[1], channels).transpose(2, 3)
    x = x.reshape(batch, rows * window[0], columns * window[1], channels)

    # Back into place, and without the padding.
    return x.index_select(1, down.places).index_select(2, across.places)


def attend_to_tokens(x: Tensor, size: Sequence[Any], layer: Any, window: int, shift: int) -> Tensor:
    """As the first Swin does it. `x` is [B,H*W,C], and `layer` takes windows as rows of tokens."""

    def attend(windows: Tensor, mask: Tensor | None) -> Tensor:
        attended: Tensor = layer(windows.flatten(1, 2), None if mask is None else mask[:, 0])
        return attended

    x = x.reshape(x.shape[0], *size, x.shape[2])
    return attend_in_windows(x, [window] * 2, [shift] * 2, attend, shifts_one=True).flatten(1, 2)

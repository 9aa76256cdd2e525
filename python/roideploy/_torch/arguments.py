"""Turns what the originals accept into what the operators take. TorchScript can compile it."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Optional, Union

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from roideploy._torch.kernels import ShapeError, real_dtype

if TYPE_CHECKING:
    Tensors = Sequence[Tensor]
    Floats = Sequence[float]
    Pairs = Sequence[Sequence[int]]
    Size = int | Sequence[int] | np.integer[Any] | NDArray[np.integer[Any]] | Tensor
else:  # the nearest types that TorchScript has
    Tensors = list[Tensor]
    Floats = list[float]
    Pairs = list[tuple[int, int]]
    Size = int | tuple[int, int] | list[int]
# torch.fx of PyTorch 2.9 cannot print a module's annotations that are written with `|`.
Boxes = Union[Tensor, Tensors]  # noqa: UP007
LevelSizes = Union[Tensor, Pairs]  # noqa: UP007
OptionalTensor = Optional[Tensor]  # noqa: UP045


def plain(value: Any) -> Any:
    """With Python's own numbers and lists in place of NumPy's and PyTorch's."""
    if isinstance(value, (np.ndarray, np.generic, Tensor)):
        return value.tolist()
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


@torch.jit.unused
def _any_pair(size: Any) -> tuple[int, int]:
    if isinstance(size, (tuple, list)):
        sides = size  # which may be lengths that are being traced
    elif isinstance(size, torch.SymInt) or (isinstance(size, Tensor) and size.ndim == 0):
        sides = [size]
    else:
        values = plain(size)
        try:
            sides = list(map(operator.index, values if isinstance(values, Iterable) else [values]))
        except TypeError:
            sides = []
    if len(sides) not in (1, 2):
        raise ValueError(f"output_size is {size}, but must be a whole number or (height, width)")
    return sides[0], sides[-1]


def pair(size: Size) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    if not torch.jit.is_scripting():
        return _any_pair(size)
    if isinstance(size, list):
        if len(size) not in (1, 2):
            raise ValueError(
                f"output_size is {size}, but must be a whole number or (height, width)"
            )
        return size[0], size[-1]
    return size  # type: ignore[return-value]


def as_type(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    # A cast to the same type would still leave a node in a traced graph.
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def like(tensor: Tensor, features: Tensor) -> Tensor:
    """Autocast leaves each layer's output in a type of its own."""
    if tensor.dtype == features.dtype:
        return tensor
    if torch.jit.is_scripting():
        mixed = True  # asking about autocast crashes TorchScript's own pass for it
    else:
        # Only these two devices run the kernels, and asking about some others is an error.
        device = features.device.type
        mixed = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
    return tensor.to(features.dtype) if mixed else tensor


def as_rois(boxes: Boxes, features: Tensor, columns: int = 4) -> Tensor:
    """Rows that start with the image index, from those or from a list of boxes for each image."""
    dtype = real_dtype(features)
    if isinstance(boxes, Tensor):
        return as_type(boxes, dtype)
    rows: list[Tensor] = []
    for image, given in enumerate(boxes):
        if not isinstance(given, Tensor):
            raise ShapeError("boxes must be a tensor, or a list with a tensor for each image")
        if given.ndim != 2 or (not torch.jit.is_tracing() and given.shape[1] != columns):
            raise ShapeError(
                f"boxes[{image}] has shape {list(given.shape)}, but must be [L,{columns}]"
            )
        corners = as_type(given, dtype)
        rows.append(torch.cat([torch.full_like(corners[:, :1], image), corners], dim=1))
    if len(rows) == 0:
        return features.new_zeros((0, columns + 1), dtype=dtype)
    return rows[0] if len(rows) == 1 else torch.cat(rows)


def _fits_int32(integers: Tensor) -> bool:
    return integers.dtype not in (torch.int64, torch.uint32, torch.uint64)


def _as_int64(integers: Tensor) -> Tensor:
    if integers.dtype == torch.uint64:
        signed = integers.long()
        return torch.where(signed < 0, 1 << 62, signed)
    return as_type(integers, torch.int64)


def as_image_indices(indices: Tensor) -> Tensor:
    if indices.is_floating_point():
        return indices  # which the operator refuses
    if _fits_int32(indices):
        return as_type(indices, torch.int32)
    return _as_int64(indices).clamp(-1, (1 << 31) - 1).int()  # no wrapping around to a valid one


@torch.jit.unused
def _traced_sizes(sizes: Any) -> Tensor:
    """In TorchScript's tracer a length is a tensor, which `torch.tensor` would make a constant."""
    sides = [n if isinstance(n, Tensor) else torch.tensor(n) for level in sizes for n in level]
    return torch.stack(sides).view(-1, 2)


def as_level_sizes(sizes: LevelSizes, value: Tensor) -> Tensor:
    """As int32, on the value's device."""
    if isinstance(sizes, Tensor):
        given = sizes
    elif torch.jit.is_scripting():
        given = torch.tensor([[height, width] for height, width in sizes])
    else:
        given = _traced_sizes(sizes) if torch.jit.is_tracing() else torch.tensor(plain(sizes))
    return as_image_indices(given).to(value.device)


@torch.jit.unused
def _can_read(tensor: Tensor) -> bool:
    """Whether its values are at hand, without stalling a device or tying a graph to them."""
    traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not traced and type(tensor) is Tensor and tensor.is_cpu


def _as_groups(idxs: Tensor, scores: Tensor, node: str) -> tuple[Tensor, Tensor]:
    """int32 groups, and their scores. A group that int32 cannot hold must not join another.

    Where that cannot be reported here, its score becomes NaN, which marks a bad candidate.
    """
    limit = 1 << 31
    if idxs.is_floating_point():
        groups = as_type(idxs, real_dtype(idxs))
        bad = (groups >= limit) | (groups != groups.floor())
    elif _fits_int32(idxs):
        return as_type(idxs, torch.int32), scores
    else:
        groups = _as_int64(idxs)
        if not torch.jit.is_scripting() and _can_read(groups):
            narrow = groups.int()
            if torch.equal(narrow, groups):
                return narrow, scores
        bad = groups >= limit
    if not torch.jit.is_scripting() and _can_read(bad) and bad.any():
        group = idxs.flatten()[int(bad.flatten().nonzero()[0])].item()
        raise ValueError(
            f"{node}: idxs has the group {group}, but groups must be whole numbers below "
            "2**31. idxs.unique(return_inverse=True)[1] numbers them from 0"
        )
    if not torch.jit.is_tracing() and bad.shape != scores.shape:
        return groups.int(), scores  # which the operator refuses
    return torch.where(bad, 0, groups.clamp(min=-1)).int(), torch.where(bad, math.nan, scores)


def as_candidates(
    boxes: Tensor, scores: Tensor, idxs: Tensor, node: str
) -> tuple[Tensor, Tensor, Tensor]:
    """The inputs of an NMS node, from those of one image or of a batch."""
    if boxes.ndim == 2:
        boxes, scores, idxs = boxes.unsqueeze(0), scores.unsqueeze(0), idxs.unsqueeze(0)
    groups, scores = _as_groups(idxs, as_type(scores, torch.float32), node)
    return as_type(boxes, torch.float32), scores, groups


def round_down(value: float) -> float:
    """To a float32, so that a float32 is above the one exactly when it is above the other."""
    if not 0 < value < 1:
        return value
    step = 2.0**-24
    while value < step * 2**23 and step > 2.0**-149:
        step /= 2
    return math.floor(value / step) * step

"""Runs an exported module against PyTorch."""

import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from roideploy._run import Runner
from roideploy._session import CPU
from roideploy_export import _compare
from roideploy_export._flat import Flat


def _array(tensor: Tensor) -> NDArray[Any]:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _doubled(tensor: Tensor, axis: int) -> Tensor:
    return torch.cat([tensor, tensor], axis)


def _halved(tensor: Tensor, axis: int) -> Tensor:
    return tensor.narrow(axis, 0, (tensor.shape[axis] + 1) // 2)


def cases(
    flat: Flat, axes: Mapping[str, Mapping[int, str]]
) -> Iterator[tuple[str, Sequence[Tensor], dict[str, Tensor]]]:
    """The example, and then one of other sizes, which shows whether a size was baked in."""
    yield "", flat.example, flat.named_outputs(flat.example)
    if not any(axes.values()):
        return
    for how, resize in (("doubled", _doubled), ("halved", _halved)):
        tensors = [
            functools.reduce(resize, free, t)
            for t, free in zip(flat.example, axes.values(), strict=True)
        ]
        try:
            expected = flat.named_outputs(tensors)
        except Exception:
            continue  # the model itself does not take these sizes
        yield f" once the dynamic axes are {how}", tensors, expected
        return
    warnings.warn(
        "the model takes its example neither doubled nor halved, "
        "so the dynamic axes were not checked",
        stacklevel=1,
    )


def check_module(path: Path, flat: Flat, runs: Sequence[Any], tolerance: float) -> float:
    runner = Runner(path, [CPU])
    largest = 0.0
    for when, tensors, expected in runs:
        arrays = dict(zip(flat.input_names, map(_array, tensors), strict=True))
        try:
            found = runner(
                {name: arrays[name].astype(dtype) for name, dtype in runner.dtypes.items()}
            )
        except Exception as error:
            raise _compare.MismatchError(f"the exported model fails{when}: {error}") from None
        for (name, tensor), array in zip(expected.items(), found.values(), strict=True):
            difference = _compare.difference(name, _array(tensor), np.asarray(array), tolerance)
            if not difference.ok:
                raise _compare.MismatchError(
                    f"the exported model disagrees with PyTorch{when}: {difference}"
                )
            largest = max(largest, difference.largest)
    return largest

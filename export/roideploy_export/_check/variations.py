"""Inputs like an example, with other sizes on its dynamic axes and with new values."""

from collections.abc import Iterator, Mapping

import numpy as np

from roideploy._core.arrays import Array
from roideploy_export._check.synthetic_inputs import random_boxes
from roideploy_export._check.tensors import Arrays, is_exact, widened

Axes = Mapping[str, Mapping[int, str]]
Shapes = dict[str, tuple[int, ...]]

_STRIDES = (1, 2, 3, 4)
_MANY_ROWS = 48  # enough boxes to reach every level of a pyramid


def _resizings(example: Arrays, axes: Axes) -> Iterator[tuple[str, Shapes]]:
    lengths = {label: example[name].shape[n] for name in axes for n, label in axes[name].items()}

    def shapes(changed: Mapping[str, int]) -> Shapes:
        return {
            name: tuple(
                changed.get(axes[name].get(n, ""), old) for n, old in enumerate(array.shape)
            )
            for name, array in example.items()
        }

    yield "the values are new", shapes({})
    yield "the dynamic axes are doubled", shapes({k: max(2 * n, 2) for k, n in lengths.items()})
    yield "the dynamic axes are halved", shapes({k: (n + 1) // 2 for k, n in lengths.items()})
    for name in axes:
        for axis, label in axes[name].items():
            # Inputs often share a length that the caller has not given one name.
            alike = [
                other_axes[axis]
                for other, other_axes in axes.items()
                if axis in other_axes and example[other].shape[axis] == lengths[label]
            ]
            length = lengths[label] + lengths[label] // 2 + 1
            if example[name].ndim == 2 and axis == 0:
                length = max(length, _MANY_ROWS)
            for labels in ([label], alike):
                yield f"axis {axis} of {name} is {length}", shapes(dict.fromkeys(labels, length))


def _holds_boxes(values: Array) -> bool:
    if values.ndim not in (2, 3) or values.shape[-1] not in (4, 5) or not values.size:
        return False
    indices, starts, ends = values[..., :-4], values[..., -4:-2], values[..., -2:]
    return bool((ends >= starts).all() and (indices == indices.round()).all())


def _mixed(values: Array, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Between two of the old values, so in their range. The columns of a table stay apart."""
    is_table = values.ndim == 2 and values.shape[1] == shape[1]
    pool = values if is_table else values.reshape(-1)
    size = shape[:1] if is_table else shape
    first, second = (pool[random.integers(len(pool), size=size)] for _ in range(2))
    if is_exact(values):
        return np.asarray(first)
    if values.ndim > 2 and values.min() == values.max():  # an example of zeros or ones
        return np.asarray(first + random.random(shape))
    shares = random.random(shape)
    if values.ndim <= 2:  # whole numbers there may be indices or sizes
        shares = shares * (pool != pool.round()).any(0)
    return np.asarray(first + shares * (second - first))


def _varied(example: Arrays, shapes: Shapes, reach: float, random: np.random.Generator) -> Arrays:
    maps = [name for name, array in example.items() if array.ndim == 4]
    images = min((shapes[name][0] for name in maps), default=1)
    fewer_images = any(images < len(example[name]) for name in maps)

    def vary(array: Array, shape: tuple[int, ...]) -> Array:
        if not array.size:
            return np.zeros(shape)
        values = array if is_exact(array) else widened(array)
        if not is_exact(array) and _holds_boxes(values) and shape[-1] == array.shape[-1]:
            corner = float(values[..., -2:].max())
            sides = [max(shapes[name][2:]) for name in maps if corner > 1]
            extent = np.full(2, max(corner, *sides, 1) * reach)
            return random_boxes(random, list(shape), extent, max(images, 1))
        new = _mixed(values, shape, random)
        # An index must name one of the images that are left.
        if fewer_images and array.ndim == 1 and array.dtype.kind in "iu":
            new %= max(images, 1)
        if fewer_images and array.ndim == 2 and array.shape[1] in (5, 6):
            new[:, 0] %= max(images, 1)
        return new

    return {name: vary(array, shapes[name]).astype(array.dtype) for name, array in example.items()}


def _distinct_resizings(example: Arrays, axes: Axes) -> list[tuple[str, Shapes]]:
    distinct: list[tuple[str, Shapes]] = []
    for how, shapes in _resizings(example, axes):
        if all(shapes != other for _, other in distinct):
            distinct.append((how, shapes))
    return distinct


def count_variations(example: Arrays, axes: Axes) -> int:
    return len(_distinct_resizings(example, axes)) + 1


def variations(example: Arrays, axes: Axes) -> Iterator[tuple[str, Arrays]]:
    """Each comes with the words for how it differs. In every second one, boxes reach further."""
    random, resizings = np.random.default_rng(0), _distinct_resizings(example, axes)
    for n, (how, shapes) in enumerate(resizings):
        yield how, _varied(example, shapes, 4 if n % 2 else 1, random)
    yield "the boxes are larger", _varied(example, resizings[0][1], 8, random)


def strided_variations(example: Arrays, axes: Axes) -> Iterator[tuple[str, Arrays]]:
    """For a map and another that a stride made of it, such as a deformable layer's offsets."""
    random = np.random.default_rng(0)
    for axis in sorted({axis for free in axes.values() for axis in free}):
        names = [name for name in axes if axis in axes[name]]
        longest = max(example[name].shape[axis] for name in names)
        for stride in _STRIDES:
            shapes = {name: list(array.shape) for name, array in example.items()}
            for name in names:
                shapes[name][axis] += 2 * stride if shapes[name][axis] == longest else 2
            longer = {name: tuple(shape) for name, shape in shapes.items()}
            yield f"axis {axis} is longer by {2 * stride}", _varied(example, longer, 1, random)

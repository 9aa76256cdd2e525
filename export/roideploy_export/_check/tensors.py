"""Compares two arrays, element by element."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from roideploy._core.arrays import Array

Arrays = Mapping[str, Array]

TOLERANCE, TF32_TOLERANCE, HALF_TOLERANCE = 1e-3, 5e-3, 2e-2
# After many layers, float16's errors have a long tail. This share of the values may lie beyond the
# tolerance, by up to this factor.
_TAIL_SHARE, _TAIL_FACTOR = 0.2, 16

# A smaller output may be all rounding, so it gets the tolerance of one this large.
_MIN_SCALE = 1e-2
# A last axis this short may hold a box beside a score. One this long may still hold a box.
_FEW_COLUMNS, _MAX_COLUMNS = 8, 128
_MAX_SAMPLES = 100_000


class MismatchError(RuntimeError):
    """Two runs that should agree do not."""


@contextlib.contextmanager
def advising_on_half(is_half: bool) -> Iterator[None]:
    """Around an export's check, to say how to go on if float16 may be why it fails."""
    try:
        yield
    except MismatchError as error:
        if not is_half:
            raise
        raise MismatchError(
            f"{error}. If the export passes in float32, then float16 is the cause: give examples "
            "whose values are as large as any that the model will meet, or keep to float32"
        ) from None


@dataclass(frozen=True)
class Difference:
    """What a comparison found, for one output or stage."""

    name: str
    compared: int  # values, or rows if they were paired
    largest: float = 0.0  # among those that were not excused
    excused: int = 0
    paired: int | None = None
    fault: str = ""

    @property
    def ok(self) -> bool:
        return not self.fault

    @property
    def counts(self) -> str:
        if not self.compared:
            return "nothing to compare"
        parts = [f"{self.compared:,} compared"]
        if self.paired is not None:
            parts.append(f"{self.paired:,} paired")
        if self.paired is not None or self.excused:
            parts.append(f"{self.excused:,} excused")
        return ", ".join(parts)

    def __str__(self) -> str:
        return f"{self.name} {self.fault}"


def tolerance_for(given: float | None, half: bool, tf32: bool = False) -> float:
    if given is not None:
        return float(given)
    if half:
        return HALF_TOLERANCE
    return TF32_TOLERANCE if tf32 else TOLERANCE


def _typical(magnitudes: Array) -> float:
    """Large, but not an outlier. Zeros are often padding, and do not count."""
    present = magnitudes[magnitudes > 0]
    sample = present[:: present.size // _MAX_SAMPLES + 1]
    return float(np.quantile(sample, 0.9, method="lower")) if sample.size else 0.0


def allowances(expected: Array, tolerance: float) -> Array:
    """How far each value may be off: a share of its own magnitude, plus a typical one.

    The typical one is there because a value near zero is often what remains of large terms.
    """
    magnitudes = np.abs(expected)
    scale: float | Array = _typical(magnitudes)
    columns = expected.shape[-1] if expected.ndim else 1
    if expected.size and columns <= _MAX_COLUMNS:
        least = min(scale, 1.0) if columns <= _FEW_COLUMNS and expected.ndim <= 3 else scale
        table = magnitudes.reshape(-1, columns)
        by_column = np.array([_typical(column) for column in table.T], magnitudes.dtype)
        scale = np.maximum(by_column, least).reshape(expected.shape[-1:])
    magnitudes += np.maximum(scale, _MIN_SCALE)  # in place, since a feature map is large
    magnitudes *= tolerance
    return np.asarray(magnitudes)


def is_exact(array: Array) -> bool:
    return array.dtype.kind in "biuOSU"


def is_finite(array: Array) -> bool:
    return is_exact(array) or bool(np.isfinite(array).all())


def without_shared_infinities(expected: Array, found: Array) -> tuple[Array, Array]:
    """With zeros where both have the same one, as a model masks its logits, but not all of them."""
    if is_finite(expected) or expected.shape != found.shape or not np.isfinite(expected).any():
        return expected, found
    is_shared = np.isinf(expected) & (expected == found)
    return np.where(is_shared, 0, expected), np.where(is_shared, 0, found)


def widened(array: Array) -> Array:
    """In a type in which NumPy can subtract it. It may be the same array."""
    dtype = np.float64 if array.itemsize > 4 or is_exact(array) else np.float32
    return array.astype(dtype, copy=False)


def _gaps(expected: Array, found: Array) -> Array:
    if expected.dtype.kind in "OSU":
        return np.asarray(expected != found, float)
    gaps = np.asarray(widened(expected) - widened(found))
    return np.asarray(np.abs(gaps, out=gaps))


def _beyond(expected: Array, found: Array, gaps: Array, tolerance: float) -> Array:
    if is_exact(expected):
        return np.asarray(expected != found)
    return np.asarray(~(gaps <= allowances(widened(expected), tolerance)))


def outliers(expected: Array, found: Array, tolerance: float) -> Array:
    """Which values are too far off. Integers and text must be equal."""
    return _beyond(expected, found, _gaps(expected, found), tolerance)


def difference(
    name: str,
    expected: Array,
    found: Array,
    tolerance: float,
    excused: Array | None = None,
    is_half: bool = False,
) -> Difference:
    """`excused` marks the values that may differ. `is_half` allows for float16's long tail."""

    def failure(fault: str, largest: float = math.inf) -> Difference:
        return Difference(name, max(expected.size, found.size), largest, fault=fault)

    for side, array in (("the original", expected), ("the file", found)):
        if not is_finite(array):
            return failure(f"has NaN or infinite values in {side}")
    if expected.shape != found.shape:
        return failure(f"differs in shape: {list(found.shape)} for {list(expected.shape)}")
    gaps = _gaps(expected, found)
    wrong = _beyond(expected, found, gaps, tolerance)
    if excused is not None:
        wrong, gaps = wrong & ~excused, np.where(excused, 0, gaps)
    if is_half and 0 < wrong.sum() <= _TAIL_SHARE * wrong.size:
        wrong &= _beyond(expected, found, gaps, _TAIL_FACTOR * tolerance)
    largest = float(gaps.max(initial=0))
    if not wrong.any():
        return Difference(name, expected.size, largest, 0 if excused is None else excused.sum())
    worst = np.unravel_index(np.where(wrong, gaps, -1).argmax(), wrong.shape)
    form = "" if is_exact(expected) else ".6g"
    values = [format(array.item(worst), form) for array in (found, expected)]
    return failure(
        f"differs by {gaps[worst]:.3g} at {list(map(int, worst))}, with {values[0]} for "
        f"{values[1]}; {wrong.sum():,} of {wrong.size:,} values are beyond the tolerance",
        largest,
    )

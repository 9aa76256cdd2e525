"""`Settings.resized` in a graph, with no float64.

The frameworks scale a side in float64 and cut it to an integer. That gives what exact fractions
give, unless the side falls exactly on the cut: 1000 * (800 / 1000) does, and so does a half that is
to be rounded. The last bit of the float64 then decides. So the fractions are computed in integers,
and beside them the error that each step in float64 would have made.
"""

from collections.abc import Sequence

import numpy as np

from roideploy._detector.settings import Settings
from roideploy_export._graph.integers import exact_divmod, exact_quotient
from roideploy_export._graph.tensor import FLOAT, INT, Tensor, join, where

_SIDE_BITS = 16  # the result is exact for sides that fit them
_NO_LIMIT = 1 << 17  # a greater `max_size` is as good as this one
_MANTISSA_BITS = 52
_EXPONENTS = np.arange(-_SIDE_BITS, 31)
_SHIFT_BITS, _SHIFTS = 13, 6  # each fits 31 bits, and together they reach any fraction's last bit


def _error(top: Tensor, bottom: Tensor, inherited: Tensor, is_product: bool) -> Tensor:
    """The relative error of a float64 that stands for top / bottom, in units of 2**-52.

    `inherited` is its error before it is rounded. A product of a float64 and a side may lie exactly
    between two float64s, which a quotient never does.
    """
    builder, numerator = top.builder, top.cast(FLOAT)
    powers = bottom.cast(FLOAT) * 2.0**_EXPONENTS
    passed, met = (numerator > powers).cast(INT), (numerator >= powers).cast(INT)
    reached = where(inherited < 0, passed, met).sum(0)
    place = (reached - 1).at_least(0).reshape(1)
    mantissa = numerator / powers.gather(place)

    # Where the fraction lies among the float64s, in their spacing, and counted from an even one.
    last_bit = _MANTISSA_BITS - (place + _EXPONENTS[0])
    bits = (last_bit - _SHIFT_BITS * np.arange(_SHIFTS)).clip(0, _SHIFT_BITS)
    factors = builder.constant(2 ** np.arange(_SHIFT_BITS + 1), INT).gather(bits)
    modulus = 2 * bottom
    rest = top - top // modulus * modulus
    for n in range(_SHIFTS):
        rest = rest * factors.gather([n])
        rest = rest - rest // modulus * modulus
    exact = rest.cast(FLOAT) / bottom.cast(FLOAT)

    unrounded = exact + inherited * mantissa
    if is_product:
        unrounded = (unrounded * 2**_SIDE_BITS).round() * 2.0**-_SIDE_BITS
    return (unrounded.round() - exact) / mantissa


def _cut(scaled: Tensor, bottom: Tensor, to_nearest: bool) -> tuple[Tensor, Tensor, Tensor]:
    """scaled / bottom as an integer, whether it lies on the cut, and twice that cut."""
    side, rest = exact_divmod(2 * scaled + bottom * int(to_nearest), 2 * bottom)
    return side, rest.equals(0), (2 * side - int(to_nearest)).at_least(1)


def _as_float64(side: Tensor, is_on_cut: Tensor, halves: Tensor, scale_error: Tensor) -> Tensor:
    error = _error(halves, halves.builder.constant([2], INT), scale_error, is_product=True)
    return side - (is_on_cut & (error < -0.25)).cast(INT)  # it is 0, or a half at least


def _scaled(settings: Settings, short: Tensor, long: Tensor) -> tuple[Tensor, Tensor]:
    builder, least, limit = short.builder, settings.min_size, min(settings.max_size, _NO_LIMIT)
    is_capped = exact_quotient(long * least + short - 1, short) > limit
    top = where(is_capped, builder.constant([limit], INT), [least])
    bottom = where(is_capped, long, short)
    cuts = [_cut(side * top, bottom, settings.rules.rounds_sizes) for side in (short, long)]
    no_error = builder.constant([0])
    if settings.rules.scales_twice:
        # It scales to `min_size`, and then by `max_size` over the long side that this gave.
        first = _error(builder.constant([least], INT), short, no_error, is_product=False)
        halves = cuts[0][2]  # if the short side lies on a cut, long / short is 2 * limit / halves
        too_long = _error(
            builder.constant([2 * limit * least], INT), halves, first, is_product=True
        )
        second = _error(halves, builder.constant([2 * least], INT), -too_long, is_product=False)
        errors = [second, first]
    else:
        errors = [_error(top, bottom, no_error, is_product=False)] * 2
    short, long = (_as_float64(*cut, error) for cut, error in zip(cuts, errors, strict=True))
    # TensorRT plans its memory by bounds such as these.
    return short.clip(1, min(least, limit)), long.clip(1, limit)


def resized(settings: Settings, sides: Tensor) -> Tensor:
    """From a photo's height and width [2]."""
    if settings.resize == "none":
        return sides
    if settings.scale_factor:
        raise ValueError(
            "the detector resizes by a scale_factor, but end to end needs sizes: "
            "give --min-size and --max-size"
        )
    if settings.fixed_size is not None:
        return sides.builder.constant(settings.fixed_size, INT)
    if settings.min_size % 1 or settings.max_size % 1:
        raise ValueError(
            f"the detector resizes to {settings.min_size} and {settings.max_size} pixels, "
            "but end to end needs whole numbers: give --min-size and --max-size"
        )
    height, width = sides.gather([0]), sides.gather([1])
    short, long = _scaled(settings, height.at_most(width), height.at_least(width))
    return where(height < width, join(short, long), join(long, short))


def rounded_up(size: Tensor, least: Sequence[int] | None, divisor: int) -> Tensor:
    size = size if least is None else size.at_least(least)
    return (size - 1 + divisor) // divisor * divisor

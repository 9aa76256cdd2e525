"""The rectangles around a set of points [K,2]."""

import math

import numpy as np

from roideploy._core.arrays import Array


def around(points: Array) -> Array:
    """The upright one, as x, y, width and height."""
    return np.concatenate([points.min(0), np.ptp(points, axis=0)])


def _half_hull(points: list[complex]) -> list[complex]:
    """Of sorted points, without the last."""
    chain: list[complex] = []
    for point in points:
        while (
            len(chain) > 1 and ((chain[-1] - chain[-2]).conjugate() * (point - chain[-1])).imag <= 0
        ):
            chain.pop()
        chain.append(point)
    return chain[:-1]


def min_area_rectangle(points: Array) -> list[float]:
    """As a centre, two sides and clockwise radians. It has a side along one of the convex hull."""
    ordered = [complex(x, y) for x, y in np.unique(points, axis=0).tolist()]
    hull = np.array(_half_hull(ordered) + _half_hull(ordered[::-1]) or ordered)
    best, least_area = [], math.inf
    for angle in np.angle(np.roll(hull, -1) - hull).tolist():
        turned = hull * np.exp(-1j * angle)
        x, y, width, height = around(np.column_stack([turned.real, turned.imag])).tolist()
        if width * height < least_area:
            centre = complex(x + width / 2, y + height / 2) * np.exp(1j * angle)
            best, least_area = [centre.real, centre.imag, width, height, angle], width * height
    return best

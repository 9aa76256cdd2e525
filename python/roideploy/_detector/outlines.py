"""Traces a mask's outline along the edges of its pixels."""

import numpy as np

from roideploy._core.arrays import Array


def signed_area(ring: Array) -> float:
    x, y = ring.T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def _corners(mask: Array) -> tuple[Array, Array]:
    """The points [K,2] at which the outline turns, and for each the index of the next.

    Along any line of the grid, corners pair up as the two ends of an edge. Where two pixels touch
    only diagonally, the point counts twice, as a corner of each.
    """
    framed = np.pad(mask, 1)
    quadrants = {
        (dx, dy): framed[dy:, dx:][: mask.shape[0] + 1, : mask.shape[1] + 1]
        for dx in (0, 1)
        for dy in (0, 1)
    }
    found = []
    for (dx, dy), own in quadrants.items():
        beside, above = quadrants[1 - dx, dy], quadrants[dx, 1 - dy]
        # A corner's two edges enclose one quadrant, which is the mask's or a gap in it.
        is_convex = own & ~beside & ~above
        is_concave = ~own & beside & above & quadrants[1 - dx, 1 - dy]
        y, x = np.nonzero(is_convex | is_concave)
        leaves_across = own[y, x] == (dx == dy)
        found.append(np.stack(np.broadcast_arrays(x, y, dx, dy, leaves_across)))
    x, y, dx, dy, leaves_across = np.hstack(found)
    partners = np.empty((2, len(x)), np.intp)
    for partner, order in zip(
        partners, (np.lexsort((dy, y, x)), np.lexsort((dx, x, y))), strict=True
    ):
        partner[order] = order.reshape(-1, 2)[:, ::-1].ravel()
    return np.stack([x, y], 1), partners[leaves_across, np.arange(len(x))]


def rings(left: int, top: int, mask: Array) -> list[Array]:
    """Parts run clockwise as a picture shows them, and come first. Holes run the other way."""
    points, successors = _corners(mask)
    following, found = dict(enumerate(successors.tolist())), []
    while following:
        start, corner = following.popitem()
        ring = [start]
        while corner != start:
            ring.append(corner)
            corner = following.pop(corner)
        found.append(points[ring])
    found.sort(key=signed_area, reverse=True)
    return [(ring + np.array([left, top])).astype(np.float32) for ring in found]

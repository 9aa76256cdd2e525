"""Draws detections on their photo."""

import colorsys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from roideploy._core.arrays import Array
from roideploy._detector.rle import covered_columns
from roideploy_export._io.fonts import lettering, load_font

_MASK_OPACITY = np.uint8(100)


def _colour(index: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep neighbours apart."""
    return tuple(int(255 * part) for part in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.75, 1))


def _outline(pen: Any, found: Mapping[str, Any], n: int, line: int) -> tuple[float, float]:
    """Returns the corner at which its label goes."""
    if "corners" in found:
        points = [(x, y) for x, y in found["corners"][n].tolist()]
        pen.line([*points, *points[:2]], _colour(n), line, joint="curve")
        return min(points, key=lambda point: point[1])
    x1, y1, x2, y2 = found["boxes"][n].tolist()
    pen.rectangle((x1, y1, x2, y2), outline=_colour(n), width=line)
    return x1, y1


def draw(
    image: Array, found: Mapping[str, Any], threshold: float, name_of: Callable[[int], str]
) -> Image.Image:
    """The masks are run lengths. Of a photo with other channels than RGB, the first are shown."""
    shown = image[..., :3] if image.shape[2] >= 3 else image[..., 0]
    picture = Image.fromarray(shown).convert("RGB")
    rows = np.flatnonzero(found["scores"] >= threshold)[::-1]  # the best one goes on top
    for n in rows if "masks" in found else ():
        left, columns = covered_columns(found["masks"][n])
        if (used := np.flatnonzero(columns.any(1))).size:
            opacity = Image.fromarray(columns[used[0] : used[-1] + 1] * _MASK_OPACITY)
            picture.paste(_colour(n), (left, int(used[0])), opacity)
    extent = min(max(picture.size), 3 * min(picture.size))  # a strip gets thinner lines
    pen, line = ImageDraw.Draw(picture), max(2, extent // 400)
    for n in rows:
        x1, y1 = _outline(pen, found, n, line)
        for x, y, _ in found["keypoints"][n].tolist() if "keypoints" in found else ():
            pen.ellipse(
                (x - 2 * line, y - 2 * line, x + 2 * line, y + 2 * line), _colour(n), "black"
            )
        name, font_file = lettering(name_of(int(found["labels"][n])))
        label, font = f"{name} {found['scores'][n]:.0%}", load_font(font_file, 7 * line)
        width, height = pen.textlength(label, font) + 2 * line, 9 * line
        x, y = max(min(x1, picture.width - width), 0), max(y1 - height, 0)
        pen.rectangle((x, y, x + width, y + height), _colour(n))
        pen.text((x + line, y), label, "black", font)
    return picture

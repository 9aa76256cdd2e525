"""Draws detections on their photo."""

import colorsys
from collections.abc import Callable, Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from roideploy._detector.masks import covered
from roideploy._detector.resize import Array


def _colour(index: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep neighbours apart."""
    return tuple(int(255 * part) for part in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.75, 1))


def draw(
    image: Array, found: Mapping[str, Array], threshold: float, name_of: Callable[[int], str]
) -> Image.Image:
    picture = Image.fromarray(image)
    rows = np.flatnonzero(found["scores"] >= threshold)[::-1]  # the best one goes on top
    for n in rows if "masks" in found else ():
        picture.paste(_colour(n), mask=Image.fromarray(covered(found["masks"][n]) * np.uint8(100)))
    pen, line = ImageDraw.Draw(picture), max(2, max(picture.size) // 400)
    font = ImageFont.load_default(7 * line)
    for n in rows:
        if "corners" in found:
            points = [(x, y) for x, y in found["corners"][n].tolist()]
            pen.line([*points, *points[:2]], _colour(n), line, joint="curve")
            x1, y1 = min(points, key=lambda point: point[1])  # the label goes on the top corner
        else:
            x1, y1, x2, y2 = found["boxes"][n].tolist()
            pen.rectangle((x1, y1, x2, y2), outline=_colour(n), width=line)
        for x, y, _ in found["keypoints"][n].tolist() if "keypoints" in found else ():
            pen.ellipse(
                (x - 2 * line, y - 2 * line, x + 2 * line, y + 2 * line), _colour(n), "black"
            )
        label = f"{name_of(int(found['labels'][n]))} {found['scores'][n]:.0%}"
        width, height = pen.textlength(label, font) + 2 * line, 9 * line
        left, top = max(min(x1, picture.width - width), 0), max(y1 - height, 0)
        pen.rectangle((left, top, left + width, top + height), _colour(n))
        pen.text((left + line, top), label, "black", font)
    return picture

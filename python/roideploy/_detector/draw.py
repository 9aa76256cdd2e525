"""Draws detections on their photo."""

import colorsys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from roideploy._core.arrays import Array
from roideploy._detector import rle
from roideploy._detector.fonts import lettering, load_font
from roideploy._detector.results import enclosing_boxes

_MASK_OPACITY = np.uint8(100)
_LEAST_NAMED_WIDTH = 40
_STRETCH = (1, 99)  # the percentiles that are shown as black and white
_STRETCH_SIDE = 512  # about so many rows and columns decide those


def _colour(label: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep neighbours apart."""
    return tuple(int(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.75, 1))


def _stretched(samples: Array) -> Array:
    some = samples[:: len(samples) // _STRETCH_SIDE + 1, :: samples.shape[1] // _STRETCH_SIDE + 1]
    finite = some[np.isfinite(some)].astype(np.float64)
    black, white = np.percentile(finite, _STRETCH) if finite.size else (0, 0)
    if black == white:  # as with a few bright spots on a flat ground
        white = finite.max(initial=white)
    shares = (samples.astype(np.float32) - np.float32(black)) / np.float32(white - black or 1)
    return np.asarray(np.rint(255 * np.nan_to_num(shares.clip(0, 1))), np.uint8)


def for_display(pixels: Array) -> Image.Image:
    """The first three bands of [H,W,C] as RGB, or else the first as grey."""
    shown = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    return Image.fromarray(shown if shown.dtype == np.uint8 else _stretched(shown)).convert("RGB")


def _outline(pen: Any, found: Mapping[str, Any], n: int, line: int) -> tuple[float, float]:
    """Returns the corner at which its label goes."""
    colour = _colour(found["labels"][n])
    if "corners" in found:
        points = [(x, y) for x, y in found["corners"][n].tolist()]
        pen.line([*points, *points[:2]], colour, line, joint="curve")
        return min(points, key=lambda point: point[1])
    x1, y1, x2, y2 = found["boxes"][n].tolist()
    pen.rectangle((x1, y1, x2, y2), outline=colour, width=line)
    return x1, y1


def _shrunken(found: Mapping[str, Any], scale: int) -> dict[str, Any]:
    places = found.keys() & {"boxes", "corners", "keypoints"}
    return {**found, **{name: found[name] / scale for name in places}}


def _line_width(picture: Image.Image, is_preview: bool) -> int:
    extent = min(max(picture.size), 3 * min(picture.size))  # a strip gets thinner lines
    return max(2, 0 if is_preview else extent // 400)


def _write(
    picture: Image.Image, text: str, suffix: str, at: tuple[float, float], label: int, line: int
) -> None:
    """On a tag above that point."""
    pen, (name, font_file) = ImageDraw.Draw(picture), lettering(text)
    font = load_font(font_file, 7 * line)
    width, height = pen.textlength(name + suffix, font) + 2 * line, 9 * line
    x, y = max(min(at[0], picture.width - width), 0), max(at[1] - height, 0)
    pen.rectangle((x, y, x + width, y + height), _colour(label))
    pen.text((x + line, y), name + suffix, "black", font)


def draw_segments(
    picture: Image.Image, ids: Array, segments: Sequence[Mapping[str, Any]], names: Sequence[str]
) -> None:
    """Tints and outlines each, and names the stuff."""
    tints = [(0, 0, 0, 0), *((*_colour(each["label"]), _MASK_OPACITY) for each in segments)]
    layer = np.array(tints, np.uint8)[ids]
    layer[1:][ids[1:] != ids[:-1]] = layer[:, 1:][ids[:, 1:] != ids[:, :-1]] = 255
    overlay = Image.fromarray(layer)
    picture.paste(overlay, (0, 0), overlay)
    for segment in segments:
        if not segment["is_thing"] and (inside := ids == segment["id"]).any():
            row, label = int(inside.sum(1).argmax()), segment["label"]
            columns = np.flatnonzero(inside[row])
            name = names[label] if label < len(names) else str(label)
            at = float(columns[len(columns) // 2]), row
            _write(picture, name, "", at, label, _line_width(picture, False))


def draw_on(
    picture: Image.Image,
    found: Mapping[str, Any],
    masks: Sequence[rle.RLE],
    names: Sequence[str],
    preview_scale: int | None = None,
) -> None:
    """A preview has thin lines, and no name that is much wider than its object."""
    found = _shrunken(found, preview_scale or 1)
    rows = np.argsort(-found["scores"], kind="stable")[::-1]  # the best one goes on top
    if masks:
        for n in rows:
            left, top, inside = rle.cropped(masks[n], preview_scale or 1)
            if inside.size:
                opacity = Image.fromarray(inside * _MASK_OPACITY)
                picture.paste(_colour(found["labels"][n]), (left, top), opacity)
    pen, line = ImageDraw.Draw(picture), _line_width(picture, bool(preview_scale))
    widths = np.ptp(enclosing_boxes(found)[:, ::2], axis=1)
    for n in rows:
        colour, (x1, y1) = _colour(found["labels"][n]), _outline(pen, found, n, line)
        if "keypoints" in found:
            for x, y, _ in found["keypoints"][n].tolist():
                pen.ellipse(
                    (x - 2 * line, y - 2 * line, x + 2 * line, y + 2 * line), colour, "black"
                )
        if preview_scale and widths[n] < _LEAST_NAMED_WIDTH:
            continue
        _write(picture, names[n], f" {found['scores'][n]:.0%}", (x1, y1), found["labels"][n], line)

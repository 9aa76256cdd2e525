"""The steps around a detector's plain graph, exactly, to be ported to another language.

`detect` takes them in order. Throughout, `s` is the file's metadata, as docs/detectors.md has it.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

Array = Any  # NumPy's
Metadata = Mapping[str, Any]

# What the keys mean that a file of an earlier format lacks.
DEFAULTS = {
    "framework": "torchvision",
    "samples": "uint8",
    "resize": "pytorch",
    "scale_factor": None,
    "floors_sizes": False,
    "channel_order": "RGB",
    "border": None,
    "padded_size": None,
    "pad_value": 0,
}


def new_size(s: Metadata, height: int, width: int) -> tuple[int, ...]:
    """Keep float64 and this order: for torchvision, a side of 800 sometimes comes out as 799."""
    if s["resize"] == "none":
        return height, width
    if s["fixed_size"]:
        return tuple(s["fixed_size"])
    least, most = s["min_size"], s["max_size"]
    if s["scale_factor"]:
        factors = zip((height, width), s["scale_factor"], strict=True)
        size = tuple(max(int(side * by + 0.5), 1) for side, by in factors)
        if not s["keeps_ratio"]:
            return size
        least, most = sorted(size)
    short, long = sorted((height, width))
    if s["framework"] == "detectron2":
        short, long = least, least / short * long
        scale = min(most / long, 1)
    else:
        scale = min(least / short, most / long)
    half = 0 if s["framework"] == "torchvision" or s["floors_sizes"] else 0.5
    short, long = (max(int(side * scale + half), 1) for side in (short, long))
    return (short, long) if height < width else (long, short)


# Each library's function below resizes an array's first axis. New pixel i has its centre at
# (i + 0.5) * old / new in the old image.


def neighbours(image: Array, new: int) -> tuple[Array, Array, Array]:
    """The two lines that each new one reads, and the second one's share."""
    at = ((np.arange(new) + 0.5) * (len(image) / new) - 0.5).astype(np.float32)
    cell = np.floor(at).astype(int)
    first, second = (image[np.clip(cell + step, 0, len(image) - 1)] for step in (0, 1))
    return first, second, (at - np.floor(at)).reshape(-1, *[1] * (image.ndim - 1))


def pytorch(image: Array, new: int, _axis: str) -> Array:
    """It blends the two nearest pixels, and does not round."""
    first, second, share = neighbours(image, new)
    return first * (1 - share) + second * share


def opencv(image: Array, new: int, axis: str) -> Array:
    """It blends the same two with weights of 11 bits, and drops low bits between the axes."""
    first, second, share = neighbours(image.astype(int), new)
    stay, move = (np.rint(weight * 2048).astype(int) for weight in (1 - share, share))
    if axis == "x":
        return (first * stay + second * move) >> 4
    return ((first * stay >> 16) + (second * move >> 16) + 2) >> 2


def pillow(image: Array, new: int, _axis: str) -> Array:
    """It blends all within a new pixel's width, with weights of 22 bits, and rounds each axis."""
    scale = len(image) / new
    distances = np.abs(np.arange(len(image)) + 0.5 - (np.arange(new)[:, None] + 0.5) * scale)
    weights = np.maximum(1 - distances / max(scale, 1), 0)
    weights = (weights / weights.sum(1, keepdims=True) * 2**22 + 0.5).astype(int)
    return (np.tensordot(weights, image, 1) + 2**21) >> 22


def resize(
    along: Callable[[Array, int, str], Array], image: Array, height: int, width: int
) -> Array:
    """Along x first, and then along y."""
    return along(along(image.swapaxes(0, 1), width, "x").swapaxes(0, 1), height, "y")


def rounded_up(size: Sequence[int], least: Sequence[int] | None, divisor: int) -> list[int]:
    return [-(-side // divisor) * divisor for side in map(max, size, least or size)]


def prepare(s: Metadata, photo: Array) -> dict[str, Array]:
    """The graph's inputs for a photo [H,W,C], as the model reads it. One channel serves for all.

    For a batch, pad all images to the largest height and width. Only mmrotate's graphs take
    `photo_ratios`, but the functions below always take its row as `ratio`.
    """
    size: Sequence[int] = new_size(s, *photo.shape[:2])
    height, width = size
    along = {"opencv": opencv, "pillow": pillow}.get(s["resize"], pytorch)
    pixels = resize(along, photo, height, width)
    if s["resize"] == "rounded":
        pixels = np.rint(pixels)
    if s["channel_order"] == "BGR":
        pixels = np.dstack([pixels[..., 2::-1], pixels[..., 3:]])
    if border := s["border"]:
        size = [max(size)] * 2 if border.get("is_square") else size
        size = rounded_up(size, border["size"], border["divisor"])
        bordered = np.full((*size, len(s["mean"])), border["pixel"], float)
        bordered[:height, :width] = pixels
        pixels = bordered
    padded = rounded_up(size, s["padded_size"], s["size_divisible"])
    images = np.full((1, len(s["mean"]), *padded), s["pad_value"], np.float32)
    shares = pixels / {"uint8": 255, "uint16": 65535, "float32": 1}[s["samples"]]
    images[0, :, : size[0], : size[1]] = ((shares - s["mean"]) / s["std"]).transpose(2, 0, 1)
    ratio = np.array(photo.shape[1::-1], np.float32) / np.array([width, height], np.float32)
    return {
        "images": images,
        "image_sizes": np.array([size], np.int32),
        "photo_ratios": ratio[None],
    }


def box_in_photo(s: Metadata, box: Array, ratio: Array, height: int, width: int) -> Array | None:
    """detectron2 clips the box again, drops it if it is empty, and gives its angle in degrees."""
    is_detectron2, limits = s["framework"] == "detectron2", np.array([width, height], np.float32)
    if len(box) == 4:
        box = box * np.tile(ratio, 2)
        box = box.clip(0, np.tile(limits, 2)) if is_detectron2 else box
        return None if is_detectron2 and min(box[2:] - box[:2]) <= 0 else box
    (x, y), cos, sin = ratio, np.cos(box[4]), np.sin(box[4])
    centre, angle = box[:2] * ratio, np.arctan2(x * sin, y * cos)
    sides = box[2:4] * [np.hypot(x * cos, y * sin), np.hypot(x * sin, y * cos)]
    if not is_detectron2:
        return np.array([*centre, *sides, angle], np.float32)
    if abs(np.degrees(angle)) <= 1:
        start, end = (centre - sides / 2).clip(0, limits), (centre + sides / 2).clip(0, limits)
        centre, sides = (start + end) / 2, np.minimum(sides, end - start)
    degrees = (180 - np.degrees(angle)) % 360 - 180
    return None if min(sides) <= 0 else np.array([*centre, *sides, degrees], np.float32)


def reading(s: Metadata, start: Array, end: Array, length: int, cells: int) -> Array:
    """The weights [length, cells + 2] by which each pixel along one axis reads a bordered mask."""
    pixels = np.arange(length)
    if s["framework"] == "torchvision":
        # The box grows with the border, and is truncated to whole pixels, both ends included.
        centre, half = (end + start) / 2, (end - start) / 2 * np.float32((cells + 2) / cells)
        first, last = int(centre - half), int(centre + half)
        at = (pixels - first + 0.5) * (cells + 2) / (last - first + 1) - 0.5
    else:
        # The mask is sampled at each pixel's centre, up to one pixel around the box.
        first, last = np.floor(start) - 1, np.ceil(end)
        share = (pixels + 0.5 - start) / (end - start) if end > start else np.full(length, 0.5)
        at = share * cells + 0.5
    weights = np.maximum(1 - np.abs(at.clip(0, cells + 1)[:, None] - np.arange(cells + 2)), 0)
    return weights * ((first <= pixels) & (pixels <= last))[:, None]


def paste(s: Metadata, mask: Array, box: Array, height: int, width: int) -> Array:
    """Enlarges a mask, with a border of zeros, to the photo. `box` is from `box_in_photo`."""
    down = reading(s, box[1], box[3], height, mask.shape[0])
    across = reading(s, box[0], box[2], width, mask.shape[1])
    probabilities = (down @ np.pad(mask, 1) @ across.T).astype(np.float32)
    if s["framework"] == "torchvision":
        return probabilities[None]  # the mask is where they are above 0.5
    if s["mask_threshold"] < 0:
        return (probabilities * 255).astype(np.uint8)
    return probabilities >= s["mask_threshold"]


def bicubic(cells: int, pixels: int) -> Array:
    """The weights [pixels, cells]. Cells beyond an edge repeat the one at the edge."""
    taps = np.arange(-2, cells + 2)
    d = np.abs((np.arange(pixels)[:, None] + 0.5) * cells / pixels - 0.5 - taps).clip(0, 2)
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    return weights @ np.eye(cells)[taps.clip(0, cells - 1)]


def keypoint(s: Metadata, heatmap: Array, resized_box: Array, ratio: Array) -> Array:
    """The highest pixel of a heat map that is enlarged to the graph's own, resized box.

    The third number is detectron2's score, or 1 for torchvision, whose `keypoints_scores` are the
    heights of the peaks.
    """
    start, sides = resized_box[:2], np.maximum(resized_box[2:] - resized_box[:2], 1)
    columns, rows = np.ceil(sides).astype(int)
    enlarged = bicubic(heatmap.shape[0], rows) @ heatmap @ bicubic(heatmap.shape[1], columns).T
    row, column = divmod(enlarged.argmax(), columns)
    x, y = (start + (np.array([column, row]) + 0.5) * sides / [columns, rows]) * ratio
    score = 1 if s["framework"] == "torchvision" else 1 / np.exp(heatmap - enlarged.max()).sum()
    return np.array([x, y, score], np.float32)


def detect(session: Any, photo: Array) -> list[dict[str, Any]]:
    """Runs a session of ONNX Runtime on a photo, and gives each detection in its pixels."""
    s = DEFAULTS | json.loads(session.get_modelmeta().custom_metadata_map["roideploy.detector"])
    inputs, (height, width) = prepare(s, photo), photo.shape[:2]
    values = session.run(None, {given.name: inputs[given.name] for given in session.get_inputs()})
    outputs = {out.name: rows[0] for out, rows in zip(session.get_outputs(), values, strict=True)}
    found, ratio = [], inputs["photo_ratios"][0]
    for n, resized in enumerate(outputs["boxes"][: outputs["count"]]):
        if (box := box_in_photo(s, resized, ratio, height, width)) is None:
            continue
        row = {"boxes": box, "scores": outputs["scores"][n], "labels": int(outputs["labels"][n])}
        if "masks" in outputs:
            row["masks"] = paste(s, outputs["masks"][n], box, height, width)
        if "keypoint_heatmaps" in outputs:
            heatmaps = outputs["keypoint_heatmaps"][n]
            row["keypoints"] = [keypoint(s, heatmap, resized, ratio) for heatmap in heatmaps]
        found.append(row)
    return found

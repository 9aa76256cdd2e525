"""Seeded inputs for PaddedNMSRotated, and what shapely's float64 polygons give for them."""

import numpy as np

from support import nms
from support.cases import Case

QUARTER_TURN = np.pi / 2


def corners(boxes, origin):
    """Of clockwise boxes [..., 5]. The float32 nearest to a right angle stands for it."""
    boxes = np.float64(boxes)
    angle = boxes[..., 4]
    is_right = np.float32(np.rint(angle / QUARTER_TURN) * QUARTER_TURN) == angle
    cos, sin = (np.where(is_right, np.rint(f(angle)), f(angle)) for f in (np.cos, np.sin))
    half = np.maximum(boxes[..., 2:4], 0) / 2
    along, across = (
        half[..., :1] * np.stack([cos, sin], -1),
        half[..., 1:] * np.stack([-sin, cos], -1),
    )
    around = np.stack([along + across, across - along, -along - across, along - across], -2)
    return around + (boxes[..., :2] - origin)[..., None, :]


def iou(first, second):
    import shapely  # here, since `make test-gpu` imports this module on machines that lack it

    origin = np.float64(first[..., :2])
    first, second = (shapely.polygons(corners(boxes, origin)) for boxes in (first, second))
    areas = shapely.area(first), shapely.area(second)
    is_empty = np.minimum(*areas) == 0
    common = shapely.area(shapely.intersection(np.where(is_empty, None, first), second))
    return np.where(is_empty, 0, common / (sum(areas) - common))


def _turned(case, angles, clockwise):
    upright, scores, groups = case.inputs
    start, end = upright[..., :2], upright[..., 2:]
    boxes = np.concatenate([(start + end) / 2, end - start, angles[..., None]], -1)
    attributes = case.attributes | {"clockwise": clockwise}
    return Case("PaddedNMSRotated", attributes, [boxes.astype(np.float32), scores, groups])


def make(seed=0, **options):
    """With an odd seed, half the boxes are upright, and many overlaps lie on the threshold."""
    case, random = nms.make(seed, **options), np.random.default_rng([seed, 1])
    angles = random.uniform(-7, 7, case.inputs[1].shape)
    if seed % 2:
        angles[:, ::2] = np.rint(angles[:, ::2]) * QUARTER_TURN
    return _turned(case, angles, clockwise=seed // 2 % 2)


def crowded(seed, **options):
    case = nms.crowded(seed, **options)
    return _turned(case, np.random.default_rng(seed).normal(1, 0.2, case.inputs[1].shape), 1)


def _suppress(boxes, scores, groups, threshold, max_output):
    radii, kept = np.hypot(boxes[:, 2], boxes[:, 3]) / 2, np.zeros(0, int)
    for n in np.argsort(-scores, kind="stable"):
        if groups[n] < 0 or len(kept) == max_output:
            continue
        distances = np.hypot(*(boxes[kept, :2] - boxes[n, :2]).T)
        rivals = kept[(groups[kept] == groups[n]) & (distances <= radii[kept] + radii[n])]
        if not len(rivals) or iou(boxes[rivals], boxes[n]).astype(np.float32).max() <= threshold:
            kept = np.append(kept, n)
    return np.pad(kept, (0, max_output - len(kept)), constant_values=-1)


def expect(case):
    _, a, (boxes, scores, groups) = case
    boxes = np.float64(boxes) * [1, 1, 1, 1, 1 if a["clockwise"] else -1]
    rows = [
        _suppress(*image, np.float32(a["iou_threshold"]), a["max_output"])
        for image in zip(boxes, scores, groups, strict=True)
    ]
    return np.array(rows, np.int32).reshape(-1, a["max_output"])

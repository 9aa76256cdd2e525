"""SoftNMS, by a loop that keeps one box of each image at a time."""

import math

from roideploy_export._graph.tensor import FLOAT, INT, Tensor, arange, concat, where
from roideploy_export._passes.portable.boxes import Attributes


def _weight(attributes: Attributes, iou: Tensor) -> Tensor:
    if attributes["method"] == "gaussian":
        sigma: float = attributes["sigma"]
        return (-(iou * iou) / sigma).apply("Exp")
    lowered = 1 - iou if attributes["method"] == "linear" else 0
    return where(iou >= attributes["iou_threshold"], lowered, 1)


def soft_nms(attributes: Attributes, boxes: Tensor, scores: Tensor, groups: Tensor) -> Tensor:
    builder, (images, count) = boxes.builder, scores.lengths(2)

    def with_spare(values: Tensor, fill: float) -> Tensor:
        """So that every image has a candidate."""
        return concat([values, builder.constant(fill, values.dtype).expand(images, 1)], 1)

    corners = [with_spare(side.view(images, count), 0) for side in boxes.split(4, axis=2)]
    scores, groups = with_spare(scores, 0), with_spare(groups.cast(INT), -1)
    live = (groups >= 0) & ~scores.is_nan()
    for side in corners:
        live = live & side.is_finite()
    x1, y1, x2, y2 = corners
    areas, places = (x2 - x1) * (y2 - y1), arange(count + 1)
    is_whole = live.cast(FLOAT).sum(1, keepdims=True) < attributes["split_threshold"]

    def step(taken: Tensor, left: Tensor, result: Tensor) -> list[Tensor]:
        best = builder.add("ArgMax", [left], INT, axis=1)
        is_best = (places - best).equals(0)

        def of_best(values: Tensor) -> Tensor:
            return values.gather_elements(best, 1)

        width = x2.at_most(of_best(x2)) - x1.at_least(of_best(x1))
        height = y2.at_most(of_best(y2)) - y1.at_least(of_best(y1))
        common, in_group = width * height, (groups - of_best(groups)).equals(0)
        share = common / (of_best(areas) + areas - common)
        iou = where((width > 0) & (height > 0) & (share > 0), share, 0)
        lowered = where(in_group, left * _weight(attributes, iou), left)
        stays = (lowered >= attributes["min_score"]) | ~(in_group | is_whole)
        return [
            taken + 1 < attributes["max_output"],
            taken + 1,
            where(stays & ~is_best, lowered, -math.inf),
            where(is_best, result.at_least(left), result),
        ]

    nothing = builder.constant(-math.inf).expand(images, count + 1)
    state = [builder.constant(0, INT), where(live, scores, -math.inf), nothing]
    return builder.loop(state, step)[2].slice(0, count, 1)

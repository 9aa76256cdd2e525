"""PaddedNMS, by ONNX's NonMaxSuppression.

Each group of each image becomes one of that node's batches. So no box is moved, which would round
it, and no group sees another's boxes. The node gets ranks for scores, which never tie.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from roideploy_export._graph.tensor import FLOAT, INT, Tensor, arange, concat, where
from roideploy_export._passes.portable.boxes import Attributes

_RADIX = 1024  # OpenVINO's integers have 32 bits, which cannot hold the square of a count


class _Candidates(NamedTuple):
    image: Tensor
    row: Tensor
    group: Tensor
    score: Tensor
    box: Tensor

    def gather(self, chosen: Tensor) -> "_Candidates":
        return _Candidates(*(part.gather(chosen) for part in self))


def _candidates(boxes: Tensor, scores: Tensor, groups: Tensor) -> _Candidates:
    """Those that are neither padding nor bad, and one of a spare image, so that there is one."""
    builder, (images, count) = boxes.builder, scores.lengths(2)
    at = builder.add("NonZero", [groups >= 0], INT)
    image, row = at.gather(0), at.gather(1)
    flat = image * count + row
    group, score = groups.flatten().gather(flat).cast(INT), scores.flatten().gather(flat)
    found = _Candidates(image, row, group, score, boxes.view(images * count, 4).gather(flat))
    x1, y1, x2, y2 = (column.flatten() for column in found.box.is_finite().split(4, axis=1))
    found = found.gather((x1 & y1 & x2 & y2 & ~score.is_nan()).nonzero())
    zero = builder.integers([0])
    spare = (images, zero, zero, builder.constant([0]), builder.constant([[0] * 4]))
    return _Candidates(*map(concat, zip(found, spare, strict=True)))


def _begins_a_run(values: Tensor) -> Tensor:
    """Where a sorted vector changes, and at its start."""
    places = arange(values.length())
    before = values.gather((places - 1).at_least(0))
    # OpenVINO compares integers as floats.
    same = values.equals(before) if values.dtype == FLOAT else (values - before).equals(0)
    return ~same | places.equals(0)


def _stable_order(digits: Tensor) -> Tensor:
    count = digits.length()
    return (digits * count + arange(count)).sort()[1]


def _best_first(scores: Tensor) -> Tensor:
    """The order of falling scores, and of rising indices among equal ones."""
    falling, order = scores.sort(descending=True)
    ranks = order.scatter(order, _begins_a_run(falling).cast(INT).cumsum())
    high = ranks // _RADIX
    order = _stable_order(ranks - high * _RADIX)
    return order.gather(_stable_order(high.gather(order)))


def _standard_nms(boxes: Tensor, scores: Tensor, max_output: int, threshold: Tensor) -> Tensor:
    """Takes [B,N,4] and [B,N], and leaves out scores of 0. Gives rows of batch, class and box."""
    builder = boxes.builder
    inputs = [boxes, scores.unsqueeze(1), builder.integers([max_output]), threshold]
    return builder.add("NonMaxSuppression", [*inputs, builder.constant([0.5])], INT)


def _threshold(threshold: float, count: Tensor) -> Tensor:
    """OpenVINO also drops a box whose IoU equals the threshold, and so needs the next number.

    Two boxes with an IoU of one half tell which kind of runtime this is. Their scores come from
    the `count`, since OpenVINO cannot compile the node if all its inputs are constant.
    """
    builder = count.builder
    given = np.float32(min(threshold, 1))
    above = max(np.nextafter(given, np.float32(2)), np.finfo(np.float32).tiny)
    boxes = builder.constant([[[0, 0, 1, 1], [0, 0, 1, 2]]])
    scores = builder.constant([[2, 1]]) * count.cast(FLOAT)
    kept = _standard_nms(boxes, scores, 2, builder.constant([0.5])).gather(2, 1)
    return builder.constant([above, given]).gather(kept.max(0, keepdims=True))


def _suppress(ranked: _Candidates, images: Tensor, attributes: Attributes) -> Tensor:
    """The places of the kept ones, in order."""
    count = ranked.row.length()
    keys, members = (ranked.group * images + ranked.image).sort()
    starts = _begins_a_run(keys).nonzero()
    sizes = concat([starts.slice(1, count), count]) - starts
    # The standard node would turn an inverted box over. Ours overlaps nothing, like an empty one.
    low = ranked.box.slice(0, 2, 1)
    boxes = concat([low, ranked.box.slice(2, 4, 1).at_least(low)], 1)
    threshold = _threshold(attributes["iou_threshold"], count)

    # A batch is padded to its largest group, so the small groups get a node of their own.
    mean = count.cast(FLOAT) * starts.length().cast(FLOAT).reciprocal()
    is_large = sizes.cast(FLOAT) > (mean * sizes.max(0).cast(FLOAT)).apply("Sqrt")
    kept = []
    for in_batch in (~is_large, is_large):
        chosen = in_batch.nonzero()
        longest = (sizes * in_batch.cast(INT)).max(0, keepdims=True).at_least(1)
        slots = arange(longest)
        places = members.gather((starts.gather(chosen).unsqueeze(1) + slots).at_most(count - 1))
        scores = where(slots < sizes.gather(chosen).unsqueeze(1), (count - places).cast(FLOAT), 0)
        found = _standard_nms(boxes.gather(places), scores, attributes["max_output"], threshold)
        kept.append(places.flatten().gather(found.gather(0, 1) * longest + found.gather(2, 1)))
    return concat(kept).sort()[0]


def padded_nms(attributes: Attributes, boxes: Tensor, scores: Tensor, groups: Tensor) -> Tensor:
    images, max_output = scores.length(), attributes["max_output"]
    candidates = _candidates(boxes, scores, groups)
    ranked = candidates.gather(_best_first(candidates.score))
    kept = ranked.gather(_suppress(ranked, images + 1, attributes))
    kept = kept.gather(_stable_order(kept.image))

    begins = _begins_a_run(kept.image)
    slots = arange(kept.row.length()) - begins.nonzero().gather(begins.cast(INT).cumsum() - 1)
    fitting = ((slots < max_output) & (kept.image < images)).nonzero()
    padding = boxes.builder.constant(-1, INT).expand(images * max_output)
    result = padding.scatter(
        (kept.image * max_output + slots).gather(fitting), kept.row.gather(fitting)
    )
    return result.cast(ir.DataType.INT32).view(images, max_output)

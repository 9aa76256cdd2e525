"""PaddedNMS, by ONNX's NonMaxSuppression.

Each group of each image becomes one of that node's batches. So no box is moved, which would round
it, and no group sees another's boxes. The node gets ranks for scores, which never tie.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from roideploy_export._passes.portable.boxes import Attributes
from roideploy_export._passes.portable.builder import FLOAT, INT, Term, concat

_RADIX = 1024  # OpenVINO's integers have 32 bits, which cannot hold the square of a count


class _Candidates(NamedTuple):
    image: Term
    row: Term
    group: Term
    score: Term
    box: Term

    def take(self, chosen: Term) -> "_Candidates":
        return _Candidates(*(part.take(chosen) for part in self))


def _candidates(boxes: Term, scores: Term, groups: Term) -> _Candidates:
    """Those that are neither padding nor bad, and one of a spare image, so that there is one."""
    builder, (images, count) = boxes.builder, scores.lengths(2)
    at = builder.add("NonZero", [groups >= 0], INT)
    image, row = at.take(0), at.take(1)
    flat = image * count + row
    group, score = groups.flatten().take(flat).cast(INT), scores.flatten().take(flat)
    found = _Candidates(image, row, group, score, boxes.reshape(images * count, 4).take(flat))
    x1, y1, x2, y2 = (column.flatten() for column in found.box.is_finite().columns(4))
    found = found.take((x1 & y1 & x2 & y2 & ~score.is_nan()).nonzero())
    zero = builder.integers([0])
    spare = (images, zero, zero, builder.constant([0]), builder.constant([[0] * 4]))
    return _Candidates(*map(concat, zip(found, spare, strict=True)))


def _begins_a_run(values: Term) -> Term:
    """Where a sorted vector changes, and at its start."""
    places = values.length().count_up()
    before = values.take((places - 1).at_least(0))
    # OpenVINO compares integers as floats.
    same = values.equals(before) if values.dtype == FLOAT else (values - before).equals(0)
    return ~same | places.equals(0)


def _stable_order(digits: Term) -> Term:
    count = digits.length()
    return (digits * count + count.count_up()).sort()[1]


def _best_first(scores: Term) -> Term:
    """The order of falling scores, and of rising indices among equal ones."""
    falling, order = scores.sort(falling=True)
    ranks = order.put(order, _begins_a_run(falling).cast(INT).running_sum())
    high = ranks // _RADIX
    order = _stable_order(ranks - high * _RADIX)
    return order.take(_stable_order(high.take(order)))


def _standard(boxes: Term, scores: Term, most: int, threshold: Term) -> Term:
    """Takes [B,N,4] and [B,N], and leaves out scores of 0. Gives rows of batch, class and box."""
    builder = boxes.builder
    inputs = [boxes, scores.unsqueeze(1), builder.integers([most]), threshold]
    return builder.add("NonMaxSuppression", [*inputs, builder.constant([0.5])], INT)


def _threshold(threshold: float, count: Term) -> Term:
    """OpenVINO also drops a box whose IoU equals the threshold, and so needs the next number.

    Two boxes with an IoU of one half tell which kind of runtime this is. Their scores come from
    the `count`, since OpenVINO cannot compile the node if all its inputs are constant.
    """
    builder = count.builder
    given = np.float32(min(threshold, 1))
    above = max(np.nextafter(given, np.float32(2)), np.finfo(np.float32).tiny)
    boxes = builder.constant([[[0, 0, 1, 1], [0, 0, 1, 2]]])
    scores = builder.constant([[2, 1]]) * count.cast(FLOAT)
    kept = _standard(boxes, scores, 2, builder.constant([0.5])).take(2, 1)
    return builder.constant([above, given]).take(kept.reduce("Max", keep=True))


def _suppress(ranked: _Candidates, images: Term, attributes: Attributes) -> Term:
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
    is_large = sizes.cast(FLOAT) > (mean * sizes.reduce("Max").cast(FLOAT)).apply("Sqrt")
    kept = []
    for in_batch in (~is_large, is_large):
        chosen = in_batch.nonzero()
        longest = (sizes * in_batch.cast(INT)).reduce("Max", keep=True).at_least(1)
        slots = longest.count_up()
        places = members.take((starts.take(chosen).unsqueeze(1) + slots).at_most(count - 1))
        scores = (slots < sizes.take(chosen).unsqueeze(1)).choose((count - places).cast(FLOAT), 0)
        found = _standard(boxes.take(places), scores, attributes["max_output"], threshold)
        kept.append(places.flatten().take(found.take(0, 1) * longest + found.take(2, 1)))
    return concat(kept).sort()[0]


def padded_nms(attributes: Attributes, boxes: Term, scores: Term, groups: Term) -> Term:
    images, most = scores.length(), attributes["max_output"]
    candidates = _candidates(boxes, scores, groups)
    ranked = candidates.take(_best_first(candidates.score))
    kept = ranked.take(_suppress(ranked, images + 1, attributes))
    kept = kept.take(_stable_order(kept.image))

    begins = _begins_a_run(kept.image)
    slots = kept.row.length().count_up() - begins.nonzero().take(begins.cast(INT).running_sum() - 1)
    fitting = ((slots < most) & (kept.image < images)).nonzero()
    padding = boxes.builder.constant(-1, INT).expand(images * most)
    result = padding.put((kept.image * most + slots).take(fitting), kept.row.take(fitting))
    return result.cast(ir.DataType.INT32).reshape(images, most)

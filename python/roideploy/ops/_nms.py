"""Non-maximum suppression with a result of fixed length.

TorchScript compiles these bodies, but for the branches that ask `is_scripting`.
"""

import torch
from torch import Tensor

from roideploy._torch.arguments import as_candidates, round_down
from roideploy._torch.library import OPS
from roideploy._torch.tracing import is_symbolic, record, scripted_as


def padded_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, max_output: int
) -> Tensor:
    """Runs non-maximum suppression within groups, and gives a result of fixed length.

    It is `torchvision.ops.batched_nms(...)[:max_output]`, padded with -1, so that no shape depends
    on the data. Of two equal scores, the one with the lower index is the better.

    Args:
        boxes: Rows of x1, y1, x2, y2 in any one unit, `[N,4]` for N boxes or `[B,N,4]` for a batch
            of B images. They are used as float32.
        scores: Each box's score, `[N]` or `[B,N]`. They are used as float32.
        idxs: Each box's group, such as its class, `[N]` or `[B,N]`. Groups are whole numbers below
            `2**31`, of any type. A box whose group is negative is left out.
        iou_threshold: The intersection over union, from 0 to 1, above which a box is dropped.
        max_output: The length of the result, from 1 to `2**24`.

    Returns:
        The kept boxes' indices, best first and then -1, as int32 `[max_output]` or
        `[B,max_output]`.

    Raises:
        ValueError: A shape or an option is wrong, or a box has a coordinate that is not finite, a
            NaN score or a bad group. Only a CPU reports a bad box: CUDA leaves it out instead.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]])
        >>> scores, classes = torch.tensor([0.8, 0.9, 0.7]), torch.tensor([0, 0, 0])
        >>> kept = ops.padded_nms(boxes, scores, classes, iou_threshold=0.5, max_output=4)
        >>> kept.tolist()
        [1, 2, -1, -1]
        >>> boxes[kept[kept >= 0]].shape  # as an index, -1 would take the last box
        torch.Size([2, 4])
    """
    if not torch.jit.is_scripting() and is_symbolic((boxes, scores, idxs)):
        return record(padded_nms, boxes, scores, idxs, iou_threshold, max_output)
    inputs = as_candidates(boxes, scores, idxs, "PaddedNMS")
    kept: Tensor = OPS.PaddedNMS(*inputs, max_output, round_down(iou_threshold))
    return kept[0] if boxes.ndim == 2 else kept


def _padded_nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    max_output: int,
    clockwise: bool = True,
) -> Tensor:
    inputs = as_candidates(boxes, scores, idxs, "PaddedNMSRotated")
    attributes = (max_output, round_down(iou_threshold), int(clockwise))
    kept: Tensor = OPS.PaddedNMSRotated(*inputs, *attributes)
    return kept[0] if boxes.ndim == 2 else kept


@scripted_as(_padded_nms_rotated)
def padded_nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    max_output: int,
    *,
    clockwise: bool = True,
) -> Tensor:
    """Runs `padded_nms` on rotated boxes.

    A box with a side of 0 or less overlaps nothing.

    Args:
        boxes: Rows of cx, cy, w, h in any one unit and an angle in radians, `[N,5]` for N boxes or
            `[B,N,5]` for a batch of B images. They are used as float32.
        scores: Each box's score, `[N]` or `[B,N]`. They are used as float32.
        idxs: Each box's group, such as its class, `[N]` or `[B,N]`. Groups are whole numbers below
            `2**31`, of any type. A box whose group is negative is left out.
        iou_threshold: The intersection over union, from 0 to 1, above which a box is dropped.
        max_output: The length of the result, from 1 to `2**24`.
        clockwise: Whether a positive angle turns a box clockwise in the image, as in mmcv. For
            detectron2's boxes, give False and turn their degrees into radians.

    Returns:
        The kept boxes' indices, best first and then -1, as int32 `[max_output]` or
        `[B,max_output]`.

    Raises:
        ValueError: A shape or an option is wrong, or a box has a coordinate that is not finite, a
            NaN score or a bad group. Only a CPU reports a bad box: CUDA leaves it out instead.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> cross = torch.tensor([[0, 0, 10, 2, 0], [0, 0, 10, 2, torch.pi / 2]])
        >>> scores, classes = torch.tensor([0.8, 0.9]), torch.tensor([0, 0])
        >>> ops.padded_nms_rotated(cross, scores, classes, 0.5, 3).tolist()
        [1, 0, -1]
    """
    arguments = (boxes, scores, idxs, iou_threshold, max_output)
    if is_symbolic((boxes, scores, idxs)):
        return record(padded_nms_rotated, *arguments, clockwise=clockwise)
    return _padded_nms_rotated(*arguments, clockwise)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    max_output: int,
    method: str = "linear",
    sigma: float = 0.5,
    min_score: float = 1e-3,
    split_threshold: int = 10000,
) -> Tensor:
    """Runs soft non-maximum suppression within groups, and gives each box's new score.

    It keeps the best box, lowers the scores of those that it overlaps, and repeats that. The scores
    are those of `mmcv.ops.batched_nms` with the type "soft_nms".

    Args:
        boxes: Rows of x1, y1, x2, y2 in any one unit, `[N,4]` for N boxes or `[B,N,4]` for a batch
            of B images. They are used as float32.
        scores: Each box's score, `[N]` or `[B,N]`. They are used as float32.
        idxs: Each box's group, such as its class, `[N]` or `[B,N]`. Groups are whole numbers below
            `2**31`, of any type. A box whose group is negative is left out.
        iou_threshold: The intersection over union from which a score is lowered. The Gaussian
            method ignores it.
        max_output: The most boxes that are kept in an image, from 1 to `2**24`.
        method: "linear" multiplies a score by 1 - IoU, "gaussian" by exp(-IoU² / sigma), and
            "naive" by 0.
        sigma: The width of the Gaussian.
        min_score: A box whose score falls below it is dropped. An image's best box never is.
        split_threshold: In an image with this many boxes or more, the best of each group is never
            dropped either, as with mmcv's `split_thr`.

    Returns:
        The new scores, as float32 `[N]` or `[B,N]`. That of a box that is not kept is `-inf`.

    Raises:
        ValueError: A shape or an option is wrong, or a box has a coordinate that is not finite, a
            NaN score or a bad group. Only a CPU reports a bad box: CUDA leaves it out instead.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5], [0, 0, 10, 10]])
        >>> scores, classes = torch.tensor([0.9, 0.8, 0.7]), torch.tensor([0, 0, 0])
        >>> ops.soft_nms(boxes, scores, classes, iou_threshold=0.3, max_output=3)
        tensor([0.9000, 0.4000,   -inf])
    """
    decay = (method, sigma, min_score, split_threshold)
    if not torch.jit.is_scripting() and is_symbolic((boxes, scores, idxs)):
        return record(soft_nms, boxes, scores, idxs, iou_threshold, max_output, *decay)
    inputs = as_candidates(boxes, scores, idxs, "SoftNMS")
    lowered: Tensor = OPS.SoftNMS(*inputs, max_output, iou_threshold, *decay)
    return lowered[0] if boxes.ndim == 2 else lowered

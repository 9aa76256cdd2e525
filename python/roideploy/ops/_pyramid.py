"""Pooling boxes from a feature pyramid, and the rules that give each box its level.

TorchScript compiles these bodies, but for the branches that ask `is_scripting`.
"""

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from roideploy._torch.arguments import Boxes, Floats, Size, Tensors, as_rois, like, pair
from roideploy._torch.levels import find_level_areas, scripted_level_areas
from roideploy._torch.library import OPS
from roideploy._torch.tracing import is_symbolic, record, scripted_as


@scripted_as(scripted_level_areas)
def level_areas(
    spatial_scales: Floats,
    framework: str = "torchvision",
    *,
    canonical_scale: float = 224,
    canonical_level: int = 4,
    finest_scale: float = 56,
) -> tuple[float, ...]:
    """Finds the box areas at which a framework moves to each coarser level of a pyramid.

    The areas are exact in float32, so every box gets the level that the framework's own formula
    gives it. They lie slightly below the round numbers, because each formula adds an epsilon.

    Args:
        spatial_scales (Sequence[float]): Each level's cells for each image pixel, finest first.
        framework: Whose rule to follow: `"torchvision"`, `"detectron2"` or `"mmdetection"`.
        canonical_scale: For torchvision and detectron2, the side in image pixels of the smallest
            square box that goes to `canonical_level`.
        canonical_level: For those two, a level's number. Level 4 has a stride of `2**4`.
        finest_scale: For mmdetection, a side in image pixels. Square boxes of less than twice that
            go to the finest level.

    Returns:
        An area in square image pixels for each level after the first, to pass as `level_areas`.

    Raises:
        ValueError: The framework is unknown, or a scale is not finite and positive.

    Examples:
        >>> from roideploy import ops
        >>> areas = ops.level_areas([1 / 4, 1 / 8, 1 / 16, 1 / 32], "detectron2")
        >>> [round(area**0.5) for area in areas]
        [112, 224, 448]
    """
    rules = (canonical_scale, canonical_level, finest_scale)
    if torch.compiler.is_dynamo_compiling():  # which may hold a number as a symbol
        spatial_scales = [guard_scalar(scale) for scale in spatial_scales]
        rules = tuple(guard_scalar(rule) for rule in rules)  # type: ignore[assignment]
    return tuple(find_level_areas(spatial_scales, framework, *rules))


_default_areas = level_areas


def _pyramid(
    features: Tensors, spatial_scales: Floats, level_areas: Floats | None
) -> tuple[list[Tensor], list[float], list[float]]:
    if len(features) == 0:
        raise ValueError("features is empty, but must hold at least one level")
    levels = [like(level, features[0]) for level in features]
    scales = list(spatial_scales)
    areas = list(_default_areas(scales)) if level_areas is None else list(level_areas)
    return levels, scales, areas


def _multi_scale_roi_align(
    features: Tensors,
    boxes: Boxes,
    output_size: Size,
    spatial_scales: Floats,
    sampling_ratio: int = -1,
    aligned: bool = False,
    level_areas: Floats | None = None,
) -> Tensor:
    levels, scales, areas = _pyramid(features, spatial_scales, level_areas)
    attributes = (scales, areas, max(sampling_ratio, 0), int(aligned))
    rois = as_rois(boxes, levels[0])
    output: Tensor = OPS.MultiScaleRoIAlign(rois, levels, *pair(output_size), *attributes)
    return output


@scripted_as(_multi_scale_roi_align)
def multi_scale_roi_align(
    features: Tensors,
    boxes: Boxes,
    output_size: Size,
    spatial_scales: Floats,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    level_areas: Floats | None = None,
) -> Tensor:
    """Pools each box from the level of a feature pyramid that suits its area, in one call.

    Counting from 0, a box's level is the number of `level_areas` at or below its area. Its result
    is what `roi_align` gives on that level.

    Args:
        features (Sequence[Tensor]): From 1 to 8 levels, finest first. Each is `[N,C,H,W]` with its
            own H and W, and all have one float type.
        boxes (Tensor | Sequence[Tensor]): Rows `[K,5]` of image index, x1, y1, x2, y2, in image
            pixels. A list with an `[L,4]` tensor of corners for each image also works.
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scales (Sequence[float]): Each level's cells for each image pixel, such as
            `[1/4, 1/8, 1/16, 1/32]`.
        sampling_ratio: The number of samples along each side of a bin, at most 256. With 0 or less,
            it is the bin's side in cells, rounded up.
        aligned: Whether to shift the boxes by -0.5 cells, so that a cell's value lies at its
            centre. Without it, a box is also widened to at least one cell. detectron2 and
            mmdetection align, and torchvision does not.
        level_areas (Sequence[float] | None): The box areas, in square image pixels, from which each
            level after the first is used. The default is torchvision's rule. The function
            `level_areas` gives the other frameworks'.

    Returns:
        The pooled features `[K,C,Ph,Pw]`, in the order of the boxes and the type of `features`.

    Raises:
        ValueError: A shape, a type or an option is wrong, or a box is not finite or names a missing
            image. Only a CPU reports a bad box: CUDA gives NaN for it instead.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> levels = [torch.zeros(1, 1, 64, 64), torch.ones(1, 1, 32, 32)]
        >>> small_and_large = torch.tensor([[0.0, 0, 0, 50, 50], [0, 0, 0, 200, 200]])
        >>> ops.multi_scale_roi_align(levels, small_and_large, 1, [1 / 4, 1 / 8], 2).flatten()
        tensor([0., 1.])
    """
    arguments = (features, boxes, output_size, spatial_scales, sampling_ratio, aligned)
    if is_symbolic((features, boxes)):
        return record(multi_scale_roi_align, *arguments, level_areas=level_areas)
    return _multi_scale_roi_align(*arguments, level_areas)


def _multi_scale_roi_align_rotated(
    features: Tensors,
    rois: Boxes,
    output_size: Size,
    spatial_scales: Floats,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
    level_areas: Floats | None = None,
) -> Tensor:
    levels, scales, areas = _pyramid(features, spatial_scales, level_areas)
    attributes = (scales, areas, max(sampling_ratio, 0), int(aligned), int(clockwise))
    rows = as_rois(rois, levels[0], columns=5)
    output: Tensor = OPS.MultiScaleRoIAlignRotated(rows, levels, *pair(output_size), *attributes)
    return output


@scripted_as(_multi_scale_roi_align_rotated)
def multi_scale_roi_align_rotated(
    features: Tensors,
    rois: Boxes,
    output_size: Size,
    spatial_scales: Floats,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
    *,
    level_areas: Floats | None = None,
) -> Tensor:
    """Pools each rotated box from the level of a feature pyramid that suits its area.

    Counting from 0, a box's level is the number of `level_areas` at or below `w*h`. Its result is
    what `roi_align_rotated` gives on that level.

    Args:
        features (Sequence[Tensor]): From 1 to 8 levels, finest first. Each is `[N,C,H,W]` with its
            own H and W, and all have one float type.
        rois (Tensor | Sequence[Tensor]): Rows `[K,6]` of image index, cx, cy, w, h in image pixels,
            and an angle in radians. A list with an `[L,5]` tensor for each image also works.
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        spatial_scales (Sequence[float]): Each level's cells for each image pixel, such as
            `[1/4, 1/8, 1/16, 1/32]`.
        sampling_ratio: The number of samples along each side of a bin, at most 256. With 0 or less,
            it is the bin's side in cells, rounded up.
        aligned: Whether to shift the boxes by -0.5 cells, so that a cell's value lies at its
            centre. Without it, a box is also widened to at least one cell.
        clockwise: Whether a positive angle turns a box clockwise in the image, as in mmrotate.
            detectron2's angles turn it the other way.
        level_areas (Sequence[float] | None): The box areas, in square image pixels, from which each
            level after the first is used. The default is torchvision's rule. The function
            `level_areas` gives the other frameworks'.

    Returns:
        The pooled features `[K,C,Ph,Pw]`, in the order of the boxes and the type of `features`.

    Raises:
        ValueError: A shape, a type or an option is wrong, or a box is not finite or names a missing
            image. Only a CPU reports a bad box: CUDA gives NaN for it instead.
    """
    arguments = (features, rois, output_size, spatial_scales, sampling_ratio, aligned, clockwise)
    if is_symbolic((features, rois)):
        return record(multi_scale_roi_align_rotated, *arguments, level_areas=level_areas)
    return _multi_scale_roi_align_rotated(*arguments, level_areas)

"""torchvision's MultiScaleRoIAlign, as one operator."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from roideploy import ops
from roideploy._torch.arguments import Boxes, Floats, Size, Tensors, as_rois, pair, plain
from roideploy._torch.tracing import is_symbolic
from roideploy.nn import _torchvision
from roideploy.nn._pooling import Printed

if TYPE_CHECKING:
    Maps = Mapping[str, Tensor]
    Names = Sequence[str]
    Shapes = Sequence[Sequence[int]]
else:  # the nearest types that TorchScript has
    Maps = dict[str, Tensor]
    Names = list[str]
    Shapes = list[tuple[int, int]]


@torch.jit.unused
def _example(length: Any) -> int:
    """A length as the example input has it, without tying an exported graph to that."""
    if torch.compiler.is_exporting() and isinstance(length, torch.SymInt):
        length = length.node.hint
    if torch.jit.is_tracing():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)
            return int(length)
    return int(length)


def _length(length: int) -> int:
    return length if torch.jit.is_scripting() else _example(length)


def _nearest_exponent(ratio: float) -> int:
    """Of the power of two nearest to it. TorchScript has no `math.log2`."""
    if torch.jit.is_scripting():
        return math.floor(math.log(ratio, 2) + 0.5)
    return round(math.log2(ratio))


@torch.fx.wrap
def _select_levels(x: Maps, names: Names) -> list[Tensor]:
    levels: list[Tensor] = []
    for name, level in x.items():
        if name in names:
            levels.append(level)
    if len(levels) == 0:
        raise ValueError(f"featmap_names is {names}, but the maps are {list(x.keys())}")
    return levels


@torch.fx.wrap
def _infer_scales(levels: Tensors, image_shapes: Shapes) -> list[float]:
    """The powers of two nearest to the heights' ratios."""
    if len(image_shapes) == 0:
        raise ValueError("image_shapes is empty, but must hold each image's height and width")
    height = max([_length(shape[0]) for shape in image_shapes])
    return [2.0 ** _nearest_exponent(_length(level.shape[-2]) / height) for level in levels]


def _level_areas(
    scales: Floats, canonical_scale: float, canonical_level: int
) -> tuple[list[float], float | None]:
    """The box areas at which each coarser map takes over, and that from which a box gets zeros.

    torchvision gives each halving of the scale the next map, whatever that map's own scale is. So
    a pyramid that skips a level runs out of maps for its largest boxes.
    """
    halvings = _nearest_exponent(scales[0] / scales[-1])
    if halvings < 0:
        raise ValueError(f"the maps have the scales {scales}, but must come finest first")
    every_scale = [scales[0] / 2**step for step in range(halvings + 1)]
    areas = list(
        ops.level_areas(
            every_scale, canonical_scale=canonical_scale, canonical_level=canonical_level
        )
    )
    count = len(scales) - 1
    if count < halvings:
        return areas[:count], areas[count]
    greatest_float32 = 3.4028234663852886e38
    return areas + [greatest_float32] * (count - halvings), None


def scales_of(module: Any, levels: Sequence[Tensor], image_shapes: Sequence[Any]) -> list[float]:
    """Those of the module's first call, or else those of this one."""
    return _infer_scales(levels, image_shapes) if module.scales is None else list(module.scales)


def level_areas_of(module: Any, scales: Sequence[float]) -> tuple[tuple[float, ...], float | None]:
    areas, max_area = _level_areas(scales, module.canonical_scale, module.canonical_level)
    return tuple(areas), max_area


def pad_large(rois: Tensor, max_area: float | None) -> Tensor:
    """Makes padding of the rows whose boxes reach that area."""
    if max_area is None:
        return rois
    area = (rois[:, 3:4] - rois[:, 1:2]) * (rois[:, 4:5] - rois[:, 2:3])
    return torch.where(area >= max_area, -1.0, rois)


@torch.fx.wrap
def _pool_levels(
    levels: Tensors,
    boxes: Boxes,
    scales: Floats,
    output_size: Size,
    sampling_ratio: int,
    canonical_scale: float,
    canonical_level: int,
) -> Tensor:
    areas, max_area = _level_areas(scales, canonical_scale, canonical_level)
    rois = pad_large(as_rois(boxes, levels[0]), max_area)
    grid = (output_size, scales, sampling_ratio)
    return ops.multi_scale_roi_align(levels, rois, *grid, level_areas=areas)


def pool_pyramid(module: Any, x: Maps, boxes: Boxes, image_shapes: Shapes) -> Tensor:
    """The forward pass of torchvision's module while it is exported."""
    levels = _select_levels(x, module.featmap_names)
    scales = scales_of(module, levels, image_shapes)
    rules = (module.sampling_ratio, module.canonical_scale, module.canonical_level)
    return _pool_levels(levels, boxes, scales, module.output_size, *rules)


@torch.jit.unused
def _is_traced(scales: Any) -> bool:
    return torch.compiler.is_exporting() or torch.jit.is_tracing() or is_symbolic((scales,))


class MultiScaleRoIAlign(Printed, _torchvision.MultiScaleRoIAlign):
    """Pools each box from the level of a feature pyramid that suits its area, in one call.

    It takes the place of `torchvision.ops.MultiScaleRoIAlign`, also as a detector's `box_roi_pool`.
    As that does, it works out the levels' scales in its first call and keeps them, and it does not
    align. For the rules of detectron2 or mmdetection, use `roideploy.ops.multi_scale_roi_align`.

    Args:
        featmap_names (Sequence[str]): The keys of the maps to pool from, at most 8.
        output_size (int | tuple[int, int]): The result's height and width `(Ph, Pw)` in bins, or
            one number for both. Each is at most 4096.
        sampling_ratio: The number of samples along each side of a bin, at most 256. With 0 or less,
            it is the bin's side in cells, rounded up.
        canonical_scale: The side in image pixels of the smallest square box that goes to
            `canonical_level`.
        canonical_level: A level's number. Level 4 has a stride of `2**4`.

    Attributes:
        scales (list[float] | None): Each level's cells for each image pixel, or None before the
            first call.

    Examples:
        >>> import torch
        >>> from roideploy import nn
        >>> pool = nn.MultiScaleRoIAlign(["p2", "p3"], output_size=7, sampling_ratio=2)
        >>> maps = {"p2": torch.rand(1, 8, 64, 64), "p3": torch.rand(1, 8, 32, 32)}
        >>> pool(maps, [torch.tensor([[10.0, 20, 150, 120]])], [(256, 256)]).shape
        torch.Size([1, 8, 7, 7])
        >>> pool.scales
        [0.25, 0.125]
    """

    __jit_unused_properties__ = ("map_levels",)
    scales: list[float] | None

    def __init__(
        self,
        featmap_names: Names,
        output_size: Size,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        self.featmap_names = featmap_names
        self.output_size = pair(plain(output_size))
        self.sampling_ratio = plain(sampling_ratio)
        self.canonical_scale = plain(canonical_scale)
        self.canonical_level = plain(canonical_level)
        self.scales = None

    @property
    def map_levels(self) -> Any:
        """torchvision's `LevelMapper`, from the first call on. Setting None forgets the scales."""
        if self.scales is None or _torchvision.OPERATORS is None:
            return None
        finest, coarsest = (-_nearest_exponent(self.scales[end]) for end in (0, -1))
        rules = (finest, coarsest, self.canonical_scale, self.canonical_level)
        return _torchvision.OPERATORS.poolers.LevelMapper(*rules)

    @map_levels.setter
    def map_levels(self, mapper: None) -> None:
        if mapper is not None:
            raise ValueError(
                "map_levels can only be set to None, since the levels follow from scales, "
                "canonical_scale and canonical_level: set those instead"
            )
        self.scales = None

    def forward(self, x: Maps, boxes: Boxes, image_shapes: Shapes) -> Tensor:
        """Pools each box, as `roideploy.ops.multi_scale_roi_align` does.

        Args:
            x (Mapping[str, Tensor]): The feature maps by name, finest first. Each is `[N,C,H,W]`
                with its own H and W. Those that are not in `featmap_names` are ignored.
            boxes (Tensor | Sequence[Tensor]): A list with an `[L,4]` tensor of x1, y1, x2, y2 for
                each image, in image pixels. Rows `[K,5]` that start with the image index also work.
            image_shapes (Sequence[tuple[int, int]]): Each image's height and width in pixels, as
                the backbone got it but before any padding.

        Returns:
            The pooled features `[K,C,Ph,Pw]`, in the order of the boxes and the type of the maps.

        Raises:
            ValueError: No map has one of the names, or the maps do not come finest first.
        """
        levels = _select_levels(x, self.featmap_names)
        scales = self.scales
        if scales is None:
            scales = _infer_scales(levels, image_shapes)
            if torch.jit.is_scripting() or not _is_traced(scales):
                self.scales = scales
        rules = (self.sampling_ratio, float(self.canonical_scale), self.canonical_level)
        return _pool_levels(levels, boxes, scales, self.output_size, *rules)

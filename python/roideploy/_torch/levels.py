"""The areas at which a pyramid's levels change, for eager, compiled and scripted code."""

import math

import torch

from roideploy._core.levels import level_threshold
from roideploy._core.native import DOMAIN
from roideploy._torch.arguments import Floats


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def find_level_areas(
    spatial_scales: Floats,
    framework: str,
    canonical_scale: float,
    canonical_level: int,
    finest_scale: float,
) -> list[float]:
    if framework not in ("torchvision", "detectron2", "mmdetection"):
        raise ValueError(
            f"framework is {framework!r}, but must be 'torchvision', 'detectron2' or 'mmdetection'"
        )
    if not all(0 < value < math.inf for value in (*spatial_scales, canonical_scale, finest_scale)):
        raise ValueError(
            "spatial_scales, canonical_scale and finest_scale must be finite and positive"
        )
    if framework == "mmdetection":
        return [
            level_threshold(framework, n, finest_scale, 0, torch)
            for n in range(1, len(spatial_scales))
        ]
    levels = (round(-math.log2(scale)) for scale in spatial_scales[1:])
    return [level_threshold(framework, n, canonical_scale, canonical_level, torch) for n in levels]


# A scripted pyramid learns its scales as it runs, and saved ones call this operator by name.
torch.library.define(
    f"{DOMAIN}::level_areas",
    "(float[] spatial_scales, str framework, float canonical_scale, int canonical_level, "
    "float finest_scale) -> float[]",
)
torch.library.impl(f"{DOMAIN}::level_areas", "default", find_level_areas)


def _as_float(number: int | float) -> float:
    return float(number) if isinstance(number, int) else number


def scripted_level_areas(
    spatial_scales: Floats,
    framework: str = "torchvision",
    canonical_scale: int | float = 224,
    canonical_level: int = 4,
    finest_scale: int | float = 56,
) -> list[float]:
    rules = (_as_float(canonical_scale), canonical_level, _as_float(finest_scale))
    areas: list[float] = torch.ops.roideploy.level_areas(spatial_scales, framework, *rules)
    return areas

"""The other ways in which the originals let their arguments be written."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from roideploy._torch.arguments import Size, pair

_Method = TypeVar("_Method", bound=Callable[..., Any])

_OLDER_MMCV_NAMES = {"out_size": "output_size", "sample_num": "sampling_ratio"}
_ONLY_IN_MMCV = {"pool_mode", "use_torchvision", *_OLDER_MMCV_NAMES}


def renamed(keywords: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    for other, ours in names.items():
        if other in keywords and ours in keywords:
            raise TypeError(f"{other} is another name for {ours}, so give only one of them")
    return {names.get(name, name): value for name, value in keywords.items()}


def takes_older_mmcv_names(constructor: _Method) -> _Method:
    @functools.wraps(constructor)
    def construct(self: Any, *arguments: Any, **keywords: Any) -> None:
        constructor(self, *arguments, **renamed(keywords, _OLDER_MMCV_NAMES))

    return cast(_Method, construct)


def _is_only_mmcv(arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> bool:
    """Whether torchvision's RoIAlign could not be made so. A call that fits both is its own."""
    if "mode" in keywords:
        return False
    required = ("output_size", "spatial_scale", "sampling_ratio")[len(arguments) :]
    return (
        any(name not in keywords for name in required)
        or not _ONLY_IN_MMCV.isdisjoint(keywords)
        or (len(arguments) > 3 and isinstance(arguments[3], str))
    )


def takes_mmcv_roi_align(constructor: _Method) -> _Method:
    """mmcv's RoIAlign has other defaults than torchvision's, and another order."""

    def as_in_mmcv(
        self: Any,
        output_size: Size,
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        pool_mode: str = "avg",
        aligned: bool = True,
        use_torchvision: bool = False,
    ) -> None:
        grid = (pair(output_size), float(spatial_scale), int(sampling_ratio), aligned)
        constructor(self, *grid, mode="avg" if use_torchvision else pool_mode)
        self.use_torchvision = use_torchvision

    as_in_mmcv.__qualname__ = constructor.__qualname__  # which a TypeError names

    @functools.wraps(constructor)
    def construct(self: Any, *arguments: Any, **keywords: Any) -> None:
        chosen = as_in_mmcv if _is_only_mmcv(arguments, keywords) else constructor
        chosen(self, *arguments, **renamed(keywords, _OLDER_MMCV_NAMES))

    return cast(_Method, construct)

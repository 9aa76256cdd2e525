"""The kind of box that each of the framework's coders stands for."""

import math
from collections.abc import Callable
from typing import Any

from mmdet.models.task_modules import DeltaXYWHBBoxCoder

from roideploy_export._detectors.boxes import Coding, UprightBoxes
from roideploy_export._detectors.description import BoxKind

_MAX_LOG_SCALE = math.log(1000 / 16)  # a default of every coder's `decode`


def coding_of(coder: Any) -> Coding:
    limits_shift = getattr(coder, "add_ctr_clamp", False)
    return Coding(
        weights=[1 / float(std) if std else math.inf for std in coder.stds],
        max_log_scale=_MAX_LOG_SCALE,
        min_log_scale=None if limits_shift else -_MAX_LOG_SCALE,
        means=[float(mean) for mean in coder.means],
        max_shift=float(coder.ctr_clamp) if limits_shift else None,
    )


def box_kinds() -> dict[type, Callable[[Any], BoxKind]]:
    return {DeltaXYWHBBoxCoder: lambda coder: UprightBoxes(coding_of(coder), coder.clip_border)}


def kind_of(coder: Any) -> BoxKind:
    return next(read(coder) for kind, read in box_kinds().items() if isinstance(coder, kind))

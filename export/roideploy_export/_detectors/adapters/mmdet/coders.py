"""The kind of box that each of the framework's coders stands for."""

import math
import sys
from collections.abc import Callable
from typing import Any

from mmdet.models.task_modules import DeltaXYWHBBoxCoder, LegacyDeltaXYWHBBoxCoder

from roideploy_export._detectors.boxes import Coding, UprightBoxes
from roideploy_export._detectors.description import BoxKind
from roideploy_export._detectors.gliding_boxes import GlidingBoxes
from roideploy_export._detectors.rotated_boxes import (
    WHOLE_TURN,
    AngleRange,
    MidpointBoxes,
    RotatedBoxes,
    clip_centres,
    unclipped,
)

_MAX_LOG_SCALE = math.log(1000 / 16)  # a default of every coder's `decode`
_ANGLES = {
    "le90": AngleRange(-math.pi / 2, math.pi),
    "le135": AngleRange(-math.pi / 4, math.pi),
    "oc": AngleRange(-math.pi / 2, math.pi / 2),
}


def coding_of(coder: Any) -> Coding:
    limits_shift = getattr(coder, "add_ctr_clamp", False)
    return Coding(
        weights=[1 / float(std) if std else math.inf for std in coder.stds],
        max_log_scale=_MAX_LOG_SCALE,
        min_log_scale=None if limits_shift else -_MAX_LOG_SCALE,
        means=[float(mean) for mean in coder.means],
        max_shift=float(coder.ctr_clamp) if limits_shift else None,
    )


def mmrotate_classes(*names: str, within: str = "") -> list[type]:
    """No model can hold one unless mmrotate was imported."""
    models = sys.modules.get(f"mmrotate.models{within}")
    return [getattr(models, name) for name in names] if models else []


def _upright(coder: Any, _is_last: bool) -> BoxKind:
    return UprightBoxes(coding_of(coder), coder.clip_border)


def _legacy(coder: Any, _is_last: bool) -> BoxKind:
    return UprightBoxes(coding_of(coder), is_inclusive=True)


def _midpoints(coder: Any, _is_last: bool) -> BoxKind:
    return MidpointBoxes(coding_of(coder), _ANGLES[coder.angle_version])


def _rotated(coder: Any, is_last: bool) -> BoxKind:
    """These coders leave the angles of "oc" as they come, until the return to the photo."""
    from_rotated = hasattr(coder, "proj_xy")
    unwrapped = WHOLE_TURN if is_last else None
    return RotatedBoxes(
        coding_of(coder),
        angle_unit=coder.norm_factor * math.pi if coder.norm_factor else 1.0,
        angles=unwrapped if coder.angle_version == "oc" else _ANGLES[coder.angle_version],
        clip=clip_centres if from_rotated else unclipped,
        shifts_along_box=from_rotated and coder.proj_xy,
        widest_first=coder.edge_swap,
    )


def box_kinds() -> dict[type, Callable[[Any, bool], BoxKind]]:
    names = ("MidpointOffsetCoder", "DeltaXYWHTHBBoxCoder", "DeltaXYWHTRBBoxCoder")
    rotated = zip(mmrotate_classes(*names), (_midpoints, _rotated, _rotated), strict=False)
    return {DeltaXYWHBBoxCoder: _upright, LegacyDeltaXYWHBBoxCoder: _legacy, **dict(rotated)}


def kind_of(coder: Any, is_last: bool = False) -> BoxKind:
    read = next(read for kind, read in box_kinds().items() if isinstance(coder, kind))
    return read(coder, is_last)


def gliding_heads() -> list[type]:
    return mmrotate_classes("GVBBoxHead", within=".roi_heads.bbox_heads")


def glides(head: Any) -> bool:
    return isinstance(head, tuple(gliding_heads()))


def kind_of_head(head: Any, is_last: bool) -> BoxKind:
    if glides(head):
        coder = head.bbox_coder
        return GlidingBoxes(UprightBoxes(coding_of(coder), coder.clip_border), head.ratio_thr)
    return kind_of(head.bbox_coder, is_last)


def convention_of(head: Any) -> str:
    return "oc" if glides(head) else str(getattr(head.bbox_coder, "angle_version", "xyxy"))

"""From a plain graph's outputs to results in the photo's pixels."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from roideploy._detector.rows import PER_IMAGE
from roideploy._detector.settings import HEAD_OUTPUTS, SEMANTIC, Settings
from roideploy_export._graph.tensor import FLOAT, INT, Tensor, arange, join, where
from roideploy_export._passes.end_to_end import boxes, masks
from roideploy_export._passes.end_to_end.prologue import Prepared

# An output, and the lengths of its axes after [B,D].
Rows = dict[str, tuple[Tensor, list[int]]]

_INT32 = ir.DataType.INT32


def _kept_first(kept: Tensor, length: int) -> Tensor:
    """For `kept` [B,D], indices into all B * D rows that keep each image's in their order."""
    _, order = (kept.cast(FLOAT) * length - np.arange(length)).top_k(length)
    firsts = (order.gather([0], 1) * 0 + length).cumsum(exclusive=1)
    return order + firsts


def _keypoints(settings: Settings, plain: Rows, live: Tensor, ratio: Tensor) -> Rows:
    maps, (count, height, width) = plain["keypoint_heatmaps"]
    rois = join(live.cast(FLOAT).unsqueeze(2) - 1, plain["boxes"][0]).reshape(-1, 5)
    inputs = [maps.reshape(-1, count, height, width), rois]
    found = live.builder.add_ours("FindKeypoints", inputs, FLOAT).reshape(live.shape(), count, 4)
    points, peaks = found.columns(0, 2) * ratio, found.columns(2, 3)
    if not settings.rules.gives_keypoint_peaks:
        return {"keypoints": (join(points, found.columns(3, 4)), [count, 3])}
    visible = found.columns(0, 1) * 0 + 1
    return {
        "keypoints": (join(points, visible), [count, 3]),
        "keypoints_scores": (peaks.gather(0, 3), [count]),
    }


def _masks(settings: Settings, plain: Rows, found: Tensor) -> Rows:
    small, (height, width) = plain["masks"]
    pasted, pixels, cells = masks.to_paste(settings, small, found, (height, width))
    return {"masks": (pasted, cells), "mask_boxes": (pixels.cast(_INT32), [4])}


def _without_empty(
    settings: Settings, plain: Rows, found: Tensor, live: Tensor, length: int
) -> tuple[Rows, Tensor, Tensor]:
    """Both again, and the new count."""
    kept = live & boxes.has_area(settings, found)
    order = _kept_first(kept, length)
    rows = {
        name: (values.reshape(-1, *lengths).gather(order), lengths)
        for name, (values, lengths) in plain.items()
    }
    return rows, found.reshape(-1, settings.box_columns).gather(order), kept.cast(INT).sum(1)


def finish(
    settings: Settings, outputs: Mapping[str, ir.Value], prepared: Prepared, given: Tensor | None
) -> list[ir.Value]:
    """`given` are the caller's boxes, if the graph takes those."""
    builder = prepared.ratio.builder
    plain: Rows = {}
    for name, value in outputs.items():
        lengths = [length for length in list(value.shape or ())[2:] if isinstance(length, int)]
        if name not in PER_IMAGE:
            plain[name] = builder.read(value, _INT32 if name == "labels" else FLOAT), lengths
    count, length = builder.read(outputs["count"], INT), list(outputs["boxes"].shape or ())[1]
    if given is None:
        assert isinstance(length, int)
        counting = builder.constant(np.arange(length), INT)
        found = boxes.in_photo(settings, plain["boxes"][0], prepared.ratio, prepared.limits)
        if settings.clips_in_photo:
            live = counting < count.unsqueeze(1)
            plain, found, count = _without_empty(settings, plain, found, live, length)
        given = boxes.in_degrees(found) if settings.box_convention == "degrees" else found
    else:
        counting = arange(given.lengths(2)[1])
        # The plain graph's boxes fill the padding, so that no pass takes that output for unused.
        given = where((counting < count.unsqueeze(1)).unsqueeze(2), given, plain["boxes"][0])
        found = boxes.in_radians(settings, given)
    rows = {"boxes": (given, plain["boxes"][1])} | {n: plain[n] for n in ("scores", "labels")}
    live = counting < count.unsqueeze(1)
    if settings.is_rotated:
        rows["corners"] = boxes.corners(found), [4, 2]
    if "masks" in plain:
        rows |= _masks(settings, plain, found)
    if "keypoint_heatmaps" in plain:
        rows |= _keypoints(settings, plain, live, prepared.ratio)
    rows |= {name: plain[name] for name in HEAD_OUTPUTS if name in plain}

    results = [
        where(live.reshape(0, 0, *[1] * len(lengths)), values, 0).named(
            name, ["batch", length if isinstance(length, int) else str(length), *lengths]
        )
        for name, (values, lengths) in rows.items()
    ]
    results.insert(3, count.cast(_INT32).named("count", ["batch"]))
    if settings.panoptic:
        shape: list[int | str] = ["batch", settings.panoptic.stuff + 1, "rows", "columns"]
        results.append(builder.read(outputs[SEMANTIC], FLOAT).named(SEMANTIC, shape))
    return [result.value for result in results]

"""From a plain graph's outputs to results in the photo's pixels."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from roideploy._detector.settings import Settings
from roideploy_export._passes.end_to_end import boxes, keypoints, masks
from roideploy_export._passes.end_to_end.prologue import Prepared
from roideploy_export._passes.end_to_end.tensors import FLOAT, INT, Tensor, join, where

# An output, and the lengths of its axes after [B,D].
Rows = dict[str, tuple[Tensor, list[int]]]

_INT32 = ir.DataType.INT32


def _kept_first(kept: Tensor, length: int) -> Tensor:
    """For `kept` [B,D], indices into all B * D rows that keep each image's in their order."""
    _, order = (kept.cast(FLOAT) * length - np.arange(length)).top(length)
    firsts = (order.take([0], 1) * 0 + length).apply("CumSum", 0, exclusive=1)
    return order + firsts


def _further(settings: Settings, plain: Rows, found: Tensor, prepared: Prepared) -> Rows:
    """What follows from the boxes, which `found` has in the photo's pixels."""
    rows: Rows = {}
    if settings.is_rotated:
        rows["corners"] = boxes.corners(found), [4, 2]
    if "masks" in plain:
        small, (height, width) = plain["masks"]
        pasted, pixels, cells = masks.to_paste(settings, small, found, (height, width))
        rows |= {"masks": (pasted, cells), "mask_boxes": (pixels.cast(_INT32), [4])}
    if "keypoint_heatmaps" in plain:
        maps, (count, height, width) = plain["keypoint_heatmaps"]
        maps, resized = maps.reshape(-1, count, height, width), plain["boxes"][0].reshape(-1, 4)
        points = keypoints.find(settings, maps, resized, prepared.ratio, (height, width))
        for name, values in points.items():
            lengths = [count, 3] if name == "keypoints" else [count]
            rows[name] = values.apply("Reshape", join(found.shape().part(0, 2), lengths)), lengths
    return rows


def finish(
    settings: Settings, outputs: Mapping[str, ir.Value], prepared: Prepared
) -> list[ir.Value]:
    writer = prepared.ratio.writer
    plain: Rows = {}
    for name, value in outputs.items():
        lengths = [length for length in list(value.shape or ())[1:] if isinstance(length, int)]
        if name != "count":
            length = lengths[0]
            plain[name] = writer.read(value, _INT32 if name == "labels" else FLOAT), lengths[1:]
    count, counting = writer.read(outputs["count"], INT), writer.tensor(np.arange(length))
    found = boxes.in_photo(settings, plain["boxes"][0], prepared.ratio, prepared.limits)
    if settings.framework == "detectron2":  # it drops the boxes that are empty once it clips them
        kept = (counting < count.new_axes(1)) & boxes.has_area(settings, found)
        count, order = kept.cast(INT).sum(1), _kept_first(kept, length)
        found = found.reshape(-1, *plain["boxes"][1]).take(order)
        plain = {
            name: (values.reshape(-1, *lengths).take(order), lengths)
            for name, (values, lengths) in plain.items()
        }
    given = boxes.in_degrees(found) if settings.box_convention == "degrees" else found
    rows = {"boxes": (given, plain["boxes"][1])} | {n: plain[n] for n in ("scores", "labels")}
    rows |= _further(settings, plain, found, prepared)

    live = counting < count.new_axes(1)
    results = [
        where(live.reshape(0, 0, *[1] * len(lengths)), values, 0).named(
            name, ["batch", length, *lengths]
        )
        for name, (values, lengths) in rows.items()
    ]
    results.insert(3, count.cast(_INT32).named("count", ["batch"]))
    return [result.value for result in results]

"""A graph's outputs have the same number of rows for each image, and `count` says how many live."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from roideploy._core.arrays import Array, DeviceArray
from roideploy._core.cuda import Stream
from roideploy._detector.settings import SEMANTIC

PER_IMAGE = ("count", SEMANTIC)  # the outputs that have no such rows


def live_rows(outputs: Mapping[str, Array], image: int) -> dict[str, Array]:
    count = outputs["count"][image]
    return {name: outputs[name][image, :count] for name in outputs if name not in PER_IMAGE}


def split_batch(outputs: Mapping[str, Any], counts: Array) -> list[dict[str, Any]]:
    """Views of each image's live rows, with its semantic logits if there are any."""
    return [
        {
            name: values[image] if name == SEMANTIC else values[image, :count]
            for name, values in outputs.items()
            if name != "count"
        }
        for image, count in enumerate(counts.tolist())
    ]


def download_batch(stream: Stream, outputs: Mapping[str, DeviceArray]) -> list[dict[str, Array]]:
    """The same from a device, where the padding stays."""
    (counts,) = stream.download([outputs["count"]])
    return [
        dict(zip(views, stream.download(list(views.values())), strict=True))
        for views in split_batch(outputs, counts)
    ]


def chosen_rows(rows: Mapping[str, Array], chosen: Array) -> dict[str, Array]:
    """By booleans. If all are chosen, none is copied."""
    return dict(rows) if chosen.all() else {name: values[chosen] for name, values in rows.items()}


def padded(images: Sequence[Mapping[str, Array]], length: int) -> dict[str, Array]:
    """The reverse of `live_rows`, which fills up each image's rows with zeros or empty strings."""
    outputs = {"count": np.array([len(rows["scores"]) for rows in images], np.int32)}
    for name, like in images[0].items():
        filling = b"" if like.dtype == object else 0
        outputs[name] = np.full((len(images), length, *like.shape[1:]), filling, like.dtype)
        for target, rows in zip(outputs[name], images, strict=True):
            target[: len(rows[name])] = rows[name]
    return outputs

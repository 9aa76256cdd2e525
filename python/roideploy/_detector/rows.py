"""A graph's outputs have the same number of rows for each image, and `count` says how many live."""

from collections.abc import Mapping, Sequence

import numpy as np

from roideploy._core.arrays import Array


def live_rows(outputs: Mapping[str, Array], image: int) -> dict[str, Array]:
    count = outputs["count"][image]
    return {name: values[image, :count] for name, values in outputs.items() if name != "count"}


def padded(images: Sequence[Mapping[str, Array]], length: int) -> dict[str, Array]:
    """The reverse, which fills up each image's rows with zeros or empty strings."""
    outputs = {"count": np.array([len(rows["scores"]) for rows in images], np.int32)}
    for name, like in images[0].items():
        filling = b"" if like.dtype == object else 0
        outputs[name] = np.full((len(images), length, *like.shape[1:]), filling, like.dtype)
        for target, rows in zip(outputs[name], images, strict=True):
            target[: len(rows[name])] = rows[name]
    return outputs

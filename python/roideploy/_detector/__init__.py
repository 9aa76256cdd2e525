"""Runs an exported R-CNN on photos, with no PyTorch."""

import os
from collections.abc import Sequence
from typing import overload

import numpy as np

from roideploy._detector.resize import RESIZES, Array
from roideploy._detector.results import finish, photo_ratio
from roideploy._detector.settings import Settings
from roideploy._runtime.runner import SessionRunner, open_model
from roideploy._runtime.session import CUDA, Provider, default_providers, with_options
from roideploy._runtime.tensorrt.plan import is_engine

Detections = dict[str, Array]


def _checked(image: Array, channels: int) -> Array:
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != channels or not array.size:
        raise ValueError(
            f"the image is {array.dtype} of shape {list(array.shape)}, "
            f"but must be uint8 [H,W,{channels}]"
        )
    return array


def prepare(
    settings: Settings, images: Sequence[Array], dtype: np.dtype[np.generic]
) -> dict[str, Array]:
    """The graph's inputs: the images resized, normalised and padded as their framework does it."""
    resized = [settings.resized(*image.shape[:2]) for image in images]
    sizes = np.array([settings.bordered(size) for size in resized], np.int32)
    # Each framework normalises in its own range, and that decides the last bit.
    white = 1 if settings.framework == "torchvision" else 255
    mean, std = (
        (white * np.array(v)[:, None, None]).astype(np.float32)
        for v in (settings.mean, settings.std)
    )

    def normalised(planes: Array) -> Array:
        return np.asarray((planes.astype(np.float32, copy=False) / (255 // white) - mean) / std)

    shape = (len(images), len(mean), *settings.padded(np.max(resized, 0).tolist()))
    batch = np.full(shape, settings.pad_value, dtype)
    for target, image, (height, width), size in zip(batch, images, resized, sizes, strict=True):
        if settings.border:
            pixel = np.array(settings.border.pixel)[:, None, None]
            target[:, : size[0], : size[1]] = normalised(pixel)
        planes = RESIZES[settings.resize](image, height, width)
        is_reversed = settings.channel_order == "BGR"
        target[:, :height, :width] = normalised(planes[::-1] if is_reversed else planes)
    feeds = {"images": batch, "image_sizes": sizes}
    if settings.takes_photo_ratios:
        feeds["photo_ratios"] = np.stack([photo_ratio(settings, i.shape[:2]) for i in images])
    return feeds


def for_changing_shapes(providers: Sequence[Provider]) -> list[Provider]:
    """The CUDA provider plans each convolution again at each change of shape, so do it quickly."""
    quick = {"cudnn_conv_algo_search": "HEURISTIC"}
    return [(name, quick | own if name == CUDA else own) for name, own in with_options(providers)]


class Detector:
    """A two-stage detector from `roideploy export`, as an ONNX file or an engine.

    `providers` and `tf32` are as for `roideploy.session`. `class_names` has a name for each label,
    or is None. `box_convention` is "xyxy" for upright boxes. For rotated ones it is detectron2's
    "degrees", or mmrotate's "le90", "le135" or "oc".
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        providers: Sequence[Provider] | None = None,
        *,
        tf32: bool = True,
    ) -> None:
        if not is_engine(path):
            providers = for_changing_shapes(providers or default_providers())
        model = open_model(path, providers, tf32)
        settings = Settings.from_metadata(model.metadata)
        if settings is None:
            raise ValueError(f"{path} is not a detector from `roideploy export`")
        self._settings, self._dtype = settings, model.dtypes["images"]
        self._runner = model
        self._plans_each_shape = (
            isinstance(model, SessionRunner) and CUDA in model.session.get_providers()
        )
        self.class_names = list(settings.class_names) if settings.class_names else None
        self.box_convention = settings.box_convention

    @overload
    def __call__(self, images: Array) -> Detections: ...
    @overload
    def __call__(self, images: list[Array] | tuple[Array, ...]) -> list[Detections]: ...

    def __call__(
        self, images: Array | list[Array] | tuple[Array, ...]
    ) -> Detections | list[Detections]:
        """Takes an RGB uint8 [H,W,3] array, or a list of them as a batch.

        Each gets `boxes`, `labels` and `scores`, and `masks` or `keypoints` if the model has those,
        in the image's own pixels and best first. They are as the model's framework gives them.
        Rotated boxes are [N,5], and come with their `corners` [N,4,2].
        """
        if not isinstance(images, list | tuple):
            return self([images])[0]
        arrays = [_checked(image, len(self._settings.mean)) for image in images]
        step = self._settings.max_batch or len(arrays) or 1
        return [
            found
            for n in range(0, len(arrays), step)
            for found in self._detect(arrays[n : n + step])
        ]

    def _detect(self, images: Sequence[Array]) -> list[Detections]:
        outputs = dict(self._runner(prepare(self._settings, images, self._dtype)))
        counts = outputs.pop("count")
        return [
            finish(
                self._settings,
                {name: rows[n, : counts[n]] for name, rows in outputs.items()},
                image.shape[:2],
            )
            for n, image in enumerate(images)
        ]

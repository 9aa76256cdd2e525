"""How a configuration prepares a photo for testing."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mmcv.transforms
import numpy as np
from mmdet.datasets.transforms import (
    FixScaleResize,
    LoadImageFromNDArray,
    PackDetInputs,
    Pad,
    Resize,
)
from mmengine import Config, DefaultScope
from mmengine.registry import DATASETS, TRANSFORMS

from roideploy._core.arrays import Array
from roideploy._detector.settings import Border, Settings
from roideploy._photos.loading import WHITES, Loading
from roideploy_export._detectors.adapters import USUAL_SIZES, stem_channels
from roideploy_export._detectors.adapters.mmdet.config import read_config
from roideploy_export._torch.request import Limits, Request

# Each step that touches the pixels, in the order in which they may come, and its stock classes.
_STEPS = {
    "LoadImageFromFile": (mmcv.transforms.LoadImageFromFile,),
    "LoadImageFromNDArray": (LoadImageFromNDArray,),
    "Resize": (Resize, mmcv.transforms.Resize),
    "FixScaleResize": (FixScaleResize,),
    "Pad": (Pad, mmcv.transforms.Pad),
    "PackDetInputs": (PackDetInputs,),
}
_FOR_ANNOTATIONS = (
    "LoadAnnotations",
    "LoadProposals",
    "ConvertBoxType",
    "ConvertMask2BoxType",
    "LoadPanopticAnnotations",
)
_CHANNELS = {"color": 3, "grayscale": 1}  # by color_type
_LOADERS = {"cv2": "opencv", "turbojpeg": "opencv", "pillow": "mmcv_pillow"}  # by backend


@dataclass(frozen=True)
class Pipeline:
    loading: Loading
    is_bgr: bool  # whether the framework's loader reverses the first three channels
    dtype: str  # of what that gives
    loader: Any  # the framework's own steps, or None
    resize: Any
    pad: Any
    class_names: Sequence[str] | None

    @property
    def channels(self) -> int:
        return self.loading.channels

    @property
    def samples(self) -> str:
        return self.loading.samples

    def within(self, limits: Limits) -> "Pipeline":
        if not limits.changes_size:
            return self
        if not (own := getattr(self.resize, "scale", None) or limits.fixed_size or ()):
            limits.expect_all_sizes("the test pipeline has no sizes of its own")
        sides = (limits.min_size or min(own), limits.max_size or max(own))
        # Of two sides, the framework takes the lesser for the photo's shorter one.
        scale = limits.fixed_size[::-1] if limits.fixed_size else (min(sides), sides[1])
        manner = {k: getattr(self.resize, k) for k in ("backend", "interpolation") if self.resize}
        kind = FixScaleResize if isinstance(self.resize, FixScaleResize) else Resize
        resize = kind(scale=scale, keep_ratio=not limits.fixed_size, **manner)
        return dataclasses.replace(self, resize=resize)


def _name(step: Mapping[str, Any]) -> str:
    return str(getattr(step["type"], "__name__", step["type"])).rpartition(".")[2]


def _unwrapped(pipeline: Sequence[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """A Fast R-CNN wraps the steps that it also applies to its proposals."""
    for step in pipeline:
        yield from step["transforms"] if _name(step) == "ProposalBroadcaster" else [step]


def _without_chance(step: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """What a random step that has no choice comes to. Any other step is returned as it is."""
    if _name(step) == "RandomFlip" and not np.any(step.get("prob", 1)):
        return None
    if _name(step) == "RandomChoiceResize":
        built = TRANSFORMS.build(step)
        scale, *others = set(built.scales)
        is_stock = type(built) is mmcv.transforms.RandomChoiceResize
        if is_stock and not others and isinstance(scale, tuple):
            return {**built.resize_cfg, "scale": scale}
    return step


def _built_steps(pipeline: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    built, allowed = {}, list(_STEPS)
    for step in filter(None, map(_without_chance, _unwrapped(pipeline))):
        if (name := _name(step)) in _FOR_ANNOTATIONS:
            continue
        if name in allowed:
            built[name], allowed = TRANSFORMS.build(step), allowed[allowed.index(name) + 1 :]
            if type(built[name]) in _STEPS[name] and not {"Resize", "FixScaleResize"} <= {*built}:
                continue
        raise ValueError(
            f"the test pipeline's step {name} is not supported: "
            "it may load a photo, and have the stock Resize and then Pad"
        )
    return built


def _innermost(dataset: Any) -> Any:
    while "pipeline" not in dataset and ("dataset" in dataset or "datasets" in dataset):
        dataset = dataset.get("dataset") or dataset["datasets"][0]
    return dataset


def _class_names(dataset: Any) -> Sequence[str] | None:
    given = {key.lower(): value for key, value in (dataset.get("metainfo") or {}).items()}
    kind = dataset.get("type")
    with (
        contextlib.suppress(ImportError, LookupError),
        DATASETS.switch_scope_and_registry(None) as registry,
    ):
        kind = registry.get(kind) if isinstance(kind, str) else kind
    names = given.get("classes", getattr(kind, "METAINFO", {}).get("classes"))
    return [names] if isinstance(names, str) else names


def _statistics(model: Any) -> tuple[Array, Array]:
    preprocessor = model.data_preprocessor
    if not preprocessor._enable_normalize:
        return np.zeros(1), np.ones(1)
    return np.ravel(preprocessor.mean.tolist()), np.ravel(preprocessor.std.tolist())


def _loading(model: Any, loader: Any, request: Request) -> Loading:
    backend, color_type = loader.imdecode_backend or "cv2", loader.color_type
    colours = color_type.removesuffix("_ignore_orientation")
    is_raw = backend == "tifffile" or colours == "unchanged"
    if not is_raw and (colours not in _CHANNELS or backend not in _LOADERS):
        raise ValueError(f"the test pipeline's {color_type=} with {backend} is not supported")
    if not is_raw and request.samples in (None, "uint8"):
        is_turned = colours == color_type and backend != "turbojpeg"
        exif = request.exif or ("apply" if is_turned else "ignore")
        return Loading(_CHANNELS[colours], _LOADERS[backend], exif)
    # The resize depends on the type. A photo of another one is refused when it comes.
    mean, _ = _statistics(model)
    integers = "uint16" if mean.max() > 255 else "uint8"
    own = "float32" if loader.to_float32 else integers
    channels = len(mean) if len(mean) > 1 else stem_channels(model.backbone) or 3
    name = "opencv_raw" if is_raw and backend == "cv2" else "raw"
    return Loading(channels, name, request.exif or "ignore", request.samples or own)


def _read(model: Any, config: Any, request: Request) -> Pipeline:
    dataset = _innermost((config.get("test_dataloader") or {}).get("dataset", {}))
    pipeline = dataset.get("pipeline") or config.get("test_pipeline")
    if not pipeline:
        raise ValueError("the configuration has no test_dataloader and no test_pipeline")
    with DefaultScope.overwrite_default_scope(config.get("default_scope") or "mmdet"):
        steps, class_names = _built_steps(pipeline), _class_names(dataset)
    own = steps.get("LoadImageFromFile")
    loader = own or steps.get("LoadImageFromNDArray") or mmcv.transforms.LoadImageFromFile()
    loading, is_tifffile = _loading(model, loader, request), loader.imdecode_backend == "tifffile"
    reads_such_files = not loading.is_raw or is_tifffile or loader.color_type == "unchanged"
    return Pipeline(
        loading,
        is_bgr=loading.channels in (3, 4) and not is_tifffile,
        dtype="float32" if loader.to_float32 else loading.samples,
        loader=own if reads_such_files else None,
        resize=steps.get("Resize") or steps.get("FixScaleResize"),
        pad=steps.get("Pad"),
        class_names=class_names,
    )


def pipeline_of(model: Any, config: Any, request: Request) -> Pipeline:
    config = getattr(model, "cfg", None) if config is None else config  # from init_detector
    if isinstance(config, str | os.PathLike):
        config = read_config(config, Request())
    if isinstance(config, Config | Mapping):
        return _read(model, config, request)
    raise ValueError(
        "a model of mmdetection does not hold how photos are resized, so it needs its "
        "configuration: give config=cfg, or --config FILE"
    )


def _resizing(pipeline: Pipeline) -> dict[str, Any]:
    step = pipeline.resize
    if step is None or (step.scale is None and tuple(step.scale_factor) == (1, 1)):
        short, long = USUAL_SIZES
        return {"min_size": short, "max_size": long, "fixed_size": None, "resize": "none"}
    if step.interpolation != "bilinear":
        raise ValueError(
            f"the test pipeline resizes with {step.interpolation}, and only bilinear is supported"
        )
    if step.backend == "pillow" and pipeline.dtype != "uint8":
        raise ValueError(f"the test pipeline resizes with Pillow, which takes no {pipeline.dtype}")
    opencv = {"uint8": "opencv", "uint16": "rounded", "float32": "pytorch"}[pipeline.dtype]
    manner = {
        "resize": "pillow" if step.backend == "pillow" else opencv,
        "floors_sizes": isinstance(step, FixScaleResize) and step.keep_ratio,
    }
    if step.scale is None:
        across, down = map(float, step.scale_factor)
        short, long = USUAL_SIZES
        factors = {"scale_factor": (down, across), "keeps_ratio": bool(step.keep_ratio)}
        return {"min_size": short, "max_size": long, "fixed_size": None, **factors, **manner}
    width, height = map(int, step.scale)
    return {
        "min_size": min(height, width),
        "max_size": max(height, width),
        "fixed_size": None if step.keep_ratio else (height, width),
        **manner,
    }


def _border(pipeline: Pipeline, is_flipped: bool) -> Border | None:
    if (step := pipeline.pad) is None:
        return None
    if step.padding_mode != "constant":
        option = f"padding_mode={step.padding_mode!r}"
        raise ValueError(f"the test pipeline's Pad with {option} is not supported")
    # What mmcv and OpenCV make of the value depends on its type, so one pixel is padded to see.
    empty = np.zeros((1, 1, pipeline.channels), pipeline.dtype)
    probe = Pad(size=(2, 1), pad_val=step.pad_val)({"img": empty})["img"]
    pixel = probe[0, 1].ravel().tolist()
    size = step.size and (int(step.size[1]), int(step.size[0]))
    pixel = pixel[::-1] if is_flipped else pixel
    return Border(size, int(step.size_divisor or 1), pixel, bool(step.pad_to_square))


def settings_of(model: Any, pipeline: Pipeline) -> Settings:
    preprocessor = model.data_preprocessor
    mean, std = (
        (np.broadcast_to(values, pipeline.channels) / WHITES[pipeline.samples]).tolist()
        for values in _statistics(model)
    )
    is_flipped = preprocessor._channel_conversion and pipeline.channels == 3
    return Settings(
        **_resizing(pipeline),
        size_divisible=int(preprocessor.pad_size_divisor),
        mean=mean,
        std=std,
        framework="mmdet",
        channel_order="RGB" if is_flipped == pipeline.is_bgr else "BGR",
        loader=pipeline.loading.loader,
        exif=pipeline.loading.exif,
        samples=pipeline.samples,
        border=_border(pipeline, is_flipped),
        pad_value=float(preprocessor.pad_value),
        mask_threshold=float(model.roi_head.test_cfg.get("mask_thr_binary", 0.5)),
    )

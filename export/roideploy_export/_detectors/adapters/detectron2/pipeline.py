"""How a configuration prepares a photo for testing."""

import dataclasses
import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from detectron2.config import CfgNode, instantiate
from detectron2.data import DatasetMapper
from detectron2.data.transforms import Resize, ResizeShortestEdge
from omegaconf import DictConfig, OmegaConf
from PIL import Image

from roideploy._detector.settings import Settings
from roideploy._photos.loading import WHITES
from roideploy_export._detectors.adapters import USUAL_SIZES, stem_channels
from roideploy_export._detectors.adapters.detectron2.config import added_keys, read_config
from roideploy_export._torch.request import Limits, Request

YAML_KEYS = (  # that are read here
    "INPUT.MIN_SIZE_TEST",
    "INPUT.MAX_SIZE_TEST",
    "INPUT.FORMAT",
    "DATASETS.TRAIN",
    "DATASETS.TEST",
)
_FORMATS = {"BGR": "BGR", "RGB": "RGB", "L": "grey", "RGBA": "RGB"}  # and their channel orders


@dataclass(frozen=True)
class Pipeline:
    min_size: int  # 0 leaves a photo as it is
    max_size: int
    fixed_size: tuple[int, int] | None
    format: str
    data_sets: Sequence[str]  # for training, and then for testing
    exif: str = "apply"
    samples: str = "uint8"

    def augmentation(self) -> Any:
        if self.fixed_size:
            return Resize(self.fixed_size)
        return ResizeShortestEdge(self.min_size, self.max_size)

    def within(self, limits: Limits) -> "Pipeline":
        if not limits.changes_size:
            return self
        if not self.min_size:
            limits.expect_all_sizes("the test pipeline has no sizes of its own")
        return dataclasses.replace(
            self,
            min_size=limits.min_size or self.min_size or min(limits.fixed_size or ()),
            max_size=limits.max_size or self.max_size,
            fixed_size=limits.fixed_size,
        )


def _listed(*names: Any) -> list[str]:
    """Each is a name, several or None."""
    return [name for each in names for name in ([each] if isinstance(each, str) else each or ())]


def _from_yaml(config: Any) -> Pipeline:
    """As DefaultPredictor reads it."""
    if config.TEST.AUG.ENABLED:
        message = "TEST.AUG is left out, as DefaultPredictor leaves it out: each photo runs once"
        warnings.warn(message, stacklevel=1)
    sizes = int(config.INPUT.MIN_SIZE_TEST), int(config.INPUT.MAX_SIZE_TEST)
    data_sets = _listed(config.DATASETS.TRAIN, config.DATASETS.TEST)
    return Pipeline(*sizes, None, config.INPUT.FORMAT, data_sets)


def _sizes(steps: list[Any]) -> tuple[int, int, tuple[int, int] | None]:
    if not steps:
        return 0, USUAL_SIZES[1], None
    for n, step in enumerate(steps):
        if n or type(step) not in (ResizeShortestEdge, Resize):
            raise ValueError(
                f"the test pipeline's step {type(step).__name__} is not supported: "
                "it may have one ResizeShortestEdge or Resize"
            )
    (step,) = steps
    if (kernel := Image.Resampling(step.interp).name) != "BILINEAR":
        raise ValueError(f"the test pipeline resizes with {kernel}, and only BILINEAR is supported")
    if type(step) is Resize:
        return min(step.shape), max(step.shape), (int(step.shape[0]), int(step.shape[1]))
    if len(lengths := set(step.short_edge_length)) > 1:
        raise ValueError(f"the test pipeline resizes at random, among {sorted(lengths)}: give one")
    return int(lengths.pop()), int(step.max_size), None


def _from_lazy(config: Any, model: Any, limits: Limits) -> Pipeline:
    mapper = OmegaConf.select(config, "dataloader.test.mapper")
    data_sets = _listed(
        *(OmegaConf.select(config, f"dataloader.{use}.dataset.names") for use in ("train", "test"))
    )
    if mapper is None:
        cause = "the configuration has no dataloader.test.mapper"
        limits.expect_all_sizes(f"{cause}, which would say how photos are resized")
        if not model.input_format:
            raise ValueError(
                f"{cause}, which would say the channels' order: add model.input_format=BGR, or RGB"
            )
        return Pipeline(0, USUAL_SIZES[1], None, model.input_format, data_sets)
    mapper = instantiate(mapper)
    if type(mapper).__call__ is not DatasetMapper.__call__:
        name = getattr(mapper, "__name__", type(mapper).__name__)
        raise ValueError(f"the test mapper {name} is not supported: it must be a DatasetMapper")
    return Pipeline(*_sizes(mapper.augmentations.augs), mapper.image_format, data_sets)


def _configured(model: Any, config: Any, request: Request) -> Pipeline:
    if isinstance(config, str | os.PathLike):
        config = read_config(config, request)
        if isinstance(config, CfgNode):  # the model was built elsewhere, and may have read the rest
            added = added_keys(config, request)
            request.expect_used([key for key in added if key.startswith("INPUT")])
    if isinstance(config, CfgNode):
        return _from_yaml(config).within(request.limits)
    if isinstance(config, DictConfig):
        return _from_lazy(config, model, request.limits).within(request.limits)
    raise ValueError(
        "a model of detectron2 does not hold how photos are resized, so it needs its "
        "configuration: give config=cfg, or --config FILE"
    )


def _channels(model: Any, image_format: str) -> int:
    """Those that the network takes. One mean may stand for all of a format's."""
    means = len(model.pixel_mean)
    return means if means > 1 or stem_channels(model.backbone) == 1 else len(image_format)


def _has_other_bands(model: Any, image_format: str) -> bool:
    """Those who train on such images leave the format as it is, and read them in a mapper."""
    return image_format != "L" and _channels(model, image_format) != len(image_format)


def pipeline_of(model: Any, config: Any, request: Request) -> Pipeline:
    pipeline = _configured(model, config, request)
    if pipeline.format not in _FORMATS:
        raise ValueError(
            f"the image format {pipeline.format} is not supported: "
            f"it must be one of {', '.join(_FORMATS)}"
        )
    is_own_mapper = _has_other_bands(model, pipeline.format) or model.pixel_mean.max() > 255
    samples = request.samples or ("float32" if is_own_mapper else "uint8")
    if samples == "uint8" and pipeline.min_size and _channels(model, pipeline.format) > 4:
        raise ValueError("detectron2 resizes more than four bands only as floats: give float32")
    is_raw = is_own_mapper or samples != "uint8"
    exif = request.exif or ("ignore" if is_raw else "apply")
    return dataclasses.replace(pipeline, exif=exif, samples=samples)


def settings_of(model: Any, pipeline: Pipeline) -> Settings:
    channels, is_bytes = _channels(model, pipeline.format), pipeline.samples == "uint8"
    has_other_bands = _has_other_bands(model, pipeline.format)
    mean, std = (
        (values.double().flatten().expand(channels) / WHITES[pipeline.samples]).tolist()
        for values in (model.pixel_mean, model.pixel_std)
    )
    resize = "pillow" if is_bytes else "pytorch"
    constraints = getattr(model.backbone, "padding_constraints", None) or {}
    divisor = constraints.get("size_divisibility", model.backbone.size_divisibility)
    square = int(constraints.get("square_size", 0))
    longest = pipeline.max_size if pipeline.min_size else math.inf
    if pipeline.fixed_size:
        longest = max(pipeline.fixed_size)
    if 0 < square < longest:
        raise ValueError(
            f"the backbone takes a square of {square} pixels, which would cut off a resized "
            f"photo: add --max-size {square}"
        )
    return Settings(
        min_size=pipeline.min_size or USUAL_SIZES[0],
        max_size=pipeline.max_size,
        fixed_size=pipeline.fixed_size,
        size_divisible=max(int(divisor), 1),
        mean=mean,
        std=std,
        framework="detectron2",
        channel_order="RGB" if has_other_bands else _FORMATS[pipeline.format],
        resize=resize if pipeline.min_size else "none",
        loader="pillow" if is_bytes and not has_other_bands else "raw",
        exif=pipeline.exif,
        samples=pipeline.samples,
        padded_size=(square, square) if square else None,
    )

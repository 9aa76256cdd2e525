"""How a configuration prepares a photo for testing."""

import dataclasses
import math
import os
import warnings
from dataclasses import dataclass
from typing import Any

from detectron2.config import CfgNode, instantiate
from detectron2.data import DatasetMapper, MetadataCatalog
from detectron2.data.transforms import Resize, ResizeShortestEdge
from omegaconf import DictConfig, OmegaConf
from PIL import Image

from roideploy._detector.settings import Settings
from roideploy_export._detectors.adapters import USUAL_SIZES, WHITE, Limits
from roideploy_export._detectors.adapters.detectron2.config import read_config

_FORMATS = {"BGR": "BGR", "RGB": "RGB", "L": "grey", "RGBA": "RGB"}  # and their channel orders


@dataclass(frozen=True)
class Pipeline:
    min_size: int  # 0 leaves a photo as it is
    max_size: int
    fixed_size: tuple[int, int] | None
    format: str
    dataset: str | None

    def augmentation(self) -> Any:
        if self.fixed_size:
            return Resize(self.fixed_size)
        return ResizeShortestEdge(self.min_size, self.max_size)

    def within(self, limits: Limits) -> "Pipeline":
        if not limits.changes_size:
            return self
        return dataclasses.replace(
            self,
            min_size=limits.min_size or self.min_size or USUAL_SIZES[0],
            max_size=limits.max_size or self.max_size,
            fixed_size=limits.fixed_size,
        )

    def class_names(self) -> list[str] | None:
        is_known = self.dataset in MetadataCatalog.list()
        return MetadataCatalog.get(self.dataset).get("thing_classes") if is_known else None


def _first(names: Any) -> str | None:
    return names if isinstance(names, str) else next(iter(names or ()), None)


def _from_yaml(config: Any) -> Pipeline:
    """As DefaultPredictor reads it."""
    if config.TEST.AUG.ENABLED:
        message = "TEST.AUG is left out, as DefaultPredictor leaves it out: each photo runs once"
        warnings.warn(message, stacklevel=1)
    sizes = int(config.INPUT.MIN_SIZE_TEST), int(config.INPUT.MAX_SIZE_TEST)
    return Pipeline(*sizes, None, config.INPUT.FORMAT, _first(config.DATASETS.TEST))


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


def _from_lazy(config: Any, model: Any) -> Pipeline:
    mapper = OmegaConf.select(config, "dataloader.test.mapper")
    if mapper is None:
        order = model.input_format or "BGR"
        message = (
            "the configuration has no dataloader.test.mapper, so the model is taken to read "
            f"{order}, at the sizes {USUAL_SIZES} unless you give others"
        )
        warnings.warn(message, stacklevel=1)
        return Pipeline(*USUAL_SIZES, None, order, None)
    mapper = instantiate(mapper)
    if type(mapper).__call__ is not DatasetMapper.__call__:
        name = getattr(mapper, "__name__", type(mapper).__name__)
        raise ValueError(f"the test mapper {name} is not supported: it must be a DatasetMapper")
    dataset = _first(OmegaConf.select(config, "dataloader.test.dataset.names"))
    return Pipeline(*_sizes(mapper.augmentations.augs), mapper.image_format, dataset)


def pipeline_of(model: Any, config: Any) -> Pipeline:
    if isinstance(config, str | os.PathLike):
        config = read_config(config)
    if isinstance(config, Pipeline):
        return config
    if isinstance(config, CfgNode):
        return _from_yaml(config)
    if isinstance(config, DictConfig):
        return _from_lazy(config, model)
    raise ValueError(
        "a model of detectron2 does not hold how photos are resized, so it needs its "
        "configuration: give config=cfg, or --config FILE"
    )


def settings_of(model: Any, pipeline: Pipeline) -> Settings:
    if pipeline.format not in _FORMATS:
        raise ValueError(
            f"the image format {pipeline.format} is not supported: "
            f"it must be one of {', '.join(_FORMATS)}"
        )
    channels = max(len(pipeline.format), len(model.pixel_mean))
    mean, std = (
        (values.double().flatten().expand(channels) / WHITE).tolist()
        for values in (model.pixel_mean, model.pixel_std)
    )
    constraints = getattr(model.backbone, "padding_constraints", None) or {}
    divisor = constraints.get("size_divisibility", model.backbone.size_divisibility)
    square = int(constraints.get("square_size", 0))
    longest = max(pipeline.fixed_size or [pipeline.max_size if pipeline.min_size else math.inf])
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
        channel_order=_FORMATS[pipeline.format],
        resize="pillow" if pipeline.min_size else "none",
        padded_size=(square, square) if square else None,
    )

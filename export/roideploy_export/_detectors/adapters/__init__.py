"""Reads each framework's detectors into descriptions."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

from torch import nn

from roideploy._detector.resize import Array
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.reference import Recording, Stages
from roideploy_export._torch.weights import Checkpoint

WHITE = 255.0  # in the frameworks that take bytes as they are
RANDOM_WEIGHTS = "no --weights were given, so the weights are random"
USUAL_SIZES = (800, 1333)  # stand for the photos of a model that does not resize them


@dataclass(frozen=True)
class Limits:
    """What to change in a model before it is exported. None leaves a setting as it is."""

    min_size: int | None = None
    max_size: int | None = None
    fixed_size: tuple[int, int] | None = None  # height and width
    score_threshold: float | None = None
    nms_threshold: float | None = None
    proposals: int | None = None
    detections: int | None = None

    @property
    def changes_size(self) -> bool:
        return bool(self.min_size or self.max_size or self.fixed_size)


@dataclass(frozen=True)
class Request:
    """What the command line names as FRAMEWORK:NAME."""

    name: str
    weights: str | None = None
    weights_key: str | None = None
    norm_eps: float | None = None
    settings: Sequence[str] = ()  # KEY=VALUE, as the framework's own tools take them
    config_functions: Sequence[Callable[[Any], object]] = ()  # add a user's keys to the defaults


@dataclass(frozen=True)
class Built:
    model: nn.Module
    config: Any = None
    class_names: list[str] | None = None


class Adapter(Protocol):
    """A package in this folder, named for its framework.

    `config` is what the framework keeps outside the model, as a user or `configure` gives it.
    """

    def recognises(self, model: nn.Module, /) -> bool: ...

    def overrides(self, model: nn.Module, /) -> list[str]:
        """The methods and hooks with which a user replaces logic that a description stands for."""

    def configure(self, model: nn.Module, config: Any, limits: Limits, /) -> Any:
        """Changes the model, and returns the configuration that then goes with it."""

    def describe(
        self, model: nn.Module, config: Any, class_names: Sequence[str] | None, /
    ) -> Description:
        """The model is in evaluation mode. What cannot be described is a ValueError."""

    def run_reference(
        self, model: nn.Module, config: Any, photos: Sequence[Array], given: Stages, /
    ) -> Recording:
        """As `Reference` says."""

    def patches(self) -> contextlib.AbstractContextManager[object]:
        """Replaces those of the framework's layers that do not export well, during a trace."""

    def load_weights(self, model: nn.Module, checkpoint: Checkpoint, /) -> None:
        """With whatever else the framework's checkpoints hold, such as class names."""

    def build(self, request: Request, /) -> Built: ...


# Each, and the module that defines its detectors.
FRAMEWORKS = {
    "torchvision": "torchvision.models.detection",
    "detectron2": "detectron2.modeling",
    "mmdet": "mmdet.models",
    "mmrotate": "mmrotate.models",
}


def load_adapter(framework: str) -> Adapter:
    return cast(Adapter, importlib.import_module(f"{__name__}.{framework}"))


def adapter_for(model: nn.Module) -> Adapter | None:
    # A framework that was never imported has made no model.
    adapters = (
        load_adapter(name) for name, models in FRAMEWORKS.items() if sys.modules.get(models)
    )
    return next((adapter for adapter in adapters if adapter.recognises(model)), None)

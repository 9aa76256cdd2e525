"""Reads each framework's detectors into descriptions."""

import abc
import contextlib
import dataclasses
import importlib
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from torch import nn

from roideploy._core.arrays import Array
from roideploy._detector.settings import HEAD_OUTPUTS, Settings
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.examples import InputScaling
from roideploy_export._detectors.reference import Recording, Stages
from roideploy_export._torch.request import Limits, Origin, Request
from roideploy_export._torch.weights import Checkpoint

USUAL_SIZES = (800, 1333)  # stand for the photos of a model that does not resize them
# For one run. More would take gigabytes in a head for masks or keypoints.
_MAX_GIVEN_BOXES, _MAX_GIVEN_TO_BRANCHES = 2048, 512

# Each package in this folder, and the module that defines its framework's detectors. One that
# builds on another framework comes before it.
FRAMEWORKS = {
    "torchvision": "torchvision.models.detection",
    "detectron2": "detectron2.modeling",
    "mmrotate": "mmrotate.models",
    "mmdet": "mmdet.models",
}
_REGISTERED: dict[str, type["Adapter"]] = {}


class Adapter(abc.ABC):
    """A detector in its own framework, with all that the framework keeps beside the model."""

    framework: ClassVar[str]
    packages: Sequence[str]  # whose versions a file records
    is_configured = True  # whether a configuration says all that the weights do not

    def __init_subclass__(cls, framework: str) -> None:
        cls.framework = framework
        _REGISTERED[framework] = cls

    def __init__(self, model: nn.Module, config: Any, request: Request) -> None:
        """`config` is the framework's own configuration, or the path of one."""
        self.model: Any = model
        self.request, self.origin = request, Origin(type(model).__name__)
        self.overrides = self._find_overrides()
        self.pipeline = self._read_pipeline(config, request)
        outside = (request.input_mean, request.input_std, request.norm_eps)
        if self.is_configured and outside != (None, None, None):
            raise ValueError(
                f"a detector of {self.framework} takes no mean and std for its input, and no "
                "--norm-eps: its configuration says those"
            )

    @classmethod
    @abc.abstractmethod
    def recognises(cls, model: nn.Module) -> bool: ...

    @classmethod
    @abc.abstractmethod
    def build(cls, name: str, request: Request) -> "Adapter":
        """What the command line names as FRAMEWORK:NAME, with its weights and their origin."""

    @abc.abstractmethod
    def _find_overrides(self) -> list[str]:
        """The methods and hooks with which a user replaces logic that a description stands for.

        A part that is not supported at all is a ValueError.
        """

    @abc.abstractmethod
    def _read_pipeline(self, config: Any, request: Request) -> Any:
        """How a photo becomes the model's input, at the sizes that were asked for."""

    def input_scaling(self) -> InputScaling:
        """What the framework's model takes in place of a photo's samples."""
        return InputScaling.unscaled(self.pipeline.samples)

    @abc.abstractmethod
    def own_loader(self, settings: Settings) -> Callable[[Path], Array] | None:
        """From a file to the network's input [1,C,H,W], by the framework's code alone.

        It is None if the framework has no loader for the model's kind of file.
        """

    def load_weights(self, checkpoint: Checkpoint) -> None:
        checkpoint.load(self.model)

    @abc.abstractmethod
    def set_limits(self, limits: Limits) -> None:
        """Changes those that the model itself holds."""

    @abc.abstractmethod
    def class_names(self) -> list[str] | None:
        """By label. Classes that the training data lacked come last, and have none."""

    @abc.abstractmethod
    def _describe(self) -> Description:
        """If boxes are to be given, it has no proposal network."""

    def describe(self) -> Description:
        """The model is in evaluation mode. What cannot be described is a ValueError."""
        own, request = self._describe(), self.request
        settings, selection = own.settings, own.selection
        if request.given_boxes and settings.panoptic:
            raise ValueError("a panoptic model segments whole photos, so leave out --given-boxes")
        if request.given_boxes:
            most = _MAX_GIVEN_TO_BRANCHES if own.branches else _MAX_GIVEN_BOXES
            settings = dataclasses.replace(settings, max_given_boxes=most)
        if request.nms_across_classes:
            selection = dataclasses.replace(selection, across_groups=True, crowd=math.inf)
        outputs = [name for name in HEAD_OUTPUTS if name in request.outputs]
        return dataclasses.replace(
            own, settings=settings, selection=selection, head_outputs=outputs
        )

    @abc.abstractmethod
    def run_reference(self, photos: Sequence[Array], given: Stages) -> Recording:
        """As `Reference` says."""

    @staticmethod
    @abc.abstractmethod
    def patches() -> contextlib.AbstractContextManager[object]:
        """Replaces those of the framework's layers that do not export well, during a trace."""


def expect_proposal_network(network: object) -> None:
    if network is None:
        raise ValueError(
            "the model has no proposal network, as a Fast R-CNN has none: to export it for boxes "
            "that you give, add --given-boxes, or given_boxes=True"
        )


def stem_channels(backbone: nn.Module) -> int | None:
    """Those that its first convolution takes."""
    return next((m.in_channels for m in backbone.modules() if isinstance(m, nn.Conv2d)), None)


def adapter_named(framework: str) -> type[Adapter]:
    importlib.import_module(f"{__name__}.{framework}")
    return _REGISTERED[framework]


def adapter_for(model: nn.Module) -> type[Adapter] | None:
    # A framework that was never imported has made no model.
    kinds = (adapter_named(name) for name, models in FRAMEWORKS.items() if sys.modules.get(models))
    return next((kind for kind in kinds if kind.recognises(model)), None)

"""torchvision's Faster, Mask and Keypoint R-CNN."""

from roideploy._core.extras import require

require("torchvision")

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import nn
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from roideploy._core.arrays import Array
from roideploy._detector.settings import Settings
from roideploy_export._detectors.adapters import Adapter
from roideploy_export._detectors.adapters.torchvision import layers, zoo
from roideploy_export._detectors.adapters.torchvision.frozen_norms import load_with_frozen_norms
from roideploy_export._detectors.adapters.torchvision.model import (
    class_count,
    describe,
    scaling_of,
    with_background,
)
from roideploy_export._detectors.adapters.torchvision.overrides import overrides, passes_on
from roideploy_export._detectors.adapters.torchvision.reference import (
    input_from_file,
    run_reference,
)
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.examples import InputScaling
from roideploy_export._detectors.reference import Recording, Stages
from roideploy_export._torch.request import Limits, Origin, Request
from roideploy_export._torch.weights import Checkpoint


class Torchvision(Adapter, framework="torchvision"):
    """Its model holds the whole pipeline, but for any normalising that the user does before."""

    packages = ("torchvision",)
    is_configured = False
    patches = staticmethod(layers.patches)
    _published_names: list[str] | None = None

    @classmethod
    def recognises(cls, model: nn.Module) -> bool:
        return isinstance(model, GeneralizedRCNN)

    @classmethod
    def build(cls, name: str, request: Request) -> Adapter:
        model, checkpoint, published = zoo.build(name, request)
        adapter, source = cls(model, None, request), f"torchvision:{name}"
        if checkpoint:
            adapter.load_weights(checkpoint)
        if published and not checkpoint:
            adapter.origin = Origin(source, request.recorded_changes(), {"kind": str(published)})
        else:
            adapter.origin = request.origin(
                source, checkpoint, " (DEFAULT names torchvision's own)"
            )
        adapter._published_names = list(published.meta["categories"]) if published else None
        return adapter

    def load_weights(self, checkpoint: Checkpoint) -> None:
        load_with_frozen_norms(self.model, checkpoint, self.request.norm_eps)

    def _find_overrides(self) -> list[str]:
        return overrides(self.model, self.request.given_boxes)

    def _read_pipeline(self, config: Any, request: Request) -> None:
        if config is not None:
            raise ValueError(
                "a detector of torchvision holds all its settings, and takes no config"
            )
        self.input_scaling()  # which refuses wrong options

    def input_scaling(self) -> InputScaling:
        return scaling_of(self.model, self.request)

    def own_loader(self, settings: Settings) -> Callable[[Path], Array] | None:
        if settings.loader == "raw":
            return None
        return functools.partial(
            input_from_file, self.model, self.input_scaling(), settings.photo_channels
        )

    def set_limits(self, limits: Limits) -> None:
        transform, rpn, heads = self.model.transform, self.model.rpn, self.model.roi_heads
        if limits.changes_size and passes_on(transform, "resize"):
            limits.expect_all_sizes("the model's transform does not resize")
            transform.resize = functools.partial(GeneralizedRCNNTransform.resize, transform)
        if limits.min_size or limits.max_size:
            transform.fixed_size = None
            transform.min_size = (limits.min_size,) if limits.min_size else transform.min_size
            transform.max_size = limits.max_size or transform.max_size
        if limits.fixed_size:
            transform.fixed_size = limits.fixed_size[::-1]
        if limits.score_threshold is not None:
            heads.score_thresh = limits.score_threshold
        if limits.nms_threshold is not None:
            heads.nms_thresh = limits.nms_threshold
        if limits.proposals:
            rpn._post_nms_top_n["testing"] = limits.proposals
            # Each level must be able to supply that many.
            rpn._pre_nms_top_n["testing"] = max(rpn._pre_nms_top_n["testing"], limits.proposals)
        if limits.detections:
            heads.detections_per_img = limits.detections

    def class_names(self) -> list[str] | None:
        if self.request.class_names:
            return with_background(self.request.class_names, class_count(self.model))
        return self._published_names

    def _describe(self) -> Description:
        return describe(self.model, self.input_scaling(), self.request, self.class_names())

    def run_reference(self, photos: Sequence[Array], given: Stages) -> Recording:
        return run_reference(self.model, self.input_scaling(), self.request, photos, given)

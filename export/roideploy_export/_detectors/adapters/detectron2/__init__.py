"""detectron2's Faster, Mask, Keypoint and Cascade R-CNN, PointRend and Panoptic FPN."""

from roideploy._core.extras import require

require("detectron2")

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.modeling import GeneralizedRCNN
from torch import nn

from roideploy._core.arrays import Array
from roideploy._detector.settings import Settings
from roideploy_export._detectors.adapters import Adapter
from roideploy_export._detectors.adapters.counts import checked_names, expect_class_count
from roideploy_export._detectors.adapters.detectron2 import layers, zoo
from roideploy_export._detectors.adapters.detectron2.config import with_projects
from roideploy_export._detectors.adapters.detectron2.data_sets import registered_names
from roideploy_export._detectors.adapters.detectron2.model import TESTING, describe, merging_rules
from roideploy_export._detectors.adapters.detectron2.parts import overrides, predictors
from roideploy_export._detectors.adapters.detectron2.pipeline import Pipeline, pipeline_of
from roideploy_export._detectors.adapters.detectron2.reference import input_from_file, run_reference
from roideploy_export._detectors.adapters.packaged import find_config
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.reference import Recording, Stages
from roideploy_export._torch.request import Limits, Request
from roideploy_export._torch.weights import Checkpoint

# Published checkpoints still hold these, which now come from the configuration.
_STATISTICS = ("pixel_mean", "pixel_std")
_NO_LONGER_STORED = (*_STATISTICS, "proposal_generator.anchor_generator.cell_anchors.")


class Detectron2(Adapter, framework="detectron2"):
    packages = ("detectron2",)
    patches = staticmethod(layers.patches)
    _class_setting = "num_classes"

    @classmethod
    def recognises(cls, model: nn.Module) -> bool:
        return isinstance(model, GeneralizedRCNN)

    @classmethod
    def build(cls, name: str, request: Request) -> Adapter:
        path = find_config(name, "detectron2", zoo.ZOO, (".yaml", ".py"))
        request = with_projects(path, request)
        model, config = zoo.build(path, request)
        adapter, keys = cls(model, config, request), zoo.keys_of(config)
        adapter._class_setting = keys.classes
        if weights := dict(request.changes()).get(keys.weights, "").strip("'\""):
            request = request.with_weights(weights)
        if checkpoint := request.checkpoint():
            adapter.load_weights(checkpoint)
        advice = f", since {keys.weights} only says where training began"
        adapter.origin = request.origin(f"detectron2:{path.name}", checkpoint, advice)
        return adapter

    def _find_overrides(self) -> list[str]:
        return overrides(self.model, self.request.given_boxes)

    def _read_pipeline(self, config: Any, request: Request) -> Pipeline:
        return pipeline_of(self.model, config, request)

    def own_loader(self, settings: Settings) -> Callable[[Path], Array] | None:
        if settings.loader == "raw":
            return None
        return functools.partial(input_from_file, self.model, self.pipeline)

    def load_weights(self, checkpoint: Checkpoint) -> None:
        model, last = self.model, predictors(self.model)[-1]
        weights = checkpoint.find(model.state_dict().keys())
        path = next(name for name, module in model.named_modules() if module is last)
        if (scores := weights.state.get(f"{path}.cls_score.weight")) is not None:
            count = len(scores) - 1
            expect_class_count(count, last.num_classes, checkpoint.path, self._class_setting)
        for name in weights.state.keys() & _STATISTICS:
            stored, own = weights.state[name].flatten().float(), getattr(model, name).flatten()
            if stored.shape != own.shape or not torch.allclose(stored, own.cpu(), rtol=1e-3):
                raise ValueError(
                    f"{checkpoint.path} was trained with a {name} of {stored.tolist()}, and the "
                    f"configuration has {own.tolist()}: give the one that it was trained with"
                )
        state = {k: v for k, v in weights.state.items() if not k.startswith(_NO_LONGER_STORED)}
        checkpoint.load(model, dataclasses.replace(weights, state=state))

    def set_limits(self, limits: Limits) -> None:
        rpn, predictor = self.model.proposal_generator, predictors(self.model)[-1]
        if limits.score_threshold is not None:
            predictor.test_score_thresh = limits.score_threshold
        if limits.nms_threshold is not None:
            predictor.test_nms_thresh = limits.nms_threshold
        if limits.proposals:
            rpn.post_nms_topk[TESTING] = limits.proposals
            rpn.pre_nms_topk[TESTING] = max(rpn.pre_nms_topk[TESTING], limits.proposals)
        if limits.detections:
            predictor.test_topk_per_image = limits.detections

    def class_names(self) -> list[str] | None:
        count, rules = int(predictors(self.model)[-1].num_classes), merging_rules(self.model)
        stuff = rules.stuff if rules else 0
        if self.request.class_names is not None:
            return checked_names(self.request.class_names, count + stuff)
        return registered_names(self.pipeline.data_sets, count, stuff)

    def _describe(self) -> Description:
        return describe(self.model, self.pipeline, self.request.given_boxes, self.class_names())

    def run_reference(self, photos: Sequence[Array], given: Stages) -> Recording:
        return run_reference(self.model, self.pipeline, self.request, photos, given)

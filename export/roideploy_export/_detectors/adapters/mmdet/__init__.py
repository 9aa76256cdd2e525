"""mmdetection's two-stage detectors."""

from roideploy_export._detectors.adapters.openmmlab import import_framework

import_framework("mmdet")

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmdet.models import TwoStageDetector
from torch import nn

from roideploy._core.arrays import Array
from roideploy._detector.settings import Settings
from roideploy_export._detectors.adapters import Adapter
from roideploy_export._detectors.adapters.counts import (
    checked_names,
    expect_class_count,
    names_of_training,
)
from roideploy_export._detectors.adapters.mmdet import layers, sparse, zoo
from roideploy_export._detectors.adapters.mmdet.config import read_config
from roideploy_export._detectors.adapters.mmdet.model import describe
from roideploy_export._detectors.adapters.mmdet.parts import (
    box_heads,
    is_panoptic,
    is_sparse,
    overrides,
)
from roideploy_export._detectors.adapters.mmdet.pipeline import Pipeline, pipeline_of
from roideploy_export._detectors.adapters.mmdet.reference import input_from_file, run_reference
from roideploy_export._detectors.adapters.packaged import find_config
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.reference import Recording, Stages
from roideploy_export._torch.request import Limits, Request
from roideploy_export._torch.weights import Checkpoint


def _stored_names(checkpoint: Checkpoint) -> Sequence[str] | None:
    names = checkpoint.field("meta", "dataset_meta", "classes")
    names = names or checkpoint.field("meta", "classes")
    names = [names] if isinstance(names, str) else names
    is_list = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return names if is_list else None


class MMDetection(Adapter, framework="mmdet"):
    packages: Sequence[str] = ("mmdet", "mmcv", "mmengine")
    patches = staticmethod(layers.patches)

    @classmethod
    def recognises(cls, model: nn.Module) -> bool:
        return isinstance(model, TwoStageDetector)

    @classmethod
    def build(cls, name: str, request: Request) -> Adapter:
        path = find_config(name, cls.framework, zoo.zoo_of(cls.framework), (".py",))
        config = read_config(path, request)
        adapter = cls(zoo.build_model(config, path, cls.framework), config, request)
        request.expect_used([key for key, _ in request.changes() if zoo.is_ignored(config, key)])
        if checkpoint := request.checkpoint():
            adapter.load_weights(checkpoint)
        if any(".metainfo" in key for key, _ in request.changes()):
            adapter.model.dataset_meta = None  # so that the user's names count
        adapter.origin = request.origin(f"{cls.framework}:{path.name}", checkpoint)
        return adapter

    def _find_overrides(self) -> list[str]:
        if is_sparse(self.model):
            sparse.expect_request(self.request)
        return overrides(self.model, self.request.given_boxes)

    def _read_pipeline(self, config: Any, request: Request) -> Pipeline:
        return pipeline_of(self.model, config, request).within(request.limits)

    def own_loader(self, _settings: Settings) -> Callable[[Path], Array] | None:
        if self.pipeline.loader is None:
            return None
        return functools.partial(input_from_file, self.model, self.pipeline)

    def load_weights(self, checkpoint: Checkpoint) -> None:
        # EMAHook swaps the two sets as it saves them, so the average is the one in `state_dict`.
        checkpoint.forget("ema_state_dict")
        model, last = self.model, box_heads(self.model)[-1]
        weights = checkpoint.find(model.state_dict().keys())
        path = next(name for name, module in model.named_modules() if module is last)
        own, stored = (s.get(f"{path}.fc_cls.weight") for s in (model.state_dict(), weights.state))
        if own is not None and stored is not None:
            count, setting = last.num_classes, f"model.{path}.num_classes"
            expect_class_count(count + len(stored) - len(own), count, checkpoint.path, setting)
        checkpoint.load(model, weights)
        pickled = weights.module and weights.module.attributes.get("dataset_meta")
        model.dataset_meta = pickled or {"classes": _stored_names(checkpoint)}  # as init_detector

    def set_limits(self, limits: Limits) -> None:
        rcnn = self.model.roi_head.test_cfg
        if limits.score_threshold is not None:
            rcnn["score_thr"] = limits.score_threshold
        if limits.nms_threshold is not None:
            rcnn["nms"].pop("iou_thr", None)
            rcnn["nms"]["iou_threshold"] = limits.nms_threshold
        if limits.proposals:
            rpn = self.model.rpn_head.test_cfg
            rpn["max_per_img"] = limits.proposals
            rpn["nms_pre"] = max(rpn.get("nms_pre", -1), limits.proposals)
        if limits.detections:
            rcnn["max_per_img"] = limits.detections

    def class_names(self) -> list[str] | None:
        count = int(box_heads(self.model)[-1].num_classes)
        if is_panoptic(self.model):
            count += self.model.panoptic_fusion_head.num_stuff_classes
        if self.request.class_names is not None:
            return checked_names(self.request.class_names, count)
        if stored := (getattr(self.model, "dataset_meta", None) or {}).get("classes"):
            return names_of_training(stored, count, "the checkpoint")
        configured = self.pipeline.class_names or ()
        return [str(name) for name in configured] if len(configured) == count else None

    def _describe(self) -> Description:
        return describe(self.model, self.pipeline, self.request.given_boxes, self.class_names())

    def run_reference(self, photos: Sequence[Array], given: Stages) -> Recording:
        return run_reference(self.model, self.pipeline, self.request, photos, given)

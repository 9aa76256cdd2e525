"""Narrow models of the zoo with seeded weights, and mmdetection's own pipeline for them."""

from unittest import mock

import numpy as np
import torch
from mmdet.apis import inference_detector
from mmengine import Config
from mmengine.registry import MODELS, init_default_scope

from roideploy_export._detectors.adapters.mmdet.zoo import zoo_of
from roideploy_export._torch.layers import reference_layers
from support.detectors import WIDE
from support.frameworks import assert_graph_follows, seed

MASK_RCNN = "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py"
_WIDTHS = ("in_channels", "out_channels", "feat_channels", "fc_out_channels", "conv_out_channels")
_WIDTHS += ("out_conv_channels", "fc_channels", "proposal_feature_channel", "feedforward_channels")
_WIDTHS += ("output_channels", "compressed_channels")
_DIVISOR = 16


def _narrow(node):
    for key, value in list(node.items() if isinstance(node, dict) else enumerate(node)):
        if key in _WIDTHS:
            node[key] = (np.array(value) // _DIVISOR).tolist()
        elif key in ("num_classes", "num_things_classes", "num_stuff_classes") and value > 5:
            node[key] = 5
        elif isinstance(value, dict | list):
            _narrow(value)


def zoo_config(name, framework="mmdet"):
    return Config.fromfile(zoo_of(framework) / name)


def narrow_config(name, changes=None, framework="mmdet"):
    config = zoo_config(name, framework)
    _narrow(config.model)
    if config.model.backbone.type.endswith("ResNet"):
        config.model.backbone.base_channels = 64 // _DIVISOR
    if config.model.test_cfg.get("rpn"):
        config.model.test_cfg.rpn.max_per_img = 100
    if "num_proposals" in (config.model.get("rpn_head") or ()):
        config.model.rpn_head.num_proposals = 40
    config.model.test_cfg.rcnn.max_per_img = 40
    config.test_dataloader.dataset.pipeline[1].scale = (470, 300)
    steps = config.test_dataloader.dataset.pipeline  # of which this one needs another package
    steps[:] = [step for step in steps if step.type != "LoadPanopticAnnotations"]
    config.merge_from_dict(changes or {})
    return config


def predictor(model, config):
    """From an RGB photo, as mmdetection's demo does it."""

    def predict(photo):
        model.cfg, instances = config, []
        init_default_scope(config.default_scope)
        own = model.roi_head.predict  # since a panoptic model returns only its segments
        model.roi_head.predict = lambda *a, **k: instances.extend(own(*a, **k)) or instances
        # It would refuse RoIPool on a CPU, for which `reference_layers` has a stand-in.
        with reference_layers(), mock.patch("mmdet.apis.inference.RoIPool", ()):
            predict.sample = inference_detector(model, np.ascontiguousarray(photo[..., ::-1]))
        del model.cfg, model.roi_head.predict
        found = predict.sample.get("pred_instances", instances[0])
        return {name.replace("bboxes", "boxes"): rows.numpy() for name, rows in found.items()}

    return predict


def built(config):
    torch.manual_seed(0)
    init_default_scope(config.default_scope)
    return MODELS.build(config.copy().model).eval()


def seeded(config, model=None):
    model = built(config) if model is None else model
    return seed(model, lambda: predictor(model, config)(WIDE))


def assert_follows(model, config):
    """Returns the framework's own detections."""
    return assert_graph_follows(model, config, predictor(model, config))

"""Narrow models of the zoo with seeded weights, and detectron2's own pipeline for them."""

import tempfile

import numpy as np
import torch
from detectron2 import model_zoo
from detectron2.config import CfgNode, instantiate
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from PIL import Image

from support.detectors import WIDE
from support.frameworks import assert_graph_follows, seed

NARROW = {
    "MODEL.DEVICE": "cpu",
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
    "MODEL.FPN.OUT_CHANNELS": 16,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 100,
    "MODEL.ROI_HEADS.NUM_CLASSES": 5,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 64,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 16,
    "MODEL.ROI_KEYPOINT_HEAD.CONV_DIMS": (16, 16),
    "INPUT.MIN_SIZE_TEST": 300,
    "INPUT.MAX_SIZE_TEST": 470,
    "TEST.DETECTIONS_PER_IMAGE": 40,
}
MASK_RCNN = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml"


def zoo_config(name):
    config = model_zoo.get_config(name)
    config.MODEL.DEVICE, config.MODEL.WEIGHTS = "cpu", ""  # which a predictor would download
    return config


def narrow_config(name, changes=None):
    config = zoo_config(name)
    config.merge_from_list([part for item in (NARROW | (changes or {})).items() for part in item])
    return config


def as_arrays(instances):
    found = {
        "boxes": instances.pred_boxes.tensor,
        "labels": instances.pred_classes,
        "scores": instances.scores,
    }
    found |= {
        k: instances.get(f"pred_{k}") for k in ("masks", "keypoints") if instances.has(f"pred_{k}")
    }
    return {name: values.numpy() for name, values in found.items()}


def predictor(model, config):
    """From an RGB photo, as detectron2's demo does it or, for a LazyConfig, its test loader."""
    if isinstance(config, CfgNode):
        stock = DefaultPredictor(config)
        stock.model = model
        return lambda photo: as_arrays(stock(np.ascontiguousarray(photo[..., ::-1]))["instances"])
    mapper = instantiate(config.dataloader.test.mapper)

    def predict(photo):
        with tempfile.NamedTemporaryFile(suffix=".bmp") as file, torch.no_grad():
            Image.fromarray(photo).save(file.name)
            return as_arrays(model([mapper({"file_name": file.name})])[0]["instances"])

    return predict


def seeded(config):
    torch.manual_seed(0)
    model = build_model(config) if isinstance(config, CfgNode) else instantiate(config.model)
    return seed(model, lambda: predictor(model, config)(WIDE))


def assert_follows(model, config):
    """Returns the framework's own detections."""
    return assert_graph_follows(model, config, predictor(model, config))

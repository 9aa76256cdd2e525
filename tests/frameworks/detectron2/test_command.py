"""`roideploy export detectron2:CONFIG`, with what users have."""

import json
import pickle

import numpy as np
import pytest
import torch
from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig
from detectron2.modeling import StandardROIHeads, build_model
from PIL import Image
from pycocotools import mask as run_lengths

import roideploy
from frameworks.detectron2.models import MASK_RCNN, NARROW, narrow_config, predictor, seeded
from roideploy_export import export
from support import cli
from support.detectors import WIDE
from support.frameworks import assert_same_on_photos, elsewhere

SETTINGS = [f"{key}={value}" for key, value in NARROW.items()]
QUICKLY = ("--exporter", "torchscript", "--no-check")

OWN_PARTS = """
import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, ROI_BOX_HEAD_REGISTRY, Backbone, ShapeSpec

def add_config(cfg):
    cfg.MODEL.TINY = CfgNode({"WIDTH": 4, "KERNEL": 9})

@BACKBONE_REGISTRY.register()
class Tiny(Backbone):
    def __init__(self, cfg, input_shape):
        super().__init__()
        self.width = cfg.MODEL.TINY.WIDTH
        self.conv = torch.nn.Conv2d(3, self.width, cfg.MODEL.TINY.KERNEL, 8, 4)

    def forward(self, x):
        return {"unused": x, "map": self.conv(x).tanh()}

    def output_shape(self):
        return {"map": ShapeSpec(channels=self.width, stride=8)}

@ROI_BOX_HEAD_REGISTRY.register()
class MeanHead(torch.nn.Module):
    def __init__(self, cfg, input_shape):
        super().__init__()
        self.output_shape = ShapeSpec(channels=input_shape.channels * input_shape.height)

    def forward(self, x):
        return x.mean(3).flatten(1)
"""
OWN_CONFIG = """
MODEL:
  MASK_ON: True
  TINY: {WIDTH: 12}
  BACKBONE: {NAME: Tiny}
  RPN: {IN_FEATURES: [map]}
  ROI_HEADS: {NAME: StandardROIHeads, IN_FEATURES: [map]}
  ROI_BOX_HEAD: {NAME: MeanHead}
"""
LAZY_CONFIG = """
import functools
from detectron2 import model_zoo
from detectron2.config import LazyCall
from detectron2.modeling.backbone.resnet import BottleneckBlock

def stages():
    block = functools.partial(BottleneckBlock, bottleneck_channels=8)
    return [[block(8 << n, 16 << n, stride=1 + (n > 0))] for n in range(4)]

model = model_zoo.get_config("common/models/cascade_rcnn.py").model
dataloader = model_zoo.get_config("common/data/coco.py").dataloader
model.backbone.bottom_up.stem.out_channels = 8
model.backbone.bottom_up.stages = LazyCall(stages)()
model.backbone.out_channels = model.proposal_generator.head.in_channels = 16
model.proposal_generator.post_nms_topk = (100, 100)
for head in [*model.roi_heads.box_heads, model.roi_heads.mask_head]:
    head.input_shape = head.input_shape._replace(channels=16)
model.roi_heads.mask_head.conv_dims = [16, 16]
model.roi_heads.box_predictors[-1].test_topk_per_image = 20
"""


def as_published(model, path):
    """NumPy arrays in a plain pickle, with the anchors that older releases stored."""
    arrays = {key: value.numpy() for key, value in model.state_dict().items()}
    arrays["proposal_generator.anchor_generator.cell_anchors.0"] = np.zeros((3, 4), np.float32)
    path.write_bytes(pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}, 2))
    return path


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    model = seeded(narrow_config(MASK_RCNN))
    return as_published(model, tmp_path_factory.mktemp("weights") / "model_final.pkl")


def test_a_name_of_the_zoo_with_published_weights_runs_without_the_framework(weights, tmp_path):
    path, names = tmp_path / "model.onnx", tmp_path / "names.txt"
    names.write_text("ant\nbee\ncat\ndog\neel\n")
    arguments = ("--weights", weights, "--classes", names, "-o", path, *QUICKLY, *SETTINGS)
    assert not cli.succeeds(
        "export", f"detectron2:{MASK_RCNN.removesuffix('.yaml')}", *arguments
    ).err
    config = narrow_config(MASK_RCNN)
    model = build_model(config).eval()
    DetectionCheckpointer(model).load(str(weights))
    assert_same_on_photos(path, predictor(model, config))

    Image.fromarray(WIDE).save(tmp_path / "photo.png")
    elsewhere("detect", path, tmp_path / "photo.png", "-o", tmp_path / "found")
    report = json.loads((tmp_path / "found/detections.json").read_text())
    expected, best = predictor(model, config)(WIDE), report["annotations"][0]
    assert report["categories"][0] == {"id": 0, "name": "ant"}
    assert best["category_id"] == expected["labels"][0]
    assert (run_lengths.decode(best["segmentation"]) != expected["masks"][0]).sum() < 5


def test_a_users_own_backbone_and_head(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "parts.py").write_text(OWN_PARTS)
    (tmp_path / "own.yaml").write_text(OWN_CONFIG)
    command = ("export", "detectron2:own.yaml", "-o", "model.onnx")
    assert "--import" in cli.fails(*command)
    pairs = [str(part) for item in NARROW.items() for part in item]
    result = cli.succeeds(*command, "--import", "parts.py:add_config", "--opts", *pairs)
    assert "the trace fixes" not in result.err
    assert "checked the head for masks" in result.out


@pytest.mark.parametrize("image_format", ["RGB", "L"])  # grey is spread over the three means
def test_a_lazy_config_with_a_training_checkpoint(image_format, tmp_path):
    file, path = tmp_path / "lazy.py", tmp_path / "model.onnx"
    file.write_text(LAZY_CONFIG)
    settings = ["dataloader.test.mapper.augmentations.0.short_edge_length=250"]
    settings.append(f"dataloader.test.mapper.image_format={image_format}")
    config = LazyConfig.apply_overrides(LazyConfig.load(str(file)), settings)
    model = seeded(config)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    DetectionCheckpointer(model, str(tmp_path), optimizer=optimizer).save("last", iteration=9)
    arguments = ("--weights", tmp_path / "last.pth", "-o", path, *QUICKLY, *settings)
    cli.succeeds("export", f"detectron2:{file}", *arguments)
    assert_same_on_photos(path, predictor(model, config))
    assert roideploy.Detector(path).class_names[:2] == ["person", "bicycle"]


def test_the_flags_for_sizes_and_counts(weights, tmp_path):
    path = tmp_path / "model.onnx"
    flags = ("--fixed-size", "200x330", "--detections", "7", "--score-threshold", "0.2")
    arguments = ("--weights", weights, "-o", path, *flags, "--exporter", "torchscript", *SETTINGS)
    result = cli.succeeds("export", f"detectron2:{MASK_RCNN}", *arguments)
    assert "images: float32 [batch, 3, 224, 352]" in result.out
    assert "boxes: float32 [batch, 7, 4]" in result.out
    assert "masks: float32 [batch, 7, 28, 28]" in result.out


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("panoptic_fpn_R_50_1x", "SEED=1", "is a PanopticFPN, which is not supported"),
        ("retinanet_R_50_FPN_3x", "SEED=1", "is a RetinaNet, which is not supported"),
        ("fast_rcnn_R_50_FPN_1x", "SEED=1", "proposal_generator is missing"),
        ("mask_rcnn_R_50_FPN_1x", "SEED=1", "has more than one"),
        (
            "mask_rcnn_R50_FPN_3x",
            "SEED=1",
            "the nearest are COCO-InstanceSegmentation/mask_rcnn_R_50",
        ),
        (MASK_RCNN, "INPUT.FORMAT=YUV-BT.601", "format YUV-BT.601 is not supported"),
        (MASK_RCNN, "TEST.DETECTIONS_PER_IMAGE=-1", "DETECTIONS_PER_IMAGE sets no limit"),
        (MASK_RCNN, "MODEL.ROI_HEAD.NUM_CLASSES=3", "has no key MODEL.ROI_HEAD.NUM_CLASSES"),
        (MASK_RCNN, "MODEL.MASK_ON=maybe", "is not of that key's type"),
    ],
)
def test_what_is_refused(name, setting, message, tmp_path):
    path = tmp_path / "model.onnx"
    assert message in cli.fails("export", f"detectron2:{name}", "-o", path, *SETTINGS, setting)
    assert not path.exists()


def test_weights_in_place_of_the_configuration(weights, tmp_path):
    assert "is no configuration" in cli.fails(
        "export", f"detectron2:{weights}", "-o", tmp_path / "m"
    )


def test_weights_for_other_classes(weights, tmp_path):
    arguments = ("--weights", weights, "-o", tmp_path / "model.onnx")
    settings = [*SETTINGS, "MODEL.ROI_HEADS.NUM_CLASSES=80"]
    message = cli.fails("export", f"detectron2:{MASK_RCNN}", *arguments, *settings)
    assert "add MODEL.ROI_HEADS.NUM_CLASSES=5" in message


def test_what_the_function_refuses(tmp_path):
    class Flipping(StandardROIHeads):
        def _forward_box(self, features, proposals):
            return super()._forward_box({k: v.flip(3) for k, v in features.items()}, proposals)

    config, path = narrow_config(MASK_RCNN), tmp_path / "model.onnx"
    model, lazy = seeded(config), model_zoo.get_config(MASK_RCNN.replace(".yaml", ".py"))
    with pytest.raises(ValueError, match="needs its configuration"):
        export(model, None, path)
    with pytest.raises(ValueError, match="has 5 classes, and its background takes no name"):
        export(model, None, path, config=config, class_names="abcdef")
    lazy.dataloader.test.mapper.augmentations = lazy.dataloader.train.mapper.augmentations
    with pytest.raises(ValueError, match="step RandomFlip is not supported"):
        export(model, None, path, config=lazy)
    model.roi_heads.__class__ = Flipping
    with pytest.raises(ValueError, match=r"leave out Flipping\._forward_box"):
        export(model, None, path, config=config)
    with pytest.raises(RuntimeError, match=r"disagrees with PyTorch.*the box head"):
        export(model, None, path, config=config, exporter="torchscript", allow_overrides=True)

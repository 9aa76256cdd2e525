"""`roideploy export detectron2:CONFIG`, with what users have."""

import json
import pickle

import numpy as np
import pytest
import torch
from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyConfig
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.modeling import StandardROIHeads, build_model
from PIL import Image
from pycocotools import mask as run_lengths

import roideploy
from frameworks.detectron2.models import MASK_RCNN, NARROW, narrow_config, predictor, seeded
from roideploy_export import export
from roideploy_export._commands.sources import load_source, source_of
from roideploy_export._torch.request import Limits, Request
from support import cli
from support.detectors import WIDE
from support.frameworks import assert_same_on_photos, elsewhere

SETTINGS = [f"{key}={value}" for key, value in NARROW.items() if "KEYPOINT" not in key]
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
    command = ("export", "detectron2:own.yaml", "-o", "model.onnx", "--random-weights")
    assert "--import" in cli.fails(*command)
    pairs = [str(part) for item in NARROW.items() for part in item]
    command += ("--allow-unused-keys",)  # those of the parts that it replaces
    result = cli.succeeds(*command, "--import", "parts.py:add_config", "--opts", *pairs)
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
    arguments = ("--weights", weights, "-o", path, *flags, "--exporter", "torchscript")
    arguments += tuple(s for s in SETTINGS if not s.startswith(("INPUT.", "TEST.")))
    result = cli.succeeds("export", f"detectron2:{MASK_RCNN}", *arguments)
    assert "images: float32 [batch, 3, 224, 352]" in result.out
    assert "boxes: float32 [batch, 7, 4]" in result.out
    assert "masks: float32 [batch, 7, 28, 28]" in result.out


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("retinanet_R_50_FPN_3x", "MODEL.DEVICE=cpu", "is a RetinaNet, which is not supported"),
        ("fast_rcnn_R_50_FPN_1x", "MODEL.DEVICE=cpu", "has no proposal network"),
        ("mask_rcnn_R_50_FPN_1x", "MODEL.DEVICE=cpu", "has more than one"),
        (
            "mask_rcnn_R50_FPN_3x",
            "MODEL.DEVICE=cpu",
            "the nearest are COCO-InstanceSegmentation/mask_rcnn_R_50",
        ),
        (MASK_RCNN, "INPUT.FORMAT=YUV-BT.601", "format YUV-BT.601 is not supported"),
        (MASK_RCNN, "TEST.DETECTIONS_PER_IMAGE=-1", "DETECTIONS_PER_IMAGE sets no limit"),
        (MASK_RCNN, "MODEL.ROI_HEAD.NUM_CLASSES=3", "has no key MODEL.ROI_HEAD.NUM_CLASSES"),
        (MASK_RCNN, "MODEL.MASK_ON=maybe", "is not of that key's type"),
        (MASK_RCNN, "MODEL.RETINANET.SCORE_THRESH_TEST=0.5", "reads MODEL.RETINANET.SCORE"),
        (MASK_RCNN, "INPUT.MIN_SIZE_TRAIN=(500,)", "reads INPUT.MIN_SIZE_TRAIN"),
        (MASK_RCNN, "TEST.AUG.ENABLED=True", "reads TEST.AUG.ENABLED"),
    ],
)
def test_what_is_refused(name, setting, message, tmp_path):
    path = tmp_path / "model.onnx"
    settings = [*(SETTINGS if name == MASK_RCNN else ()), setting]
    command = ("export", f"detectron2:{name}", "-o", path, "--random-weights")
    assert message in cli.fails(*command, *settings)
    assert not path.exists()


def loaded(config, weights=None, **request):
    return load_source(f"detectron2:{config}", Request(weights and str(weights), **request))[0]


def test_the_weights_that_training_began_from_are_not_taken(weights, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(narrow_config(MASK_RCNN, {"MODEL.WEIGHTS": str(weights)}).dump())
    with pytest.raises(ValueError, match=r"MODEL\.WEIGHTS only says where training began"):
        loaded(path)
    chosen = loaded(path, settings=["MODEL.WEIGHTS", str(weights)])
    torch.testing.assert_close(chosen.model.state_dict(), loaded(path, weights).model.state_dict())
    with pytest.raises(ValueError, match="given twice"):
        loaded(path, weights, settings=["MODEL.WEIGHTS=other.pth"])


def test_a_whole_pickled_model_keeps_its_anchors(tmp_path):
    (tmp_path / "config.yaml").write_text(narrow_config(MASK_RCNN).dump())
    model = build_model(narrow_config(MASK_RCNN, {"MODEL.ANCHOR_GENERATOR.SIZES": [[9]]}))
    torch.save(model, tmp_path / "whole.pth")
    found = loaded(tmp_path / "config.yaml", tmp_path / "whole.pth").model
    anchors = ([*m.proposal_generator.anchor_generator.cell_anchors] for m in (found, model))
    torch.testing.assert_close(*anchors)


def test_a_checkpoint_with_another_mean(tmp_path):
    config = narrow_config(MASK_RCNN)
    (tmp_path / "config.yaml").write_text(config.dump())
    state = build_model(config).state_dict() | {"pixel_mean": torch.full((3, 1, 1), 50.0)}
    torch.save({"model": state}, tmp_path / "old.pth")
    with pytest.raises(ValueError, match=r"trained with a pixel_mean of \[50"):
        loaded(tmp_path / "config.yaml", tmp_path / "old.pth")


@pytest.mark.parametrize(
    "text", ["INPUT: {MIN_TEST_SIZE: 64}", "INPUTS: {MIN_SIZE_TEST: 64}", "SOLVER: {RATE: 1}"]
)
def test_a_key_that_nothing_reads(text, weights, tmp_path):
    (tmp_path / "base.yaml").write_text(narrow_config(MASK_RCNN).dump())
    (tmp_path / "mine.yaml").write_text(f"_BASE_: base.yaml\n{text}")
    with pytest.raises(ValueError, match=f"reads {text.partition(':')[0]}.*--allow-unused-keys"):
        loaded(tmp_path / "mine.yaml", weights)
    assert loaded(tmp_path / "mine.yaml", weights, allow_unused_keys=True).pipeline.min_size == 300


def test_a_trainers_file_may_have_keys_for_training(weights, tmp_path):
    config, path = narrow_config(MASK_RCNN), tmp_path / "config.yaml"
    config.SOLVER.OPTIMIZER, config.EXPERIMENT = "adamw", "first"
    path.write_text(config.dump())
    assert loaded(path, weights).pipeline.min_size == 300
    config.MODEL.ROI_HEADS.SCORE_THRESHOLD = 0.7
    path.write_text(config.dump())
    with pytest.raises(ValueError, match=r"reads MODEL\.ROI_HEADS\.SCORE_THRESHOLD\. "):
        loaded(path, weights)


def test_a_lazy_config_that_leaves_things_open(tmp_path):
    whole, bare = tmp_path / "whole.py", tmp_path / "bare.py"
    whole.write_text(LAZY_CONFIG)
    bare.write_text(f"{LAZY_CONFIG}\ndel dataloader")
    with pytest.raises(ValueError, match=r"reads dataloader\.test\.maper"):
        loaded(whole, random_weights=True, settings=["dataloader.test.maper.image_format=RGB"])
    with pytest.raises(ValueError, match="give both --min-size and --max-size"):
        loaded(bare, random_weights=True, limits=Limits(min_size=200))
    sized = {"random_weights": True, "limits": Limits(min_size=200, max_size=300)}
    pipeline = loaded(bare, **sized).pipeline
    assert (pipeline.min_size, pipeline.max_size, pipeline.format) == (200, 300, "BGR")
    with pytest.raises(ValueError, match="the channels' order"):
        loaded(bare, settings=["model.input_format=null"], **sized)


@pytest.mark.parametrize(
    ("train", "test", "count", "names"),
    [
        ("street", "coco_2017_val", 2, ["cyclist", "walker"]),
        ("unregistered", "street", 2, ["cyclist", "walker"]),
        ("street", "street", 5, ["cyclist", "walker"]),
        ("unregistered", "keypoints_coco_2017_val", 1, None),
        ("keypoints_coco_2017_train", "keypoints_coco_2017_val", 1, ["person"]),
        ("coco_2017_train", "coco_2017_val", 5, None),
    ],
)
def test_the_names_of_a_registered_data_set(train, test, count, names, tmp_path, request):
    categories = [{"id": 7, "name": "walker"}, {"id": 3, "name": "cyclist"}]
    content = {"images": [], "annotations": [], "categories": categories}
    (tmp_path / "street.json").write_text(json.dumps(content))
    register_coco_instances("street", {}, str(tmp_path / "street.json"), str(tmp_path))
    request.addfinalizer(lambda: [c.remove("street") for c in (DatasetCatalog, MetadataCatalog)])
    changes = {"DATASETS.TRAIN": (train,), "DATASETS.TEST": (test,)}
    config = narrow_config(MASK_RCNN, changes | {"MODEL.ROI_HEADS.NUM_CLASSES": count})
    assert source_of(build_model(config), config, Request()).class_names() == names


def test_weights_in_place_of_the_configuration(weights, tmp_path):
    assert "is no configuration" in cli.fails(
        "export", f"detectron2:{weights}", "-o", tmp_path / "m"
    )


@pytest.mark.parametrize("given", ["empty.yaml", "derived.yaml"])
def test_an_empty_yaml_file(given, tmp_path):
    (tmp_path / "empty.yaml").touch()
    (tmp_path / "derived.yaml").write_text("_BASE_: empty.yaml")
    message = cli.fails("export", f"detectron2:{tmp_path / given}", "-o", tmp_path / "m")
    assert "empty.yaml is no configuration" in message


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
    with pytest.raises(ValueError, match="class names have bg"):
        export(model, None, path, config=config, class_names=["bg", *"abcd"])
    of_labelme = Request(class_names=["_background_", *"abcd"])
    assert source_of(model, config, of_labelme).class_names() == of_labelme.class_names
    lazy.dataloader.test.mapper.augmentations = lazy.dataloader.train.mapper.augmentations
    with pytest.raises(ValueError, match="step RandomFlip is not supported"):
        export(model, None, path, config=lazy)
    model.roi_heads.__class__ = Flipping
    with pytest.raises(ValueError, match=r"leave out Flipping\._forward_box"):
        export(model, None, path, config=config)
    with pytest.raises(RuntimeError, match=r"disagrees with PyTorch.*the box head"):
        export(model, None, path, config=config, exporter="torchscript", allow_overrides=True)

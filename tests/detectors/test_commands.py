import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose
from PIL import Image
from pycocotools.coco import COCO
from torchvision.ops import FrozenBatchNorm2d

import roideploy
import roideploy_export
from roideploy import read_photo
from roideploy_export._detectors.adapters.torchvision import Torchvision
from roideploy_export._io.class_names import read_class_names
from roideploy_export._torch.request import Request
from support import cli, detectors
from support.detectors import TALL, WIDE, assert_same, stock_detections

MOBILE = "fasterrcnn_mobilenet_v3_large_320_fpn"
FAST = ("-o", "m.onnx", "--exporter", "torchscript")

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def build_named(name, weights, norm_eps):
    adapter = Torchvision.build(name, Request(weights, norm_eps=norm_eps))
    return adapter.model, adapter.class_names()


def test_a_named_model_from_a_checkpoint():
    model = detectors.named(MOBILE, num_classes=4)
    torch.save({"model": model.state_dict()}, "w.pth")
    Path("names.txt").write_text("cat\ndog\ncafé\n")
    Image.fromarray(TALL).save("photo.png")
    options = ("--weights", "w.pth", "--classes", "names.txt", "--example", "photo.png")
    result = cli.succeeds("export", f"torchvision:{MOBILE}", *FAST, *options)
    assert not result.err
    detector = roideploy.Detector("m.onnx")
    assert detector.class_names == ["__background__", "cat", "dog", "café"]
    assert_same(detector(WIDE), *stock_detections(model, WIDE))


def test_random_weights_need_a_flag_and_get_no_names():
    command = ("export", f"torchvision:{MOBILE}", *FAST, "--no-check")
    assert "would be random" in cli.fails(*command)
    assert "classes: no names" in cli.succeeds(*command, "--random-weights").out
    assert roideploy.Detector("m.onnx").class_names is None


OWN = {
    "min_size": 96,
    "max_size": 160,
    "image_mean": (0.2, 0.3, 0.4),
    "image_std": [0.5, 0.4, 0.3],
    "box_nms_thresh": 0.2,
    "box_detections_per_img": 9,
    "rpn_post_nms_top_n_test": 20,
    "bbox_reg_weights": (5, 5, 3, 3),
}


@pytest.mark.parametrize("is_pickled", [False, True])
def test_the_builders_arguments_come_from_the_command_or_from_a_pickle(is_pickled):
    model = detectors.named(MOBILE, num_classes=91, **OWN)
    torch.save(model if is_pickled else model.state_dict(), "w.pth")
    command = ("export", f"torchvision:{MOBILE}", *FAST, "--no-check", "--weights", "w.pth")
    settings = [] if is_pickled else [f"{key}={value}" for key, value in OWN.items()]
    printed = cli.succeeds(*command, *settings).out
    assert "sizes: shorter side 96, longer side up to 160" in printed
    assert "RGB from 0 to 1, with mean 0.2 0.3 0.4 and std 0.5 0.4 0.3" in printed
    detector, (expected,) = roideploy.Detector("m.onnx"), stock_detections(model, WIDE)
    assert len(expected["boxes"]) == 9
    assert_same(detector(WIDE), expected)
    assert detector.class_names is None  # though it has as many classes as COCO
    if is_pickled:
        assert "leave out min_size=64" in cli.fails(*command, "min_size=64")


@pytest.mark.parametrize("name", torchvision.models.list_models(include="*rcnn*"))
def test_every_rcnn_of_torchvision_exports(name):
    limits = {"rpn_post_nms_top_n_test": 30, "box_detections_per_img": 4, "box_score_thresh": 0.0}
    model = detectors.named(name, min_size=160, max_size=224, **limits)
    roideploy_export.export(model, None, "m.onnx", exporter="torchscript", check=False)
    assert_same(roideploy.Detector("m.onnx")(WIDE), *stock_detections(model, WIDE))


def test_the_kind_of_batch_norm_and_the_counts_come_from_the_checkpoint():
    name = "keypointrcnn_resnet50_fpn"
    state = torchvision.models.get_model(
        name, weights_backbone=None, num_classes=3, num_keypoints=5
    ).state_dict()
    torch.save(state, "plain.pth")
    state["backbone.body.bn1.running_var"][0] = 1e-9
    torch.save({k: v for k, v in state.items() if "num_batches" not in k}, "frozen.pth")
    model, names = build_named(name, "plain.pth", None)
    assert (type(model.backbone.body.bn1), names) == (torch.nn.BatchNorm2d, None)
    assert model.roi_heads.keypoint_predictor.out_channels == 5
    with pytest.raises(ValueError, match="--norm-eps 0 if"):
        build_named(name, "frozen.pth", None)
    Path("own.py").write_text(
        "import torchvision\n"
        f"model = torchvision.models.get_model({name!r}, weights_backbone=None, num_classes=3, "
        "num_keypoints=5)"
    )
    assert "--norm-eps 0 if" in cli.fails(
        "export", "own.py:model", *FAST, "--weights", "frozen.pth"
    )
    with pytest.raises(ValueError, match="--norm-eps would do nothing"):
        build_named(name, "plain.pth", 0.0)
    norm = build_named(name, "frozen.pth", 0.0)[0].backbone.body.bn1
    assert (type(norm), norm.eps) == (FrozenBatchNorm2d, 0)


def test_weights_by_name_come_from_torchvisions_own_cache(monkeypatch):
    monkeypatch.setenv("TORCH_HOME", "home")
    state = torchvision.models.get_model(MOBILE, weights_backbone=None).state_dict()
    cached = Path(
        "home/hub/checkpoints", Path(torchvision.models.get_model_weights(MOBILE).DEFAULT.url).name
    )
    cached.parent.mkdir(parents=True)
    torch.save(state, cached)
    for name in ("DEFAULT", "COCO_V1"):
        model, names = build_named(MOBILE, name, None)
        assert torch.equal(model.rpn.head.cls_logits.weight, state["rpn.head.cls_logits.weight"])
        assert names[17] == "cat"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["torchvision:resnet18"], "no R-CNN 'resnet18'; it has fasterrcnn_"),
        ([f"torchvision:{MOBILE}", "--weights", "COCO_V9"], "torchvision's are COCO_V1, DEFAULT"),
        ([f"torchvision:{MOBILE}", "--weights", "other.pth"], "is not the checkpoint of an R-CNN"),
        (
            [f"torchvision:{MOBILE}", "--random-weights", "--classes", "names.txt"],
            "got 2 class names, but the model has 90",
        ),
        (
            [f"torchvision:{MOBILE}", "--random-weights", "--dynamic", "images:0"],
            "dynamic axes and output names are fixed",
        ),
        ([f"torchvision:{MOBILE}", "minsize=64"], "has no such argument: write min_size"),
        ([f"torchvision:{MOBILE}", "mask_head=1"], "nothing that is exported reads mask_head"),
        ([f"torchvision:{MOBILE}", "min_size=big"], "min_size=big is not a number or a list"),
        ([f"torchvision:{MOBILE}", "max_size=None"], "max_size=None is not a number"),
        ([f"torchvision:{MOBILE}", "rpn_pre_nms_top_n_train=5"], "serves training alone"),
        ([f"torchvision:{MOBILE}", "--min-size", "64", "min_size=9"], "would replace min_size"),
        ([f"torchvision:{MOBILE}", "--input-std", "58,57,57"], "divide those of bytes by 255"),
        ([f"torchvision:{MOBILE}", "--classes", "names.json"], "a class name on each line"),
        ([f"torchvision:{MOBILE}", "weights=DEFAULT"], "give the weights to --weights"),
        ([f"torchvision:{MOBILE}", "--weights", "DEFAULT", "--norm-eps", "0"], "in a file"),
    ],
)
def test_export_errors(arguments, message):
    torch.save({"a": torch.ones(1)}, "other.pth")
    Path("names.txt").write_text("a\nb")
    Path("names.json").write_text('[\n"a", "b"\n]')
    assert message in cli.fails("export", *FAST, *arguments)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_class_names_as_editors_save_them(encoding):
    Path("names.txt").write_bytes("\r\ncafé \r\nfire hydrant\r\n\r\n".encode(encoding))
    assert read_class_names("names.txt") == ["café", "fire hydrant"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["mask", "keypoint"])
def test_detect(kind):
    model = detectors.small(kind)
    roideploy_export.export(
        model, None, "m.onnx", exporter="torchscript", class_names=list("abcd"), check=False
    )
    Path("my photos/é").mkdir(parents=True)
    Image.fromarray(WIDE).save("my photos/one.PNG")
    Image.fromarray(TALL).save("my photos/é/one.png")
    Path("my photos/broken.jpg").write_text("not a picture")
    Path("my photos/notes.txt").write_text("not meant to be one")
    for _ in range(2):  # its own pictures are not taken for photos
        result = cli.run("detect", "m.onnx", "my photos", "-o", "my photos")
        assert (result.code, result.err.count("\n")) == (1, 1)
        assert "cannot read my photos/broken.jpg" in result.err
    drawn = [read_photo(f"my photos/{name}.detected.jpg") for name in ("one", "one.2")]
    assert [picture.shape for picture in drawn] == [WIDE.shape, TALL.shape]
    assert (np.abs(drawn[0] - WIDE.astype(int)).max(2) > 60).mean() > 0.02

    coco, (expected,) = COCO("my photos/detections.json"), stock_detections(model, WIDE)
    assert [image["file_name"] for image in coco.imgs.values()] == [
        "my photos/one.PNG",
        "my photos/é/one.png",
    ]
    rows = coco.imgToAnns[1]
    assert [coco.cats[row["category_id"]]["name"] for row in rows] == [
        "_abcd"[n] for n in expected["labels"]
    ]
    boxes = torchvision.ops.box_convert(torch.tensor(expected["boxes"]), "xyxy", "xywh")
    assert_allclose([row["bbox"] for row in rows], boxes, atol=0.02)
    if kind == "mask":
        assert (
            np.mean(
                np.array([coco.annToMask(row) for row in rows]) != (expected["masks"][:, 0] > 0.5)
            )
            < 1e-5
        )
    else:
        assert_allclose(
            [row["keypoints"] for row in rows],
            expected["keypoints"].reshape(len(rows), -1),
            atol=0.02,
        )
    assert (
        json.loads(Path("my photos/detections.json").read_text())["annotations"][0]["score"] > 0.55
    )


def test_detect_errors():
    Image.fromarray(TALL).save("a.png")
    Path("empty").mkdir()
    assert "there are no pictures in empty" in cli.fails("detect", "m.onnx", "empty", "-o", "out")
    assert "there is no model file m.onnx" in cli.fails("detect", "m.onnx", "a.png", "-o", "out")
    assert "cannot load a.png" in cli.fails("detect", "a.png", "a.png", "-o", "out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a", "b", "c", "d", "Background"], "the background must be the first"),
        (["a", "b", "c", "__background__"], "the background must be the first"),
        (["_background_", "a", "b", "c"], "got 3 class names, but the model has 4 classes"),
        (["a", "b", "c", "d", "other"], "got 5 class names, but .* If a stands for that"),
        (["a", "b", "c"], "got 3 class names, but the model has 4 classes"),
    ],
)
def test_class_names_never_shift(names, message):
    with pytest.raises(ValueError, match=message):
        roideploy_export.export(
            detectors.small("faster", thin=True), None, "m.onnx", class_names=names
        )

"""Detectors in wrappers and with unusual parts, and the flags that change their settings."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision.models import detection, swin_transformer
from torchvision.ops import Permute

import roideploy
import roideploy_export
from support import cli, detectors, shapes
from support.detectors import WIDE, assert_same, on_one_map, stock_detections
from support.stand_in_cuda import assert_stays_on_the_device

PHOTO = shapes.picture(3)[0]
FAST = ("-o", "m.onnx", "--exporter", "torchscript")

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def export(model, args=None, exporter="torchscript", **options):
    return roideploy_export.export(model, args, "m.onnx", exporter=exporter, **options)


def assert_file_is(model, *photos):
    for photo in photos or [PHOTO]:
        (expected,) = stock_detections(model, photo)
        assert len(expected["boxes"])
        assert_same(roideploy.Detector("m.onnx")(photo), expected)


class Task(nn.Module):
    """As a Lightning module that only trains."""

    def __init__(self, detector):
        super().__init__()
        self.net = detector


class Calling(Task):
    def __init__(self, detector):
        nn.Module.__init__(self)
        self.average, self.net = shapes.untrained(), detector

    def forward(self, images, targets=None):
        return self.net(images, targets)


class Brightening(Task):
    def forward(self, images):
        return self.net([image * 1.2 for image in images])


class Filtering(Task):
    def forward(self, images):
        return [{k: v[row["scores"] > 0.5] for k, v in row.items()} for row in self.net(images)]


class Cropping(Task):
    def forward(self, images):
        return self.net([image[:, :512, :512] for image in images])


class Capping(Task):
    def forward(self, images):
        return [{name: rows[:50] for name, rows in found.items()} for found in self.net(images)]


def with_a_compiled_backbone(model):
    model.backbone = torch.compile(model.backbone)
    return model


@pytest.mark.parametrize(
    "wrap",
    [
        nn.DataParallel,
        torch.compile,
        Task,
        Calling,
        lambda model: torch.compile(Calling(nn.DataParallel(model))),
        with_a_compiled_backbone,
    ],
)
def test_a_wrapped_detector(wrap):
    export(wrap(shapes.trained()))
    assert_file_is(shapes.trained())


@pytest.mark.parametrize("wrapper", [Brightening, Filtering, Cropping, Capping])
def test_a_wrapper_that_changes_the_results_is_not_dropped(wrapper):
    with pytest.raises(ValueError, match=r"does more than call a detector.*the one at \.net"):
        export(wrapper(shapes.trained()))


def test_an_override_that_changes_nothing_may_be_allowed():
    class Logging(detection.MaskRCNN):
        def forward(self, images, targets=None):
            return super().forward(images, targets)

    model = shapes.trained()
    model.__class__ = Logging
    with pytest.raises(ValueError, match=r"Logging\.forward.*--allow-overrides"):
        export(model)
    export(model, allow_overrides=True)
    assert_file_is(model)


@pytest.mark.parametrize(
    ("block", "exporter"),
    [
        (swin_transformer.SwinTransformerBlock, "dynamo"),
        (swin_transformer.SwinTransformerBlock, "torchscript"),
        (swin_transformer.SwinTransformerBlockV2, "torchscript"),
    ],
)
def test_swin_shifts_its_windows_only_where_there_are_several(block, exporter):
    blocks = [block(16, 2, [7, 7], [shift, shift]) for shift in (0, 3)]
    layers = (nn.Conv2d(3, 16, 16, 16), Permute([0, 2, 3, 1]), *blocks, Permute([0, 3, 1, 2]))
    model = detectors.seed_weights(on_one_map(nn.Sequential(*layers)))
    export(model, exporter=exporter)
    assert_file_is(model, WIDE, WIDE[100:260], WIDE[:, 200:300])
    assert_stays_on_the_device("m.onnx")


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_position_embedding_of_a_fixed_size(exporter):
    class Patches(nn.Conv2d):
        def forward(self, images):
            return (super().forward(images) + self.position).tanh()

    backbone = Patches(3, 16, 16, 16)
    backbone.position = nn.Parameter(torch.randn(1, 16, 10, 14))
    model = detectors.seed_weights(on_one_map(backbone, fixed_size=(224, 160)))
    assert export(model, exporter=exporter).inputs["images"] == "float32 [batch, 3, 160, 224]"
    assert_file_is(model, WIDE)


@pytest.mark.parametrize(
    ("channels", "mean", "std"),
    [
        (1, [0.4], [0.2]),
        (3, [0.4], [0.2]),
        (5, [0.4], np.linspace(0.2, 0.3, 5)),
        (4, torch.full((4,), 0.4), [np.float32(0.2)] * 4),
    ],
)
def test_any_channel_count_and_a_mean_that_broadcasts(channels, mean, std):
    photo = np.dstack([WIDE, WIDE[::-1]])[..., :channels]
    model = on_one_map(nn.Conv2d(channels, 16, 16, 16), image_mean=mean, image_std=std)
    export(detectors.seed_weights(model, photo), photo, class_names=np.array(["cat", "dog"]))
    assert_file_is(model, photo)
    assert roideploy.Detector("m.onnx").class_names == ["__background__", "cat", "dog"]


def test_a_model_that_takes_pixels_up_to_255():
    model = shapes.trained()
    for name in ("image_mean", "image_std"):
        setattr(model.transform, name, [255 * value for value in getattr(model.transform, name)])
    report = export(model, torch.tensor(PHOTO).permute(2, 0, 1).float())
    assert "paired" in report.checked["the final detections"]
    assert_file_is(shapes.trained())


def test_normalising_that_is_done_outside_the_model():
    stock = shapes.trained()
    mean, std = (torch.tensor(v) for v in (stock.transform.image_mean, stock.transform.image_std))
    # The model does a part of the work, and its user's loader the rest.
    model = shapes.trained(image_mean=[0.5] * 3, image_std=[2.0] * 3)
    outside = {"input_mean": mean - std / 4, "input_std": std / 2}
    example = (torch.tensor(PHOTO) / 255 - outside["input_mean"]) / outside["input_std"]
    with pytest.raises(ValueError, match="normalises them outside the model"):
        export(model, example.permute(2, 0, 1))
    report = export(model, example.permute(2, 0, 1), **outside)
    assert "paired" in report.checked["the final detections"]
    assert_file_is(stock)
    with pytest.raises(ValueError, match="takes 3 channels"):
        export(model, input_mean=[0.5, 0.5])


def test_a_mean_beyond_the_samples_is_refused():
    with pytest.raises(ValueError, match="mean is 7400, which is beyond uint8"):
        export(shapes.trained(image_mean=[7400] * 3, image_std=[900] * 3), samples="uint8")


def test_a_wrong_example_is_named():
    with pytest.raises(FileNotFoundError, match=r"no image gone\.jpg"):
        export(shapes.trained(), "gone.jpg")
    with pytest.raises(ValueError, match=r"example runs from .* from 0 to 1\. .*--input-mean"):
        export(shapes.trained(), torch.tensor(PHOTO).permute(2, 0, 1).float(), check=False)
    with pytest.raises(ValueError, match=r"float32 of shape \[128, 160, 3], but must be"):
        export(shapes.trained(), torch.tensor(PHOTO) / 255)


SOURCE = """
import torch
from support import shapes

def build():
    return torch.nn.DataParallel(shapes.untrained())
"""


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--min-size 96 --max-size 110", {"min_size": 96, "max_size": 110}),
        ("--fixed-size 96x200", {"fixed_size": (200, 96)}),
        (
            "--score-threshold 0 --nms-threshold 0.9 --proposals 12 --detections 33",
            {
                "box_score_thresh": 0.0,
                "box_nms_thresh": 0.9,
                "rpn_post_nms_top_n_test": 12,
                "box_detections_per_img": 33,
            },
        ),
    ],
)
def test_flags_do_what_torchvisions_own_arguments_do(flags, options):
    Path("own.py").write_text(SOURCE)
    Image.fromarray(PHOTO).save("photo.png")
    files = ("--weights", shapes.WEIGHTS, "--example", "photo.png")
    printed = cli.succeeds("export", "own.py:build", *FAST, *files, *flags.split()).out
    assert "checked the final detections: " in printed
    assert_file_is(shapes.trained(**options))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--score-threshold 50", "'50' is not a number from 0 to 1"),
        ("--fixed-size 640", "not a height and a width"),
        ("--fixed-size 64x64 --min-size 9", "but not both"),
        ("--weights-key ema", "give --weights FILE"),
        ("--weights w.pt --random-weights", "but not both"),
        ("--input-mean a,b", "is not a list of numbers"),
        ("--input-std 0", "the std above 0"),
    ],
)
def test_bad_flags(flags, message):
    Path("own.py").write_text(SOURCE)
    assert message in cli.fails("export", "own.py:build", *FAST, *flags.split())


def test_sizes_at_which_a_wide_photo_is_mostly_padding(tmp_path):
    backbone = torch.nn.Conv2d(3, 8, 16, 16)
    backbone.out_channels = 8
    anchors = torchvision.models.detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),))
    options = {"min_size": 64, "max_size": 64, "rpn_anchor_generator": anchors}
    pool = torchvision.ops.MultiScaleRoIAlign(["0"], 3, 2)
    model = torchvision.models.detection.FasterRCNN(backbone, 3, box_roi_pool=pool, **options)
    roideploy_export.export(model, None, tmp_path / "m.onnx", exporter="torchscript")
    found = roideploy.Detector(tmp_path / "m.onnx")(detectors.SQUARE)
    assert_same(found, *stock_detections(model.eval(), detectors.SQUARE))

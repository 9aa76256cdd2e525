"""What packages that build on torchvision change in its detectors, rebuilt in small."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.models.detection.transform import GeneralizedRCNNTransform

import roideploy
from roideploy_export import export
from roideploy_export._commands.sources import load_source, source_of
from roideploy_export._torch.request import Limits, Request
from support import shapes
from support.detectors import assert_same, stock_detections
from support.end_to_end import wrapped

PHOTOS = [shapes.picture(3, 150, 110)[0], shapes.picture(4, 97, 231)[0]]


class Unresized(GeneralizedRCNNTransform):
    """As torchgeo's."""

    def __init__(self, stock):
        super().__init__(0, 0, stock.image_mean, stock.image_std)

    def resize(self, image, target=None):
        return image, target


def unresized():
    model = shapes.trained()
    model.transform = Unresized(model.transform).eval()
    return model


def test_a_transform_that_does_not_resize_and_outputs_with_the_losses(tmp_path):
    model, path = unresized(), tmp_path / "model.onnx"
    expected = [stock_detections(model, photo)[0] for photo in PHOTOS]
    model.eager_outputs = lambda losses, detections: (losses, detections)  # as DeepLabCut
    export(model, PHOTOS[0], path, exporter="torchscript")
    for file in (path, wrapped(path, tmp_path / "end-to-end.onnx")):
        for photo, stock in zip(PHOTOS, expected, strict=True):
            assert len(stock["boxes"])
            assert_same(roideploy.Detector(file)(photo), stock)


def test_a_transform_whose_steps_are_turned_off():
    """As icevision does it, which normalises outside the model."""
    model = shapes.trained()
    model.transform.normalize = lambda image: image
    model.transform.resize = lambda image, target: (image, target)
    request = Request(input_mean=(0.1, 0.2, 0.3), input_std=(0.5,))
    settings = source_of(model.eval(), None, request).describe().settings
    assert (settings.resize, settings.mean, settings.std) == ("none", [0.1, 0.2, 0.3], [0.5] * 3)


def test_sizes_that_are_asked_for_turn_the_resize_on():
    source = source_of(unresized(), None, Request())
    with pytest.raises(ValueError, match="does not resize: give both"):
        source.set_limits(Limits(min_size=64))
    source.set_limits(Limits(min_size=64, max_size=200))
    batch, _ = source.model.transform([torch.zeros(3, 100, 150)])
    assert batch.image_sizes == [source.describe().settings.resized(100, 150)] == [(64, 96)]


@pytest.mark.parametrize(
    ("part", "method", "replacement"),
    [
        ("transform", "resize", lambda image, target: (image[:, :512], target)),
        ("transform", "normalize", lambda image: image * 2),
        ("", "eager_outputs", lambda _losses, detections: detections[:1]),
        ("", "eager_outputs", lambda losses, _detections: losses),
    ],
)
def test_a_step_that_does_something_else_is_an_override(part, method, replacement):
    model = shapes.untrained()
    setattr(model.get_submodule(part), method, replacement)
    assert source_of(model, None, Request()).overrides == [f"{part or 'model'}.{method}"]


def test_a_resize_that_is_off_only_in_training_is_an_override():
    class WhenTesting(Unresized):
        def resize(self, image, target=None):
            return (image if self.training else image[:, ::2, ::2]), target

    model = shapes.untrained()
    model.transform = WhenTesting(model.transform)
    assert source_of(model.train(), None, Request()).overrides == ["WhenTesting.resize"]


def test_a_mask_predictor_with_too_few_classes_is_refused():
    model = shapes.untrained()
    model.roi_heads.mask_predictor.mask_fcn_logits = nn.Conv2d(1, 2, 1)
    with pytest.raises(ValueError, match="has 4 classes, and the mask predictor only 2"):
        source_of(model.eval(), None, Request()).describe()


def test_a_mask_rcnn_whose_box_predictor_alone_was_replaced(tmp_path):
    model = detection.maskrcnn_resnet50_fpn(weights=None, weights_backbone=None)
    model.roi_heads.box_predictor = FastRCNNPredictor(1024, 3)
    torch.save(model.state_dict(), path := Path(tmp_path, "weights.pth"))
    source, _ = load_source("torchvision:maskrcnn_resnet50_fpn", Request(weights=str(path)))
    last = source.model.roi_heads.mask_predictor.mask_fcn_logits
    assert isinstance(last, nn.Conv2d)
    assert torch.equal(last.weight, model.roi_heads.mask_predictor.mask_fcn_logits.weight)

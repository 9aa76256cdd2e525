"""A file reaches the network as in detectron2's own pipeline, or is refused."""

import numpy as np
import pytest
import tifffile
import torch
from detectron2.data import DatasetMapper
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model

import roideploy
from frameworks.detectron2.models import MASK_RCNN, as_arrays, narrow_config
from roideploy_export import export
from roideploy_export._commands.sources import source_of
from roideploy_export._torch.request import Request
from support import photo_files
from support.detectors import WIDE
from support.end_to_end import wrapped
from support.frameworks import assert_same_on, seed

SMALL = {"INPUT.MIN_SIZE_TEST": 100, "INPUT.MAX_SIZE_TEST": 150}


def statistics(channels, mean):
    means = [mean + 9.0 * n for n in range(channels)]
    return {"MODEL.PIXEL_MEAN": means, "MODEL.PIXEL_STD": [mean / 3] * channels}


@pytest.mark.parametrize(
    ("image_format", "channels"), [("BGR", 3), ("RGB", 3), ("L", 1), ("RGBA", 4)]
)
def test_every_kind_of_file(image_format, channels, tmp_path):
    changes = SMALL | statistics(channels, 110) | {"INPUT.FORMAT": image_format}
    config = narrow_config(MASK_RCNN, changes)
    model, mapper = build_model(config).eval(), DatasetMapper(config, is_train=False)

    def own_input(path):
        return model.preprocess_image([mapper({"file_name": str(path)})]).tensor

    settings, files = (
        source_of(model, config, Request()).describe().settings,
        photo_files.write_all(tmp_path),
    )
    read = photo_files.assert_same_or_refused(files, settings, own_input, levels=0)
    assert read >= {"turn 6.jpg", "RGBA.png", "CMYK.jpg", "12 bits of grey.png", "floats.tif"}


@pytest.mark.parametrize(("channels", "mean"), [(3, 7400), (5, 110)])
def test_a_model_of_raw_samples(channels, mean, tmp_path):
    config, path = narrow_config(MASK_RCNN, SMALL | statistics(channels, mean)), tmp_path / "m.onnx"
    photo = np.dstack([WIDE, WIDE[::-1]])[..., :channels].astype(np.uint16) * (mean // 110)
    torch.manual_seed(0)
    stock = DefaultPredictor(config)

    def predict(pixels):
        ordered = pixels[..., ::-1] if channels == 3 else pixels
        return as_arrays(stock(ordered.astype(np.float32))["instances"])

    def from_a_file(pixels):
        tifffile.imwrite(tmp_path / "scan.tif", pixels)
        return roideploy.Detector(wrapped(path, tmp_path / "whole.onnx"))(tmp_path / "scan.tif")

    seed(stock.model, lambda: predict(photo))
    export(stock.model, photo, path, config=config, exporter="torchscript")
    assert_same_on(photo, roideploy.Detector(path), predict)
    assert_same_on(photo, from_a_file, predict)

"""A file reaches the network as in mmdetection's own pipeline, or is refused."""

import numpy as np
import pytest
import tifffile
from mmcv.transforms import Compose
from mmdet.apis import inference_detector

import roideploy
from frameworks.mmdet.models import MASK_RCNN, built, narrow_config
from roideploy_export import export
from roideploy_export._commands.sources import source_of
from roideploy_export._torch.request import Request
from support import photo_files
from support.detectors import WIDE
from support.end_to_end import wrapped
from support.frameworks import assert_same_on, seed


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return photo_files.write_all(tmp_path_factory.mktemp("photos"))


def configured(channels, mean, **loading):
    config = narrow_config(MASK_RCNN)
    pipeline = config.test_dataloader.dataset.pipeline
    pipeline[0].update(loading)
    pipeline[1].scale = (150, 100)
    del pipeline[2]  # which loads the annotations
    config.model.backbone.in_channels = channels
    if mean:
        statistics = {"mean": [mean] * (3 if channels == 3 else 1), "bgr_to_rgb": channels == 3}
        config.model.data_preprocessor.update(statistics, std=[m / 3 for m in statistics["mean"]])
    return config


@pytest.mark.parametrize(
    ("channels", "mean", "loading", "some"),
    [
        (3, None, {}, {"turn 6.jpg", "RGBA.png", "CMYK.jpg", "12 bits of grey.png", "tiles.tif"}),
        (3, None, {"color_type": "color_ignore_orientation"}, {"turn 6.jpg", "turn 3.png"}),
        (3, None, {"imdecode_backend": "pillow"}, {"turn 6.webp", "RGBA.tif", "deep grey.tif"}),
        (1, 110, {"color_type": "grayscale"}, {"turn 8.jpg", "RGB.png", "deep grey.tif"}),
        (3, None, {"imdecode_backend": "tifffile"}, {"RGB.tif", "three bands.tif"}),
        (3, None, {"color_type": "unchanged"}, {"turn 6.jpg", "RGB.tif"}),
        (3, 7400, {"color_type": "unchanged"}, {"deep colours.tif"}),
        (1, 7400, {"color_type": "unchanged"}, {"12 bits of grey.png", "deep grey.tif"}),
        (4, 110, {"color_type": "unchanged"}, {"RGBA.png"}),
        (1, 110, {"color_type": "unchanged", "to_float32": True}, {"floats.tif", "signed.tif"}),
        (5, 7400, {"imdecode_backend": "tifffile"}, {"five bands as an array.tif"}),
    ],
)
def test_every_kind_of_file(channels, mean, loading, some, files):
    config = configured(channels, mean, **loading)
    model = built(config)
    pipeline = Compose(config.test_dataloader.dataset.pipeline)

    def own_input(path):
        sample = pipeline({"img_path": str(path), "img_id": 0})
        return model.data_preprocessor({k: [v] for k, v in sample.items()})["inputs"]

    if loading.get("imdecode_backend") == "tifffile":  # it reads nothing else, nor planes
        files = [f for f in files if f.suffix == ".tif" and "planes" not in f.name]
    if loading.get("imdecode_backend") == "pillow":  # which fails on this one
        files = [f for f in files if f.stem != "short EXIF"]
    settings = source_of(model, config, Request()).describe().settings
    assert photo_files.assert_same_or_refused(files, settings, own_input, levels=2) >= some


@pytest.mark.parametrize(("channels", "to_float32"), [(1, False), (5, True)])
def test_a_model_of_raw_samples(channels, to_float32, tmp_path):
    config = configured(channels, 7400, imdecode_backend="tifffile", to_float32=to_float32)
    model, path, file = built(config), tmp_path / "m.onnx", tmp_path / "scan.tif"
    photo = np.dstack([WIDE, WIDE[::-1]])[..., :channels].squeeze().astype(np.uint16) * 40 + 3000

    def saved(pixels):
        tifffile.imwrite(file, pixels)
        return str(file)

    def predict(pixels):
        model.cfg = config
        found = inference_detector(model, saved(pixels)).pred_instances
        return {name.replace("bboxes", "boxes"): rows.numpy() for name, rows in found.items()}

    seed(model, lambda: predict(photo))
    report = export(model, saved(photo), path, config=config, exporter="torchscript")
    assert "the input from a file" in report.checked
    for detector in map(roideploy.Detector, (path, wrapped(path, tmp_path / "whole.onnx"))):
        assert_same_on(photo, lambda pixels, run=detector: run(saved(pixels)), predict)

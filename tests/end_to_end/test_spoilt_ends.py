"""Spoils what an end-to-end file does around its plain graph. Each fault must be caught."""

import numpy as np
import onnx_ir as ir
import pytest
import torch

from roideploy._detector.results import finish
from roideploy._detector.settings import Settings
from roideploy_export._check.tensors import MismatchError
from roideploy_export._detectors.check.end_to_end import EndToEndCheck
from roideploy_export._detectors.check.probe import Probe
from support import checking, cli, shapes
from support.end_to_end import wrapped
from support.paths import DATA
from support.spoiling import changing_value


def ignoring_the_threshold(model):
    (node,) = [n for n in model.graph if n.op_type == "Where" and "threshold/" in n.name]
    node.outputs[0].replace_all_uses_with(node.inputs[2])


def before(name, *arguments, **options):
    return changing_value(name, *arguments, before=True, **options)


PROLOGUE, EPILOGUE = "the image that the graph resizes", "the graph's results"
SPOILT = {
    "a grey level more": (before("plain.images", "Add", 1 / 255 / 0.225), PROLOGUE),
    "BGR": (before("plain.images", "Gather", [2, 1, 0], np.int64, axis=1), PROLOGUE),
    "a row fewer": (before("plain.image_sizes", "Sub", [1, 0]), PROLOGUE),
    "boxes 1% wider": (before("boxes", "Mul", [1, 1, 1.01, 1]), EPILOGUE),
    "masks a pixel wider": (before("mask_boxes", "Add", [[0, 0, 1, 0]] + [[0] * 4] * 19), EPILOGUE),
    "masks mirrored": (before("masks", "Gather", range(29, -1, -1), np.int64, axis=3), EPILOGUE),
    "a count one short": (before("count", "Sub", 1), EPILOGUE),
    "no threshold": (ignoring_the_threshold, "with a threshold"),
}


def spoilt(path, spoil, folder):
    model = ir.load(path)
    spoil(model)
    ir.save(model, folder / "spoilt.onnx")
    return folder / "spoilt.onnx"


@pytest.mark.parametrize("how", SPOILT)
def test_the_exports_check_and_verify(how, trained, tmp_path):
    spoil, where = SPOILT[how]
    path = spoilt(trained.path, spoil, tmp_path)
    with pytest.raises(MismatchError, match=where):
        checking.check(shapes.trained(), path)
    if how in ("BGR", "masks a pixel wider"):
        error = cli.fails("verify", trained.plain, path, "--example", trained.files[1])
        assert "the models disagree" in error


@pytest.mark.parametrize(
    "spoil",
    [
        None,
        before("mask_boxes", "Add", [1, 0, 1, 0]),
        before("masks", "Mul", 0.8),
        before("keypoints", "Add", [[[7.0, 0, 0]]]),
        before("keypoints", "Mul", [1, 1, 1.05]),
    ],
)
def test_what_is_excused_in_resampled_masks_and_searched_keypoints_hides_no_fault(spoil, tmp_path):
    """The photo has seven pixels for each resized one, so its masks are resampled."""
    plain = DATA / "version-2/detectron2/model.onnx"
    path = wrapped(plain, tmp_path / "m.onnx")
    path = spoilt(path, spoil, tmp_path) if spoil else path
    rows = {"boxes": np.float32([[3.2, 5.7, 43.2, 45.1]] * 4), "scores": np.ones(4, np.float32)}
    rows |= {"labels": np.zeros(4, int), "masks": torch.randn(4, 28, 28).mul(3).sigmoid().numpy()}
    hill = -(np.hypot(*np.ogrid[-20:36, -30:26]).astype(np.float32) ** 2) / 100
    rows["keypoint_heatmaps"] = np.tile(hill, (4, 3, 1, 1))
    settings, photo = (
        Settings.from_metadata(ir.load(plain).metadata_props),
        np.zeros((420, 490, 3), np.uint8),
    )
    check = EndToEndCheck(Probe(path), 4, 1e-3)
    differences = check.compare_ends(photo, rows, finish(settings, rows, photo.shape[:2]))
    assert all(difference.ok for difference in differences) == (spoil is None)

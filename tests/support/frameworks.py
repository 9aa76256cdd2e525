"""What the tests of detectron2 and of OpenMMLab share. They run in environments of their own."""

import functools
import subprocess
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import roideploy
from roideploy._detector.inputs import prepare
from roideploy._detector.results import finish
from roideploy._detector.settings import Settings
from roideploy_export import export
from roideploy_export._detectors.adapters import adapter_for
from roideploy_export._detectors.graph import DetectorGraph, output_names
from roideploy_export._torch.layers import roi_layers
from roideploy_export._torch.request import Request
from support import stand_in_cuda
from support.detectors import PHOTOS, TALL, WIDE
from support.end_to_end import wrapped
from support.partners import assert_partners
from support.paths import ROOT
from support.seeding import damp_residuals, seeding

SCALES = (1 / 4, 1 / 8, 1 / 16, 1 / 32)
# Of the last layers' outputs, by their names in detectron2 and in mmdetection.
_SPREADS = {"objectness_logits": 1.5, "anchor_deltas": 0.2, "cls_score": 2.0, "predictor": 3.0}
_SPREADS |= {"rpn_cls": 1.5, "rpn_reg": 0.2, "fc_cls": 2.0, "conv_logits": 3.0}
_SPREADS |= {"fc_fix": 0.3}  # a trained Gliding Vertex gives all but parallelograms
# More would blow roundings up.
_SPREADS |= {"conv2_offset": 0.3, "conv_offset": 0.3, "offset_s": 0.1, "offset_l": 0.1}


def assert_same_on(photo, ours, predict, least=5):
    """Returns what `predict` finds, which is the framework's own whole pipeline for an RGB photo.

    In about one run of a hundred, an overlap sits on its threshold, and two right runs part. Such
    a tie does not survive a change of the photo's last bits, and a wrong rule does.
    """
    for pixels in (photo, photo ^ 1):
        expected = predict(pixels)
        assert len(expected["boxes"]) >= least
        try:
            assert_partners(ours(pixels), expected)
        except AssertionError as error:
            if pixels is not photo:
                raise
            warnings.warn(f"taken for a tie: {error}", stacklevel=2)
        else:
            break
    return predict(photo) if pixels is not photo else expected


def assert_same_on_photos(path, predict, least=5):
    detector = roideploy.Detector(path)
    for photo in PHOTOS.values():
        assert_same_on(photo, detector, predict, least)


def assert_same_end_to_end(path, predict):
    """Returns the end-to-end file, which is made from the plain one with no new trace."""
    whole = wrapped(path, path.with_name("end-to-end.onnx"))
    assert_same_on(WIDE, roideploy.Detector(whole), predict)
    return whole


def run_in_pytorch(model, config, photo):
    """What the exported file would do, with no export, which is twenty times as quick."""
    adapter = adapter_for(model)(model, config, Request())
    description = adapter.describe()
    settings = Settings.from_metadata(description.settings.to_metadata())
    feeds = map(torch.tensor, prepare(settings, [photo], np.float32).values())
    with torch.no_grad(), roi_layers(), adapter.patches():
        results = DetectorGraph(description, trim=False)(*feeds)
    outputs = {
        name: rows[0].numpy() for name, rows in zip(output_names(description), results, strict=True)
    }
    count = outputs.pop("count")
    outputs.pop("semantic", None)
    return finish(settings, {name: rows[:count] for name, rows in outputs.items()}, photo.shape[:2])


def assert_graph_follows(model, config, predict):
    return assert_same_on(TALL, functools.partial(run_in_pytorch, model, config), predict)


def assert_differ(first, second):
    """So that a test of a rule shows that its model reaches the rule."""
    with pytest.raises(AssertionError):
        assert_partners(first, second)


def elsewhere(*arguments):
    """Runs the command in the main environment, which has TensorRT and neither framework."""
    command = [ROOT / ".venv/bin/roideploy", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_builds(path, plugin=b"PaddedNMS"):
    """In TensorRT, and on ONNX Runtime's CUDA provider with nothing left to the host."""
    stand_in_cuda.assert_stays_on_the_device(path)
    engine = path.with_suffix(".engine")
    elsewhere("engine", path, "-o", engine, "--max-batch", "2")
    assert plugin in engine.read_bytes()


def maps_and_rois(half_turn=None):
    """Boxes for every level: upright ones, or rotated ones whose angles have that unit."""
    corners, sides = (
        torch.rand(30, 2) * 100,
        torch.logspace(1, 2.8, 30)[:, None] * (0.5 + torch.rand(30, 2)),
    )
    images = torch.randint(2, (30, 1)).float()
    if half_turn is None:
        rois = torch.cat([images, corners, corners + sides], 1)
    else:
        rois = torch.cat([images, corners + 100, sides, (torch.rand(30, 1) * 2 - 1) * half_turn], 1)
    return rois, *(torch.randn(2, 6, int(320 * scale), int(384 * scale)) for scale in SCALES)


def single(layer):
    """That layer on the finest of the maps."""
    return lambda rois, *maps: layer(maps[0], rois)


class _Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, rois, p2, p3, p4, p5):
        return self.function(rois, p2, p3, p4, p5)


def assert_exports(function, inputs, nodes, exporter, folder):
    """To those nodes, which give the layer's own values for another number of boxes."""
    path, (rois, *maps) = folder / "layer.onnx", inputs
    example = (rois[:20], *maps)
    report = export(_Calling(function), example, path, exporter=exporter, dynamic={"rois": [0]})
    assert report.nodes == nodes
    session = roideploy.session(path)
    given = dict(zip(("rois", "p2", "p3", "p4", "p5"), inputs, strict=True))
    (found,) = session.run(None, {v.name: given[v.name].numpy() for v in session.get_inputs()})
    assert_allclose(found, function(*inputs), atol=2e-4)


def around_areas(areas):
    """Boxes of each of those areas and of the float32 before it, and the level of each."""
    at = torch.tensor(areas)
    widths = torch.stack([at.nextafter(torch.zeros(())), at], 1).reshape(-1, 1)
    boxes = torch.cat([torch.zeros(len(widths), 2), widths, torch.ones_like(widths)], 1)
    return boxes, (torch.arange(len(widths)) + 1) // 2


def seed(model, run):
    """Gives the model useful random weights, by calling `run`."""
    damp_residuals(
        model, (".conv3.norm", ".bn3", ".gn3", ".c_bn", ".fc_norm", ".channel_add_conv.1")
    )
    spreads = {m: _SPREADS.get(name.rpartition(".")[2], 1.0) for name, m in model.named_modules()}
    for name, layer in model.named_modules():
        if name.endswith("init_proposal_bboxes"):  # as shares of the image: cx, cy, w, h
            layer.weight.detach().uniform_(0.2, 0.7)
        if name.endswith("fc_reg") and hasattr(
            getattr(model, "rpn_head", None), "init_proposal_bboxes"
        ):
            spreads[layer] = 0.2
    with seeding(model.eval(), spreads):
        run()
    return model

"""With no flag, ONNX Runtime's CPU provider runs a detector's heads on the live rows alone."""

import contextlib
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir
import pytest
import torch
from numpy.testing import assert_allclose
from onnx import helper

import roideploy
import roideploy_export
from roideploy_export._detectors import padded
from roideploy_export._detectors.class_masks import of_label
from roideploy_export._torch.trace import EXPORTERS, trace
from support import shapes
from support.paths import ROOT

ROWS = 6
GROUPS = {
    "some": [[1, 0, -1, -1, 2, -1], [-1, -1, 1, -1, -1, -1], [-1] * 5 + [0]],
    "all": [[0, 1, 2, 0, 1, 2]] * 2,
    "none": [[-1] * 6],
    "one": [[-1, -1, 2, -1, -1, -1]],
}


class Head(torch.nn.Module):
    """It takes its own length from its input, as the frameworks' heads do."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.convolution = torch.nn.Conv2d(2, 3, 1)

    def predict(self, features, rois, labels):
        pooled = roideploy.ops.roi_align(features, rois, 2)
        return [of_label(lambda: self.convolution(pooled), labels).view(pooled.size(0), -1)]

    def forward(self, features, boxes, groups):
        rows = padded.Rows(boxes, boxes[..., 0], groups)
        live = padded.LiveRows(rows, trim=False)
        (result,) = map(live.put_back, self.predict(features, live.rois, live.groups))
        # As long as the head's tensors would be with padding, so that it could share their buffers.
        return (
            padded.zero_padding(result + result.flatten(0, 1).relu().view_as(result), rows.live),
        )


def inputs_of(groups):
    random, images = np.random.default_rng(0), len(groups)
    corners = random.uniform(0, 4, (images, ROWS, 2))
    return {
        "features": random.standard_normal((images, 2, 9, 9), np.float32),
        "boxes": np.concatenate([corners, corners + 4], 2, dtype=np.float32),
        "groups": np.array(groups, np.int32),
    }


def box_by_box(features, boxes, groups):
    head, results = Head(), np.zeros((*groups.shape, 4), np.float32)
    for image, row in np.argwhere(groups >= 0):
        roi = torch.tensor([[image, *boxes[image, row]]], dtype=torch.float32)
        with torch.no_grad():
            (found,) = head.predict(torch.tensor(features), roi, torch.tensor([groups[image, row]]))
        results[image, row] = (found + found.relu()).numpy()
    return results


@pytest.fixture(scope="module", params=EXPORTERS)
def path(request, tmp_path_factory):
    example = inputs_of(GROUPS["all"])
    axes = {name: {0: "batch"} for name in example}
    model = trace(
        Head().eval(), [*map(torch.tensor, example.values())], axes, ["out"], request.param, 18
    ).model
    saved = tmp_path_factory.mktemp("head") / "model.onnx"
    onnx_ir.save(model, saved)
    return saved


def with_pooled_outputs(path):
    model = onnx.load(path)
    pooled = [node.output[0] for node in model.graph.node if "RoIAlign" in node.op_type]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, pooled))
    return roideploy.session(model, providers=["CPUExecutionProvider"]), pooled


def test_one_session_runs_any_number_of_live_rows(path):
    session = roideploy.session(path, providers=["CPUExecutionProvider"])
    counting, pooled = with_pooled_outputs(path)
    for groups in [*GROUPS.values()] * 2:
        inputs = inputs_of(groups)
        assert_allclose(session.run(None, inputs)[0], box_by_box(**inputs), atol=1e-5)
        assert len(counting.run(pooled, inputs)[0]) == max((inputs["groups"] >= 0).sum(), 1)


@pytest.mark.parametrize("groups", GROUPS.values(), ids=GROUPS)
def test_a_host_that_keeps_the_padding_gives_the_same_and_pools_none_of_it(groups):
    head, inputs, seen = Head(), inputs_of(groups), []
    predict = head.predict
    head.predict = lambda features, rois, labels: (
        seen.append(rois) or predict(features, rois, labels)
    )
    with torch.no_grad():
        (found,) = head(*map(torch.tensor, inputs.values()))
    assert_allclose(found, box_by_box(**inputs), atol=1e-5)
    images = np.argwhere(inputs["groups"] >= 0)[:, 0].tolist()
    assert seen[0][:, 0].tolist() == images + [-1] * (inputs["groups"].size - len(images))


ON_ANOTHER_RUNTIME = """
import sys
sys.path.insert(0, sys.argv[1])
import numpy as np, onnxruntime

options = onnxruntime.SessionOptions()
options.register_custom_ops_library(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[3], options)
for name in sys.argv[4:] * 2:
    arrays = dict(np.load(name))
    expected = arrays.pop("expected")
    np.testing.assert_allclose(session.run(None, arrays)[0], expected, atol=1e-5)
print(onnxruntime.__version__)
"""


def test_the_oldest_runtime(path, tmp_path):
    for name, groups in GROUPS.items():
        inputs = inputs_of(groups)
        np.savez(tmp_path / name, expected=box_by_box(**inputs), **inputs)
    runtime = ROOT / ".venv/runtimes/onnxruntime-1.18"
    arguments = [runtime, roideploy.ort_library_path(), path, *tmp_path.glob("*.npz")]
    command = [sys.executable, "-c", ON_ANOTHER_RUNTIME, *arguments]
    assert subprocess.check_output(command, text=True) == "1.18.0\n"


def test_a_whole_detector_pools_as_many_rows_as_torchvision(tmp_path):
    model, saved = shapes.trained(rpn_score_thresh=0.5), tmp_path / "model.onnx"
    roideploy_export.export(model, None, saved, exporter="torchscript", check=False)
    photos = [torch.tensor(shapes.picture(seed)[0]).permute(2, 0, 1) / 255 for seed in range(3)]
    rows = []
    with torch.no_grad(), contextlib.ExitStack() as hooks:
        for pooler in (model.roi_heads.box_roi_pool, model.roi_heads.mask_roi_pool):
            hooks.enter_context(pooler.register_forward_hook(lambda *a: rows.append(len(a[-1]))))
        model(photos)
        batch, _ = model.transform(photos)
    assert 3 < rows[0] < 3 * 50
    assert 3 < rows[1] < 3 * 20
    session, pooled = with_pooled_outputs(saved)
    feeds = {"images": batch.tensors.numpy(), "image_sizes": np.int32(batch.image_sizes)}
    assert [len(array) for array in session.run(pooled, feeds)] == rows

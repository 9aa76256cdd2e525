"""Engines of deformable convolutions."""

import pytest
import torch
import torchvision
from numpy.testing import assert_allclose

import roideploy
from roideploy_export import build_engine, export
from support import deform

SHAPES = {"input": [(1, 32, 1, 1), (2, 32, 20, 30), (4, 32, 99, 99)]}


class Layers(torch.nn.Module):
    """One with a sum of parts, and one with groups and a stride."""

    def __init__(self):
        super().__init__()
        self.dense = roideploy.nn.DCN(32, 32, 3, 1, 1, deformable_groups=2)
        torch.nn.init.normal_(self.dense.conv_offset_mask.weight, std=0.05)
        self.offset = torch.nn.Conv2d(32, 18, 3, 2, 1)
        self.grouped = torchvision.ops.DeformConv2d(32, 8, 3, 2, 1, groups=4)

    def forward(self, input):
        features = self.dense(input).relu()
        return self.grouped(features, self.offset(features))


def build(folder, fp16, plugins):
    model, paths = Layers(), (folder / "m.onnx", folder / "m.engine")
    options = {"exporter": "torchscript", "dynamic": {"input": [0, 2, 3]}, "fp16": fp16}
    export(model, (torch.randn(2, 32, 7, 9),), paths[0], output_names=["output"], **options)
    return model, build_engine(*paths, shapes=SHAPES, plugins=plugins)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_engine_builds_with_free_batch_and_sides(dtype, plugins, tmp_path):
    _, report = build(tmp_path, dtype == "float16", plugins)
    assert report.outputs == {"output": (dtype, [-1, 8, -1, -1])}
    assert deform.OP.encode() in (tmp_path / "m.engine").read_bytes()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_an_engine_gives_pytorchs_values(dtype, plugins, tmp_path):
    model, _ = build(tmp_path, dtype == torch.float16, plugins)
    engine = roideploy.Engine(tmp_path / "m.engine")
    for shape in ((1, 32, 1, 1), (3, 32, 25, 38)):
        features = torch.randn(shape)
        found = engine(features.to(dtype).numpy())["output"]
        assert_allclose(found, model(features).detach(), atol=1e-2)

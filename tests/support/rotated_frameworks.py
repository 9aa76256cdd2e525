"""Exports a framework's rotated NMS from inside another model."""

import torch
from numpy.testing import assert_array_equal

import roideploy
from roideploy_export import export


def candidates(count, half_turn):
    """Boxes, scores and labels. One label is negative, which to the frameworks is no padding."""
    random = torch.rand(count, 5, generator=torch.Generator().manual_seed(count))
    boxes = random * torch.tensor([40, 40, 40, 10, half_turn]) + torch.tensor([50, 50, 10, 5, 0])
    scores = torch.randperm(count, generator=torch.Generator().manual_seed(0)) / max(count, 1)
    return boxes, scores, torch.arange(count) % 3 - 1


class _Suppressing(torch.nn.Module):
    """It first drops poor candidates, as a detector does, so that their count depends on data."""

    def __init__(self, function, least_score):
        super().__init__()
        self.function, self.least_score = function, least_score

    def forward(self, boxes, scores, labels):
        if self.least_score:
            good = scores > self.least_score
            boxes, scores, labels = boxes[good], scores[good], labels[good]
        return tuple(self.function(boxes, scores, labels))


def assert_nms_exports(function, half_turn, exporter, folder, *, count="dynamic"):
    """`function` returns tensors. `count` is "fixed", "dynamic" or "filtered"."""
    model, path = _Suppressing(function, 0.2 if count == "filtered" else 0), folder / "nms.onnx"
    names = ("boxes", "scores", "labels")
    dynamic = {name: {0: "count"} for name in names} if count == "dynamic" else None
    report = export(model, candidates(60, half_turn), path, exporter=exporter, dynamic=dynamic)
    assert report.nodes == {"PaddedNMSRotated": 1}
    session = roideploy.session(path)

    def run(inputs):
        given = dict(zip(names, inputs, strict=True))
        return session.run(None, {v.name: given[v.name].numpy() for v in session.get_inputs()})

    inputs = candidates(500 if dynamic else 60, half_turn)
    for found, expected in zip(run(inputs), model(*inputs), strict=True):
        assert 1 < len(expected) < 0.8 * len(inputs[0])
        assert_array_equal(found, expected.numpy(), strict=True)
    if dynamic:
        assert not any(map(len, run(candidates(0, half_turn))))

"""Groups and indices of any type never change on their way to int32."""

import types

import numpy as np
import pytest
import torch
import torchvision

import roideploy
import roideploy_export
from roideploy import ops
from roideploy._runtime.runner import cast_feeds
from support import nms

BOXES, SCORES = torch.tensor([[0.0, 0, 1, 1]] * 3), torch.tensor([0.9, 0.8, 0.7])
WIDE = torch.tensor([2**31, 2**31 + 1, 0])
NARROW = torch.tensor([2**31 - 1, 2**31 - 2, -(2**32)])


@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.uint8, torch.uint32, torch.uint64, torch.int64, torch.half, torch.float64],
)
def test_groups_of_any_type(dtype):
    boxes, scores, groups = (torch.tensor(array[0]) for array in nms.make(1).inputs)
    scores, groups = torch.rand_like(scores), groups.abs().to(dtype)
    expected = torchvision.ops.batched_nms(boxes, scores, groups.long(), 0.3)
    found = ops.padded_nms(boxes, scores, groups, 0.3, len(boxes))
    assert found[found >= 0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("group", "dtype"),
    [
        (2**31, torch.int64),
        (2**31, torch.uint32),
        (2**32 + 1, torch.uint64),
        (2**63 + 1, torch.uint64),
        (0.5, torch.float32),
        (3e9, torch.float64),
        (torch.nan, torch.float32),
    ],
)
def test_a_group_that_int32_cannot_hold(group, dtype):
    with pytest.raises(ValueError, match=f"idxs has the group {group}, but groups must be whole"):
        ops.padded_nms(BOXES, SCORES, torch.tensor([1, group, 1], dtype=dtype), 0.5, 3)


class Suppress(torch.nn.Module):
    def forward(self, boxes, scores, groups):
        return ops.padded_nms(boxes, scores, groups, 0.5, 3)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("way", ["eager", "script", "compile", "dynamo", "torchscript"])
def test_no_graph_merges_wide_groups(way, tmp_path):
    run = Suppress()
    if way == "script":
        run = torch.jit.script(run)
    elif way == "compile":
        run = torch.compile(run, backend="eager", fullgraph=True)
    elif way != "eager":
        path = tmp_path / "nms.onnx"
        roideploy_export.export(run, (BOXES, SCORES, NARROW), path, exporter=way, check=False)
        session = roideploy.session(path)

        def run(*tensors):
            feeds = zip(session.get_inputs(), tensors, strict=True)
            return session.run(None, {given.name: tensor.numpy() for given, tensor in feeds})[0]

    assert run(BOXES, SCORES, NARROW).tolist() == [0, 1, -1]
    with pytest.raises(Exception, match=r"PaddedNMS: (idxs has the group|row 0 .* the score nan)"):
        run(BOXES, SCORES, WIDE)


@pytest.mark.parametrize(("index", "dtype"), [(2**31, torch.uint32), (2**63, torch.uint64)])
def test_an_unsigned_index_does_not_wrap_around(index, dtype):
    indices = torch.tensor([index], dtype=dtype)
    with pytest.raises(ValueError, match="row 0 has the image index"):
        ops.crop_and_resize(torch.ones(1, 1, 4, 4), torch.zeros(1, 4), indices, 2)


def test_a_feed_does_not_wrap_around():
    runner = types.SimpleNamespace(dtypes={"groups": np.dtype(np.int32)})
    assert cast_feeds(runner, {"groups": np.array([-1, 7])})["groups"].dtype == np.int32
    with pytest.raises(ValueError, match="input groups has the value 2147483648, which its type"):
        cast_feeds(runner, {"groups": WIDE.numpy()})

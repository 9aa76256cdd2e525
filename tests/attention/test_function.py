"""`roideploy.ops.multi_scale_deformable_attention`."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import roideploy
import roideploy_export
from roideploy.ops import multi_scale_deformable_attention as attend
from support import attention
from support.hosts import PyTorch


def assert_as_grid_sample(function, case):
    output, incoming, gradients = attention.expect(case)
    tensors = attention.tensors_of(case)
    found = function(*tensors)
    assert_close(found, torch.tensor(output))
    found.backward(torch.tensor(incoming))
    for index, gradient in gradients.items():
        assert_close(tensors[index].grad, torch.tensor(gradient), atol=2e-4, rtol=1e-5)


def test_gradcheck():
    case = attention.make(queries=2, heads=2, channels=2, sizes=[(3, 2), (1, 2)], points=2)
    assert torch.autograd.gradcheck(attend, attention.tensors_of(case.astype(np.float64)))


@pytest.mark.parametrize(
    "change", [torch.Tensor.long, torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.short]
)
def test_sizes_of_any_kind(change):
    assert_as_grid_sample(lambda v, sizes, *rest: attend(v, change(sizes), *rest), attention.make())


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        (torch.tensor([[6.0, 9], [3, 5]]), "spatial_shapes is float32, but must be int32"),
        (torch.tensor([[6 + 2**32, 9], [3, 5]]), "level 0 of spatial_shapes is 2147483647 by 9"),
    ],
)
def test_sizes_that_int32_cannot_hold(sizes, message):
    value, _, *rest = attention.tensors_of(attention.make())
    with pytest.raises(ValueError, match=message):
        attend(value, sizes, *rest)


def test_autocast_keeps_the_locations_in_float32():
    case = attention.make(sizes=[(90, 110)])
    value, sizes, locations, weights = map(torch.tensor, case.inputs)
    with torch.autocast("cpu", torch.bfloat16):
        found = attend(value.bfloat16(), sizes, locations, weights)
    rounded = [t.bfloat16().float() for t in (value, weights)]
    wanted = attention.by_grid_sample(rounded[0], sizes.tolist(), locations, rounded[1])
    assert_close(found, wanted.bfloat16(), atol=1e-4, rtol=2**-7)


class Layer(torch.nn.Module):
    def forward(self, value, sizes, locations, weights):
        return attend(value, sizes, locations, weights)


@pytest.mark.parametrize(
    "transform",
    [
        torch.jit.script,
        torch.fx.symbolic_trace,
        lambda layer: torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True),
    ],
    ids=["script", "fx", "compile"],
)
def test_a_transformed_layer_takes_other_sizes(transform):
    layer = transform(Layer())
    for sizes in ([(6, 9), (3, 5)], [(4, 4), (2, 7)]):
        assert_as_grid_sample(layer, attention.make(sizes=sizes))


def test_the_same_bits_at_any_thread_count():
    case, before = attention.make(queries=900, channels=20), torch.get_num_threads()
    results = set()
    try:
        for threads in (1, 2, 7):
            torch.set_num_threads(threads)
            output = PyTorch().forward(*case)
            found = (output, *PyTorch().backward(*case, output).values())
            results.add(b"".join(array.tobytes() for array in found))
    finally:
        torch.set_num_threads(before)
    assert len(results) == 1


class OnMaps(torch.nn.Module):
    def forward(self, fine, coarse, locations, weights):
        value = torch.cat([level.flatten(1, 2) for level in (fine, coarse)], 1)
        sizes = [(level.shape[1], level.shape[2]) for level in (fine, coarse)]
        return attend(value, sizes, locations, weights)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_one_file_takes_levels_of_any_sizes(exporter, tmp_path):
    def inputs(sizes):
        case = attention.make(sizes=sizes)
        levels = torch.tensor(case.inputs[0]).split([h * w for h, w in sizes], 1)
        maps = [level.unflatten(1, size) for level, size in zip(levels, sizes, strict=True)]
        return case, (*maps, *map(torch.tensor, case.inputs[2:]))

    path, dynamic = tmp_path / "m.onnx", {"fine": [1, 2], "coarse": [1, 2]}
    example = inputs([(6, 9), (3, 5)])[1]
    roideploy_export.export(OnMaps(), example, path, exporter=exporter, dynamic=dynamic)
    case, tensors = inputs([(7, 2), (4, 11)])
    session = roideploy.session(path)
    feeds = {given.name: t.numpy() for given, t in zip(session.get_inputs(), tensors, strict=True)}
    assert_close(session.run(None, feeds)[0], attention.expect(case)[0])

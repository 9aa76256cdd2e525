"""mmcv's MultiScaleDeformableAttention."""

import numpy as np
import pytest
import torch
from mmcv.ops import multi_scale_deform_attn as mmcv_attention
from numpy.testing import assert_allclose

import roideploy
import roideploy_export
from support import attention
from support.hosts import PyTorch


@pytest.mark.parametrize("seed", range(7))
def test_values_and_gradients(seed):
    case = attention.sweep_case(seed)
    function = mmcv_attention.multi_scale_deformable_attn_pytorch
    output, incoming, gradients = attention.expect(case, function)
    assert_allclose(PyTorch().forward(*case), output, atol=1e-5)
    for index, found in PyTorch().backward(*case, incoming).items():
        assert_allclose(found, gradients[index], atol=2e-4, rtol=1e-5)


class Subclass(mmcv_attention.MultiScaleDeformableAttention):
    def forward(self, *arguments, **keywords):
        return super().forward(*arguments, **keywords) * 2


class Model(torch.nn.Module):
    def __init__(self, layer=mmcv_attention.MultiScaleDeformableAttention):
        super().__init__()
        self.layer = layer(16, num_heads=2, num_levels=2, batch_first=True)
        attention.randomised(self)

    def forward(self, queries, cells, places, sizes):
        starts = torch.cat([sizes.new_zeros(1), sizes.prod(1).cumsum(0)[:-1]])
        return self.layer(
            queries,
            value=cells,
            residual=-queries,  # which a decorator renames
            reference_points=places,
            spatial_shapes=sizes,
            level_start_index=starts,
        )


def example(sizes=((6, 9), (3, 5))):
    tensors = torch.randn(2, 5, 16), torch.randn(2, 69, 16), torch.rand(2, 5, 2, 2)
    return *tensors, torch.tensor(sizes)


def assert_takes_other_sizes(path, model):
    inputs, session = example([(4, 12), (7, 3)]), roideploy.session(path)
    feeds = {given.name: t.numpy() for given, t in zip(session.get_inputs(), inputs, strict=True)}
    assert_allclose(session.run(None, feeds)[0], model(*inputs).detach(), atol=1e-5)


@pytest.mark.parametrize("layer", [mmcv_attention.MultiScaleDeformableAttention, Subclass])
def test_a_layer_trains_alike_with_our_attention(layer):
    inputs = example()
    attention.assert_trains_alike(Model(layer), lambda model: model(*inputs))


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_layer_exports(exporter, tmp_path):
    model, path = Model(), tmp_path / "m.onnx"
    options = {"exporter": exporter, "allow_fixed_branches": exporter == "torchscript"}
    assert roideploy_export.export(model, example(), path, **options).nodes == {attention.OP: 1}
    assert_takes_other_sizes(path, model)
    with pytest.raises(AssertionError):
        model(*example([(1, 1), (1, 1)]))


def test_the_stock_export_converts(tmp_path):
    model, stock, path = Model(), tmp_path / "stock.onnx", tmp_path / "m.onnx"
    names, inputs = ["queries", "cells", "places", "sizes"], example()
    torch.onnx.export(model, inputs, stock, dynamo=False, input_names=names)
    assert "give it an --example" in str(roideploy_export.convert(stock, path).left)
    np.savez(tmp_path / "inputs.npz", **dict(zip(names, inputs, strict=True)))
    report = roideploy_export.convert(stock, path, examples=tmp_path / "inputs.npz")
    assert (report.replaced, report.left, report.verified) == (1, {}, True)
    assert_takes_other_sizes(path, model)

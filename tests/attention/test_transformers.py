"""The unmodified models of Hugging Face's transformers."""

import copy
import importlib

import onnx
import onnx_ir as ir
import pytest
import torch
from torch.testing import assert_close

import roideploy
import roideploy_export
from roideploy.nn import replace_deformable_attention
from support import attention, detr

every_family = pytest.mark.parametrize("family", detr.FAMILIES)


def count(path, op):
    return sum(node.op_type == op for node in onnx.load(path).graph.node)


def assert_as_pytorch(path, model, pixels):
    session = roideploy.session(path)
    with torch.no_grad():
        wanted = [*model(pixels).values()]
    found = session.run(None, {session.get_inputs()[0].name: pixels.numpy()})
    assert_close([*map(torch.tensor, found)], wanted, atol=1e-3, rtol=1e-3)


@every_family
def test_a_model_trains_alike_with_our_attention(family):
    model, pixels = detr.seeded(family)
    attention.assert_trains_alike(
        model, lambda given: torch.cat([t.flatten() for t in given(pixels).values()])
    )


def test_discrete_sampling_is_another_operator_and_stays():
    model, pixels = detr.seeded("d-fine")
    for layer in model.model.model.decoder.layers:
        layer.encoder_attn.decoder_method = "discrete"
    replaced = replace_deformable_attention(copy.deepcopy(model))
    found, ran = attention.operators_in(lambda: replaced(pixels))
    assert not ran
    assert_close(found, model(pixels))


def test_a_model_without_such_a_layer_is_refused():
    with pytest.raises(ValueError, match="this Linear has no deformable attention"):
        replace_deformable_attention(torch.nn.Linear(1, 1))


def test_a_layer_whose_forward_was_wrapped_is_refused():
    model = OneLayer("function")
    model.layer.forward = model.layer.forward
    with pytest.raises(ValueError, match="the layer layer has a forward of its own"):
        replace_deformable_attention(model)


class OneLayer(torch.nn.Module):
    """The attention of one family, on levels whose sizes are fixed."""

    SIZES = ((6, 9), (3, 5), (2, 3))

    def __init__(self, family):
        super().__init__()
        name = {"deformable": "deformable_detr", "counts": "d_fine", "function": "mask2former"}[
            family
        ]
        module = importlib.import_module(f"transformers.models.{name}.modeling_{name}")
        self.family = family
        if family == "deformable":
            config = module.DeformableDetrConfig(d_model=16, num_feature_levels=3)
            self.layer = module.DeformableDetrMultiscaleDeformableAttention(config, 2, 4)
        elif family == "counts":
            options = {"decoder_n_points": [3, 6, 2], "decoder_attention_heads": 2}
            self.layer = module.DFineMultiscaleDeformableAttention(
                module.DFineConfig(d_model=16, **options)
            )
        else:
            layer = module.Mask2FormerPixelDecoderEncoderMultiscaleDeformableAttention
            self.layer = layer(16, 2, 3, 4)
        attention.randomised(self)

    def forward(self, queries, cells, places):
        references = places.sigmoid()[:, :, None]
        if self.family != "counts":
            references = references[..., :2].expand(-1, -1, 3, -1)
        sizes = {} if self.family == "function" else {"spatial_shapes": torch.tensor(self.SIZES)}
        return self.layer(
            queries,
            encoder_hidden_states=cells,
            reference_points=references,
            spatial_shapes_list=self.SIZES,
            **sizes,
        )[0]


def example():
    return torch.randn(2, 5, 16), torch.randn(2, 75, 16), torch.randn(2, 5, 4)


every_form = pytest.mark.parametrize("form", ["deformable", "counts", "function"])
every_exporter = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])


@every_form
@every_exporter
def test_a_layer_exports_to_our_node_and_is_as_it_was(form, exporter, tmp_path):
    layer = OneLayer(form)
    # To TorchScript's tracer, even the number of a point's coordinates may vary.
    options = {"exporter": exporter, "allow_fixed_branches": exporter == "torchscript"}
    report = roideploy_export.export(layer, example(), tmp_path / "m.onnx", **options)
    assert report.nodes == {attention.OP: 1}
    assert attention.operators_in(lambda: layer(*example()))[1] == {"grid_sampler"}


@every_form
def test_a_replaced_layer_compiles(form):
    layer, inputs = OneLayer(form), example()
    replaced = replace_deformable_attention(copy.deepcopy(layer))
    graphs = []
    compiled = torch.compile(replaced, backend=lambda graph, _: graphs.append(graph.code) or graph)
    assert_close(compiled(*inputs), layer(*inputs))
    assert attention.OP in "".join(graphs)


def stock_export(layer, path, exporter, **options):
    names = ["queries", "cells", "places"]
    dynamo = exporter == "dynamo"
    torch.onnx.export(layer, example(), path, dynamo=dynamo, input_names=names, **options)


@pytest.mark.parametrize(
    ("form", "exporter"),
    [
        ("deformable", "dynamo"),
        ("deformable", "torchscript"),
        ("counts", "torchscript"),
        ("function", "torchscript"),
    ],
)
def test_the_stock_export_converts(form, exporter, tmp_path):
    stock_export(OneLayer(form), tmp_path / "stock.onnx", exporter)
    report = roideploy_export.convert(tmp_path / "stock.onnx", tmp_path / "m.onnx")
    assert (report.replaced, report.left, report.verified) == (1, {}, True)
    assert count(tmp_path / "m.onnx", "GridSample") == 0


def test_a_file_whose_nodes_are_out_of_order_converts(tmp_path):
    stock_export(OneLayer("deformable"), path := tmp_path / "stock.onnx", "torchscript")
    model = onnx.load(path)
    model.graph.node.reverse()
    onnx.save(model, path)
    assert roideploy_export.convert(path, tmp_path / "m.onnx").replaced == 1


@pytest.mark.parametrize(
    "change", [{"align_corners": 1}, {"padding_mode": "border"}, {"mode": "nearest"}]
)
def test_a_form_that_computes_something_else_is_left(change, tmp_path):
    stock_export(OneLayer("deformable"), path := tmp_path / "stock.onnx", "torchscript")
    model = ir.load(path)
    last = [node for node in model.graph if node.op_type == "GridSample"][-1]
    last.attributes.update({a.name: a for a in ir.convenience.convert_attributes(change)})
    ir.save(model, path)
    report = roideploy_export.convert(path, tmp_path / "m.onnx")
    assert [*report.left.values()] == ["on random values, it gives other results than our node"]
    assert (tmp_path / "m.onnx").read_bytes() == path.read_bytes()


def test_float16_keeps_the_locations_in_float32(tmp_path):
    path, options = tmp_path / "m.onnx", {"exporter": "torchscript", "allow_fixed_branches": True}
    roideploy_export.export(OneLayer("deformable"), example(), path, fp16=True, **options)
    nodes = {node.name: node for node in ir.load(path).graph}
    (ours,) = (node for node in nodes.values() if node.op_type == attention.OP)
    assert [value.dtype.name for value in ours.inputs] == ["FLOAT16", "INT32", "FLOAT", "FLOAT16"]
    products = {
        n.split("/")[-2]: p.inputs[1].dtype.name for n, p in nodes.items() if p.op_type == "MatMul"
    }
    assert products == {
        "sampling_offsets": "FLOAT",
        **dict.fromkeys(["value_proj", "attention_weights", "output_proj"], "FLOAT16"),
    }
    assert roideploy_export.build_engine(path, tmp_path / "m.engine").outputs == {
        "output": ("float16", [2, 5, 16])
    }


@every_family
def test_a_whole_model_exports_and_builds(family, tmp_path):
    (model, pixels), path = detr.seeded(family), tmp_path / "m.onnx"
    assert roideploy_export.export(model, pixels, path).nodes.keys() == {attention.OP}
    assert count(path, "GridSample") == 0
    assert_as_pytorch(path, model, pixels.flip(3))
    assert roideploy_export.build_engine(path, tmp_path / "m.engine").outputs


@every_family
def test_a_whole_stock_export_converts(family, tmp_path):
    """For two of these, the exporter's grids are float64, so that its own file cannot run."""
    (model, pixels), path = detr.seeded(family), tmp_path / "m.onnx"
    torch.onnx.export(model, (pixels,), tmp_path / "stock.onnx", dynamo=False)
    assert not roideploy_export.convert(tmp_path / "stock.onnx", path, verify=False).left
    assert count(path, "GridSample") == 0
    assert_as_pytorch(path, model, pixels.flip(3))


def test_two_stages_with_a_mask_and_free_sides(tmp_path):
    model = detr.randomised(detr.deformable_detr(True, two_stage=True, with_box_refine=True))

    def inputs(batch, height, width):
        mask = torch.ones(batch, height, width, dtype=torch.long)
        mask[0, height // 2 :] = 0
        return {"pixel_values": torch.randn(batch, 3, height, width), "pixel_mask": mask}

    dynamic = {"pixel_values": [0, 2, 3], "pixel_mask": [0, 1, 2]}
    roideploy_export.export(model, inputs(2, 192, 256), tmp_path / "m.onnx", dynamic=dynamic)
    other = inputs(1, 163, 131)
    feeds = {name: tensor.numpy() for name, tensor in other.items()}
    (boxes,) = roideploy.session(tmp_path / "m.onnx").run(["pred_boxes"], feeds)
    assert_close(torch.tensor(boxes), model(**other).pred_boxes.detach(), atol=1e-4, rtol=0)


def test_grounding_dino(tmp_path):
    inputs = {
        "pixel_values": torch.randn(1, 3, 64, 96),
        "input_ids": torch.tensor([[101, 7, 1012, 8, 9, 1012, 102]]),
    }
    model = detr.randomised(detr.grounding_dino())
    assert roideploy_export.export(model, inputs, tmp_path / "m.onnx").nodes == {attention.OP: 3}

"""`roideploy quantize`."""

import collections
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose
from onnx import numpy_helper
from PIL import Image
from pycocotools import mask as run_lengths
from torch import nn

import roideploy
from roideploy._detector import rle
from roideploy_export import build_engine, convert, evaluate, export, quantize
from roideploy_export._check.examples import read_examples
from roideploy_export._check.synthetic_inputs import synthetic_inputs
from roideploy_export._commands.quantize_check import _Agreement
from roideploy_export._commands.quantize_examples import Photos
from roideploy_export._data_sets.agreement import OutputAgreement, without_margins
from roideploy_export._graph.model_file import load_model, save_model
from roideploy_export._passes.int8 import FoldingPass, IntegerFormsPass, qdq, to_int8
from support import cli, coco, detectors, end_to_end, shapes, stock_models
from support.paths import DATA, ROOT
from support.scored import evaluated
from support.seeding import seeding


def kernels_of(path):
    """The nodes that ONNX Runtime really runs."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimised.onnx", 3
    roideploy.session(path, options)
    return collections.Counter(node.op_type for node in onnx.load("optimised.onnx").graph.node)


def scales_of(path):
    graph = onnx.load(path).graph
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return sorted(float(arrays[n.input[1]]) for n in graph.node if n.op_type == "QuantizeLinear")


def export_module(module, examples, path="m.onnx", **options):
    export(module.eval(), examples[0], path, exporter="torchscript", check=False, **options)
    Path("examples").mkdir(exist_ok=True)
    for n, tensors in enumerate(examples):
        np.savez(f"examples/{n}.npz", *(tensor.numpy() for tensor in tensors))
    return path


def relative_errors(module, path, inputs):
    session = roideploy.session(path)
    feeds = {given.name: x.numpy() for given, x in zip(session.get_inputs(), inputs, strict=True)}
    with torch.no_grad():
        expected = module(*inputs)
    pairs = zip(session.run(None, feeds), torch.utils._pytree.tree_leaves(expected), strict=True)
    return [np.linalg.norm(found - own.numpy()) / np.linalg.norm(own) for found, own in pairs]


@pytest.fixture(scope="module")
def int8(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("int8") / "int8.onnx"
    result = cli.succeeds("quantize", trained.model, "-o", path, *trained.options)
    assert "bbox AP" in result.out
    assert "segm AP" in result.out
    return path


def test_the_trained_model_loses_little_on_other_pictures(trained, int8):
    pictures, truths = zip(*(shapes.picture(1_000_000 + n) for n in range(100)), strict=True)
    model = shapes.trained()
    original = [detectors.stock_detections(model, picture)[0] for picture in pictures]
    expected = coco.average_precisions(truths, original)
    found = coco.average_precisions(truths, roideploy.Detector(int8)(list(pictures)))
    assert found == pytest.approx(expected, abs=0.01)
    assert int8.stat().st_size < trained.model.stat().st_size / 2
    assert roideploy.Detector(int8).class_names[1:] == shapes.CLASS_NAMES


def test_all_but_the_box_predictor_runs_in_integer_kernels(int8):
    kernels = kernels_of(int8)
    assert kernels["Gemm"] == 2
    assert not kernels.keys() & {"Conv", "FusedConv", "ConvTranspose", "FusedGemm", "Relu"}
    assert kernels["QLinearAdd"] == 2
    assert kernels["QuantizeLinear"] == 1  # of the picture
    assert kernels["DequantizeLinear"] <= 3  # for the last layers


def test_no_map_is_turned_to_floats_or_transposed_for_a_pooling(int8):
    assert kernels_of(int8)["QuantizedMultiScaleRoIAlign"] == 2
    nodes = onnx.load("optimised.onnx").graph.node
    for pooling in (node for node in nodes if "RoIAlign" in node.op_type):
        before = {node.op_type for node in nodes if node.output[0] in pooling.input[1:]}
        after = {node.op_type for node in nodes if pooling.output[0] in node.input}
        assert before == {"QLinearConv"}
        assert after <= {"QLinearConv", "Reshape", "Shape"}


def test_an_int8_file_becomes_portable_and_runs_in_openvino(trained, int8):
    convert(int8, "portable.onnx", portable=True, verify=False)
    expected = evaluate(int8, trained.truth, trained.photos)["segm"]["AP"]
    for path, runtime in (("portable.onnx", None), (int8, "openvino")):
        found = evaluate(path, trained.truth, trained.photos, runtime=runtime)["segm"]["AP"]
        assert found == pytest.approx(expected, abs=0.015)


def test_boxes_and_scores_are_never_rounded(int8):
    graph = onnx.load(int8).graph
    producers = {name: node for node in graph.node for name in node.output}
    pending = [value.name for value in graph.output]
    pending += [n.input[0] for n in graph.node if n.domain == "roideploy"]
    seen = set()
    while pending:
        if (node := producers.get(pending.pop())) and node.name not in seen:
            seen.add(node.name)
            assert "QuantizeLinear" not in node.op_type, node.name
            pending += [] if node.op_type in ("Gemm", "MatMul", "Shape") else node.input
    assert len(seen) > 100


def test_the_form_for_tensorrt_builds_and_the_other_is_refused(trained, int8):
    options = ("--target", "tensorrt", "--max-loss", "0.01")
    cli.succeeds("quantize", trained.model, "-o", "trt.onnx", *trained.options, *options)
    tensors = onnx.load("trt.onnx").graph.initializer
    zeros = [numpy_helper.to_array(t) for t in tensors if t.name.endswith("zero_point")]
    assert {(zero.dtype.name, bool(zero.any())) for zero in zeros} == {("int8", False)}
    assert build_engine("trt.onnx", "trt.engine").outputs["boxes"][0] == "float32"
    assert "--target tensorrt" in cli.fails("engine", int8, "-o", "cpu.engine")


@pytest.mark.parametrize("kinds", ["end to end", "portable", "end to end, portable"])
def test_other_kinds_of_file_get_the_same_layers(trained, kinds, tmp_path):
    path = trained.model
    if "end" in kinds:
        path = end_to_end.wrapped(path, tmp_path / "wrapped.onnx")
    if "portable" in kinds:
        cli.succeeds("convert", path, "-o", "portable.onnx", "--portable", "--no-verify")
        path = "portable.onnx"
        assert "roideploy convert" in cli.fails("engine", path, "-o", "portable.engine")
    options = (*trained.options, "--limit", 15)
    result = cli.succeeds("quantize", path, "-o", "int8.onnx", *options[2:], "--no-check")
    assert "31 of 33 layers" in result.out
    if "portable" in kinds:
        assert not any(node.domain for node in onnx.load("int8.onnx").graph.node)
        assert convert("int8.onnx", "back.onnx", verify=False).replaced == 6 + ("end" in kinds)
    if "end" in kinds:
        feeds = {"image": trained.pixels[0][None], "score_threshold": np.array(1.5, np.float32)}
        assert roideploy.session("int8.onnx").run(["count"], feeds)[0].tolist() == [0]
    original, int8 = evaluated(tmp_path, trained.model, "int8.onnx", *options)["models"]
    for kind in ("bbox", "segm"):
        assert int8[kind]["AP"] == pytest.approx(original[kind]["AP"], abs=0.025)


@pytest.mark.parametrize("with_truth", [False, True])
def test_a_great_loss_writes_nothing(trained, with_truth, monkeypatch):
    right = qdq._ranges_by_name
    monkeypatch.setattr(
        qdq,
        "_ranges_by_name",
        lambda *given: {k: (a * 40, b * 40) for k, (a, b) in right(*given).items()},
    )
    Path("int8.onnx").write_text("kept")
    options = (*trained.options[0 if with_truth else 2 :], "--limit", 8)
    error = cli.fails("quantize", trained.model, "-o", "int8.onnx", *options)
    assert re.search(r"loses 0\.\d+ in the .* layers in float32, so nothing was written", error)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("int8.onnx", "kept")]


def test_a_portable_file_for_tensorrt_builds_once_it_is_converted_back(trained):
    convert(trained.model, "portable.onnx", portable=True, verify=False)
    quantize("portable.onnx", "int8.onnx", trained.photos, target="tensorrt", limit=2, check=False)
    convert("int8.onnx", "back.onnx", verify=False)
    assert "masks" in build_engine("back.onnx", "back.engine").outputs


def test_the_check_runs_on_photos_that_the_calibration_did_not_see(trained, monkeypatch):
    seen = collections.defaultdict(set)
    read = Photos._named

    def watched(self, task):
        for file, pixels in read(self, task):
            seen[task].add(file)
            yield file, pixels

    monkeypatch.setattr(Photos, "_named", watched)
    photos = sorted(trained.photos.iterdir())
    for given, others in ((photos[:6], []), (photos[:6], photos[3:6])):
        seen.clear()
        report = quantize(trained.model, "int8.onnx", given, check_images=others, max_loss=1)
        assert (report.calibrated_on, report.checked_on) == (3, 3)
        assert seen["Calibrating"] == set(given) - seen["Checking int8"]
    with pytest.raises(ValueError, match="other examples than the calibration's"):
        quantize(
            trained.model, "int8.onnx", photos, check_images=shutil.copytree(trained.photos, "copy")
        )


def test_a_calibration_on_dim_photos_does_not_pass_on_bright_ones(trained):
    Path("dim").mkdir()
    for n, pixels in enumerate(trained.pixels[:6]):
        Image.fromarray(pixels // 4).save(f"dim/{n}.png")
    quantize(trained.model, "unchecked.onnx", "dim", check=False)
    assert precision("unchecked.onnx", trained) < precision(trained.model, trained) - 0.05
    report = quantize(trained.model, "int8.onnx", "dim", check_images=trained.photos, limit=20)
    assert report.kept_float
    assert precision("int8.onnx", trained) > precision(trained.model, trained) - 0.03


def precision(path, trained, kind="bbox"):
    return evaluate(path, trained.truth)[kind]["AP"]


def test_masks_with_no_truth_are_checked_and_their_fragile_layers_found(trained):
    """The same function, with four channels of the mask head 300 times as large."""
    model = shapes.trained()
    first, second = (block[0] for block in model.roi_heads.mask_head)
    with torch.no_grad():
        first.weight[:4] *= 300
        first.bias[:4] *= 300
        second.weight[:, :4] /= 300
    export(model, None, "uneven.onnx", exporter="torchscript", check=False)
    boxes = [each | {"segmentation": []} for each in trained.data["annotations"]]
    Path("boxes.json").write_text(json.dumps(trained.data | {"annotations": boxes}))
    options = ("--images", trained.photos, "--annotations", "boxes.json", "--limit", 15)
    result = cli.succeeds("quantize", "uneven.onnx", "-o", "int8.onnx", *options)
    assert re.search(r"int8 loses 0\.[1-9]\d+ in the agreement of masks", result.out)
    assert "bbox AP" in result.out
    kept = re.findall(r"^  (/.*)", result.out, re.MULTILINE)
    assert len(kept) == 2
    assert all("mask_head" in name for name in kept)
    assert (
        precision("int8.onnx", trained, "segm") > precision(trained.model, trained, "segm") - 0.02
    )


@pytest.mark.parametrize("stored", ["version-2/mmdet", "version-3/detectron2"])
def test_the_layers_of_other_frameworks_files_are_ranked(trained, stored):
    model, photo = load_model(DATA / stored / "model.onnx"), min(trained.photos.iterdir())
    examples = list(read_examples(model, [photo]))
    int8 = to_int8(model, examples, for_cpu=True, keep=(), threads=1)
    none, *more = int8.layers_to_keep(examples, 1)
    assert not none
    assert {*more[0]} < {*more[-1]} < {*int8.layers}


def test_a_rotated_detector_is_checked(trained):
    stored = DATA / "version-2/mmrotate/model.onnx"
    report = quantize(stored, "int8.onnx", trained.photos, limit=3, max_loss=1)
    assert [figure.name for figure in report.figures] == [
        "agreement of boxes",
        "agreement of scores",
    ]
    assert report.figures[0].original > 0


def test_torchvisions_own_export_is_checked_by_its_detections(trained):
    pictures = [torch.tensor(pixels).permute(2, 0, 1) / 255 for pixels in trained.pixels[:24:3]]
    torch.onnx.export(shapes.trained(), ([pictures[0]],), "stock.onnx", dynamo=False)
    for n, picture in enumerate(pictures):
        np.savez(f"{n}.npz", picture.numpy())
    boxes, masks, _ = quantize("stock.onnx", "int8.onnx", ".", max_loss=0.1).figures
    assert (boxes.name, masks.name) == ("agreement of boxes", "agreement of masks")
    assert min(boxes.original, masks.original) > 0.7


def losses(original, found):
    outputs = original.keys() & {"boxes", "masks", "keypoints"}
    figures = _Agreement([original], [original], outputs).figures([found])
    return {figure.name.split()[-1]: figure.loss for figure in figures}


def test_agreement_sees_each_kind_of_damage(trained):
    pictures = roideploy.Detector(trained.model, masks="rle")(trained.pixels[:4])
    found = max(pictures, key=lambda rows: len(rows["boxes"]))
    found["keypoints"] = np.tile(found["boxes"][:, None, :3], (1, 4, 1))
    damages = {
        "boxes": found["boxes"] + 3,
        "masks": found["masks"][:1] * len(found["masks"]),
        "keypoints": found["keypoints"] + 5,
        "scores": found["scores"] / 2,
    }
    for output, damaged in damages.items():
        figures = losses(found, found | {output: damaged})
        assert figures.pop(output) > 0.15
        assert list(figures.values()) == pytest.approx([0, 0, 0], abs=1e-6)


def test_masks_move_back_out_of_the_margins():
    masks = np.random.default_rng(0).random((3, 12, 15)) > 0.3
    masks[1, :5], masks[1, :, :6], masks[2] = False, False, False
    found = {"boxes": np.float32([[2, 2, 15, 12]] * 3), "labels": np.ones(3), "scores": np.ones(3)}
    moved = without_margins(found | {"masks": list(map(rle.from_pixels, masks))}, 3, 4, (9, 11))
    assert moved["boxes"].tolist() == [[0, 0, 11, 9]] * 3
    assert np.array_equal([run_lengths.decode(mask) for mask in moved["masks"]], masks[:, 3:, 4:])


def agreement_of(expected, found):
    agreement = OutputAgreement()
    agreement.add(expected, found)
    return agreement.figures()


def test_agreement_counts_a_whole_crowd_and_no_background():
    starts = np.arange(250, dtype=np.float32)[:, None] * 10
    boxes = starts + np.float32([0, 0, 8, 8])
    crowd = {"boxes": boxes, "labels": np.ones(250, int), "scores": np.linspace(1, 0.6, 250)}
    spoilt = crowd | {"boxes": np.vstack([boxes[:200], boxes[200:] + 4])}
    assert losses(crowd, spoilt) == pytest.approx({"boxes": 0.2, "scores": 0}, abs=0.01)
    classes = np.pad(np.ones((4, 4), int), 30)
    assert agreement_of({"map": classes}, {"map": classes * 0}) == {"map": 0}
    assert agreement_of({"y": np.float32([3, 4])}, {"y": np.float32([3, 3])}) == {"y": 0.8}


def test_a_low_ap_may_lose_only_a_share_of_itself(trained):
    """All but one object are out of the model's reach."""
    first = trained.data["annotations"][0] | {"segmentation": []}
    data = trained.data | {"annotations": [first, *[first | {"bbox": [0, 0, 1, 1]}] * 200]}
    data["images"] = data["images"][:1]
    Path("truth.json").write_text(json.dumps(data))
    options = {"annotations": "truth.json", "limit": 8}
    (figure, *_) = quantize(trained.model, "int8.onnx", trained.photos, **options).figures
    assert (figure.name, figure.max_loss) == ("bbox AP", pytest.approx(figure.original / 10))
    assert 0 < figure.original < 0.02


class Head(nn.Module):
    """A row of padding pools zeros, from which its first layer makes a huge value."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.Linear(8, 2))
        nn.init.constant_(self.layers[0].weight, -1)
        nn.init.constant_(self.layers[0].bias, 84)

    def forward(self, maps, rois):
        return self.layers(roideploy.ops.roi_align(maps, rois, 2).flatten(1))


def test_padding_does_not_count():
    head, maps = Head(), 10 + torch.rand(1, 2, 8, 8)
    live = torch.tensor([[0.0, n, 1, n + 2, 5] for n in range(4)])
    padded = torch.cat([live, torch.full((5, 5), -1.0)])
    for name, rois in (("live", live), ("padded", padded), ("empty", padded[4:])):
        export_module(head, [(maps, rois)], dynamic={"rois": [0]})
        result = cli.run("quantize", "m.onnx", "-o", name, "--example", "examples", "--no-check")
    assert scales_of("padded") == pytest.approx(scales_of("live"), rel=1e-5)
    assert "no box of any example" in result.err


def images(count, side=32):
    return [(torch.randn(2, 3, side, side),) for _ in range(count)]


class Odd(nn.Module):
    """What the rewritten forms stand for, beside their near misses."""

    def __init__(self):
        super().__init__()
        self.stem, self.coarse = nn.Conv2d(3, 8, 3, 1, 1), nn.Conv2d(8, 8, 3, 2, 1, groups=2)
        self.up, self.overlapping = (
            nn.ConvTranspose2d(8, 6, (2, 3), (2, 3)),
            nn.ConvTranspose2d(6, 4, 4, 2, 1),
        )
        self.last, self.strided = nn.Conv2d(4, 5, 1, bias=False), nn.Conv2d(8, 2, 1, 2)
        self.across = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 3))

    def forward(self, x):
        fine = nn.functional.hardswish(self.stem(x)).clamp(0.1, 5)
        coarse = self.coarse(fine).clamp(0, 2)
        both = nn.functional.interpolate(coarse, fine.shape[2:]) + self.stem(x)
        large = self.overlapping(self.up(both).relu())
        return self.last(large), self.strided(both), self.across(both.permute(0, 2, 3, 1))


def test_the_integer_forms_change_no_value():
    odd, examples = Odd(), images(3, side=13)
    model = FoldingPass()(load_model(export_module(odd, examples))).model
    IntegerFormsPass(())(model)
    save_model(model, Path("forms.onnx"))
    kinds = collections.Counter(node.op_type for node in model.graph)
    assert (kinds["ConvTranspose"], kinds["Conv"]) == (1, 4)
    assert any(node.op_type == "Gather" and "Resize" in node.name for node in model.graph)
    assert max(relative_errors(odd, "forms.onnx", examples[1])) < 1e-5
    for target in ("cpu", "tensorrt"):
        cli.succeeds(
            "quantize", "m.onnx", "-o", target, "--example", "examples", "--target", target
        )
        assert 1e-4 < max(relative_errors(odd, target, examples[1])) < 0.04


def test_a_mobile_network_stays_in_int8_between_its_layers():
    blocks = torchvision.models.mobilenet_v3_small().features
    network = nn.Sequential(nn.Conv2d(3, 40, 3), nn.Hardswish(), blocks[5], nn.Conv2d(40, 4, 1))
    network, examples = network.eval(), images(4)
    with seeding(network, {}):
        network(*examples[0])
    export_module(network, examples, opset=14)
    cli.succeeds("quantize", "m.onnx", "-o", "int8.onnx", "--example", "examples")
    assert max(relative_errors(network, "int8.onnx", examples[0])) < 0.1
    kernels = kernels_of("int8.onnx")
    assert (kernels["QuantizeLinear"], kernels["DequantizeLinear"]) == (
        2,
        1,
    )  # the input, and a gate


def test_a_hard_swish_in_integers_is_within_two_steps():
    network = nn.Sequential(nn.Conv2d(1, 1, 1), nn.Hardswish(), nn.Conv2d(1, 1, 1))
    for layer in network[::2]:
        nn.init.ones_(layer.weight)
        nn.init.zeros_(layer.bias)
    ramp = torch.linspace(-8, 8, 256).reshape(1, 1, 16, 16)
    export_module(network, [(ramp,), (ramp.flip(2),)])
    cli.succeeds("quantize", "m.onnx", "-o", "int8.onnx", "--example", "examples")
    assert kernels_of("int8.onnx")["QLinearMul"] == 1
    (found,) = roideploy.session("int8.onnx").run(None, {"input": ramp.numpy()})
    assert_allclose(found, nn.functional.hardswish(ramp), atol=2 * 11 / 255)


def test_weights_neither_saturate_nor_shift_the_mean():
    """Each weight is a third of a step too large, and a channel is dead but for its bias."""
    network = nn.Sequential(nn.Conv2d(64, 4, 1), nn.Conv2d(4, 4, 1, bias=False))
    with torch.no_grad():
        first = network[0].weight[..., 0, 0]
        first[0], first[1], first[2], first[3] = 1 / 64, 1.34 / 127, 1e-12, -1 / 64
        first[1, 0], first[1, 1], network[0].bias[2] = 1, 0, 1
        network[1].weight[..., 0, 0] = torch.eye(4)
    examples = [(0.9 + torch.rand(1, 64, 8, 8) / 10,) for _ in range(3)]
    export_module(network, examples, opset=11)
    cli.succeeds("quantize", "m.onnx", "-o", "int8.onnx", "--example", "examples")
    (found,) = roideploy.session("int8.onnx").run(None, {"input": examples[0][0].numpy()})
    assert_allclose(found, network(*examples[0]).detach(), atol=0.02)
    for tensor in onnx.load("int8.onnx").graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8 and len(tensor.dims) > 1:
            rows = numpy_helper.to_array(tensor).astype(int).reshape(tensor.dims[0], -1)
            assert np.abs(rows[:, 1:] + rows[:, :-1]).max() * 255 < 2**15


def test_a_model_with_deformable_layers_keeps_its_offsets_in_float32():
    source = ("export", f"{ROOT}/examples/deformable_rfcn.py:build", "--exporter", "torchscript")
    cli.succeeds(*source, "--random-weights", "-o", "m.onnx", "--no-check")
    np.savez("example.npz", **synthetic_inputs(load_model("m.onnx")))
    command = ("quantize", "m.onnx", "-o", "int8.onnx", "--example", "example.npz")
    assert "--check-images" in cli.fails(*command)
    np.savez("other.npz", **{name: 0.9 * values for name, values in np.load("example.npz").items()})
    result = cli.succeeds(*command, "--check-images", "other.npz")
    assert "agreement of" in result.out
    graph = onnx.load("int8.onnx").graph
    rounded = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    ours = [node for node in graph.node if node.domain == "roideploy"]
    assert ours
    assert rounded.isdisjoint(name for node in ours for name in node.input)


def test_a_padded_file_of_the_first_release(trained):
    stored = DATA / "version-1/detector/model.onnx"
    options = ("--images", trained.photos, "--limit", 2, "--no-check")
    cli.succeeds("quantize", stored, "-o", "int8.onnx", *options)
    assert kernels_of("int8.onnx")["QLinearConv"]
    assert "masks" in roideploy.Detector("int8.onnx")(trained.pixels[0])


def test_layers_can_keep_float32_and_bad_photos_are_left_out(trained):
    Path("photos").mkdir()
    Image.fromarray(trained.pixels[0]).save("photos/good.png")
    Path("photos/bad.jpg").write_text("no picture")
    options = ("--images", "photos", "--keep-float", "mask_", "--keep-float", "*fc[67]*")
    options += ("--check-images", trained.photos, "--limit", 4, "--max-loss", 1)
    result = cli.succeeds("quantize", trained.model, "-o", "int8.onnx", *options)
    assert "26 of 33 layers for int8, on 1 example" in result.out
    assert "bad.jpg" in result.err


def test_bad_input_is_named(trained, int8):
    def error(model, *options):
        return cli.fails("quantize", model, "-o", "out.onnx", *options)

    photos = ("--images", trained.photos)
    assert "give --images" in error(trained.model)
    assert "there is no file or folder" in error(trained.model, "--images", "nowhere")
    assert "no pictures or .npz" in error(trained.model, "--images", ".")
    assert "quantised already" in error(int8, *photos)
    assert "matches the name of no layer" in error(trained.model, *photos, "--keep-float", "x7")
    assert "also an input" in cli.fails("quantize", trained.model, "-o", trained.model, *photos)
    Path("out.txt").write_text("disc\nsquare\ntriangle")
    assert "also an input" in error(trained.model, *photos, "--classes", "out.txt", "-o", "out.txt")
    assert "nowhere" in error(trained.model, "--images", "nowhere", *photos)
    Image.new("RGB", (160, 128)).save("black.png")
    assert "finds nothing" in error(trained.model, "--images", "black.png")
    np.savez("x.npz", x=stock_models.save_convolution())
    assert "no convolution or dense layer" in error("m.onnx", "--example", "x.npz", "--no-check")
    assert "calibrated on photos" in error(trained.model, "--example", "x.npz")
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3))
    export_module(network, [(torch.full((1, 3, 8, 8), torch.nan),)])
    assert "0.npz, the value" in error("m.onnx", "--example", "examples", "--no-check")
    assert "must hold the model's inputs" in error("m.onnx", "--example", "x.npz", "--no-check")
    assert "does not say how its photos are prepared" in error("m.onnx", "--images", "black.png")
    export_module(network, images(1), fp16=True)
    assert "half precision" in error("m.onnx", "--example", "examples")
    assert not Path("out.onnx").exists()


def test_the_oldest_onnxruntime_runs_int8_but_cannot_write_it(trained, int8):
    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(ROOT / ".venv/runtimes/onnxruntime-1.18")}
        command = [sys.executable, "-m", "roideploy_export", *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True).stderr

    assert "1.20 or later" in run("quantize", trained.model, "-o", "x", "--images", trained.photos)
    run("eval", int8, *trained.options, "--limit=10", "--json=scores.json")
    assert json.loads(Path("scores.json").read_text())["bbox"]["AP"] > 0.8

"""Changing the import is enough: what works with the originals works with ours."""

import copy
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchvision
from torch import Tensor
from torch.testing import assert_close
from torchvision.models import detection
from torchvision.models.feature_extraction import get_graph_node_names

from roideploy import nn, ops
from roideploy.ops import roi_align
from support import stored
from support.modules import Function, saved_and_loaded
from support.paths import DATA

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|quantize|scripts|TypedStorage)")

ROIS = torch.tensor([[0, 4, 6, 40, 30], [1, 10, 2, 30, 44], [1, 0, 0, 47, 47.0]])
BOXES = [ROIS[:1, 1:], ROIS[1:, 1:]]
TURNED = torch.cat([ROIS, torch.tensor([[0.3], [-1], [2]])], 1)
CROPS, IMAGES = ROIS[:, 1:] / 40, ROIS[:, 0].long()
FEATURES = torch.randn(2, 18, 12, 12, generator=torch.Generator().manual_seed(0))
COARSE = FEATURES[..., ::2, ::2] * 2
OFFSETS = FEATURES[:1, :6, :3, :3].reshape(3, 2, 3, 3)
MAPS, SHAPES = {"a": FEATURES, "other": ROIS, "b": COARSE}, [(48, 40), (30, 48)]

# Whole numbers stand for some floats, as people write them.
TORCHVISION = {
    "RoIAlign": (((3, 2), 0.25, -1, True), {}, (FEATURES, BOXES)),
    "RoIPool": (([3, 2], 1), {}, (FEATURES, ROIS)),
    "PSRoIAlign": ((3, 0.25, 2), {}, (FEATURES, ROIS)),
    "PSRoIPool": ((3, 0.25), {}, (FEATURES, ROIS)),
    "MultiScaleRoIAlign": ((["a", "b"], 3, 2), {"canonical_scale": 64}, (MAPS, BOXES, SHAPES)),
}
MODULES = TORCHVISION | {
    "RoIAlign max": ((3, 0.25, 2), {"mode": "max"}, (FEATURES, ROIS)),
    "RoIAlignRotated": ((3, 0.25), {"clockwise": True}, (FEATURES, TURNED)),
    "CropAndResize": ((3, 2, 5), {}, (FEATURES, CROPS, IMAGES)),
    "CropRoIAlign": ((3, 2), {}, (FEATURES, ROIS[:, 1:] / 4, IMAGES)),
    "DCNv2Pooling": ((0.25, 3, 18, False), {"trans_std": 0.1}, (FEATURES, ROIS, OFFSETS)),
    "DCNv2Pooling plain": ((0.25, 3, 18, 1), {}, (FEATURES, ROIS, None)),
    "DCNPooling": ((0.25, 3, 18, False, 1, None, 2, 0.1, 8), {}, (FEATURES, ROIS)),
    "DCNPooling plain": ((0.25, 3, 18, True), {}, (FEATURES, ROIS)),
    "DCNPooling separate": (
        (0.25, 3, 18, False, 1, None, 2, 0.1, 8),
        {"separate_mask": True},
        (FEATURES, ROIS),
    ),
}
FUNCTIONS = {
    "roi_align": ((FEATURES, BOXES), ((3, 2), 0.25, 2, True), {"mode": "max"}),
    "roi_pool": ((FEATURES, ROIS), ([3, 2], 0.25), {}),
    "ps_roi_align": ((FEATURES, ROIS), (3, 0.25), {}),
    "ps_roi_pool": ((FEATURES, BOXES), (3,), {}),
    "roi_align_rotated": ((FEATURES, TURNED), (3, 0.25, 2, False, True), {}),
    "multi_scale_roi_align": (
        ([FEATURES, COARSE], ROIS * torch.tensor([1, 3, 3, 3, 3])),
        (3, [0.25, 0.125]),
        {},
    ),
    "deform_ps_roi_pool": ((FEATURES, ROIS, OFFSETS), (3, 0.25, 3, 2, 0.1), {}),
    "deform_roi_pool": ((FEATURES, ROIS, OFFSETS[:, :2]), (3, 0.25, 2, 0.2), {}),
    "roi_pool_unrounded": ((FEATURES, BOXES), ((3, 2), 0.25), {}),
    "soft_nms": ((ROIS[:, 1:], ROIS[:, 1], IMAGES), (0.1, 4, "gaussian"), {"sigma": 0.3}),
    "crop_and_resize": ((FEATURES, CROPS, IMAGES), ((3, 2), "nearest", 5.0), {}),
    "padded_nms": ((ROIS[:, 1:], ROIS[:, 1], IMAGES), (0.3, 4), {}),
    "padded_nms_rotated": ((TURNED[:, 1:], ROIS[:, 1], IMAGES), (0.1, 4), {"clockwise": False}),
    "multi_scale_roi_align_rotated": (
        ([FEATURES, COARSE], TURNED),
        (3, [0.25, 0.125], 2, True, True),
        {"level_areas": [1300.0]},
    ),
}


def make(name, package=nn):
    arguments, keywords, inputs = MODULES[name]
    module = getattr(package, name.split()[0])(*arguments, **keywords)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return module, inputs


@pytest.mark.parametrize("name", MODULES)
def test_a_module_is_scripted_and_traced(name):
    module, inputs = make(name)
    scripted = saved_and_loaded(torch.jit.script(module))
    traced = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(module)))
    expected = module(*inputs)
    for _ in range(3):  # TorchScript optimises what it has run twice
        assert_close(scripted(*inputs), expected)
    assert_close(traced(*inputs), expected)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_scripted_and_traced(name):
    function, (inputs, arguments, keywords) = getattr(ops, name), FUNCTIONS[name]
    expected = function(*inputs, *arguments, **keywords)
    scripted = torch.jit.script(function)
    assert_close(scripted(*inputs, *arguments, **keywords), expected)

    def call(first, second, third):
        return function(*(first, second, third)[: len(inputs)], *arguments, **keywords)

    traced = torch.fx.symbolic_trace(call)
    assert [node.target for node in traced.graph.nodes if node.op == "call_function"] == [function]
    assert_close(traced(*(*inputs, None)[:3]), expected)


class Head(torch.nn.Module):
    def forward(self, fine: Tensor, coarse: Tensor, first: Tensor, second: Tensor):
        areas = ops.level_areas([0.25, 0.125], "mmdetection", finest_scale=16)
        pyramid = ops.multi_scale_roi_align(
            [fine, coarse], [first, second], (3, 3), [0.25, 0.125], level_areas=areas
        )
        return pyramid + roi_align(fine, [first, second], 3, 0.25, mode="max")


def test_calls_inside_a_scripted_or_traced_module_train():
    traced = torch.fx.symbolic_trace(Head())
    results = []
    for head in (Head(), torch.jit.script(Head()), traced, torch.jit.script(traced)):
        maps = [FEATURES.clone().requires_grad_(), COARSE.clone().requires_grad_()]
        output = head(*maps, *BOXES)
        results.append((output, torch.autograd.grad(output.square().sum(), maps)))
    assert results[0][1][1].any()
    assert_close(results[1:], results[:1] * 3)


def test_a_scripted_pyramid_under_autocast():
    module, (maps, *rest) = make("MultiScaleRoIAlign")
    maps = maps | {"a": FEATURES.bfloat16()}
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(torch.jit.script(module)(maps, *rest), module(maps, *rest))


def test_scripted_errors_name_the_cause():
    scripted = torch.jit.script(ops.roi_pool)
    with pytest.raises(
        torch.jit.Error, match=r"boxes\[0\] has shape \[3, 5\], but must be \[L,4\]"
    ):
        scripted(FEATURES, [ROIS], 3)
    with pytest.raises(torch.jit.Error, match=r"output_size is \[1, 2, 3\]"):
        scripted(FEATURES, ROIS, [1, 2, 3])
    with pytest.raises(RuntimeError, match="row 1 has the image index 1"):
        scripted(FEATURES[:1], ROIS, 3)


def test_stored_pickles_are_scripted():
    for module, _, inputs, output in torch.load(DATA / "version-1/modules.pt", weights_only=False):
        assert_close(torch.jit.script(module)(*inputs), output, **stored.VALUES)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_pyramid(dynamic):
    torch.compiler.reset()
    (ours, inputs), (theirs, _) = (make("MultiScaleRoIAlign", p) for p in (nn, torchvision.ops))
    compiled = torch.compile(ours, backend="eager", fullgraph=True, dynamic=dynamic)
    for _ in range(2):  # the second call has the scales of the first
        assert_close(compiled(*inputs), theirs(*inputs))


def make_detector(kind, package):
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 4, 16, 16)
    backbone.out_channels = 4
    parts = {
        "rpn_anchor_generator": detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),)),
        "box_roi_pool": package.MultiScaleRoIAlign(["0"], 3, 2),
        "box_detections_per_img": 3,
    }
    if kind is not detection.FasterRCNN:
        branch = "mask" if kind is detection.MaskRCNN else "keypoint"
        parts[f"{branch}_roi_pool"] = package.MultiScaleRoIAlign(["0"], 4, 2)
    return kind(backbone, 2, 64, 64, **parts).eval()


@pytest.mark.parametrize("kind", [detection.FasterRCNN, detection.MaskRCNN, detection.KeypointRCNN])
def test_torchvisions_constructors_take_our_pyramid(kind):
    photos = [torch.rand(3, 64, 64)]
    ours, theirs = (make_detector(kind, package) for package in (nn, torchvision.ops))
    with torch.no_grad():
        expected = theirs(photos)
        assert len(expected[0]["boxes"]) == 3
        if kind is detection.MaskRCNN:
            _, found = saved_and_loaded(torch.jit.script(ours))(photos)
            assert_close(found, expected, atol=1e-4, rtol=0)
        assert_close(ours(photos), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvisions_types_signatures_and_attributes(name):
    (ours, inputs), (theirs, _) = make(name), make(name, torchvision.ops)
    assert isinstance(ours, type(theirs))
    assert get_graph_node_names(Function(ours)) == get_graph_node_names(Function(theirs))
    for mine, original in ((type(ours), type(theirs)), (ours.forward, theirs.forward)):
        assert_starts_with(mine, original)
    for _ in range(2):  # a pyramid learns its scales
        for attribute, expected in vars(theirs).items():
            found = getattr(ours, attribute)
            if attribute == "map_levels" and expected is not None:
                found, expected = vars(found), vars(expected)
            assert found == expected, attribute
        assert_close(ours(*inputs), theirs(*inputs))
    assert_close(copy.deepcopy(ours)(*inputs), theirs(*inputs))
    arguments = TORCHVISION[name][0]
    assert repr(type(ours)(*arguments)) == repr(type(theirs)(*arguments))


def assert_starts_with(ours, theirs):
    found, expected = (
        [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
        for f in (ours, theirs)
    )
    assert found[: len(expected)] == expected


@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"])
def test_torchvisions_functions_and_their_assertions(name):
    assert_starts_with(getattr(ops, name), getattr(torchvision.ops, name))
    for boxes in (ROIS[:, 1:], [ROIS], ROIS.numpy()):
        with pytest.raises(AssertionError):
            getattr(torchvision.ops, name)(FEATURES, boxes, 3)
        with pytest.raises(AssertionError, match="must be") as caught:
            getattr(ops, name)(FEATURES, boxes, 3)
        assert isinstance(caught.value, ValueError)


def test_a_pyramid_forgets_its_scales():
    modules = [make("MultiScaleRoIAlign", package)[0] for package in (nn, torchvision.ops)]
    for side in (48, 96):
        assert_close(*(module(MAPS, BOXES, [(side, side)]) for module in modules))
        for module in modules:
            module.map_levels = None
    with pytest.raises(ValueError, match="map_levels can only be set to None"):
        modules[0].map_levels = torchvision.ops.poolers.LevelMapper(2, 3)


@pytest.mark.parametrize(
    ("size", "sides"),
    [
        (np.array([3, 2]), (3, 2)),
        (torch.tensor([3, 2]), (3, 2)),
        (torch.Size([3, 2]), (3, 2)),
        ((np.int32(3), torch.tensor(2)), (3, 2)),
        (range(2, 4), (2, 3)),
        (np.int64(3), (3, 3)),
        (np.array(3), (3, 3)),
        (torch.tensor(3), (3, 3)),
    ],
    ids=repr,
)
def test_numbers_of_other_types(size, sides):
    expected = torchvision.ops.roi_align(FEATURES, ROIS, sides, 0.25, 2, True)
    grid = (size, np.float32(0.25), np.int64(2), np.True_)
    module = nn.RoIAlign(*grid)
    traced = torch.fx.symbolic_trace(lambda features, rois: roi_align(features, rois, *grid))
    for pool in (module, torch.jit.script(module), traced):
        assert_close(pool(FEATURES, ROIS), expected)
    assert_close(roi_align(FEATURES, ROIS, *grid), expected)
    assert nn.MultiScaleRoIAlign(["a"], size, 2).output_size == sides
    assert nn.RoIAlignRotated(size, 1).output_size == sides


@pytest.mark.parametrize("size", [np.array([1, 2, 3]), torch.tensor([2.5, 2]), 2.5, None, "7", ()])
def test_a_bad_output_size(size):
    with pytest.raises(ValueError, match=r"output_size is .*a whole number or \(height, width\)"):
        roi_align(FEATURES, ROIS, size)


@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32])
def test_quantized_tensors(dtype):
    features = torch.quantize_per_tensor(FEATURES[:1], 0.05, 60, dtype)
    rois = torch.quantize_per_tensor(ROIS[:1], 1.0, 0, dtype)
    found, expected = (p.roi_align(features, rois, 3, 0.25, 2) for p in (ops, torchvision.ops))
    assert (found.dtype, found.q_scale(), found.q_zero_point()) == (dtype, 0.05, 60)
    steps = (found.int_repr().long() - expected.int_repr()).abs()
    assert steps.max() <= 1
    assert steps.float().mean() < 0.05


def test_other_spellings():
    """tests/frameworks/mmdet holds these against mmcv itself."""
    aligned = torchvision.ops.roi_align(FEATURES, ROIS, 3, 0.25, 2, True)
    assert_close(nn.RoIAlign(out_size=3, spatial_scale=0.25, sample_num=2)(FEATURES, ROIS), aligned)
    assert_close(roi_align(FEATURES, ROIS, 3, 0.25, 2, "avg"), aligned)
    crop, (features, boxes, images) = make("CropRoIAlign")
    assert_close(
        crop(featuremap=features, boxes=boxes, box_ind=images), crop(features, boxes, images)
    )
    with pytest.raises(TypeError, match="out_size is another name for output_size"):
        nn.RoIAlignRotated(out_size=3, output_size=3, spatial_scale=1)
    with pytest.raises(TypeError, match="give mode by name"):
        roi_align(FEATURES, ROIS, 3, 0.25, 2, True, "max")
    with pytest.raises(TypeError, match=r"RoIAlign.__init__\(\) missing .* 'output_size'"):
        nn.RoIAlign(spatial_scale=1)


WITHOUT_TORCHVISION = """
import pickle, sys, torch
sys.path.insert(0, sys.argv[1])
module, inputs, expected = pickle.load(sys.stdin.buffer)
assert "torchvision" not in sys.modules
torch.testing.assert_close(torch.jit.script(module)(*inputs), expected)
"""


def test_a_pickle_loads_beside_a_torchvision_that_cannot_be_imported(tmp_path):
    (tmp_path / "torchvision.py").write_text("raise RuntimeError('built for another PyTorch')")
    module, inputs = make("MultiScaleRoIAlign")
    pickled = pickle.dumps((module, inputs, module(*inputs)))
    subprocess.run([sys.executable, "-c", WITHOUT_TORCHVISION, tmp_path], input=pickled, check=True)

"""Deformable convolution in PyTorch, beside torchvision's."""

import inspect

import pytest
import torch
import torchvision
from torch.testing import assert_close

from roideploy import nn, ops
from roideploy._core.convolution import Convolution
from support.deform import LAYERS, layer_inputs, with_gradients
from support.modules import saved_and_loaded

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def converted(arguments, *to):
    return {n: value.to(*to) if torch.is_tensor(value) else value for n, value in arguments.items()}


def operands(arguments):
    return [arguments[name] for name in ("input", "offset", "mask")]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layer", LAYERS)
def test_values_and_gradients_are_torchvisions(layer, device):
    arguments = layer_inputs(dtype=torch.float64, **LAYERS[layer])
    wanted = with_gradients(torchvision.ops.deform_conv2d, arguments)
    found = with_gradients(ops.deform_conv2d, converted(arguments, device))
    assert found[0].is_contiguous()
    assert_close(found, wanted, atol=1e-11, rtol=0, check_device=False)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = with_gradients(ops.deform_conv2d, converted(arguments, device, torch.float32))
    assert_close(found, wanted, atol=2e-4, rtol=0, check_device=False, check_dtype=False)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types(dtype, device):
    arguments = layer_inputs(dtype=dtype, channels=48)
    wanted = with_gradients(torchvision.ops.deform_conv2d, converted(arguments, torch.float32))
    found = with_gradients(ops.deform_conv2d, converted(arguments, device))
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours.dtype == dtype
        assert (ours.cpu() - theirs).abs().max() < 2 * torch.finfo(dtype).eps * theirs.abs().max()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("narrow", ["input", "offset", "mask"])
def test_autocast_takes_mixed_types_and_rounds_no_offset(narrow, device):
    arguments = layer_inputs(size=(3, 400), channels=32)
    arguments["offset"][:, 1::2] += 200.5  # bfloat16 would lose the half
    arguments[narrow] = arguments[narrow].bfloat16()
    wanted = with_gradients(torchvision.ops.deform_conv2d, converted(arguments, torch.float32))

    def under_autocast(**given):
        with torch.autocast(device, torch.bfloat16):
            return ops.deform_conv2d(**given)

    found = with_gradients(under_autocast, converted(arguments, device))
    assert found[0].dtype == arguments["input"].dtype
    for ours, theirs in zip(found, wanted, strict=True):
        assert (ours.cpu() - theirs).abs().max() < 0.02 * theirs.abs().max()


def test_any_strides_and_an_empty_batch():
    arguments = layer_inputs()
    wanted = with_gradients(torchvision.ops.deform_conv2d, arguments)
    for name in ("input", "offset", "mask", "weight"):
        wide = arguments[name].mT.repeat_interleave(2, dim=1).repeat_interleave(3, dim=3)
        arguments[name] = wide[:, ::2, :, ::3].mT
    assert_close(with_gradients(ops.deform_conv2d, arguments), wanted, atol=1e-4, rtol=0)
    assert ops.deform_conv2d(**layer_inputs(images=0)).shape == (0, 6, 7, 11)


@pytest.mark.parametrize("kernel", [1, 2, 3, 7])
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (64, 1), (200, 1), (256, 32), (64, 2)])
def test_parts_cover_the_channels_within_the_bound(channels, groups, kernel):
    shape = (2 * groups, channels // groups, kernel, kernel)
    parts = Convolution(channels, shape, (1, 1), (0,) * 4, (1, 1)).parts()
    assert [channel for part in parts for channel in part.channels] == list(range(channels))
    least = 16 if groups == 1 else channels // groups
    bound = max((3 if channels < 128 else 9) * (channels + -channels % least), least * kernel**2)
    assert max(len(part.channels) for part in parts) * kernel**2 <= bound


def test_training_keeps_no_samples():
    arguments = layer_inputs(channels=64)
    arguments["weight"].requires_grad_()
    with torch.profiler.profile(profile_memory=True) as profile:
        output = ops.deform_conv2d(**arguments)
    kept = sum(event.self_cpu_memory_usage for event in profile.events())
    assert output.nbytes <= kept < arguments["input"].nbytes


def test_the_signatures_are_torchvisions():
    assert isinstance(nn.DeformConv2d(1, 1, 1), torchvision.ops.DeformConv2d)
    for ours, theirs in (
        (ops.deform_conv2d, torchvision.ops.deform_conv2d),
        (nn.DeformConv2d, torchvision.ops.DeformConv2d),
        (nn.DeformConv2d.forward, torchvision.ops.DeformConv2d.forward),
    ):
        found, wanted = (
            [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
            for f in (ours, theirs)
        )
        assert found == wanted


@pytest.mark.parametrize("options", [{}, {"groups": 2, "bias": False, "dilation": (1, 1)}])
def test_the_module_starts_prints_and_computes_as_torchvisions(options):
    layers = []
    for kind in (nn.DeformConv2d, torchvision.ops.DeformConv2d):
        torch.manual_seed(0)
        layers.append(kind(8, 6, 3, padding=(1, 2), **options))
    ours, theirs = layers
    assert repr(ours) == repr(theirs)
    assert_close(ours.state_dict(), theirs.state_dict())
    inputs = operands(layer_inputs())
    assert_close(ours(*inputs), theirs(*inputs))
    assert_close(ours(*inputs[:2]), theirs(*inputs[:2]))


def seeded_dcn():
    torch.manual_seed(0)
    layer = nn.DCN(32, 6, 3, 2, 1, deformable_groups=2)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return layer


def test_dcn_has_the_keys_and_the_order_of_channels_of_its_original():
    layer, features = seeded_dcn(), torch.randn(2, 32, 9, 8)
    assert {key: tuple(value.shape) for key, value in layer.state_dict().items()} == {
        "weight": (6, 32, 3, 3),
        "bias": (6,),
        "conv_offset_mask.weight": (54, 32, 3, 3),
        "conv_offset_mask.bias": (54,),
    }
    offset, logits = layer.conv_offset_mask(features).split([36, 18], dim=1)
    wanted = torchvision.ops.deform_conv2d(
        features, offset, layer.weight, layer.bias, 2, 1, mask=logits.sigmoid()
    )
    assert_close(layer(features), wanted)
    given = nn.DCNv2(32, 6, (3, 3), stride=2, padding=1, dilation=1, deformable_groups=2)
    given.load_state_dict({"weight": layer.weight, "bias": layer.bias})
    assert_close(given(features, offset, logits.sigmoid()), wanted)
    with pytest.raises(AssertionError, match="deformable_groups"):
        given(features, offset[:, :18], logits[:, :9])


def test_a_new_dcn_is_half_of_a_plain_convolution():
    layer, features = nn.DCN(5, 4, 3, 1, 2, 2), torch.randn(1, 5, 6, 7)
    assert_close(layer(features), torch.conv2d(features, layer.weight, None, 1, 2, 2) / 2)


TRANSFORMS = {
    "script": lambda layer, _: saved_and_loaded(torch.jit.script(layer)),
    "trace": torch.jit.trace,
    "fx": lambda layer, _: torch.fx.symbolic_trace(layer),
    "compile": lambda layer, _: torch.compile(
        layer, backend="aot_eager", fullgraph=True, dynamic=True
    ),
}


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("kind", ["DeformConv2d", "DCNv2", "DCN"])
def test_transformed_modules_train_alike_at_other_sizes(kind, transform):
    layer = getattr(nn, kind)(32, 6, 3, 1, (1, 2)) if kind != "DCN" else seeded_dcn()
    example, other = (
        operands(layer_inputs(channels=32, groups=1, **sizes))[: 1 if kind == "DCN" else 3]
        for sizes in ({}, {"images": 3, "size": (5, 4)})
    )
    results = []
    for module in (layer, TRANSFORMS[transform](layer, tuple(example))):
        output = module(other[0].requires_grad_(), *other[1:])
        results.append([output, *torch.autograd.grad(output.sum(), [other[0], module.weight])])
    assert_close(*results)


def test_the_function_scripts_and_runs_on_meta_tensors():
    arguments = layer_inputs()
    wanted = torchvision.ops.deform_conv2d(**arguments)
    assert_close(torch.jit.script(ops.deform_conv2d)(**arguments), wanted)
    assert ops.deform_conv2d(**converted(arguments, "meta")).shape == wanted.shape


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("input", lambda t: t[0], r"input has shape \[8, 7, 9\], but must be \[N,C,H,W\]"),
        ("weight", lambda t: t[0], r"weight has shape \[8, 3, 3\], but must be"),
        ("weight", lambda t: t[:, :3], "second axis must divide the 8 channels"),
        ("weight", lambda t: t[:, :2], "6 filters, but must have a multiple of the 4 groups"),
        ("weight", torch.Tensor.double, "weight is torch.float64, but input is torch.float32"),
        ("bias", lambda t: t[:2], r"bias has shape \[2\], but must be \[6\]"),
        ("offset", lambda t: t[:, :20], r"offsets has shape .* must be \[2,groups\*18,7,11\]"),
        ("offset", torch.Tensor.half, "offsets is float16, but must be float32"),
        ("mask", lambda t: t[:, :9], r"mask has shape \[2,9,7,11\]"),
        ("stride", lambda _: 0, "stride_height is 0, but must be at least 1"),
        ("dilation", lambda _: (1, 1, 1), "must each be for a height and a width"),
    ],
)
def test_bad_arguments_are_named(name, change, message):
    arguments = layer_inputs()
    with pytest.raises(ValueError, match=message):
        ops.deform_conv2d(**arguments | {name: change(arguments[name])})

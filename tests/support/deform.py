"""Seeded inputs for deformable convolution, and what torchvision gives for them."""

import numpy as np
import torch
import torchvision
from torch.nn.functional import pad

import roideploy
from roideploy_export import export
from support.cases import Case

OP = "DeformIm2Col"


def offsets_like(random, shape):
    """Multiples of 1/64, so that each position is exact, and some whole or far off the map."""
    offsets = np.round(random.normal(0, 2, shape) * 64) / 64
    kinds = random.integers(0, 12, shape)
    offsets = np.select([kinds == 0, kinds == 1], [np.round(offsets), offsets * 16], offsets)
    return offsets.astype(np.float32)


def output_size(size, kernel, stride, pads, dilation):
    padded = np.add(size, np.add(pads[:2], pads[2:]))
    return ((padded - np.multiply(dilation, np.subtract(kernel, 1)) - 1) // stride + 1).tolist()


def make(
    seed=0,
    *,
    images=2,
    channels=8,
    groups=2,
    size=(7, 9),
    kernel=(3, 2),
    stride=(1, 1),
    pads=(1, 1, 1, 0),
    dilation=(1, 1),
    sampled=None,
    mask=True,
    channels_last=False,
):
    """`groups` counts the offsets', and `sampled` is a range of the channels."""
    random = np.random.default_rng(seed)
    sampled = sampled or range(channels)
    sides = {"kernel": kernel, "stride": stride, "dilation": dilation}
    attributes = {
        **{f"{name}_height": pair[0] for name, pair in sides.items()},
        **{f"{name}_width": pair[1] for name, pair in sides.items()},
        **dict(zip(("pad_top", "pad_left", "pad_bottom", "pad_right"), pads, strict=True)),
        "first_channel": sampled.start,
        "channels": len(sampled),
        "channels_last": int(channels_last),
    }
    planes = groups * kernel[0] * kernel[1]
    output = output_size(size, kernel, stride, pads, dilation)
    inputs = [
        random.standard_normal((images, channels, *size), dtype=np.float32),
        offsets_like(random, (images, 2 * planes, *output)),
        random.uniform(-0.5, 1, (images, planes, *output)).astype(np.float32),
    ]
    return Case(OP, attributes, inputs if mask else inputs[:2])


# Between them they take each executor, each CUDA kernel, and whole and partial vectors and strips.
_CORNERS = [
    {"channels": 32, "channels_last": True, "sampled": range(8, 32)},
    {"channels": 40, "groups": 1, "size": (9, 11), "images": 1},
    {"channels": 21, "groups": 3, "sampled": range(5, 16), "channels_last": True, "mask": False},
    {"size": (1, 1), "kernel": (3, 3), "pads": (1, 1, 1, 1)},
    {"channels": 6, "groups": 6, "kernel": (1, 1), "pads": (0, 0, 0, 0), "mask": False},
    {"stride": (2, 3), "dilation": (2, 1), "pads": (3, 0, 1, 2), "size": (11, 14), "images": 3},
    {"channels": 72, "sampled": range(30, 72), "size": (3, 5), "images": 1},
    {"images": 0},
    {"channels": 37, "groups": 1, "channels_last": True, "size": (2, 39), "images": 1},
    {"channels": 4, "channels_last": True, "kernel": (1, 5), "dilation": (3, 2)},
    {"channels": 3, "groups": 1, "size": (19, 17), "kernel": (2, 1), "images": 1},
    {"size": (3, 2), "pads": (0, 0, 0, 0), "channels": 16, "channels_last": True},
]


def sweep_case(seed):
    return make(seed, **_CORNERS[seed % len(_CORNERS)])


def columns(a, features, offsets, mask=None):
    """torchvision's convolution, with filters that each pick one tap of one channel."""
    kernel = (a["kernel_height"], a["kernel_width"])
    taps, channels = kernel[0] * kernel[1], features.shape[1]
    picks = torch.eye(taps, dtype=features.dtype).repeat(channels, 1).reshape(-1, 1, *kernel)
    every = torchvision.ops.deform_conv2d(
        pad(features, [a[f"pad_{side}"] for side in ("left", "right", "top", "bottom")]),
        offsets,
        picks,
        stride=(a["stride_height"], a["stride_width"]),
        dilation=(a["dilation_height"], a["dilation_width"]),
        mask=mask,
    )
    sampled = every.unflatten(1, (channels, taps)).narrow(1, a["first_channel"], a["channels"])
    return (
        sampled.permute(0, 3, 4, 2, 1).flatten(3) if a["channels_last"] else sampled.flatten(1, 2)
    )


def expect(case):
    """The output, a gradient for it that every type holds, and the inputs' gradients."""
    dtype = case.inputs[0].dtype
    tensors = [torch.tensor(array).double().requires_grad_() for array in case.inputs]
    output = columns(case.attributes, *tensors)
    incoming = np.random.default_rng(0).integers(-16, 17, output.shape) / 8
    gradients = torch.autograd.grad(output, tensors, torch.tensor(incoming))
    return (
        output.numpy(force=True).astype(dtype),
        incoming.astype(dtype),
        {index: gradient.numpy().astype(dtype) for index, gradient in enumerate(gradients)},
    )


def layer_inputs(seed=0, *, filters=6, weight_groups=1, dtype=torch.float32, **options):
    """The keyword arguments of `deform_conv2d`. `options` are those of `make`, with even pads."""
    options = {"pads": (1, 2, 1, 2), "kernel": (3, 3)} | options
    a, inputs = list(make(seed, **options))[1:]
    generator = torch.Generator().manual_seed(seed)
    shape = (filters, inputs[0].shape[1] // weight_groups, *options["kernel"])
    tensors = {
        **dict(zip(("input", "offset", "mask"), map(torch.tensor, inputs), strict=False)),
        "weight": torch.randn(shape, generator=generator) / np.prod(shape[1:]) ** 0.5,
        "bias": torch.randn(filters, generator=generator),
    }
    return {name: tensor.to(dtype) for name, tensor in tensors.items()} | {
        "stride": (a["stride_height"], a["stride_width"]),
        "padding": options["pads"][:2],
        "dilation": (a["dilation_height"], a["dilation_width"]),
    }


# Options of `layer_inputs`, which between them cut a layer into each kind of part.
LAYERS = {
    "one part": {},
    "uneven parts across offset groups": {"channels": 72, "groups": 3, "stride": (2, 1)},
    "no mask": {"channels": 32, "groups": 1, "mask": False, "dilation": (1, 2)},
    "groups": {"channels": 20, "weight_groups": 5, "filters": 15, "kernel": (3, 2)},
    "depthwise": {"channels": 6, "groups": 6, "weight_groups": 6, "kernel": (1, 1), "mask": False},
}


def with_gradients(function, arguments):
    """The output, and then the gradient of each tensor."""
    leaves = {n: t.detach().requires_grad_() for n, t in arguments.items() if torch.is_tensor(t)}
    output = function(**arguments | leaves)
    incoming = torch.arange(output.numel()).remainder(5).sub(1).reshape(output.shape).to(output)
    return [output, *torch.autograd.grad(output, list(leaves.values()), incoming)]


def assert_exports(model, exporter, path, nodes):
    """For a model of one map, `x`, with 32 channels. Its batch and its sides must stay free."""
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.08)
    example, other = torch.randn(2, 32, 9, 12), torch.randn(3, 32, 14, 7)
    report = export(model, (example,), path, exporter=exporter, dynamic={"x": [0, 2, 3]})
    assert report.nodes == {OP: nodes}
    session = roideploy.session(path, providers=["CPUExecutionProvider"])
    found = session.run(None, {"x": other.numpy()})[0]
    np.testing.assert_allclose(found, model(other).detach(), atol=2e-4, rtol=0)

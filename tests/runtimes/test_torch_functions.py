import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchvision
from torch.testing import assert_close

from roideploy import ops
from support import cases, reference, specs
from support.hosts import PyTorch, call_torch, torch_arguments

every_operator = pytest.mark.parametrize("op", cases.POOLINGS)
TORCHVISION = {
    "roi_align": "RoIAlign",
    "roi_pool": "RoIPool",
    "ps_roi_align": "PSRoIAlign",
    "ps_roi_pool": "PSRoIPool",
}


def tensors_of(case, grad=True):
    return [torch.tensor(array).requires_grad_(grad and array.ndim >= 4) for array in case.inputs]


def public(case):
    """Calls the function in `roideploy.ops`."""
    a = case.attributes
    size = (a["output_height"], a["output_width"])
    keywords = {name: value for name, value in a.items() if not name.startswith("output_")}
    function = {
        "MultiScaleRoIAlign": lambda rois, *maps, **k: ops.multi_scale_roi_align(maps, rois, **k),
        "MultiScaleRoIAlignRotated": lambda rois, *maps, **k: ops.multi_scale_roi_align_rotated(
            maps, rois, **k
        ),
        "RoIAlignRotated": ops.roi_align_rotated,
        "DeformPSRoIPool": ops.deform_ps_roi_pool,
        "DeformRoIPool": ops.deform_roi_pool,
        "RoIPoolUnrounded": ops.roi_pool_unrounded,
        "CropAndResize": ops.crop_and_resize,
        **{op: getattr(ops, name) for name, op in TORCHVISION.items()},
    }[case.op]
    return lambda *tensors: function(*tensors, output_size=size, **keywords)


@every_operator
@pytest.mark.parametrize("seed", [0, 2])
def test_gradcheck(op, seed):
    case = cases.make(op, seed, channels=2, size=(5, 6), boxes=3, output=(2, 3), wild=False)
    assert torch.autograd.gradcheck(public(case), tensors_of(case.astype(np.float64)))


@specs.every_spec
def test_opcheck(spec):
    case = spec.make()
    arguments = torch_arguments(
        case.op, case.attributes, tensors_of(case, bool(spec.gradient_tolerance))
    )
    results = torch.library.opcheck(getattr(torch.ops.roideploy, case.op).default, arguments)
    assert set(results.values()) == {"SUCCESS"}


@every_operator
def test_strided_tensors(op):
    case = cases.make(op, channels=18)
    output, incoming, gradients = reference.expect(case)
    leaves = tensors_of(case)
    spread = [
        t.repeat_interleave(2, -1).repeat_interleave(3, 0)[::3][..., ::2]
        if t.ndim > 1
        else t.repeat_interleave(2)[::2]
        for t in leaves
    ]
    found = public(case)(*spread)
    assert found.is_contiguous()
    assert_close(found, torch.tensor(output), atol=1e-4, rtol=0)
    found.backward(torch.tensor(incoming).mT.contiguous().mT)
    for index, gradient in gradients.items():
        assert_close(leaves[index].grad, torch.tensor(gradient), atol=5e-4, rtol=1e-5)


@every_operator
@pytest.mark.parametrize("seed", [0, 2])
def test_the_same_bits_at_any_thread_count(op, seed):
    case = cases.make(op, seed, channels=36, size=(60, 70), boxes=200, output=(5, 5))
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 7):
            torch.set_num_threads(threads)
            output = PyTorch().forward(*case)
            results.append(
                [a.tobytes() for a in (output, *PyTorch().backward(*case, output).values())]
            )
    finally:
        torch.set_num_threads(before)
    assert results[0] == results[1] == results[2]


@every_operator
def test_autocast_keeps_boxes_in_float32(op):
    case = cases.make(op, wild=False)
    tensors = tensors_of(case, grad=False)
    rounded = cases.Case(
        op,
        case.attributes,
        [t.bfloat16().float().numpy() if t.ndim == 4 else t.numpy() for t in tensors],
    )
    # Only the first map is in half precision, as when layers of several kinds made them.
    tensors[1 - case.boxes_at] = tensors[1 - case.boxes_at].bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        found = public(case)(*tensors)
    assert_close(
        found, torch.tensor(reference.expect(rounded)[0]).bfloat16(), atol=1e-5, rtol=2**-7
    )


@every_operator
def test_torch_compile(op):
    torch.compiler.reset()
    function = public(cases.make(op))
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    for boxes in (9, 4):
        case = cases.make(op, boxes=boxes)
        output, incoming, gradients = reference.expect(case)
        tensors = tensors_of(case)
        found = compiled(*tensors)
        found.backward(torch.tensor(incoming))
        assert_close(found, torch.tensor(output), atol=1e-4, rtol=0)
        assert_close(
            {n: tensors[n].grad.numpy() for n in gradients}, gradients, atol=5e-4, rtol=1e-5
        )


def test_inductor_with_channels_last_and_default_level_areas():
    maps = [
        torch.randn(1, 16, side, side)
        .contiguous(memory_format=torch.channels_last)
        .requires_grad_()
        for side in (64, 32)
    ]
    boxes = [torch.tensor([[10.0, 10, 60, 50], [5, 5, 200, 180]])]
    stock = torchvision.ops.MultiScaleRoIAlign(["0", "1"], 3, 2)(
        {"0": maps[0], "1": maps[1]}, boxes, [(256, 256)]
    )
    found = torch.compile(
        lambda: ops.multi_scale_roi_align(maps, boxes, 3, [1 / 4, 1 / 8], 2), fullgraph=True
    )()
    assert_close(found, stock)
    assert_close(torch.autograd.grad(found.sum(), maps), torch.autograd.grad(stock.sum(), maps))


@every_operator
def test_torch_export(op):
    class Model(torch.nn.Module):
        def forward(self, *tensors):
            return public(cases.make(op))(*tensors)

    example = tuple(tensors_of(cases.make(op), grad=False))
    shapes = (tuple({0: torch.export.Dim.DYNAMIC} for _ in example),)
    program = torch.export.export(Model(), example, dynamic_shapes=shapes)
    case = cases.make(op, boxes=4, images=3)
    case.attributes = cases.make(op).attributes
    if op == "DeformPSRoIPool":
        case.inputs[2] = example[2][:4].numpy()
    found = program.module()(*tensors_of(case, grad=False))
    assert_close(found, torch.tensor(reference.expect(case)[0]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvisions_calls_work_unchanged(name):
    features = torch.randn(3, 18, 12, 12)
    boxes = [
        torch.tensor([[1.0, 2, 9, 8], [0, 0, 5, 11]]),
        torch.zeros(0, 4),
        torch.tensor([[3.0, 1, 10, 7]]),
    ]
    keywords = {"input": features, "boxes": boxes, "output_size": 3}
    assert_close(getattr(ops, name)(**keywords), getattr(torchvision.ops, name)(**keywords))
    with pytest.raises(ValueError, match=r"boxes\[0\] has shape \[1, 5\], but must be \[L,4\]"):
        getattr(ops, name)(features, [torch.zeros(1, 5)], 3)


def test_a_wide_index_does_not_wrap_around():
    with pytest.raises(ValueError, match="row 0 has the image index"):
        ops.crop_and_resize(torch.ones(1, 1, 4, 4), torch.zeros(1, 4), torch.tensor([2**32]), 2)


def test_tensors_on_two_devices():
    with pytest.raises(ValueError, match="rois is on meta and features on cpu"):
        ops.roi_align(torch.ones(1, 1, 4, 4), torch.zeros(1, 5, device="meta"), 2)


def test_a_remembered_call_serves_only_its_own_layout():
    rois = torch.tensor([[0.0, 1, 0, 5, 3]])
    for _ in range(2):
        square = torch.randn(1, 3, 6, 6)
        for features in (square, square.mT, square[:, :2], square.double()):
            expected = torchvision.ops.roi_align(features, rois.to(features), 2)
            assert_close(ops.roi_align(features, rois, 2), expected)
        with pytest.raises(ValueError, match="features is int32"):
            ops.roi_align(square.int(), rois, 2)
        with pytest.raises(ValueError, match="row 0 has the image index"):
            ops.roi_align(square, rois + 1, 2)


def test_threads_share_a_remembered_call():
    def pool(value):
        features, rois = torch.full((1, 1, 4, 4), value), torch.tensor([[0.0, 0, 0, 2, 2]])
        return {ops.roi_pool(features, rois, 1).item() for _ in range(500)}

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(pool, [1.0, 2.0, 3.0, 4.0])) == [{1}, {2}, {3}, {4}]


def test_only_the_wanted_gradients_and_no_second_derivative():
    case = cases.make("DeformPSRoIPool")
    _, incoming, gradients = reference.expect(case)
    features, rois, offsets = tensors_of(case, grad=False)
    output = call_torch(
        case.op, case.attributes, [features, rois.requires_grad_(), offsets.requires_grad_()]
    )
    found = torch.autograd.grad(
        output, [rois, offsets], torch.tensor(incoming), create_graph=True, allow_unused=True
    )
    assert found[0] is None
    assert_close(found[1], torch.tensor(gradients[2]), atol=5e-4, rtol=1e-5)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        found[1].sum().backward()


WITHOUT_A_BACKWARD_PASS = """
import dataclasses, torch
from roideploy._core import native

known = native.operators()
known["RoIPool"] = dataclasses.replace(known["RoIPool"], has_backward=False)
from roideploy import ops

features = torch.ones(1, 1, 4, 4, requires_grad=True)
ops.roi_pool(features, torch.zeros(1, 5), 2).sum().backward()
"""


def test_an_operator_without_a_backward_pass_says_so():
    command = [sys.executable, "-c", WITHOUT_A_BACKWARD_PASS]
    printed = subprocess.run(command, capture_output=True, text=True).stderr
    assert printed.endswith("NotImplementedError: RoIPool has no backward pass\n")

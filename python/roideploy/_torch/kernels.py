"""Runs the C API on PyTorch's tensors, threads and streams."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from roideploy._core import abi, interrupts, native
from roideploy._core.native import Description, Operator, PreparedForward
from roideploy._core.platform import advise_huge_pages
from roideploy._torch.threads import cpu_context

# ONNX's numbers, which the C API uses. It refuses most of these types, by name.
_ELEMENTS = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.uint16: 4,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.bfloat16: 16,
}
_HUGE_PAGE = 2 << 20
_DTYPES = {number: dtype for dtype, number in _ELEMENTS.items()}

_Layout = tuple[torch.dtype, torch.device, Sequence[int], Sequence[int]]  # with shape and strides


class ShapeError(ValueError, AssertionError):
    """An input has the wrong shape or type. torchvision and mmcv say so with an assertion."""


def real_dtype(features: Tensor) -> torch.dtype:
    """The type of the boxes, and of the sums, that go with these features."""
    return torch.float64 if features.dtype == torch.float64 else torch.float32


def _view(tensor: Tensor) -> abi.Tensor:
    return native.tensor(_ELEMENTS[tensor.dtype], tensor.shape, tensor.data_ptr(), tensor.stride())


def _describe(description: Description, layouts: Sequence[_Layout]) -> list[abi.Tensor]:
    """Checks what the C API cannot see: PyTorch's other types, and the devices."""
    first_device = layouts[0][1]
    for index, (dtype, device, _, _) in enumerate(layouts):
        if dtype not in _ELEMENTS:
            fault = f"is {dtype}, which no operator takes"
        elif device != first_device:
            fault = (
                f"is on {device} and {description.inputs[0].name} on {first_device}, "
                "but they must be on one device"
            )
        else:
            continue
        raise ValueError(f"{description.name}: {description.input_at(index).name} {fault}")
    return [native.tensor(_ELEMENTS[dtype], shape, 0, steps) for dtype, _, shape, steps in layouts]


def empty_output(operator: Operator, inputs: Sequence[Tensor]) -> Tensor:
    """Checks the inputs, whose shapes may be symbolic, and allocates the output."""
    known = [
        (t.dtype, t.device, [axis if isinstance(axis, int) else -1 for axis in t.shape], ())
        for t in inputs
    ]
    dtype = _DTYPES[operator.infer(_describe(operator.description, known)).type]
    return inputs[0].new_empty(operator.output_shape([t.shape for t in inputs]), dtype=dtype)


def _context(tensor: Tensor) -> abi.Context:
    if not tensor.is_cuda:
        return cpu_context(torch.get_num_threads())
    stream = torch.cuda.current_stream(tensor.get_device()).cuda_stream
    deterministic = torch.are_deterministic_algorithms_enabled()
    return abi.Context(native.Device.CUDA, deterministic, stream=stream)


def _in_huge_pages(tensor: Tensor) -> Tensor:
    """A large tensor is fresh memory, whose page faults would take longer than the pooling."""
    if tensor.nbytes >= 2 * _HUGE_PAGE and tensor.is_cpu:
        skip = -tensor.data_ptr() % _HUGE_PAGE
        pages = (tensor.nbytes - skip) // _HUGE_PAGE
        advise_huge_pages(tensor.data_ptr() + skip, pages * _HUGE_PAGE)
    return tensor


@functools.lru_cache(maxsize=2048)
def _prepare(operator: Operator, *layouts: _Layout) -> PreparedForward:
    """Describing tensors through ctypes takes longer than a small pooling, so it is remembered."""
    interrupts.watch(native.library())  # here, so that it costs a repeated call nothing
    on_cuda = layouts[0][1].type == "cuda"
    inputs = _describe(operator.description, layouts)
    try:
        return PreparedForward(operator, inputs, preferred_workspace=on_cuda)
    except ValueError as error:
        raise ShapeError(*error.args) from None


def forward(operator: Operator, inputs: Sequence[Tensor]) -> Tensor:
    call = _prepare(operator, *[(t.dtype, t.device, t.shape, t.stride()) for t in inputs])
    first, dtype = inputs[0], _DTYPES[call.output_type]
    if dtype is first.dtype:  # naming the type makes allocating a third slower
        output = first.new_empty(*call.output_shape)
    else:
        output = first.new_empty(*call.output_shape, dtype=dtype)
    context = _context(output)
    if call.workspace:
        workspace = output.new_empty(call.workspace, dtype=torch.uint8)
        context = abi.Context.from_buffer_copy(context)
        context.workspace, context.workspace_bytes = workspace.data_ptr(), call.workspace
    addresses = [*map(Tensor.data_ptr, inputs), _in_huge_pages(output).data_ptr()]
    if output.is_cuda:
        with torch.cuda.device_of(output):
            call.run(addresses, context)
    else:
        call.run(addresses, context)
    return output


def backward(
    operator: Operator, gradient: Tensor, inputs: Sequence[Tensor], wanted: Sequence[bool]
) -> list[Tensor]:
    """The gradients of the wanted inputs."""
    roles = [operator.description.input_at(index).role for index in range(len(inputs))]
    # The levels of a pyramid get their gradients together.
    needed = {role for role, flag in zip(roles, wanted, strict=True) if flag}
    sums = [
        _in_huge_pages(torch.empty_like(tensor, dtype=real_dtype(tensor))).zero_()
        if role in needed
        else None
        for tensor, role in zip(inputs, roles, strict=True)
    ]
    gradient = gradient.contiguous()
    views = [_view(tensor) for tensor in inputs]
    targets = [abi.Tensor() if total is None else _view(total) for total in sums]
    with torch.cuda.device_of(gradient):
        operator.backward(views, _view(gradient), targets, _context(gradient))
    return [
        total.to(tensor.dtype)
        for total, tensor, flag in zip(sums, inputs, wanted, strict=True)
        if flag and total is not None
    ]

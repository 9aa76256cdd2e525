"""The C API grows, and programs that were compiled against an earlier header keep running."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from roideploy._core import abi, native
from roideploy._core.libraries import library_path
from support import cases, nms, reference
from support.paths import DATA, ROOT

FIRST, CURRENT = DATA / "version-1" / "include", ROOT / "kernels" / "include"


def view(array):
    return native.tensor(6 if array.dtype == np.int32 else 1, array.shape, array.ctypes.data)


def header_text(folder):
    return re.sub(r"/\*.*?\*/", "", (folder / "roideploy/roideploy.h").read_text(), flags=re.DOTALL)


def compile_and_run(source, folder, scratch):
    library, program = Path(library_path("roideploy")), scratch / "program"
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{folder}"]
    link = [library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["cc", *flags, source, *link, "-o", program], check=True)
    return subprocess.check_output([program], text=True)


def members(body):
    declarations = (text for text in body.split(";") if text.strip())
    return [re.search(r"\(\*(\w+)\)|(\w+)(\[\w+])?$", text).group(1, 2) for text in declarations]


def measure(folder, scratch):
    """The value of each constant, and the place of each member, that the first header has."""
    text = header_text(FIRST)
    expressions = sorted({*re.findall(r"(ROIDEPLOY_\w+)(?: =|(?= \d))", text)})
    for name, body in re.findall(r"typedef struct (\w+) {(.*?)}", text, re.DOTALL):
        expressions += [f"sizeof({name})", f"_Alignof({name})"]
        for pointer, plain in members(body):
            member = pointer or plain
            expressions += [f"offsetof({name}, {member})", f"sizeof((({name}*)0)->{member})"]
    prints = "".join(f'printf("%zu\\n", (size_t)({e}));' for e in expressions)
    source = scratch / "measure.c"
    source.write_text(
        f"#include <roideploy/roideploy.h>\n#include <stdio.h>\nint main(void){{{prints}}}"
    )
    values = map(int, compile_and_run(source, folder, scratch).split())
    return dict(zip(expressions, values, strict=True))


def test_the_first_headers_layouts_and_constants_hold(tmp_path):
    first = measure(FIRST, tmp_path)
    assert first["sizeof(RoideployTensor)"] == 80
    assert first["offsetof(RoideployContext, workspace_bytes)"] == 40
    assert first["ROIDEPLOY_BFLOAT16"] == 16
    assert measure(CURRENT, tmp_path) == first


def test_the_first_headers_functions_are_declared_as_they_were():
    def prototypes(folder):
        found = re.findall(r"^ROIDEPLOY_API (.*?);", header_text(folder), re.DOTALL | re.MULTILINE)
        return {" ".join(text.split()) for text in found}

    assert len(prototypes(FIRST)) == 10
    assert prototypes(FIRST) <= prototypes(CURRENT)


def test_a_program_compiled_against_the_first_header(tmp_path):
    assert compile_and_run(DATA / "version-1" / "program.c", FIRST, tmp_path).splitlines() == [
        "RoIAlign MultiScaleRoIAlign RoIAlignRotated RoIPool PSRoIAlign PSRoIPool "
        "DeformPSRoIPool CropAndResize PaddedNMS",
        "pooled 5 6 9 10, of rank 4",
        "gradient 0 0 0 0 0 1 2 0 0 3 4 0 0 0 0 0",
        "kept 1 2 -1",
        "status 1: RoIAlign: the required attribute output_height is missing",
    ]


def test_the_library_has_its_headers_version():
    version = re.search(r"#define ROIDEPLOY_API_VERSION (\d+)", header_text(CURRENT))[1]
    assert native.library().roideploy_api_version() == int(version) >= 3


def test_variants_keep_their_numbers():
    size = {"output_height": 2, "output_width": 2}
    operator = native.Operator("RoIAlign", size)
    assert operator.variants() == {1: "taps", 2: "direct", 3: "lines", 4: "vectors"}
    assert native.Operator("RoIPool", size).variants() == {}
    name = native.library().roideploy_variant_name
    assert [name(operator._handle, number) for number in (0, -1, 2**31 - 1)] == [None] * 3
    assert name(None, 1) is None


@pytest.mark.parametrize("variant", [1, 4, -1, 2**31 - 1])
def test_the_cpu_takes_any_variant(variant):
    op, attributes, arrays = case = cases.make("RoIAlign")
    expected = reference.expect(case, gradients=False)[0]
    output = np.full(expected.shape, np.nan, np.float32)
    native.Operator(op, attributes).forward(
        [*map(view, arrays)], view(output), abi.Context(), variant
    )
    np.testing.assert_allclose(output, expected, atol=1e-4)


def test_the_preferred_workspace_holds_the_least_and_never_falls():
    def both(images, count):
        shapes = [(1, (images, count, 4)), (1, (images, count)), (6, (images, count))]
        inputs = [native.tensor(*given) for given in shapes]
        return operator.workspace(inputs), operator.workspace(inputs, preferred=True)

    operator = native.Operator("PaddedNMS", {"max_output": 100, "iou_threshold": 0.5})
    counts = sorted({2**power + step for power in range(18) for step in (-1, 0, 1)})
    sizes = np.array([[both(images, count) for count in counts] for images in (0, 1, 2, 9, 300)])
    assert (sizes[..., 1] >= sizes[..., 0]).all()
    assert (np.diff(sizes, axis=0) >= 0).all()
    assert (np.diff(sizes, axis=1) >= 0).all()
    with pytest.raises(ValueError, match="PaddedNMS: "):
        operator.workspace([native.tensor(1, (1, 2, 4))], preferred=True)


@pytest.mark.parametrize(("size", "filled"), [(8, 8), (16, 16), (64, 16)])
def test_a_struct_with_a_size_is_filled_no_further(size, filled):
    memory = np.full(64, 0xEE, np.uint8)
    memory[:8] = np.array([size], np.uint64).view(np.uint8)
    traits = abi.Traits.from_buffer(memory)
    assert native.library().roideploy_traits(b"RoIAlign", traits, None) == 0
    assert traits.size == filled
    assert (traits.has_backward == 1) == (filled > 8)
    assert (memory[filled:] == 0xEE).all()


def test_a_struct_whose_size_was_not_set():
    error = abi.Error()
    assert native.library().roideploy_traits(b"RoIAlign", ctypes.byref(abi.Traits()), error) == 1
    assert b"the size of the traits is 0" in error.message


def test_an_operator_without_a_backward_pass_gives_no_zeros():
    op, attributes, arrays = nms.make()
    incoming, gradient = np.zeros((2, 40), np.int32), np.zeros_like(arrays[1])

    def backward(*gradients):
        operator = native.Operator(op, attributes)
        operator.backward([*map(view, arrays)], view(incoming), gradients, abi.Context())

    backward(abi.Tensor(), abi.Tensor(), abi.Tensor())  # which asks for nothing
    with pytest.raises(ValueError, match="PaddedNMS: has no backward pass"):
        backward(abi.Tensor(), view(gradient), abi.Tensor())

"""The `host` fixture runs a test on every way to reach the kernels."""

import os
import re

import pytest

from roideploy._core import native
from support import wine
from support.hosts import VARIANTS, CudaProvider, Native, OnnxRuntime, Portable, PyTorch
from support.paths import built


def sanitized(isa, **options):
    return lambda: Native(
        [built("asan/tests/native/driver")], {"ROIDEPLOY_CPU_ISA": isa}, **options
    )


def optimised(isa):
    return lambda: Native([built("release/tests/native/driver")], {"ROIDEPLOY_CPU_ISA": isa})


def emulated(order, environment=(), **options):
    program = "asan/tests/native/emulated_driver"
    environment = {"EMULATOR_ORDER": order, **dict(environment)}
    return lambda: Native([built(program)], environment, cuda=True, **options)


def emulated_variant(variant):
    environment = {"ROIDEPLOY_CUDA_VARIANT": variant}
    if variant == "taps":  # with it, the NMS that makes do with the least workspace
        environment["DRIVER_LEAST_WORKSPACE"] = "1"
    order = "rising" if variant == "direct" else "shuffled"
    return emulated(order, environment, channels_last=variant == "vectors")


def gpu_variant(variant):
    return lambda: PyTorch("cuda", channels_last=variant == "vectors", variant=variant)


ISAS = native.info().cpu_isas
FORWARD_ONLY = {
    "onnxruntime": OnnxRuntime,
    "portable": Portable,
    "emulated-cuda-provider": CudaProvider,
    "gpu-onnxruntime": lambda: OnnxRuntime(cuda=True),
    **{f"emulated-cuda-{variant}": emulated_variant(variant) for variant in VARIANTS},
    **{f"gpu-torch-{variant}": gpu_variant(variant) for variant in VARIANTS},
}
TRAINING = {
    "torch": PyTorch,
    "torch-channels-last": lambda: PyTorch(channels_last=True),
    **{isa: optimised(isa) for isa in ISAS[1:]},
    **{f"sanitized-{isa}": sanitized(isa) for isa in ISAS},
    "sanitized-channels-last": sanitized(ISAS[0], channels_last=True),
    "emulated-cuda": emulated("rising"),
    "emulated-cuda-channels-last": emulated("falling", channels_last=True),
    "emulated-cuda-deterministic": emulated("shuffled", deterministic=True),
    "gpu-torch": lambda: PyTorch("cuda"),
    "gpu-torch-channels-last": lambda: PyTorch("cuda", channels_last=True),
}


def under_qemu(isa, build, *qemu):
    def start():
        host = Native([*qemu, built(f"{build}/tests/native/driver")])
        assert host.driver.greeting == isa
        return host

    return start


if os.environ.get("ROIDEPLOY_TEST_QEMU"):  # by `make test-cpus`
    TRAINING["qemu-nehalem"] = under_qemu("sse2", "release", "qemu-x86_64", "-cpu", "Nehalem")
    TRAINING["qemu-aarch64"] = under_qemu(
        "neon", "aarch64", "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"
    )


def under_wine(isa):
    def start():
        variables = wine.VARIABLES | {"ROIDEPLOY_CPU_ISA": isa}
        host = Native(["wine", wine.BUILT / "cmake/lib/driver.exe"], variables)
        assert host.driver.greeting == isa
        return host

    return start


if os.environ.get("ROIDEPLOY_TEST_WINE"):  # by `make test-windows`
    TRAINING |= {f"wine-{isa}": under_wine(isa) for isa in ISAS}


# What docs/portable.md says that standard nodes cannot do: rotated NMS, which is refused, and
# keeping an infinity from the neighbours that ONNX's RoiAlign reads with a weight of 0.
NOT_PORTABLE = r"PaddedNMSRotated|nms_rotated|rotated_overlap|and_infinity\[portable-RoIAlign]"
# Nor do they check a photo, and they take a heat map as it is.
NOT_PORTABLE += "|test_bad_images|test_a_flat_or_spoilt_map"


def pytest_collection_modifyitems(items):
    def applies(item):
        host = getattr(item, "callspec", None) and item.callspec.params.get("host")
        return host != "portable" or not re.search(NOT_PORTABLE, item.nodeid)

    items[:] = filter(applies, items)


@pytest.fixture(scope="session")
def open_host():
    opened = {}

    def get(name):
        if name not in opened or opened[name].died:
            opened[name] = (FORWARD_ONLY | TRAINING)[name]()
        return opened[name]

    yield get
    for host in opened.values():
        host.close()


def parameters(names):
    return [
        pytest.param(name, marks=[pytest.mark.gpu] if name.startswith("gpu") else [])
        for name in names
    ]


@pytest.fixture(params=parameters(FORWARD_ONLY | TRAINING))
def host(request, open_host):
    return open_host(request.param)


@pytest.fixture(params=parameters(TRAINING))
def training_host(request, open_host):
    return open_host(request.param)

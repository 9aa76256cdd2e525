"""Whether the CUDA kernels that were built can run on this machine's driver and devices."""

import functools
import struct
from pathlib import Path

from roideploy._core import device, native
from roideploy._core.libraries import library_path

_MIN_DRIVERS = {12: 525, 13: 580}  # for each major release of CUDA

_FAT_BINARY = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # the start of nvcc's container
_ENTRY = struct.Struct("<H2xIQ10xH")  # its kind, two sizes, and its major version
_PTX = 1


@functools.cache
def cuda_release() -> int | None:
    """The major release of CUDA that built the kernels, from the version of their PTX.

    NVIDIA does not document that container, so this only ever explains a failure.
    """
    rest = Path(library_path("roideploy")).read_bytes().partition(_FAT_BINARY)[2]
    offset, end = 8, min(8 + int.from_bytes(rest[:8], "little"), len(rest))
    while offset + _ENTRY.size <= end:
        kind, header_size, size, version = _ENTRY.unpack_from(rest, offset)
        if kind == _PTX:
            return int(version) + 4  # PTX 8 came with CUDA 12, and PTX 9 with CUDA 13
        offset += max(header_size + size, _ENTRY.size)
    return None


def least_driver() -> int | None:
    return _MIN_DRIVERS.get(cuda_release() or 0)


def why_kernels_fail(ordinal: int = 0) -> str | None:
    """None too if there is no device, or if no kernels were built."""
    built = [int(name.removeprefix("sm_")) for name in native.info().cuda_architectures]
    driver, capabilities = device.driver_cuda_version(), device.compute_capabilities()
    if not built or driver is None or not 0 <= ordinal < len(capabilities):
        return None
    if (release := cuda_release()) and driver[0] < release:
        wanted = f"{least_driver()} or later" if least_driver() else "a newer one"
        return (
            f"roideploy was built with CUDA {release}, but the driver runs only CUDA "
            f"{driver[0]}.{driver[1]}: update the driver to {wanted}, or install roideploy again "
            "with an older nvcc"
        )
    if capabilities[ordinal] < min(built):
        return (
            f"roideploy was built for sm_{min(built)} and later, but device {ordinal} is "
            f"sm_{capabilities[ordinal]}: install it again with "
            f"ROIDEPLOY_CUDA_ARCHITECTURES={capabilities[ordinal]}"
        )
    return None

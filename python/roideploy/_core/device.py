"""Asks NVIDIA's driver what devices there are, with no other library."""

import ctypes
import functools

from roideploy._core.platform import load_nvidia_library

NO_DEVICE = "no CUDA device was found (there is no NVIDIA driver, or it sees no GPU)"

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute


@functools.cache
def driver() -> ctypes.CDLL | None:
    try:
        return load_nvidia_library("cuda", 1)
    except OSError:
        return None


def driver_cuda_version() -> tuple[int, int] | None:
    """The newest release of CUDA that the driver runs."""
    library, version = driver(), ctypes.c_int()
    if library is None or library.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return version.value // 1000, version.value % 1000 // 10


@functools.cache
def _devices() -> list[tuple[str, int]]:
    library, count = driver(), ctypes.c_int()
    if library is None or library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = []
    for ordinal in range(count.value):
        device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        name = ctypes.create_string_buffer(256)
        library.cuDeviceGet(ctypes.byref(device), ordinal)
        library.cuDeviceGetName(name, len(name), device)
        library.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        library.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        found.append((name.value.decode(), 10 * major.value + minor.value))
    return found


def cuda_devices() -> tuple[str, ...]:
    """Their names. Empty with no driver, too."""
    return tuple(name for name, _ in _devices())


def compute_capabilities() -> tuple[int, ...]:
    """One for each device, as 86 for 8.6."""
    return tuple(capability for _, capability in _devices())

"""The structures and functions of roideploy.h, for ctypes."""

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

MAX_RANK = 6


class Error(ctypes.Structure):
    _fields_ = (("message", c_char * 512),)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )


class Input(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("role", c_int32), ("arity", c_int32))


class Attribute(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int32),
        ("integer", c_int64),
        ("number", c_double),
        ("text", c_char_p),
        ("numbers", POINTER(c_double)),
        ("count", c_size_t),
    )


class Parameter(ctypes.Structure):
    _fields_ = (("attribute", Attribute), ("required", c_int32))


class Description(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("inputs", POINTER(Input)),
        ("input_count", c_size_t),
        ("parameters", POINTER(Parameter)),
        ("parameter_count", c_size_t),
        ("output_role", c_int32),
        ("has_backward", c_int32),
        ("may_be_cut", c_int32),
        ("takes_maps", c_int32),
        ("has_coordinate_gradients", c_int32),
    )


class Axis(ctypes.Structure):
    _fields_ = (("input", c_int32), ("axis", c_int32), ("count", c_int32), ("value", c_int64))


class Shape(ctypes.Structure):
    _fields_ = (("rank", c_int32), ("axes", Axis * MAX_RANK))


class Context(ctypes.Structure):
    _fields_ = (
        ("device", c_int32),
        ("deterministic", c_int32),
        ("parallel_for", c_void_p),
        ("pool", c_void_p),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
    )


class Threads(ctypes.Structure):
    _fields_ = (("gomp_parallel", c_void_p), ("count", ctypes.c_uint32))


class Masks(ctypes.Structure):
    _fields_ = (
        ("cells", c_void_p),
        ("boxes", c_void_p),
        ("mask_boxes", c_void_p),
        ("count", c_size_t),
        ("rows", c_int32),
        ("columns", c_int32),
        ("height", c_int32),
        ("width", c_int32),
        ("rule", c_int32),
        ("threshold", ctypes.c_float),
    )


class Runs(ctypes.Structure):
    _fields_ = (("lengths", POINTER(c_int64)), ("count", c_size_t), ("text", c_char_p))


class Info(ctypes.Structure):
    _fields_ = (
        ("version", c_char_p),
        ("cpu_isa", c_char_p),
        ("cpu_isas", c_char_p),
        ("cuda_architectures", c_char_p),
        ("cuda_release", c_int32),
    )


_TENSORS = POINTER(Tensor)
_CALL: list[Any] = [c_void_p, _TENSORS, c_size_t]
# Each of these also takes an Error, and returns a status.
_CHECKED: dict[str, list[Any]] = {
    "create": [c_char_p, POINTER(Attribute), c_size_t, POINTER(c_void_p)],
    "infer": [*_CALL, _TENSORS],
    "workspace": [*_CALL, POINTER(c_size_t)],
    "preferred_workspace": [*_CALL, POINTER(c_size_t)],
    "forward_variant": [c_void_p, c_int32, _TENSORS, c_size_t, _TENSORS, POINTER(Context)],
    "forward": [*_CALL, _TENSORS, POINTER(Context)],
    "backward": [*_CALL, _TENSORS, _TENSORS, POINTER(Context)],
    "paste_masks": [POINTER(Masks), c_int32, c_void_p, POINTER(Context)],
    "encode_masks": [POINTER(Masks), POINTER(POINTER(Runs)), POINTER(Context)],
    "info": [POINTER(Info)],
}


def load(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    for name, arguments in _CHECKED.items():
        getattr(library, f"roideploy_{name}").argtypes = [*arguments, POINTER(Error)]
    library.roideploy_describe.argtypes = [c_size_t]
    library.roideploy_describe.restype = POINTER(Description)
    library.roideploy_destroy.argtypes = [c_void_p]
    library.roideploy_destroy.restype = None
    library.roideploy_free_runs.argtypes = [POINTER(Runs)]
    library.roideploy_free_runs.restype = None
    library.roideploy_output_shape.argtypes = [c_void_p, POINTER(Shape)]
    library.roideploy_output_shape.restype = None
    library.roideploy_variant_name.argtypes = [c_void_p, c_int32]
    library.roideploy_variant_name.restype = c_char_p
    return library

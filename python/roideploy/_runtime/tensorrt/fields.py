"""An operator's attributes as TensorRT's plugin fields. plugins/trt/fields.h has the format."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from roideploy._core.native import Description, Kind, Value

FORMAT_VERSION = 2
_VERSION_FIELD = "format_version"
_WORKSPACE_FIELD = "preferred_workspace"
_TYPES = {Kind.INT: "INT32", Kind.FLOAT: "FLOAT32", Kind.FLOATS: "FLOAT32", Kind.STRING: "CHAR"}


def _value(description: Description, field: Any) -> Value:
    kinds = {parameter.name: parameter.kind for parameter in description.parameters}
    is_list, type_name = kinds.get(field.name) == Kind.FLOATS, field.type.name
    if field.size == 0:
        return "" if type_name == "CHAR" and not is_list else []
    data = np.asarray(field.data)
    if type_name == "CHAR":
        return data.tobytes().partition(b"\0")[0].decode(errors="replace")
    if type_name in ("INT32", "INT64") and data.size == 1:
        return int(data.item())
    if type_name in ("FLOAT32", "FLOAT64"):
        return float(data.item()) if data.size == 1 and not is_list else [*map(float, data.ravel())]
    raise ValueError(
        f"{description.name}: attribute {field.name} is of another type than it must be"
    )


def read_fields(description: Description, fields: Iterable[Any], stored: bool) -> dict[str, Value]:
    """`stored` says that they come from an engine."""
    attributes = {field.name: _value(description, field) for field in fields}
    version = attributes.pop(_VERSION_FIELD, 0 if stored else FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{description.name}: the engine has {_VERSION_FIELD} {version}, but this roideploy "
            f"reads 1 to {FORMAT_VERSION}; upgrade roideploy, or build the engine again"
        )
    if stored:
        attributes.pop(_WORKSPACE_FIELD, None)
    return attributes


def has_preferred_workspace(description: Description, fields: Iterable[Any], stored: bool) -> bool:
    """Whether the engine has the preferred workspace, or will have it once it is built."""
    if not stored:
        return True
    return any(f.name == _WORKSPACE_FIELD and _value(description, f) == 1 for f in fields)


def field_names(trt: Any, description: Description) -> list[Any]:
    return [
        trt.PluginField(
            p.name, np.empty(0, np.float32), getattr(trt.PluginFieldType, _TYPES[p.kind])
        )
        for p in description.parameters
    ]


def stored_arrays(
    description: Description, attributes: Mapping[str, Value], preferred_workspace: bool
) -> list[tuple[str, Any, str]]:
    """The name, the data and the type of each field that an engine stores."""
    head = {_VERSION_FIELD: FORMAT_VERSION, _WORKSPACE_FIELD: preferred_workspace}
    arrays: list[tuple[str, Any, str]] = [
        (name, np.array([number], np.int32), "INT32") for name, number in head.items()
    ]
    for parameter in description.parameters:
        value, type_name = attributes.get(parameter.name, parameter.default), _TYPES[parameter.kind]
        if isinstance(value, str):
            data = np.frombuffer(value.encode() + b"\0", np.int8)
        else:
            data = np.array(value, type_name.lower()).ravel()
        if data.size:
            arrays.append((parameter.name, data, type_name))
    return arrays

"""Carries an ONNX model's roideploy metadata in its engine's name.

That is the one free field of a plan, and leaves it a plain file for trtexec and Triton.
"""

import base64
import json
import mmap
import os
import re
import zlib
from collections.abc import Mapping
from typing import Any

TENSORS_KEY = "roideploy.tensors"  # the inputs and the outputs, each with its type and shape
PROVENANCE_KEY = "roideploy.provenance"

_NAME = re.compile(rb"roideploy:1:([!-~]+?)\.")  # base 85 has no full stop
_LIMIT = 4095  # TensorRT's, for a name


def _name_for(metadata: Mapping[str, str]) -> str:
    packed = base64.b85encode(zlib.compress(json.dumps(metadata).encode(), 9)).decode()
    return f"roideploy:1:{packed}."


def pack_metadata(metadata: Mapping[str, str]) -> tuple[str, list[str]]:
    """The name, and the keys that did not fit.

    Short entries get their room first. The provenance comes last, since no program needs it.
    """
    ours = [key for key in metadata if key.startswith("roideploy.")]
    kept: dict[str, str] = {}
    for key in sorted(ours, key=lambda key: (key == PROVENANCE_KEY, len(metadata[key]))):
        if len(_name_for(kept | {key: metadata[key]})) <= _LIMIT:
            kept[key] = metadata[key]
    return _name_for(kept), [key for key in ours if key not in kept]


def unpack_metadata(content: bytes | mmap.mmap) -> dict[str, str]:
    """From an engine's name, or from the whole plan, in which that lies as plain text."""
    found = _NAME.search(content)
    return dict(json.loads(zlib.decompress(base64.b85decode(found[1])))) if found else {}


def read_metadata(path: str | os.PathLike[str]) -> dict[str, str]:
    """Needs no GPU, unlike loading the engine. It is empty if roideploy did not build that."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as plan:
        return unpack_metadata(plan)


def read_tensors(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    return list(json.loads(read_metadata(path).get(TENSORS_KEY, "[{}, {}]")))

"""Carries an ONNX model's roideploy metadata in its engine's name.

That is the one free field of a plan, and leaves it a plain file for trtexec and Triton.
"""

import base64
import json
import warnings
import zlib
from collections.abc import Mapping

_PREFIX = "roideploy:1:"
_LIMIT = 4095  # TensorRT's, for a name


def pack_metadata(metadata: Mapping[str, str]) -> str:
    """Entries that do not fit are left out, the longest first."""
    ours = {key: value for key, value in metadata.items() if key.startswith("roideploy.")}
    while (
        len(
            name := _PREFIX + base64.b85encode(zlib.compress(json.dumps(ours).encode(), 9)).decode()
        )
        > _LIMIT
    ):
        longest = max(ours, key=lambda key: len(ours[key]))
        warnings.warn(f"{longest} is too long for an engine to hold, and is left out", stacklevel=2)
        del ours[longest]
    return name


def unpack_metadata(name: str) -> dict[str, str]:
    if not name.startswith(_PREFIX):
        return {}
    return dict(json.loads(zlib.decompress(base64.b85decode(name.removeprefix(_PREFIX)))))

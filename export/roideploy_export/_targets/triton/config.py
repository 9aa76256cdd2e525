"""Spells the lines of a model's config.pbtxt."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

Tensors = Mapping[str, tuple[str, Sequence[int]]]  # each one's NumPy type name and shape

_TYPES = {
    "float16": "FP16",
    "float32": "FP32",
    "float64": "FP64",
    "bfloat16": "BF16",
    "object": "STRING",
}


def quoted(text: str) -> str:
    """As a string of protobuf's text format, whatever it holds."""
    plain = (
        chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:03o}" for b in os.fsencode(text)
    )
    return f'"{"".join(plain)}"'


def tensor_lines(side: str, tensors: Tensors, optional: bool = False) -> list[str]:
    """Triton has no scalars. Its back ends take a tensor of one element for one."""
    flag = " optional: true" if optional else ""
    return [
        f"{side} {{ name: {quoted(name)} data_type: TYPE_{_TYPES.get(dtype, dtype.upper())} "
        f"dims: {list(shape) or [1]}{flag} }}"
        for name, (dtype, shape) in tensors.items()
    ]


def write_config(folder: Path, lines: Iterable[str]) -> None:
    (folder / "config.pbtxt").write_text("\n".join(lines) + "\n")

"""Holds the layers of the C++ code, which docs/architecture.md draws."""

import re
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parents[2]

# Each folder, and those besides itself whose headers it may include. FAMILY stands for one name.
BASE = ["kernels/core", "kernels/include"]
LAYERS = {
    "kernels/api": ["kernels/ops/*", "kernels/cpu", *BASE],
    "kernels/ops/FAMILY/cpu": ["kernels/ops/FAMILY", "kernels/cpu", *BASE],
    "kernels/ops/FAMILY/cuda": ["kernels/ops/FAMILY", "kernels/cuda", *BASE],
    "kernels/ops/FAMILY": BASE,
    "kernels/cpu": ["kernels/platform", *BASE],
    "kernels/cuda": BASE,
    "kernels/core": ["kernels/include"],
    "kernels/platform": [],
    "kernels/include": [],
    "plugins/ort": ["plugins/common", "kernels/include"],
    "plugins/trt": ["plugins/common", "kernels/platform", "kernels/include"],
    "plugins/common": ["kernels/include"],
}


def layer_of(path):
    """Its folder among the layers, and those that it may include."""
    family = path.parts[2] if len(path.parts) > 3 else "FAMILY"
    for pattern, below in LAYERS.items():
        folder = pattern.replace("FAMILY", family)
        if path.is_relative_to(folder):
            return PurePosixPath(folder), [name.replace("FAMILY", family) for name in below]
    raise AssertionError(f"{path} is in no layer")


def included_by(path):
    """The project's own headers."""
    text = (ROOT / path).read_text()
    for name in re.findall(r'^\s*#\s*include\s*["<](.+)[">]', text, re.MULTILINE):
        places = (ROOT / folder / name for folder in (path.parent, "kernels", "kernels/include"))
        if header := next((place for place in places if place.is_file()), None):
            yield header.resolve().relative_to(ROOT)


def breaches(path):
    own, below = layer_of(path)
    return [
        f"{path} includes {header}"
        for header in included_by(path)
        if (layer := layer_of(header)[0]) != own and not any(map(layer.match, below))
    ]


def test_no_folder_includes_one_above_it():
    sources = [
        path.relative_to(ROOT)
        for folder in ("kernels", "plugins")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".h", ".cc", ".cu")
    ]
    assert sum(any(included_by(path)) for path in sources) > 50
    assert [line for path in sources for line in breaches(path)] == []

"""The model that takes encoded photos. Triton's Python back end runs `roideploy._serving`."""

import re
from collections.abc import Sequence
from pathlib import Path

from roideploy._detector.settings import HEAD_OUTPUTS, Settings
from roideploy_export._targets.triton.config import Tensors, tensor_lines, write_config

NESTED = "photos"  # a repository for it, in the folder of the model that takes tensors
MODEL_PY = "from roideploy._serving.triton import TritonPythonModel  # noqa: F401\n"

_MAX_BATCH = 8
# The back end hands a model's name and path to a shell unquoted, and may read them as ASCII.
_UNSAFE = re.compile(r"[^\w./-]+", re.ASCII)


def is_safe(path: str) -> bool:
    return not _UNSAFE.search(path)


def safe_name(name: str) -> str:
    return name if is_safe(name) else _UNSAFE.sub("_", name).strip("_.") or "detector"


def _outputs(settings: Settings, graph_outputs: Sequence[str]) -> Tensors:
    outputs = {
        "count": ("int32", [1]),
        "boxes": ("float32", [-1, settings.box_columns]),
        "scores": ("float32", [-1]),
        "labels": ("int32", [-1]),
        "names": ("object", [-1]),
    }
    if settings.is_rotated:
        outputs["corners"] = ("float32", [-1, 4, 2])
    if "masks" in graph_outputs:
        outputs["masks"] = ("object", [-1])
    if any(name.startswith("keypoint") for name in graph_outputs):
        outputs["keypoints"] = ("float32", [-1, -1, 3])
        if settings.rules.gives_keypoint_peaks:
            outputs["keypoints_scores"] = ("float32", [-1, -1])
    return outputs | {name: ("float32", [-1, -1]) for name in HEAD_OUTPUTS if name in graph_outputs}


def write(settings: Settings, graph_outputs: Sequence[str], folder: Path, sets_tiles: bool) -> None:
    """All but the detector's own file. Its tiles are parameters, which a user can edit."""
    if settings.takes_boxes:
        further = tensor_lines("input", {"given_boxes": ("float32", [-1, settings.box_columns])})
    else:
        further = tensor_lines("input", {"score_threshold": ("float32", [1])}, optional=True)
    lines = [
        'backend: "python"',
        f"max_batch_size: {max(_MAX_BATCH, settings.max_batch or 0)}",
        "dynamic_batching { }",
        "instance_group { count: 1 kind: KIND_MODEL }",
        *tensor_lines("input", {"photo": ("object", [1])}),
        *further,
        *tensor_lines("output", _outputs(settings, graph_outputs)),
    ]
    if settings.tile or sets_tiles:
        tiles = {"tile": "x".join(map(str, settings.tile or [0]))}
        if settings.tile:
            tiles["overlap"] = str(settings.overlap)
        lines += (
            f'parameters {{ key: "{key}" value {{ string_value: "{text}" }} }}'
            for key, text in tiles.items()
        )
    write_config(folder, lines)
    (folder / "1" / "model.py").write_text(MODEL_PY)

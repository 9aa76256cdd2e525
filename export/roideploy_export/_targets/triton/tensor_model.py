"""The model that takes a graph's own tensors, for Triton's ONNX Runtime or TensorRT back end."""

import shutil
import warnings
from pathlib import Path, PurePosixPath

from roideploy._core.platform import RUNS_TRITON
from roideploy_export._targets.triton.config import quoted, tensor_lines, write_config
from roideploy_export._targets.triton.sources import OnnxFile, Source


def write(source: Source, folder: Path, served: PurePosixPath) -> list[str]:
    """All but its version's folder. Returns the flags that the server needs for it."""
    if not RUNS_TRITON:
        raise ValueError("a model that takes tensors holds a library for Linux, so write it there")
    inputs, outputs = source.tensors()
    library = served / Path(shutil.copy(source.library(), folder)).name
    # Triton's batching would join requests' boxes without renumbering their images. With no tensors
    # listed, it takes a limit of 0 for none, and batches up to what the engine allows.
    is_unlisted = not inputs and not outputs
    if is_unlisted:
        warnings.warn(
            "this engine does not list its tensors, so Triton can serve it only if each has a free "
            "first axis, and with one row on it: name the file that it was built from with --onnx",
            stacklevel=1,
        )
    lines = [
        f"name: {quoted(folder.name)}",
        f'platform: "{source.platform}"',
        f"max_batch_size: {int(is_unlisted)}",
        *tensor_lines("input", inputs),
        *tensor_lines("output", outputs),
    ]
    if isinstance(source, OnnxFile):
        operations = f"model_operations {{ op_library_filename: {quoted(str(library))} }}"
        write_config(folder, [*lines, operations])
        return []
    write_config(folder, lines)
    return [f"--backend-config=tensorrt,plugins={library}"]

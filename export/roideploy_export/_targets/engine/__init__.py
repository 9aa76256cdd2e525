"""Builds TensorRT engines from ONNX files."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from roideploy._core import device, native
from roideploy._core.platform import cache_folder
from roideploy._detector.graph_threshold import graph_threshold
from roideploy._detector.settings import BOXES_INPUT, Settings
from roideploy._runtime import tensorrt
from roideploy._runtime.tensorrt.plan import read_header
from roideploy_export._graph import model_file, nodes
from roideploy_export._io import files
from roideploy_export._passes.portable import lowered_nodes
from roideploy_export._targets.engine.capabilities import choose_capabilities
from roideploy_export._targets.engine.launch import Progress, run_worker
from roideploy_export._targets.engine.ranges import Range, Shape, check_ranges, detector_ranges


@dataclass(frozen=True)
class EngineReport:
    """What `build_engine` wrote.

    Attributes:
        tensorrt: The name and the version of the TensorRT package that built the engine.
        inputs: Each input's type and shape by name, such as `("float32", [-1, 5])`. An axis that
            may vary is -1.
        outputs: The same for the outputs.
        compute_capabilities: The kinds of GPU that an engine of TensorRT-RTX is for, such as 86 for
            8.6. It is empty for an engine of `tensorrt`.
    """

    tensorrt: str
    inputs: dict[str, tuple[str, list[int]]]
    outputs: dict[str, tuple[str, list[int]]]
    compute_capabilities: tuple[int, ...] = ()


def _expect_for_tensorrt(graph: ir.Model) -> None:
    if lowered_nodes(graph):
        raise ValueError(
            "this model is portable, which TensorRT cannot build: "
            "turn it back with `roideploy convert`"
        )
    zeros = (n.inputs[2] for n in graph.graph if n.op_type == "QuantizeLinear" and n.inputs[2:])
    if any(zero and zero.dtype == ir.DataType.UINT8 for zero in zeros):
        raise ValueError(
            "this model is quantised for a CPU, with unsigned integers: "
            "quantise the original again with --target tensorrt"
        )


def _ranges(
    path: files.StrPath,
    graph: ir.Model,
    shapes: Mapping[str, Sequence[Shape]],
    max_batch: int | None,
) -> dict[str, Range]:
    """For a detector, also notes the greatest batch and the score threshold in its metadata."""
    settings = Settings.from_metadata(graph.metadata_props)
    if settings is None:
        if max_batch is not None:
            raise ValueError("a greatest batch is only for detectors: give the shapes instead")
        return check_ranges(graph, shapes)
    if any(node.op_type == "NonZero" for node in graph.graph):
        raise ValueError("this detector is for ONNX Runtime only: export it again without --trim")
    given = shapes.get(settings.image_input, ())
    batch = max_batch or max((shape[0] for shape in given if shape), default=1)
    ranges = check_ranges(graph, detector_ranges(settings, batch) | dict(shapes))
    batch = int(ranges[settings.image_input][2][0])
    if settings.takes_boxes:
        settings = dataclasses.replace(settings, max_given_boxes=int(ranges[BOXES_INPUT][2][1]))
    elif settings.score_threshold is None:
        settings = dataclasses.replace(settings, score_threshold=graph_threshold(path))
    graph.metadata_props.update(dataclasses.replace(settings, max_batch=batch).to_metadata())
    return ranges


def build_engine(
    model: files.StrPath,
    path: files.StrPath,
    *,
    shapes: Mapping[str, Sequence[Shape]] | None = None,
    max_batch: int | None = None,
    timing_cache: files.StrPath | None = None,
    plugins: str | None = None,
    tf32: bool = True,
    compute_capabilities: Sequence[int] | None = None,
    progress: Progress | None = None,
) -> EngineReport:
    """Compiles an ONNX file into a TensorRT engine, for `roideploy.Engine` or `Detector`.

    The engine has the file's precision, so ask for `fp16` in the export. The `tensorrt` package
    builds for the GPU at hand, and TensorRT-RTX needs no GPU to build. Nothing is written if the
    build fails.

    Args:
        model (str | os.PathLike): The ONNX file.
        path (str | os.PathLike): Where to write the engine.
        shapes (Mapping[str, Sequence[Sequence[int]]] | None): For each input with a dynamic axis,
            its least, usual and greatest shape, or one shape for all three. TensorRT tunes for the
            usual one. A detector needs none.
        max_batch: For a detector, the most images in one call. The default is 1.
        timing_cache (str | os.PathLike | None): A file of TensorRT's timings, which is read and
            then updated to make later builds quicker. The default is in `~/.cache/roideploy`.
        plugins: Which form of roideploy's operators to build with, `"c++"` or `"python"`. The
            default is the C++ one if it was built. Either loads an engine that the other built.
        tf32: Whether the engine may multiply float32 as TF32, which keeps 10 bits of each factor's
            fraction. False is slower and closer to a CPU's results.
        compute_capabilities: For TensorRT-RTX alone, the kinds of GPU to build for, such as `[75]`
            for 7.5. The default is those from 8.0 on that it supports, or this machine's GPUs if
            one of them is a 7.5.
        progress (Callable[[str, int, int], None] | None): A function that is called during the
            build with a phase's name, the steps that it has done, and the steps that it has.

    Returns:
        The engine's inputs and outputs, and what it was built by and for.

    Raises:
        ModuleNotFoundError: TensorRT is not installed. The `tensorrt` and `tensorrt-rtx` extras
            bring it.
        ValueError: A dynamic input has no shapes, an option does not fit the model, or the detector
            was exported with `trim`.
        RuntimeError: TensorRT refused the model or crashed, or roideploy was built without CUDA.

    Examples:
        >>> import roideploy_export
        >>> shapes = {"rois": [(1, 5), (300, 5), (1000, 5)]}
        >>> report = roideploy_export.build_engine("pool.onnx", "pool.engine", shapes=shapes)
        >>> report.outputs
        {'output': ('float32', [-1, 8, 7, 7])}
    """
    if plugins not in (None, "c++", "python"):
        raise ValueError(f"plugins is {plugins!r}, but must be 'c++' or 'python'")
    package = tensorrt.expect_installed(tensorrt.BUILDERS)
    targets = choose_capabilities(package, compute_capabilities, device.compute_capabilities())
    graph = model_file.load_model(model)
    sources = [model, *model_file.data_files(graph)]
    files.expect_distinct(path, *sources, timing_cache)
    cache = Path(timing_cache) if timing_cache else cache_folder() / f"{package}.timing"
    files.expect_distinct(cache, *sources)
    if nodes.check_ours(graph) and not native.info().cuda_architectures:
        raise RuntimeError(
            "this roideploy was built without CUDA; install it again where nvcc can be found"
        )
    _expect_for_tensorrt(graph)
    ranges = _ranges(model, graph, shapes or {}, max_batch)

    with files.staged(path, made_from=sources) as draft, tempfile.TemporaryDirectory() as folder:
        new_cache = Path(folder, "cache")
        paths = {"model": model, "engine": draft, "cache": cache, "new_cache": new_cache}
        job = {key: os.path.abspath(file) for key, file in paths.items()} | {
            "shapes": {
                name: [[int(n) for n in shape] for shape in given] for name, given in ranges.items()
            },
            "plugins": plugins,
            "tf32": bool(tf32),
            "compute_capabilities": targets,
            "metadata": dict(graph.metadata_props),
        }
        version, dropped, *ends = run_worker(job, Path(folder), progress)
        # An engine that took minutes is not lost for the sake of a cache.
        with contextlib.suppress(OSError), files.staged(cache, made_from=sources) as cache_draft:
            shutil.copyfile(new_cache, cache_draft)
    for key in dropped:
        warnings.warn(f"{key} is too long for an engine to hold, and is left out", stacklevel=1)
    inputs, outputs = ({name: tuple(tensor) for name, tensor in end.items()} for end in ends)
    header = read_header(path)
    return EngineReport(version, inputs, outputs, header.capabilities if header else ())

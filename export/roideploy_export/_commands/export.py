"""Exports a PyTorch model, and proves the written file against it."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from roideploy._core.extras import require

require("torch")

import onnx_ir as ir
import torch
from torch import nn

from roideploy_export._check.progress import Progress, silent
from roideploy_export._check.tensors import Arrays, advising_on_half, tolerance_for
from roideploy_export._commands.export_provenance import provenance_of
from roideploy_export._commands.export_tracing import (
    Traced,
    expect_no_fixed_branch,
    traced_detector,
    traced_module,
    usable_exporter,
)
from roideploy_export._commands.model_info import describe_settings, describe_tensors
from roideploy_export._commands.sources import Source, only_for_detectors, source_of
from roideploy_export._detectors.adapters import Adapter
from roideploy_export._detectors.wrappers import explain_wrapper, named_inside, unwrap
from roideploy_export._graph import nodes
from roideploy_export._graph.model_file import save_model
from roideploy_export._io import files
from roideploy_export._io.provenance import append_provenance
from roideploy_export._passes.end_to_end import EndToEndPass, expect_opset
from roideploy_export._passes.half import HalfPrecisionPass
from roideploy_export._passes.portable import PortablePass
from roideploy_export._torch.borrow import borrowed
from roideploy_export._torch.flat import Dynamic
from roideploy_export._torch.request import Request
from roideploy_export._torch.weights import expect_no_nan

_RECORDED = ("fp16", "trim", "end_to_end", "portable", "allow_overrides", "allow_fixed_branches")


@dataclass(frozen=True)
class Report:
    """What `export` wrote, and what its check found.

    Attributes:
        nodes: The number of each of roideploy's nodes, such as `{"RoIAlign": 1}`. For a portable
            file, these are the nodes that standard ones replaced.
        difference: The largest absolute difference from PyTorch in any value that was compared, in
            that value's own unit. It is None if nothing was compared.
        inputs: Each input's type and shape by name, as text such as `"float32 [rois_0, 5]"`.
        outputs: The same for the outputs.
        checked: For each output, or each stage of a detector, a line on how much was compared.
        settings: For a detector, a line each on the `sizes`, the `photos`, the `normalising` and
            the `classes` that the file has.
        float32_nodes: With `fp16`, the number of nodes that stayed float32 for each cause, such as
            `{"boxes": 12}`.
    """

    nodes: dict[str, int]
    difference: float | None
    inputs: dict[str, str]
    outputs: dict[str, str]
    checked: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    float32_nodes: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Options:
    """As `export` explains them."""

    exporter: str = "dynamo"
    dynamic: Dynamic | None = None
    output_names: Sequence[str] | None = None
    fp16: bool = False
    opset: int = nodes.OPSET
    trim: bool = False
    end_to_end: bool = False
    portable: bool = False
    check: bool = True
    tolerance: float | None = None
    allow_overrides: bool = False
    allow_fixed_branches: bool = False


def _expect_deployable(model: ir.Model) -> None:
    for node in nodes.all_nodes(model):
        if node.domain == nodes.DOMAIN and any(
            v and v.dtype == ir.DataType.DOUBLE for v in node.inputs
        ):
            raise ValueError(
                f"{node.op_type} gets float64, which only PyTorch runs: export in float32"
            )


def trace_whole_detector(adapter: Adapter, args: Any, options: Options) -> Traced:
    if adapter.overrides and not options.allow_overrides:
        raise ValueError(
            f"the export would leave out {', and '.join(adapter.overrides)}: the file has its own "
            "version of that logic. If the detections do not depend on it, add --allow-overrides, "
            "or allow_overrides=True"
        )
    if options.dynamic or options.output_names:
        raise ValueError(
            "a detector's dynamic axes and output names are fixed, and cannot be given"
        )
    if options.end_to_end:
        expect_opset(options.opset)
    return traced_detector(adapter, args, options.trim, options.exporter, options.opset)


def _trace_module(model: nn.Module, args: Any, options: Options) -> Traced:
    if options.trim or options.end_to_end:
        raise only_for_detectors("trim is" if options.trim else "end to end is", model)
    # With example inputs, a module that holds a detector is exported as any other is.
    if advice := explain_wrapper(model):
        if args is None:
            raise ValueError(advice)
        warnings.warn(f"roideploy.Detector will not open this file: {advice}", stacklevel=1)
    dynamic, names = options.dynamic or {}, options.output_names
    return traced_module(model, args, dynamic, names, options.exporter, options.opset)


def convert_as_asked(
    graph: ir.Model, examples: Iterable[Arrays], options: Options
) -> tuple[dict[str, int], dict[str, int]]:
    """In place. Returns the counts of our nodes, and of the nodes that stay float32."""
    halving = HalfPrecisionPass(examples)
    if options.fp16:
        halving(graph)
    if options.end_to_end:
        EndToEndPass()(graph)
    mapped = nodes.count_ours(graph)
    if options.portable:
        PortablePass()(graph)
    return mapped, halving.float32_nodes


def _write(traced: Traced, draft: Path, options: Options) -> Report:
    graph = traced.trace.model
    _expect_deployable(graph)
    mapped, float32_nodes = convert_as_asked(graph, traced.examples, options)
    save_model(graph, draft)
    inputs, outputs = map(describe_tensors, (graph.graph.inputs, graph.graph.outputs))
    settings = describe_settings(traced.description.settings) if traced.description else {}
    return Report(mapped, None, inputs, outputs, settings=settings, float32_nodes=float32_nodes)


def usable_options(source: Source, options: Options) -> Options:
    if options.check:
        require("onnxruntime")
        expect_no_nan(source.model)
    return replace(options, exporter=usable_exporter(options.exporter, source.model))


def write_and_check(
    source: Source, traced: Traced, draft: Path, options: Options, progress: Progress
) -> tuple[Report, dict[str, Any]]:
    """Also returns the file's provenance."""
    progress("writing the file")
    report, check = _write(traced, draft, options), None
    if options.check:
        tolerance = tolerance_for(options.tolerance, nodes.has_halves(traced.trace.model))
        with advising_on_half(options.fp16):
            tally, difference = traced.check(draft, tolerance, progress)
        report = replace(report, difference=difference, checked=tally.summary())
        check = {"tolerance": tolerance, "difference": difference, "compared": report.checked}
    if not options.allow_fixed_branches:
        expect_no_fixed_branch(traced, options.exporter, options.check)
    chosen = [name for name in _RECORDED if getattr(options, name)]
    facts = {"exporter": options.exporter, "options": chosen, "check": check}
    return report, provenance_of(source, traced.description) | facts


def export_source(
    source: Source,
    args: Any,
    path: files.StrPath,
    options: Options,
    progress: Progress = silent,
) -> Report:
    options = usable_options(source, options)
    with files.staged(path, made_from=source.origin.paths) as draft, borrowed(source.model):
        progress("tracing the model")
        if isinstance(source, Adapter):
            traced = trace_whole_detector(source, args, options)
        else:
            traced = _trace_module(source.model, args, options)
        report, provenance = write_and_check(source, traced, draft, options, progress)
        append_provenance(draft, provenance)
    return report


def _numbers(values: Any) -> list[float] | None:
    """From a number, a list, an array or a tensor."""
    return None if values is None else torch.as_tensor(values, dtype=torch.float64).ravel().tolist()


def source_and_options(
    model: nn.Module,
    *,
    config: Any = None,
    class_names: Sequence[str] | None = None,
    input_mean: Sequence[float] | None = None,
    input_std: Sequence[float] | None = None,
    exif: str | None = None,
    samples: str | None = None,
    outputs: Sequence[str] = (),
    given_boxes: bool = False,
    nms_across_classes: bool = False,
    **others: Any,
) -> tuple[Source, Options]:
    """From the keywords of `export`."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    options = Options(**others)
    if not (options.dynamic or options.output_names):
        model = unwrap(model)
    request = Request(
        class_names=None if class_names is None else [str(name) for name in class_names],
        input_mean=_numbers(input_mean),
        input_std=_numbers(input_std),
        exif=exif,
        samples=samples,
        outputs=outputs.split(",") if isinstance(outputs, str) else list(outputs),
        given_boxes=given_boxes,
        nms_across_classes=nms_across_classes,
    )
    return source_of(named_inside(model, options.dynamic or ()), config, request), options


def export(
    model: nn.Module,
    args: Any,
    path: files.StrPath,
    *,
    exporter: str = "dynamo",
    dynamic: Dynamic | None = None,
    fp16: bool = False,
    opset: int = nodes.OPSET,
    output_names: Sequence[str] | None = None,
    trim: bool = False,
    class_names: Sequence[str] | None = None,
    check: bool = True,
    tolerance: float | None = None,
    allow_overrides: bool = False,
    config: Any = None,
    end_to_end: bool = False,
    portable: bool = False,
    input_mean: Sequence[float] | None = None,
    input_std: Sequence[float] | None = None,
    exif: str | None = None,
    samples: str | None = None,
    outputs: Sequence[str] = (),
    given_boxes: bool = False,
    nms_across_classes: bool = False,
    allow_fixed_branches: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Writes a PyTorch model as an ONNX file, and checks the file against the model.

    The operators of `roideploy.ops` and `roideploy.nn` become roideploy's nodes. So do
    torchvision's RoI poolings, and the RoIAlign layers of mmcv and detectron2. The model is
    exported in evaluation mode, and is as it was afterwards. Nothing is written if the export or
    the check fails.

    A *detector* here is an R-CNN of torchvision, detectron2, mmdetection or mmrotate. It is
    exported whole, to one file for every photo size and batch, which `roideploy.Detector` runs.

    Args:
        model: A detector in float32, or any other module.
        args (Tensor | tuple | dict | None): Example inputs for `forward`: a tensor, a tuple, or a
            dict by parameter name. For a detector they are photos for the check, or None. A photo
            is a path, a Pillow image, RGB uint8 `[H,W,3]`, or floats `[3,H,W]` in the model's own
            range. Give one in which the model finds something.
        path (str | os.PathLike): Where to write the file. Weights beyond 2 GB go beside it, with
            `.data` added to its name.
        exporter: Which of PyTorch's exporters traces the model, `"dynamo"` or `"torchscript"`.
        dynamic (Mapping[str, Sequence[int] | Mapping[int, str]] | None): The axes that may vary, by
            input, as in `{"rois": [0]}`, or with names as in `{"rois": {0: "count"}}`. All others
            are fixed at the example's. A detector takes none.
        fp16: Whether to make weights and features float16. Boxes stay float32.
        opset: The version of ONNX's standard operators, which is 18 by default.
        output_names: A name for each tensor that the model returns. The default is a returned
            dict's keys, or else `output`, or `output_0` and on. A detector takes none.
        trim: For a detector, whether its heads skip the rows that are padding on ONNX Runtime's
            CUDA provider too. On a CPU they always do. TensorRT cannot build such a file.
        class_names: For a detector, its classes' names in the order of their labels. For
            torchvision's, the background's may come first or be left out.
        check: Whether to run the file in ONNX Runtime on the CPU and compare it with PyTorch.
        tolerance: How far a value may differ in the check, as a share of its own magnitude plus a
            typical one of its output. The default is 0.001, or 0.02 in half precision.
        allow_overrides: For a detector, whether to export it although a subclass or a hook replaces
            logic that the file has its own version of, such as the decoding of boxes.
        config: For a detector of detectron2, mmdetection or mmrotate, its configuration or the path
            of that. It says how photos are prepared.
        end_to_end: For a detector, whether the graph itself takes RGB uint8 photos `[B,H,W,3]` of
            any size, and gives results in their pixels.
        portable: Whether to write standard ONNX nodes alone, so that the file runs without
            roideploy's library. An operator that has no such form is refused.
        input_mean: For a detector of torchvision whose photos you normalise before it gets them,
            the mean that you subtract from pixels that run from 0 to 1. It has one number, or one
            for each channel. The file then does this too.
        input_std: The numbers by which you then divide.
        exif: For a detector, `"apply"` to turn photos upright by their EXIF tags, or `"ignore"`.
            The default is the rule of its pipeline. torchvision has none, so without this a turned
            photo is refused, unless `Detector` is told.
        samples: For a detector, the type of the images that it was trained on: `"uint8"`,
            `"uint16"` or `"float32"`. The deeper ones are read as they are stored. The default is
            uint8, unless the pipeline, the number of bands or the mean rules that out.
        outputs: For a detector, what each detection also gets. `"class_scores"` is a score for each
            label, and `"embeddings"` is the input of the last classifier.
        given_boxes: For a detector, whether the file takes the caller's boxes in place of its
            proposal network, and gives each its best class, and its mask or keypoints.
        nms_across_classes: For a detector, whether a detection also suppresses those of other
            classes.
        allow_fixed_branches: Whether to export although the trace fixes a branch, a loop or a
            number that depends on the inputs, and the check cannot show that to be harmless.
        progress (Callable[[str], None] | None): A function that gets a few words on each step, as
            that begins.

    Returns:
        The file's inputs, outputs and nodes, and what the check found.

    Raises:
        TypeError: `model` is not a `torch.nn.Module`.
        ValueError: The example or an option does not fit the model, a detector has a part that is
            not supported, or the trace fixes a branch.
        RuntimeError: The file's results differ from PyTorch's. The message names the output or the
            stage.

    Examples:
        >>> import torch, torchvision, roideploy_export
        >>> model = torchvision.ops.RoIAlign(7, spatial_scale=0.25, sampling_ratio=2)
        >>> example = (torch.rand(1, 8, 32, 32), torch.tensor([[0.0, 4, 4, 90, 70]]))
        >>> report = roideploy_export.export(model, example, "pool.onnx", dynamic={"rois": [0]})
        >>> report.nodes
        {'RoIAlign': 1}
        >>> report.inputs
        {'input': 'float32 [1, 8, 32, 32]', 'rois': 'float32 [rois_0, 5]'}
    """
    source, options = source_and_options(
        model,
        config=config,
        class_names=class_names,
        input_mean=input_mean,
        input_std=input_std,
        exif=exif,
        samples=samples,
        outputs=outputs,
        given_boxes=given_boxes,
        nms_across_classes=nms_across_classes,
        exporter=exporter,
        dynamic=dynamic,
        output_names=output_names,
        fp16=fp16,
        opset=int(opset),
        trim=trim,
        end_to_end=end_to_end,
        portable=portable,
        check=check,
        tolerance=tolerance,
        allow_overrides=allow_overrides,
        allow_fixed_branches=allow_fixed_branches,
    )
    return export_source(source, args, path, options, progress or silent)

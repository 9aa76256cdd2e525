"""Traces a description, and stores beside its graph what `roideploy.Detector` needs."""

import onnx_ir as ir
import torch

from roideploy._detector.settings import BOXES_INPUT, COUNT_INPUT, SEMANTIC
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.graph import DetectorGraph, output_names
from roideploy_export._torch.trace import Patches, Trace, trace


def trace_detector(
    description: Description, exporter: str, opset: int, trim: bool, patches: Patches
) -> Trace:
    settings, device = description.settings, next(description.module.parameters()).device
    size = settings.usual_size()
    # With a batch of one, the exporters could take that length for a constant.
    images = torch.zeros(2, len(settings.mean), *size, device=device)
    sizes = torch.tensor([size] * 2, dtype=torch.int32, device=device)
    graph = DetectorGraph(description, trim).eval()
    least, greatest = settings.size_range()
    free_sides = {} if least == greatest else {2: "height", 3: "width"}
    axes = {"images": {0: "batch", **free_sides}, "image_sizes": {0: "batch"}}
    example = [images, sizes]
    if settings.takes_photo_ratios:
        example.append(torch.ones(2, 2, device=device))
        axes["photo_ratios"] = {0: "batch"}
    if settings.takes_boxes:
        example += [torch.ones(2, 3, settings.box_columns, device=device), sizes.new_full((2,), 3)]
        axes |= {BOXES_INPUT: {0: "batch", 1: "boxes"}, COUNT_INPUT: {0: "batch"}}
    traced = trace(graph, example, axes, output_names(description), exporter, opset, patches)
    length: int | str = "boxes" if settings.takes_boxes else description.selection.max_output
    for value in traced.model.graph.outputs:
        if value.name == SEMANTIC and settings.panoptic:
            value.shape = ir.Shape(["batch", settings.panoptic.stuff + 1, "rows", "columns"])
        else:
            rows = [] if value.name == "count" else [length]
            value.shape = ir.Shape(["batch", *rows, *list(value.shape or ())[2:]])
    traced.model.metadata_props.update(description.stored_settings().to_metadata())
    return traced

"""Traces a description, and stores beside its graph what `roideploy.Detector` needs."""

import dataclasses

import onnx_ir as ir
import torch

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
    traced = trace(graph, example, axes, output_names(description), exporter, opset, patches)
    for value in traced.model.graph.outputs:
        rows = [] if value.name == "count" else [description.selection.max_output]
        value.shape = ir.Shape(["batch", *rows, *list(value.shape or ())[2:]])
    threshold = max(float(description.selection.min_score.value), 0.0)
    settings = dataclasses.replace(settings, score_threshold=threshold)
    traced.model.metadata_props.update(settings.to_metadata())
    return traced

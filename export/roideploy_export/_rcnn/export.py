"""Traces a detector, and stores beside its graph what `roideploy.Detector` needs."""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from torch import Tensor
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import FrozenBatchNorm2d

from roideploy._detector.settings import Settings
from roideploy_export._rcnn.graph import PaddedRCNN
from roideploy_export._trace import trace

_AXES = {"images": {0: "batch", 2: "height", 3: "width"}, "image_sizes": {0: "batch"}}


def class_count(model: Any) -> int | None:
    """With the background."""
    return getattr(getattr(model.roi_heads.box_predictor, "cls_score", None), "out_features", None)


def _settings(model: Any, class_names: Sequence[str] | None) -> Settings:
    transform, count = model.transform, class_count(model)
    if not isinstance(transform, GeneralizedRCNNTransform):
        raise ValueError(
            f"the detector's transform is a {type(transform).__name__}, "
            "but must be torchvision's own"
        )
    names = None if class_names is None else list(class_names)
    if names is not None and count is not None and len(names) != count:
        if len(names) != count - 1:
            raise ValueError(
                f"got {len(names)} class names, "
                f"but the model has {count - 1} classes and the background"
            )
        names.insert(0, "__background__")
    mean, std = (
        [float(value) for value in values] for values in (transform.image_mean, transform.image_std)
    )
    fixed = transform.fixed_size and transform.fixed_size[::-1]
    return Settings(
        transform.min_size[-1],
        transform.max_size,
        fixed,
        transform.size_divisible,
        mean,
        std,
        names,
    )


def _as_batch_norm(module: Any, x: Tensor) -> Tensor:
    """Which the exporters fold into the convolution before it. Its epsilon may not be 0."""
    statistics = (module.running_mean, module.running_var, module.weight, module.bias)
    return torch.nn.functional.batch_norm(x, *statistics, eps=max(module.eps, 1e-30))


def trace_detector(
    model: Any, exporter: str, opset: int, trim: bool, class_names: Sequence[str] | None
) -> ir.Model:
    settings, weight = _settings(model, class_names), next(model.parameters())
    if weight.dtype != torch.float32:
        raise ValueError(
            f"the detector is {weight.dtype}: give it in float32, and ask for fp16 in the export"
        )
    # Any sizes do that are not equal, and from which every stride can be told.
    height, width = settings.padded(256), settings.padded(384) + settings.size_divisible
    sizes = torch.tensor([[height, width]] * 2, dtype=torch.int32, device=weight.device)
    example = (torch.zeros(2, len(settings.mean), height, width, device=weight.device), sizes)
    padded = PaddedRCNN(model, trim).eval()
    with mock.patch.object(FrozenBatchNorm2d, "forward", _as_batch_norm):
        graph = trace(padded, example, _AXES, padded.output_names, exporter, opset)
    for value in graph.graph.outputs:
        rest = (
            [model.roi_heads.detections_per_img, *value.shape[2:]]
            if value.shape and value.name != "count"
            else []
        )
        value.shape = ir.Shape(["batch", *rest])
    graph.metadata_props.update(settings.to_metadata())
    return graph

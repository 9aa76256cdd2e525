"""Gathers what an exported file records of its origin."""

import dataclasses
import importlib
import math
import sys
from typing import Any

from roideploy_export._commands.sources import Source
from roideploy_export._detectors.adapters import Adapter
from roideploy_export._detectors.description import Description, ProposalNetwork
from roideploy_export._graph.selection import Selection
from roideploy_export._torch.weights import sha256_of_tensors

_TOOLS = ("torch", "onnx", "onnxscript", "onnxruntime")


def _versions(source: Source) -> dict[str, str]:
    used = [name for name in _TOOLS if name in sys.modules]
    names = ["roideploy", *(source.packages if isinstance(source, Adapter) else ()), *used]
    return {name: str(importlib.import_module(name).__version__) for name in names}


def _selection(rules: Selection) -> dict[str, Any]:
    least = rules.min_score.value
    return {
        "most": rules.max_output,
        "score_threshold": least if math.isfinite(least) else None,
        "nms_threshold": rules.iou_threshold,
        **({"soft_nms": rules.decay._asdict()} if rules.decay else {}),
    }


def provenance_of(source: Source, description: Description | None) -> dict[str, Any]:
    facts = {"versions": _versions(source), **dataclasses.asdict(source.origin)}
    del facts["paths"]
    facts["weights"]["tensors_sha256"] = sha256_of_tensors(source.model)
    if description and (network := description.proposal_network):
        if isinstance(network, ProposalNetwork):
            facts["proposals"] = _selection(network.selection) | {"each_level": network.top_k}
        facts["detections"] = _selection(description.selection)
    return facts

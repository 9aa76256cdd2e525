"""Checks the class scores and the embeddings that a file gives for each detection.

No framework says which proposal a detection came from. So a row is right if it is that of any
proposal which gives the detection's box, label and score.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch

from roideploy._core.arrays import Array
from roideploy_export._check.candidates import resembling
from roideploy_export._check.pairing import describe_row
from roideploy_export._check.tensors import Difference, difference
from roideploy_export._detectors import embeddings
from roideploy_export._detectors.check.candidates import detection_candidates
from roideploy_export._detectors.check.stages import selected_rows
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.reference import Stages


def label_scores(description: Description, stages: Stages) -> Array:
    logits = (stages[f"logits.{n}"] for n in description.scoring_heads)
    scores = description.label_scores([torch.tensor(each.astype(np.float32)) for each in logits])
    return scores.numpy()


def for_each_proposal(description: Description, stages: Stages) -> dict[str, Array]:
    """Each of those outputs that the description has, as [B,R,...]."""
    return {
        name: stages[embeddings.STAGE]
        if name == "embeddings"
        else label_scores(description, stages)
        for name in description.head_outputs
    }


def compare_head_outputs(
    description: Description, inputs: Stages, found: Stages, tolerance: float
) -> Iterator[Difference]:
    """The file has chosen its own detections from `inputs`, but has padded as those are."""
    tables = for_each_proposal(description, inputs)
    if not tables:
        return
    for image in range(len(inputs["images"])):
        rows = selected_rows(found, "detections", image)
        if description.selection.decay:  # which has changed them
            del rows["scores"]
        count = min(len(rows["labels"]), int(found["count"][image]))
        proposals = np.flatnonzero(inputs["proposals.groups"][image] >= 0)
        candidates = detection_candidates(description, inputs, image, tolerance)
        sources = []
        for row in range(count):
            of_class = np.flatnonzero(candidates.groups == rows["labels"][row])
            places = resembling(candidates, of_class, rows, row)
            if not places.size:
                fault = f"have {describe_row(rows, row)}, which no proposal gives"
                yield Difference("the file's detections", 1, math.inf, fault=fault)
                return
            sources.append(proposals[np.searchsorted(of_class, places)])
        for name, table in tables.items():
            given = found[name][image, :count].astype(np.float32)
            nearest = [
                own[np.abs(table[image, own] - values).max(1).argmin()]
                for own, values in zip(sources, given, strict=True)
            ]
            yield difference(f"output {name}", table[image, nearest], given, tolerance)

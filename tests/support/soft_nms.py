"""Seeded inputs for SoftNMS, and what the formula of docs/operators.md gives for them."""

import numpy as np
import torch
from torchvision.ops import box_iou

from support import nms
from support.cases import Case


def make(seed=0, **options):
    _, attributes, (boxes, scores, groups) = nms.make(seed, **options)
    attributes |= {
        "method": ("linear", "linear", "gaussian", "naive", "gaussian")[seed % 5],
        "sigma": 0.25,
        "min_score": (0.125, 2.5, 0.0)[seed % 3],
        "split_threshold": 10000 if seed % 4 < 2 else 20,
    }
    return Case("SoftNMS", attributes, [boxes, np.abs(scores), groups])


def of_image(a, boxes, scores, groups):
    result, left = torch.full_like(scores, -torch.inf), groups >= 0
    is_split = left.sum() >= a["split_threshold"]
    for _ in range(a["max_output"]):
        if not left.any():
            break
        best = torch.where(left, scores, -torch.inf).argmax()
        result[best], left[best] = scores[best], False
        iou, same = box_iou(boxes[best][None], boxes)[0].nan_to_num(), groups == groups[best]
        weights = {
            "linear": torch.where(iou >= a["iou_threshold"], 1 - iou, 1),
            "naive": iou < a["iou_threshold"],
            "gaussian": torch.exp(-(iou**2) / a["sigma"]),
        }[a["method"]]
        scores = torch.where(same, scores * weights, scores)
        left &= (scores >= a["min_score"]) | (is_split & ~same)
    return result


def expect(case):
    images = zip(*map(torch.tensor, case.inputs), strict=True)
    return torch.stack([of_image(case.attributes, *image) for image in images]).numpy()

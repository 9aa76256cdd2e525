"""One photo's detections as COCO's records."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from roideploy._core.arrays import Array
from roideploy._detector import rle
from roideploy._detector.results import enclosing_boxes
from roideploy._detector.settings import HEAD_OUTPUTS


def _rounded(values: Array) -> list[float]:
    return [round(value, 2) for value in values.ravel().tolist()]


def records(
    found: Mapping[str, Any], masks: Sequence[rle.RLE], keypoint_offset: float
) -> Iterator[dict[str, Any]]:
    for n, (x1, y1, x2, y2) in enumerate(enclosing_boxes(found).tolist()):
        record: dict[str, Any] = {
            "category_id": int(found["labels"][n]),
            "score": round(float(found["scores"][n]), 5),
            "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
            "area": round((x2 - x1) * (y2 - y1), 2),
            "iscrowd": 0,
        }
        if "corners" in found:
            box = found["boxes"][n]
            record["segmentation"] = [_rounded(found["corners"][n])]
            record["rotated_bbox"] = [*_rounded(box[:4]), round(float(box[4]), 5)]
            record["area"] = round(float(box[2] * box[3]), 2)
        if masks:
            record |= {"segmentation": dict(masks[n]), "area": rle.area(masks[n])}
        if "keypoints" in found:
            points = found["keypoints"][n] + [keypoint_offset, keypoint_offset, 0]
            # detectron2's third number is a probability, which is often below 0.01.
            triples = [(round(x, 2), round(y, 2), float(f"{v:.4g}")) for x, y, v in points.tolist()]
            flat = [value for triple in triples for value in triple]
            record |= {"keypoints": flat, "num_keypoints": len(points)}
        for name in HEAD_OUTPUTS:
            if name in found:
                record[name] = [float(f"{value:.5g}") for value in found[name][n].tolist()]
        yield record

"""Times the rotated pyramid and NMS beside a framework's CPU kernels, on one thread.

python -m frameworks.benchmark_rotated detectron2|mmdet, in that framework's environment.
"""

import math
import sys
import time

import torch
from torch.testing import assert_close

from roideploy import ops
from roideploy_export._io.table import print_rows

SIDE, SCALES, CHANNELS = 1024, [1 / 4, 1 / 8, 1 / 16, 1 / 32], 256
# Candidates, the objects around which they scatter, and the IoU threshold.
SUPPRESSIONS = [(2000, 20, 0.1), (2000, 200, 0.7), (20_000, 20, 0.1), (20_000, 200, 0.1)]
SECONDS = 4  # for each row, after the run whose results are compared


class Detectron2:
    name, clockwise, half_turn = "detectron2", False, 180

    def __init__(self):
        from detectron2.layers import nms_rotated, roi_align_rotated

        self.nms = nms_rotated
        self.pool = lambda level, rois, scale: roi_align_rotated(level, rois, (7, 7), scale, 2)


class Mmcv:
    name, clockwise, half_turn = "mmcv", True, math.pi

    def __init__(self):
        from mmcv.ops import nms_rotated, roi_align_rotated

        self.nms = lambda *inputs: nms_rotated(*inputs)[1]
        self.pool = lambda level, rois, scale: roi_align_rotated(level, rois, 7, scale, 2, 1, 1)


def random_boxes(count, least_side, greatest_side):
    sides = least_side * (greatest_side / least_side) ** torch.rand(count, 1)
    stretch = 2 ** (torch.rand(count, 1) - 0.5)
    angles = (torch.rand(count, 1) - 0.5) * math.pi
    return torch.cat([torch.rand(count, 2) * SIDE, sides * stretch, sides / stretch, angles], 1)


def in_own_units(peer, boxes):
    return torch.cat([boxes[:, :-1], boxes[:, -1:] * (peer.half_turn / math.pi)], 1)


def pyramid(peer):
    """The peer gets its boxes already split by level, and does not gather its results."""
    maps = [torch.randn(1, CHANNELS, int(SIDE * scale), int(SIDE * scale)) for scale in SCALES]
    rois = torch.nn.functional.pad(random_boxes(2000, 24, 600), (1, 0))
    levels = (rois[:, 3:4] * rois[:, 4:5] >= torch.tensor(ops.level_areas(SCALES))).sum(1)
    split = [in_own_units(peer, rois[levels == level]) for level in range(len(SCALES))]

    def ours():
        return ops.multi_scale_roi_align_rotated(maps, rois, 7, SCALES, 2, True, peer.clockwise)

    def theirs():
        return [peer.pool(*inputs) for inputs in zip(maps, split, SCALES, strict=True)]

    found = ours()[levels.argsort(stable=True)]
    assert_close(found, torch.cat(theirs()), atol=1e-3, rtol=0)
    return "pyramid, 2,000 boxes", ours, theirs


def suppression(peer, count, objects, threshold):
    """Candidates of one class, which scatter around the objects."""
    boxes = random_boxes(objects, 12, 100).repeat(count // objects, 1)
    least_sides = boxes[:, 2:4].amin(1, keepdim=True)
    boxes += 0.1 * torch.randn(count, 5) * torch.cat([*[least_sides] * 4, torch.ones(count, 1)], 1)
    scores, groups = torch.randperm(count) / count, torch.zeros(count, dtype=torch.int32)
    given = in_own_units(peer, boxes)

    def ours():
        kept = ops.padded_nms_rotated(
            boxes, scores, groups, threshold, count, clockwise=peer.clockwise
        )
        return kept[kept >= 0]

    def theirs():
        return peer.nms(given, scores, threshold)

    found, expected = ours().tolist(), theirs().tolist()
    assert len({*found} ^ {*expected}) <= len(expected) / 1000  # overlaps may round either way
    what = f"NMS of {count:,} on {objects:,} objects at {threshold}, {len(found):,} kept"
    return what, ours, theirs


def least_milliseconds(ours, theirs):
    """Of CPU time, in turns."""
    times, end = {ours: [], theirs: []}, time.process_time() + SECONDS
    while time.process_time() < end:
        for run in (ours, ours, theirs, ours):
            start = time.process_time()
            run()
            times[run].append(1000 * (time.process_time() - start))
    return min(times[ours]), min(times[theirs])


def workloads(peer):
    yield pyramid(peer)
    for count, objects, threshold in SUPPRESSIONS:
        yield suppression(peer, count, objects, threshold)


def main(framework):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    peer, rows = {"detectron2": Detectron2, "mmdet": Mmcv}[framework](), []
    for what, *runs in workloads(peer):
        ours, theirs = least_milliseconds(*runs)
        rows.append([what, f"{ours:.2f} ms", f"{theirs:.1f} ms", f"{theirs / ours:.1f}×"])
    print_rows(["workload", "roideploy", peer.name, "speed-up"], rows)


if __name__ == "__main__":
    main(sys.argv[1])

"""Seeded inputs for every pooling operator."""

import dataclasses
import json

import numpy as np

from roideploy._core import native
from support.paths import DATA

POOLINGS = [
    name
    for name, op in native.operators().items()
    if "output_height" in (parameter.name for parameter in op.parameters)
]
GOLDEN = sorted(path.stem for path in (DATA / "golden").glob("*.npz"))


@dataclasses.dataclass
class Case:
    op: str
    attributes: dict
    inputs: list

    def __iter__(self):
        return iter((self.op, self.attributes, self.inputs))

    @property
    def boxes_at(self):
        return 0 if self.op.startswith("MultiScale") else 1

    @property
    def boxes(self):
        return self.inputs[self.boxes_at]

    @property
    def features(self):
        return self.inputs[1 - self.boxes_at]

    @property
    def indices(self):
        """A view of the image indices."""
        return self.inputs[2] if self.op == "CropAndResize" else self.boxes[:, 0]

    @property
    def coordinates(self):
        return self.boxes if self.op == "CropAndResize" else self.boxes[:, 1:]

    def astype(self, dtype):
        """Boxes and sampling locations follow only to float64."""

        def convert(array):
            wide = dtype == np.float64 and array.dtype == np.float32
            return array.astype(dtype) if array.ndim in (4, 5) or wide else array.copy()

        return Case(self.op, dict(self.attributes), [convert(array) for array in self.inputs])


def golden(name):
    content = np.load(DATA / "golden" / f"{name}.npz")
    meta = json.loads(str(content["meta"]))
    inputs = [content[key] for key in sorted(content.files) if key.startswith("input_")]
    return Case(meta["op"], meta["attributes"], inputs), content


def _corners(random, count, extent, wild):
    """x1, y1, x2, y2. Wild ones are also outside, tiny, inverted, or on halves."""
    start = random.uniform(0, 0.8, (count, 2)) * extent
    boxes = np.hstack([start, start + random.uniform(0.1, 1, (count, 2)) * (extent - start)])
    for box, kind in zip(boxes, random.integers(0, 8, count) * wild, strict=True):
        if kind == 1:
            box += np.tile(random.uniform(-1.2, 1.2, 2) * extent, 2)
        elif kind == 2:
            box[2:] = box[:2] + random.uniform(0, 0.3, 2)
        elif kind == 3:
            box[:] = box[[2, 3, 0, 1] if random.integers(2) else [2, 1, 0, 3]]
        elif kind == 4:
            box[:] = np.round((box - random.integers(0, 6)) * 2) / 2
        elif kind == 5:
            box += np.concatenate([-extent, extent]) * random.uniform(0, 1, 4)
    return boxes


def make(
    op, seed=0, *, images=2, channels=5, size=(13, 19), boxes=9, output=(3, 4), wild=True, **given
):
    """`channels` counts the output's. `given` overrides the attributes that the seed chooses."""
    random = np.random.default_rng(seed)
    scale = float(random.choice([1, 0.5, 0.25]))
    modes = ("bilinear", "nearest") if op == "CropAndResize" else ("avg", "avg", "max")
    chosen = {
        "output_height": output[0],
        "output_width": output[1],
        "spatial_scale": scale,
        "spatial_scales": [scale, scale / 2, scale / 4],
        "level_areas": [float(size[0] * size[1] / scale**2 / n) for n in (16, 4)],
        "sampling_ratio": int(random.choice([0, 0, 1, 2, 3])),
        "aligned": int(random.integers(2)),
        "clockwise": int(random.integers(2)),
        "mode": modes[seed % len(modes)],
        "extrapolation_value": -2.5,
        "group_size": int(random.integers(1, 4)),
        "sample_per_part": int(random.integers(1, 5)),
        "trans_std": 0.125,
        "gamma": 0.125,
    } | given
    attributes = {p.name: chosen[p.name] for p in native.operators()[op].parameters}

    def normal(*shape):
        return random.standard_normal(shape, dtype=np.float32)

    groups = output[0] * output[1] if op.startswith("PS") else attributes.get("group_size", 1) ** 2
    features = normal(images, channels * groups, *size)
    extent = np.array(size[::-1]) / chosen["spatial_scale"]
    corners = _corners(random, boxes, extent, wild)
    index = random.integers(0, images, (boxes, 1))
    rois = np.hstack([index, corners]).astype(np.float32)
    if op.endswith("Rotated"):
        start, end = corners[:, :2], corners[:, 2:]
        angle = random.uniform(-4, 4, (boxes, 1))
        rois = np.hstack([index, (start + end) / 2, end - start, angle]).astype(np.float32)
    inputs = [features, rois]
    if op.startswith("MultiScale"):
        sizes = [
            [-(-side // 2**n) for side in size] for n in range(1, len(chosen["spatial_scales"]))
        ]
        inputs = [rois, features, *(normal(images, channels, *coarser) for coarser in sizes)]
    elif op == "CropAndResize":
        normalised = (corners / np.tile(extent, 2))[:, [1, 0, 3, 2]]
        inputs[1:] = [np.ascontiguousarray(normalised, np.float32), index[:, 0].astype(np.int32)]
    elif op == "DeformPSRoIPool" and seed % 4 != 3:
        classes = int(random.choice([n for n in (1, 2, 3) if channels % n == 0]))
        inputs.append(normal(boxes + seed % 2, 2 * classes, *random.integers(1, 5, 2)))
    elif op == "DeformRoIPool":
        inputs.append(normal(boxes + seed % 2, 2, *output))
    return Case(op, attributes, inputs)


def sweep_case(op, seed):
    """Seeds from 0 on cover 0 boxes, a 1×1 map, one bin, several images, and 1 to 40 channels."""
    random = np.random.default_rng([seed, 1])
    return make(
        op,
        seed,
        images=1 + seed % 3,
        channels=(1, 40, 16, 3, 17, 32, 8, 6)[seed] if seed < 8 else int(random.integers(1, 41)),
        size=(1, 1) if seed == 3 else tuple(random.integers(2, 40, 2)),
        boxes=0 if seed == 7 else int(random.integers(1, 12)),
        output=(1, 1) if seed == 5 else tuple(int(side) for side in random.integers(1, 8, 2)),
    )

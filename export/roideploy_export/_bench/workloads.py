"""What is timed: an operator, its attributes, and seeded inputs of a detector's sizes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from roideploy._core import native
from roideploy._core.arrays import Array
from roideploy._core.levels import level_threshold

IMAGE = (800, 1216)


@dataclass(frozen=True)
class Workload:
    name: str
    op: str
    channels: int
    size: tuple[int, int]  # of the map, or of a pyramid's finest level
    boxes: int
    output: int = 7
    options: Mapping[str, Any] = field(default_factory=dict)
    batch: int = 1

    @property
    def scales(self) -> list[float]:
        levels = 4 if self.op == "MultiScaleRoIAlign" else 1
        return [self.size[0] / IMAGE[0] / 2**level for level in range(levels)]

    @property
    def attributes(self) -> dict[str, Any]:
        areas = [level_threshold("torchvision", level, 224, 4) for level in (3, 4, 5)]
        every = {
            "output_height": self.output,
            "output_width": self.output,
            "spatial_scale": self.scales[0],
            "spatial_scales": self.scales,
            "level_areas": areas,
            **self.options,
        }
        parameters = native.operators()[self.op].parameters
        return {p.name: every.get(p.name, p.default) for p in parameters}

    def describe(self) -> str:
        shape = "×".join(map(str, (self.batch, self.channels, *self.size)))
        return f"{self.op} {self.output}×{self.output} on {shape}, {self.boxes} boxes"

    def inputs(self) -> list[Array]:
        random = np.random.default_rng(0)
        image = np.array([IMAGE[0] * self.size[1] / self.size[0], IMAGE[0]])
        side = np.exp(random.uniform(math.log(24), math.log(600), (self.boxes, 1)))
        aspect = np.exp(random.uniform(-0.7, 0.7, (self.boxes, 1)) * [0.5, -0.5])
        centre = random.uniform(0, image, (self.boxes, 2))
        start, end = (np.clip(centre + s * side * aspect / 2, 0, image - 1) for s in (-1, 1))
        index = random.integers(0, self.batch, (self.boxes, 1))
        angle = random.uniform(-math.pi / 2, math.pi / 2, (self.boxes, 1))

        def rows(*columns: Array) -> Array:
            return np.hstack(columns).astype(np.float32)

        def normal(*shape: int) -> Array:
            return random.standard_normal(shape, dtype=np.float32)

        maps = [
            normal(self.batch, self.channels, *(math.ceil(n / 2**level) for n in self.size))
            for level in range(len(self.scales))
        ]
        if self.op == "MultiScaleRoIAlign":
            return [rows(index, start, end), *maps]
        if self.op == "RoIAlignRotated":
            return [*maps, rows(index, (start + end) / 2, end - start, angle)]
        if self.op == "CropAndResize":
            boxes = rows((start / image)[:, ::-1], (end / image)[:, ::-1])
            return [*maps, boxes, index[:, 0].astype(np.int32)]
        if self.op == "DeformPSRoIPool":
            return [*maps, rows(index, start, end), normal(self.boxes, 2, self.output, self.output)]
        return [*maps, rows(index, start, end)]


@dataclass(frozen=True)
class ConvolutionWorkload:
    """Modulated and 3×3, with as many channels out as in, and offsets that spread by 2 cells."""

    name: str
    channels: int
    size: tuple[int, int]
    batch: int = 1

    def describe(self) -> str:
        shape = "×".join(map(str, (self.batch, self.channels, *self.size)))
        return f"deformable convolution 3×3 on {shape}"

    def inputs(self) -> dict[str, Array]:
        """By the names of `deform_conv2d`'s arguments."""
        random = np.random.default_rng(0)
        weight = random.normal(0, 1 / 3 / self.channels**0.5, (self.channels, self.channels, 3, 3))
        arrays = {
            "input": random.normal(0, 1, (self.batch, self.channels, *self.size)),
            "offset": random.normal(0, 2, (self.batch, 18, *self.size)),
            "mask": random.uniform(0, 1, (self.batch, 9, *self.size)),
            "weight": weight,
            "bias": random.normal(0, 1, self.channels),
        }
        return {name: array.astype(np.float32) for name, array in arrays.items()}


@dataclass(frozen=True)
class AttentionWorkload:
    """Four levels, 8 heads and 4 points, whose offsets spread by 2 cells."""

    name: str
    queries: int | None  # None for one in each cell, as an encoder has
    channels: int = 256
    size: tuple[int, int] = (100, 150)  # of the finest level
    batch: int = 1
    op = "MultiScaleDeformableAttention"

    def describe(self) -> str:
        shape = "×".join(map(str, (self.batch, self.channels, *self.size)))
        return f"deformable attention on four levels from {shape}, {self.queries or 'all'} queries"

    def inputs(self) -> list[Array]:
        random, heads = np.random.default_rng(0), math.gcd(8, self.channels)
        sizes = np.ceil(np.array(self.size) / 2 ** np.arange(4)[:, None]).astype(np.int32)
        cells = [(np.indices(size).reshape(2, -1).T + 0.5) / size for size in sizes]
        centres = random.random((self.queries, 2)) if self.queries else np.concatenate(cells)
        rows = (self.batch, len(centres), heads, 4, 4)
        locations = centres[:, None, None, None] + random.normal(0, 2, (*rows, 2)) / sizes[:, None]
        weights = np.exp(random.standard_normal(rows, dtype=np.float32))
        shape = (self.batch, sum(map(len, cells)), heads, self.channels // heads)
        return [
            random.standard_normal(shape, dtype=np.float32),
            sizes,
            np.ascontiguousarray(locations[..., ::-1], np.float32),
            weights / weights.sum((3, 4), keepdims=True),
        ]


AnyWorkload = Workload | ConvolutionWorkload | AttentionWorkload

_TWO = {"sampling_ratio": 2}
_DEFORM = {"group_size": 7, "sample_per_part": 4, "trans_std": 0.1}

WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("fpn-box", "MultiScaleRoIAlign", 256, (200, 304), 1000, 7, _TWO),
        Workload("fpn-mask", "MultiScaleRoIAlign", 256, (200, 304), 100, 14, _TWO),
        Workload("c4", "RoIAlign", 1024, (50, 76), 300),
        Workload("few-boxes", "RoIAlign", 256, (200, 304), 8, 7, _TWO),
        Workload("roi-pool", "RoIPool", 512, (50, 76), 300),
        Workload("ps-align", "PSRoIAlign", 1029, (50, 76), 300, 7, _TWO),
        Workload("ps-pool", "PSRoIPool", 1029, (50, 76), 300),
        Workload("deform", "DeformPSRoIPool", 1029, (50, 76), 300, 7, _DEFORM),
        Workload("crop", "CropAndResize", 512, (50, 76), 300, 14),
        Workload("rotated", "RoIAlignRotated", 256, (100, 152), 300, 7, _TWO),
        # The rotated workload's boxes before they are turned.
        Workload("upright", "RoIAlign", 256, (100, 152), 300, 7, {**_TWO, "aligned": 1}),
    )
}

CONVOLUTIONS = {
    f"conv-{channels}": ConvolutionWorkload(f"conv-{channels}", channels, size)
    for channels, size in ((64, (128, 128)), (128, (100, 152)), (256, (50, 76)), (512, (25, 38)))
}

ATTENTIONS = {
    name: AttentionWorkload(name, queries)
    for name, queries in (("attention-encoder", None), ("attention-decoder", 300))
}

ALL_WORKLOADS: dict[str, AnyWorkload] = {**WORKLOADS, **CONVOLUTIONS, **ATTENTIONS}

"""Seeded inputs for LiveRows, and what NumPy gives for them."""

import numpy as np

from support.cases import Case


def make(seed=0, count=70, live=0.6, columns=5):
    random = np.random.default_rng(seed)
    rois = random.uniform(-10, 20, (count, columns))
    images = random.integers(3, size=count)
    rois[:, 0] = np.where(random.random(count) < live, images, -1 - images)
    return Case("LiveRows", {}, [rois.astype(np.float32)])


def sweep_case(seed):
    """Around a warp and a block of CUDA, from no live row to all."""
    count = (0, 1, 1, 31, 32, 33, 255, 256, 257, 513, 1000, 2050)[seed % 12]
    return make(seed, count, live=(0.5, 0, 1, 0.9, 0.05)[seed % 5], columns=(5, 6, 1)[seed % 3])


def expect(case):
    (rois,) = case.inputs
    return padded(np.flatnonzero(~(rois[:, 0] < 0)).astype(np.int32), len(rois))


def padded(indices, length):
    return np.pad(indices, (0, length - len(indices)), constant_values=-1)

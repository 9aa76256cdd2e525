"""Calls each kernel on a few small cases, for compute-sanitizer to watch: small_calls DEVICE."""

import contextlib
import itertools
import sys

import numpy as np

from device.variants import deterministic, forced, variants_of
from support import (
    attention,
    cases,
    deform,
    images,
    keypoints,
    live_rows,
    nms,
    rotated_nms,
    soft_nms,
)
from support.hosts import PyTorch

ODD = {"seed": 1}
USUAL = {"channels": 16, "output": (7, 7), "sampling_ratio": 2, "boxes": 5}
SUPPRESSIONS = [{}, {"count": 1}, {"count": 2500, "max_output": 300, "groups": 5}]


def call_each(device):
    calls = 0
    for op, options, dtype, channels_last in itertools.product(
        cases.POOLINGS, (ODD, USUAL), (np.float32, np.float16), (False, True)
    ):
        case, host = cases.make(op, **options).astype(dtype), PyTorch(device, channels_last)
        incoming = host.forward(*case)
        for name in variants_of(op, case.attributes, channels_last):
            with forced(name):
                host.forward(*case)
            calls += 1
        for manner in (contextlib.nullcontext, deterministic):
            with manner():
                host.backward(*case, incoming)
        calls += 3
    layers = [(deform, False), (deform, True), (attention, False)]
    for seed, (support, channels_last) in itertools.product(range(3), layers):
        case, host = support.sweep_case(seed), PyTorch(device, channels_last)
        incoming = host.forward(*case)
        for manner in (contextlib.nullcontext, deterministic):
            with manner():
                host.backward(*case, incoming)
        calls += 3
    for options in SUPPRESSIONS:
        for support in (nms, rotated_nms, soft_nms):
            PyTorch(device).forward(*support.make(1, **options))
            calls += 1
    for seed, support in itertools.product(range(12), (images, keypoints, live_rows)):
        PyTorch(device).forward(*support.sweep_case(seed))
        calls += 1
    return calls


if __name__ == "__main__":
    print(f"{call_each(sys.argv[1])} calls on {sys.argv[1]}")

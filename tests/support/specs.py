"""One spec for each operator, which the suites loop over: its inputs, reference and tolerances."""

import dataclasses
import functools
from collections.abc import Callable

import pytest

from support import (
    attention,
    cases,
    deform,
    images,
    keypoints,
    live_rows,
    nms,
    reference,
    rotated_nms,
    soft_nms,
)


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    make: Callable  # a small case, from a seed
    sweep: Callable  # a case from a seed; the first twelve cover the corners
    large: Callable  # a case with enough work for several threads
    expect: Callable  # from a case to its output, a gradient for that, and the inputs' gradients
    tolerance: dict
    gradient_tolerance: dict | None = None  # None if it has no backward pass
    half_types: bool = False


def pooling(op):
    return Spec(
        make=functools.partial(cases.make, op),
        sweep=functools.partial(cases.sweep_case, op),
        large=functools.partial(cases.make, op, channels=20, size=(90, 110), boxes=200),
        expect=reference.expect,
        tolerance={"atol": 1e-4, "rtol": 0},
        gradient_tolerance={"atol": 5e-4, "rtol": 1e-5},
        half_types=True,
    )


def suppression(support):
    return Spec(
        make=support.make,
        sweep=lambda seed: support.make(
            seed, images=1 + seed % 3, count=seed**2, groups=1 + seed // 4
        ),
        large=functools.partial(support.make, images=8, count=2000),
        expect=lambda case: (support.expect(case), None, {}),
        tolerance={"atol": 0, "rtol": 0},
    )


SPECS = {
    "RoIAlign": pooling("RoIAlign"),
    "MultiScaleRoIAlign": pooling("MultiScaleRoIAlign"),
    "RoIAlignRotated": pooling("RoIAlignRotated"),
    "RoIPool": pooling("RoIPool"),
    "PSRoIAlign": pooling("PSRoIAlign"),
    "PSRoIPool": pooling("PSRoIPool"),
    "DeformPSRoIPool": pooling("DeformPSRoIPool"),
    "CropAndResize": pooling("CropAndResize"),
    "PaddedNMS": suppression(nms),
    "DeformIm2Col": Spec(
        make=deform.make,
        sweep=deform.sweep_case,
        large=functools.partial(deform.make, channels=40, size=(30, 41)),
        expect=deform.expect,
        tolerance={"atol": 1e-5, "rtol": 0},
        gradient_tolerance={"atol": 5e-5, "rtol": 1e-5},
        half_types=True,
    ),
    "PaddedNMSRotated": suppression(rotated_nms),
    "MultiScaleRoIAlignRotated": pooling("MultiScaleRoIAlignRotated"),
    "LiveRows": Spec(
        make=live_rows.make,
        sweep=live_rows.sweep_case,
        large=functools.partial(live_rows.make, count=20000),
        expect=lambda case: (live_rows.expect(case), None, {}),
        tolerance={"atol": 0, "rtol": 0},
    ),
    "PrepareImages": Spec(
        make=images.make,
        sweep=images.sweep_case,
        large=functools.partial(images.make, old=(150, 260), new=(200, 230)),
        expect=lambda case: (images.expect(case), None, {}),
        tolerance={"atol": 0, "rtol": 0},
        half_types=True,
    ),
    "FindKeypoints": Spec(
        make=keypoints.make,
        sweep=keypoints.sweep_case,
        large=functools.partial(keypoints.make, boxes=8, cells=(56, 56)),
        expect=lambda case: (keypoints.expect(case), None, {}),
        tolerance={"atol": 1e-5, "rtol": 2e-5},
    ),
    attention.OP: Spec(
        make=attention.make,
        sweep=attention.sweep_case,
        large=functools.partial(attention.make, queries=600, heads=4, channels=32),
        expect=attention.expect,
        tolerance={"atol": 1e-5, "rtol": 0},
        gradient_tolerance={"atol": 2e-4, "rtol": 1e-5},
        half_types=True,
    ),
    "RoIPoolUnrounded": pooling("RoIPoolUnrounded"),
    "DeformRoIPool": pooling("DeformRoIPool"),
    "SoftNMS": dataclasses.replace(suppression(soft_nms), tolerance={"atol": 2e-6, "rtol": 0}),
}


def for_each(wanted=lambda _: True):
    """Runs a test on each spec that is wanted."""
    chosen = {op: spec for op, spec in SPECS.items() if wanted(spec)}
    return pytest.mark.parametrize("spec", chosen.values(), ids=chosen)


every_spec = for_each()
with_gradients = for_each(lambda spec: spec.gradient_tolerance)
with_half_types = for_each(lambda spec: spec.half_types)
with_half_gradients = for_each(lambda spec: spec.half_types and spec.gradient_tolerance)

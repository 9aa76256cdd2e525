"""The host run of the CUDA kernels finds the faults that it is there to find."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from roideploy_export._bench.workloads import Workload
from support import cases, deform, keypoints, live_rows, nms, reference, rotated_nms, soft_nms
from support.driver import DriverDiedError
from support.hosts import VARIANTS, Native
from support.paths import ROOT, built

BARRIERS = {
    f"{path.name}:{number}": path.name
    for path in sorted((ROOT / "kernels").glob("**/cuda/*"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if re.search(r"__syncthreads(\(\);|_or\()", line)
}
TAPS = {"ROIDEPLOY_CUDA_VARIANT": "taps"}


def emulated(program="emulated", channels_last=False, deterministic=False, **environment):
    command = [built(f"asan/tests/native/{program}_driver")]
    return Native(
        command, environment, cuda=True, channels_last=channels_last, deterministic=deterministic
    )


@pytest.fixture(scope="module")
def probes():
    """By source file: the environment and the cases that need each of its barriers and checks."""
    made = [
        cases.make("RoIAlign", 0, channels=72, boxes=40, sampling_ratio=2),
        cases.make(
            "RoIAlign", 0, images=1, channels=3, size=(90, 90), output=(7, 7), sampling_ratio=0
        ),
        cases.make("DeformPSRoIPool", 0, channels=2, boxes=3),
    ]
    poolings = [(case, *reference.expect(case)) for case in made]
    many_images, past_the_matrix = (
        [(case, nms.expect(case), None, None)]
        for case in (
            nms.make(0, images=40, count=70, max_output=60),
            nms.crowded(0, count=1500, max_output=60, clusters=50, groups=1),
        )
    )
    rotated = rotated_nms.crowded(0, count=600, max_output=60, clusters=50, groups=1)
    for expectations in (many_images, past_the_matrix):
        expectations.append((rotated, rotated_nms.expect(rotated), None, None))
    rows, points = live_rows.make(count=1000), keypoints.make(cells=(30, 30))
    points.inputs[0][0, 1, -1, -1] = np.nan
    soft = soft_nms.make(0, images=40, count=300, max_output=6)
    return {
        "soften.cu": ({}, [(soft, soft_nms.expect(soft), None, None)]),
        "search.cu": ({}, [(points, keypoints.expect(points), None, None)]),
        "list.cu": ({}, [(rows, live_rows.expect(rows), None, None)]),
        **dict.fromkeys(["table.h", "forward_taps.cu", "backward.cu"], (TAPS, poolings)),
        "axes.h": ({}, poolings[:1]),
        **dict.fromkeys(["bitonic.h", "order.cu"], ({}, many_images)),
        "settle.cu": ({}, past_the_matrix),
        "one_block.cu": ({"DRIVER_LEAST_WORKSPACE": "1"}, many_images),
    }


def all_right(probe, program="emulated", **environment):
    own_environment, expectations = probe
    for order, channels_last in (("rising", False), ("falling", True), ("rising", True)):
        host = emulated(
            program, channels_last, EMULATOR_ORDER=order, **own_environment, **environment
        )
        try:
            for case, output, incoming, gradients in expectations:
                pairs = [(host.forward(*case), output)]
                if case.op == "DeformPSRoIPool":
                    pairs += zip(
                        host.backward(*case, incoming).values(), gradients.values(), strict=True
                    )
                if not all(np.allclose(*pair, atol=5e-4, equal_nan=True) for pair in pairs):
                    return False
        except DriverDiedError:
            return False
        finally:
            host.driver.process.communicate()
    return True


@pytest.mark.parametrize(
    "source",
    [
        "table.h",
        "axes.h",
        "order.cu",
        "settle.cu",
        "one_block.cu",
        "list.cu",
        "search.cu",
        "soften.cu",
    ],
)
def test_the_kernels_as_they_are(probes, source):
    assert all_right(probes[source])


@pytest.mark.parametrize("barrier", BARRIERS)
def test_each_barrier_is_missed(probes, barrier):
    assert not all_right(probes[BARRIERS[barrier]], EMULATOR_SKIP_BARRIER=barrier)


@pytest.mark.parametrize("mutant", ["no_capacity_check", "no_channel_check"])
def test_a_bounds_check_is_missed(probes, mutant):
    assert not all_right(probes["table.h"], mutant)


@pytest.mark.parametrize("op", [*cases.POOLINGS, deform.OP])
def test_the_deterministic_backward_pass_does_not_depend_on_the_schedule(op):
    if op == deform.OP:
        case, shape = deform.make(size=(20, 3), images=1), (1, 48, 20, 3)
    else:
        case, shape = cases.make(op, channels=36, boxes=30, size=(5, 6)), (30, 36, 3, 4)
    incoming = np.random.default_rng(0).standard_normal(shape, np.float32)

    def bits(order, deterministic):
        host = emulated(deterministic=deterministic, EMULATOR_ORDER=order)
        gradients = host.backward(*case, incoming)
        host.close()
        return [gradient.tobytes() for gradient in gradients.values()]

    assert bits("rising", True) == bits("falling", True)
    assert bits("rising", False) != bits("falling", False)


def test_the_deterministic_backward_pass_has_blocks_for_the_whole_map(tmp_path):
    case = cases.make("RoIAlign", images=1, channels=3, size=(100, 150), boxes=30)
    _, incoming, gradients = reference.expect(case)
    host = emulated(deterministic=True, EMULATOR_LOADS=str(tmp_path / "launches"))
    assert_allclose(host.backward(*case, incoming)[0], gradients[0], atol=5e-4)
    host.close()
    ((blocks, _),) = np.loadtxt(tmp_path / "launches", ndmin=2)
    assert blocks == 4 * 5  # patches of 32 cells a side


def loads_an_output(case, tmp_path, channels_last=False, variant=""):
    (tmp_path / "launches").unlink(missing_ok=True)
    environment = {"EMULATOR_LOADS": str(tmp_path / "launches"), "ROIDEPLOY_CUDA_VARIANT": variant}
    host = emulated(channels_last=channels_last, **environment)
    output = host.forward(*case)
    host.close()
    ((_, loads),) = np.loadtxt(tmp_path / "launches", ndmin=2)  # one for the whole pyramid
    return loads / output.size


@pytest.mark.parametrize(("dtype", "vector"), [(np.float32, 4), (np.float16, 8)])
def test_each_variant_can_be_chosen_and_the_rule_goes_by_the_layout(tmp_path, dtype, vector):
    """Counted, not timed. The peers' kernel loads 4 cells for each of 2×2 samples: 16."""
    workload = Workload(
        "fpn-box", "MultiScaleRoIAlign", 64, (200, 304), 40, 7, {"sampling_ratio": 2}
    )
    case = cases.Case(workload.op, workload.attributes, workload.inputs()).astype(dtype)
    loads = {name: loads_an_output(case, tmp_path, variant=name) for name in VARIANTS}
    assert 8 < loads["taps"] < loads["lines"] < loads["direct"] <= 16
    assert loads["taps"] < 13
    assert loads_an_output(case, tmp_path) == loads["vectors"] == loads["lines"]
    assert loads_an_output(case, tmp_path, True) == pytest.approx(loads["lines"] / vector)
    assert loads_an_output(case, tmp_path, True, "taps") == pytest.approx(loads["taps"] / vector)


def test_an_unknown_variant_is_an_error():
    host = emulated(ROIDEPLOY_CUDA_VARIANT="fast")
    with pytest.raises(
        ValueError, match="is 'fast', but must be one of taps, direct, lines, vectors"
    ):
        host.forward(*cases.make("RoIAlign"))
    host.close()

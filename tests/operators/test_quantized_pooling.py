"""QuantizedMultiScaleRoIAlign, against torchvision's pooling of what its bytes stand for."""

import numpy as np
import pytest

from roideploy._core import native
from support import cases, reference
from support.hosts import Native, OnnxRuntime, OurNodesInOpenVino, Portable
from support.paths import built

OP = "QuantizedMultiScaleRoIAlign"


def make(seed, **options):
    """A case, and its output before that is rounded."""
    random = np.random.default_rng(seed)
    _, attributes, (rois, *maps) = cases.make("MultiScaleRoIAlign", seed=seed, **options)
    levels = [random.integers(0, 256, np.moveaxis(m, 1, 3).shape, np.uint8) for m in maps]
    scales, zeros = random.uniform(0.5, 1, len(maps)), random.integers(0, 256, len(maps))
    values = [
        np.moveaxis((level.astype(np.float32) - zero) * scale, 3, 1).astype(np.float32, order="C")
        for level, scale, zero in zip(levels, scales, zeros, strict=True)
    ]
    case = cases.Case("MultiScaleRoIAlign", attributes, [rois, *values])
    exact = np.moveaxis(reference.expect(case, gradients=False)[0], 1, 3) / 0.75 + 100
    grid = {"level_scales": scales.tolist(), "level_zero_points": zeros.astype(float).tolist()}
    grid |= {"output_scale": 0.75, "output_zero_point": 100}
    return (OP, attributes | grid, [rois, *levels]), exact.clip(0, 255)


def assert_right(host):
    # Whole vectors and a rest, and bins of few taps and of many.
    for seed, (channels, ratio) in enumerate([(3, 2), (64, 2), (77, 1), (130, 0), (64, 9)]):
        case, exact = make(seed, channels=channels, sampling_ratio=ratio, aligned=seed % 2)
        found = host.forward(*case)
        assert (found.dtype, found.shape) == (np.uint8, exact.shape)
        assert np.abs(found - exact).max() < 0.502
        assert seed != 1 or (found.min(), found.max()) == (0, 255)  # so it saturates


@pytest.mark.parametrize("host", [OnnxRuntime, OurNodesInOpenVino, Portable])
def test_in_a_file(host):
    assert_right(host())


@pytest.mark.parametrize("isa", native.info().cpu_isas)
def test_each_instruction_set_under_sanitizers(isa):
    host = Native([built("asan/tests/native/driver")], {"ROIDEPLOY_CPU_ISA": isa})
    try:
        assert_right(host)
    finally:
        host.close()


def test_bad_input_is_refused():
    (_, attributes, (rois, *levels)), _ = make(0)
    wild = rois.copy()
    wild[0] = 0, 1, np.nan, 3, 4
    for changes, inputs, message in [
        ({"level_scales": [1.0]}, [rois, *levels], "level_scales has 1 values"),
        ({"output_zero_point": 256}, [rois, *levels], "output_zero_point is 256"),
        ({}, [rois, levels[0][0], *levels[1:]], r"levels\[0].*\[N,H,W,C]"),
        ({}, [wild, *levels], "row 0 has the coordinate nan"),
    ]:
        with pytest.raises(Exception, match=message):
            OnnxRuntime().forward(OP, attributes | changes, inputs)

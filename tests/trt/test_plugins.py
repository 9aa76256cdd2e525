"""The plugins alone: loading them, their fields, and the half that only a runtime calls."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorrt_rtx as trt
from numpy.testing import assert_allclose, assert_array_equal

from roideploy._core import abi, native
from roideploy._runtime import tensorrt
from roideploy._runtime.tensorrt.plugin import RULE_TACTIC
from roideploy_export import build_engine
from support import cases, cli, deform, graphs, nms, reference, specs, stored
from support.hosts import BFLOAT16
from support.paths import ROOT
from support.tensorrt import (
    UNWRITTEN,
    CppPlugin,
    Origin,
    PythonPlugin,
    empty_output,
    need_headers,
    on_the_emulator,
    parsed_fields,
    python_creators,
    view,
)

ADAPTERS = {
    "python": PythonPlugin,
    "c++ 10": lambda channels_last: CppPlugin(10, channels_last),
    "c++ 11": lambda channels_last: CppPlugin(11, channels_last),
}


@pytest.fixture(
    scope="module", params=[(name, hwc) for name in ADAPTERS for hwc in (False, True)], ids=str
)
def adapter(request):
    name, channels_last = request.param
    host = ADAPTERS[name](channels_last)
    yield host
    host.close()


@pytest.mark.parametrize("name", cases.GOLDEN)
def test_golden_values(adapter, name):
    case, content = cases.golden(name)
    assert_allclose(adapter.forward(*case), content["output"], **stored.VALUES)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16])
@pytest.mark.parametrize("op", cases.POOLINGS)
def test_every_operator_type_and_no_boxes(adapter, op, dtype):
    for channels, boxes in ((16, 3), (5, 3), (5, 0)):
        case = cases.make(op, channels=channels, boxes=boxes, output=(2, 2)).astype(dtype)
        expected = reference.expect(case.astype(np.float32), gradients=False)[0]
        found = adapter.forward(*case)
        assert found.dtype == dtype
        assert_allclose(found.astype(np.float32), expected, atol=1e-4, rtol=2**-8, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16])
def test_a_deformable_convolutions_samples_in_every_type(adapter, dtype):
    for seed in (0, 2, 5, 7):
        case = deform.sweep_case(seed).astype(dtype)
        found, expected = adapter.forward(*case), deform.expect(case.astype(np.float32))[0]
        assert found.dtype == dtype
        assert_allclose(found.astype(np.float32), expected, atol=1e-5, rtol=2**-8, strict=True)


@specs.every_spec
def test_every_operator_gets_its_workspace_and_its_output(adapter, spec):
    case = spec.make()
    assert_allclose(adapter.forward(*case), spec.expect(case)[0], **spec.tolerance, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output_width": None}, "the required attribute output_width is missing"),
        ({"alligned": 1}, "unknown attribute alligned"),
        ({"spatial_scale": 1}, "attribute spatial_scale is an int, but must be a float"),
        (
            {"output_height": [1.0, 2.0]},
            "attribute output_height is a list of floats, but must be an int",
        ),
        ({"mode": "cubic"}, "attribute mode is 'cubic'"),
        (
            {"output_height": 2**40},
            "attribute output_height is 1099511627776, but the limit is 4096",
        ),
        ({"format_version": 3}, "the engine has format_version 3, but this roideploy reads 1 to 2"),
        ({"preferred_workspace": 1}, "unknown attribute preferred_workspace"),
    ],
)
def test_bad_fields_are_refused_by_name(adapter, change, message):
    op, attributes, inputs = cases.make("RoIAlign")
    with pytest.raises(ValueError, match=message):
        adapter.forward(
            op, {k: v for k, v in (attributes | change).items() if v is not None}, inputs
        )


WITH_VARIANTS = ["RoIAlign", "MultiScaleRoIAlign", "CropAndResize"]


def test_the_tactics_are_the_rule_and_then_the_variants(adapter):
    assert adapter.run(*cases.make("RoIAlign")).tactics == [RULE_TACTIC, 1, 2, 3, 4]
    for case in (cases.make("RoIAlign", mode="max"), cases.make("RoIPool"), nms.make()):
        assert adapter.run(*case).tactics == []


def test_a_builder_with_no_gpu_takes_the_rule(plugins, tmp_path):
    model, engine = tmp_path / "m.onnx", tmp_path / "m.engine"
    shapes = graphs.save_dynamic(cases.make("RoIAlign"), model)
    build_engine(model, engine, shapes=shapes, plugins=plugins)
    plan = engine.read_bytes()
    offered = {int(number) for number in re.findall(rb"the_node_\d+_(\d+)", plan)}
    assert offered == {RULE_TACTIC, 1, 2, 3, 4}
    assert re.findall(rb'tactic_id="\w+_(\d+)"', plan) == [b"%d" % RULE_TACTIC]


def test_the_timing_cache_id_is_the_operator_and_its_attributes(adapter):
    def id_of(op, attributes):
        return adapter.run(op, attributes, cases.make("RoIPool", channels=4).inputs).timing_cache_id

    size = {"output_height": 2, "output_width": 1}
    assert id_of("RoIPool", size) == (
        "RoIPool format_version=02000000 preferred_workspace=01000000 output_height=02000000 "
        "output_width=01000000 spatial_scale=0000803f"
    )
    assert id_of("RoIAlign", size) == id_of("RoIAlign", {"mode": "avg"} | size)
    changes = [{}, {"sampling_ratio": 2}, {"mode": "max"}, {"spatial_scale": 1 + 2**-23}]
    assert len({id_of("RoIAlign", size | change) for change in changes}) == len(changes)


@on_the_emulator()
def by_variant(case, variant, channels_last):
    output = empty_output(*case)
    inputs = [
        np.moveaxis(np.moveaxis(a, 1, 3).copy(), 3, 1) if channels_last and a.ndim == 4 else a
        for a in case.inputs
    ]
    operator, context = native.Operator(case.op, case.attributes), abi.Context(native.Device.CUDA)
    operator.forward([*map(view, inputs)], view(output), context, variant)
    return output


def test_a_tactic_runs_its_variant(adapter):
    """Variants round differently, so the bits tell them apart."""
    case, seen = cases.make("RoIAlign", channels=16, sampling_ratio=2, wild=False), set()
    for tactic, variant in {RULE_TACTIC: 0, 0: 0, 1: 1, 2: 2, 3: 3, 4: 4, 99: 0}.items():
        found = adapter.run(*case, tactic=tactic).output
        assert_array_equal(found, by_variant(case, variant, adapter.channels_last))
        seen.add(found.tobytes())
    assert len(seen) > 1


@pytest.mark.parametrize("op", WITH_VARIANTS)
def test_the_builder_times_a_detectors_boxes_and_still_gets_its_output(adapter, op):
    case = cases.make(op, channels=1, size=(120, 130), boxes=12, output=(2, 2), sampling_ratio=2)
    run = adapter.run(*case, Origin.BUILDER, tactic=1)
    assert_array_equal(run.output, adapter.forward(*case))

    rows = run.workspace[: case.boxes.nbytes].view(np.float32).reshape(case.boxes.shape)
    sizes = [array.shape[2:] for array in case.inputs if array.ndim == 4]
    sizes = np.tile(np.resize(sizes, (12, 2))[:, ::-1], 2)
    if op == "CropAndResize":
        images, cells = run.workspace[256:].view(np.int32)[:12], rows[:, [1, 0, 3, 2]] * sizes
    else:
        scales = case.attributes.get("spatial_scales") or case.attributes["spatial_scale"]
        images, cells = rows[:, 0], rows[:, 1:] * np.resize(scales, (12, 1))
    assert images.tolist() == [0] * 6 + [1] * 6
    assert ((cells >= 0) & (cells <= sizes)).all()
    assert_allclose(cells[:, 2:] - cells[:, :2], 21, atol=7.001)
    assert len(np.unique(cells, axis=0)) == 12


def test_an_engine_runs_no_sample_boxes(adapter):
    assert (adapter.run(*cases.make("RoIAlign"), tactic=1).workspace == UNWRITTEN).all()


def test_suppression_uses_the_workspace_that_its_engine_has(adapter):
    op, attributes, inputs = case = nms.make()
    with on_the_emulator():
        operator, views = native.Operator(op, attributes), [*map(view, inputs)]
    least, preferred = operator.workspace(views), operator.workspace(views, preferred=True)

    new = adapter.run(*case)
    assert len(new.workspace) == preferred
    assert (new.workspace[least:] != UNWRITTEN).any()

    # The room beyond the least stands for other tensors' memory.
    for head in ({"format_version": 1}, {"format_version": 2, "preferred_workspace": 0}):
        old = adapter.run(op, head | attributes, inputs, Origin.STORED_FIELDS, 0, preferred)
        assert (old.workspace[least:] == UNWRITTEN).all()
        assert_array_equal(old.output, new.output)
        assert old.stored_integers[:2] == [2, 0]  # an engine that is saved again gains no workspace


def test_the_python_plugin_tells_the_logger():
    tensorrt.logger(trt).take()
    with pytest.raises(ValueError, match="format_version 0"):
        python_creators()["RoIPool"].create_plugin(
            "node", parsed_fields({})[0], trt.TensorRTPhase.RUNTIME
        )
    assert "format_version 0" in tensorrt.logger(trt).take()[0]


LOAD = """
import ctypes, importlib, json, sys
package, way, path = sys.argv[1:]
importlib.import_module(package + "_libs")
trt = importlib.import_module(package + "_bindings")
registry = trt.get_plugin_registry()
assert ctypes.CDLL(path) if way == "dlopen" else registry.load_library(path)
ours = [c for c in registry.all_creators if c.plugin_namespace == "roideploy"]
assert all(registry.get_creator(c.name, "1", "roideploy") for c in ours)
print(json.dumps({c.name: [field.name for field in c.field_names] for c in ours}))
"""


@pytest.mark.parametrize("way", ["load_library", "dlopen"])
@pytest.mark.parametrize(
    ("package", "major"), [("tensorrt_lean", 10), ("tensorrt_lean", 11), ("tensorrt_rtx", 11)]
)
def test_the_library_registers(package, major, way):
    need_headers(major)
    library = tensorrt.plugin_library(major, static=way == "dlopen")
    environment = os.environ | {"PYTHONPATH": str(ROOT / f".venv/runtimes/tensorrt-lean-{major}")}
    result = subprocess.run(
        [sys.executable, "-c", LOAD, package, way, library],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {
        name: [p.name for p in op.parameters] for name, op in native.operators().items()
    }
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True).split()[
        2::3
    ]
    assert symbols == ([] if way == "dlopen" else ["getCreators", "setLoggerFinder"])


def test_info_says_which_plugins_are_in_use():
    facts = json.loads(cli.succeeds("info", "--json").out)["tensorrt"]
    library = tensorrt.plugin_library(11)
    assert (facts["package"], facts["plugins"]) == ("tensorrt_rtx", "c++" if library else "python")
    assert library is None or str(library) in cli.succeeds("info").out

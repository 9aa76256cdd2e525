"""NVIDIA's own parser and builder, which need no GPU in TensorRT-RTX."""

import os
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest

import roideploy
from roideploy._runtime.tensorrt.metadata import unpack_metadata
from roideploy_export import build_engine
from support import cases, cli, graphs, nms, rotated_nms
from support.hosts import BFLOAT16
from support.paths import ROOT
from support.tensorrt import need_headers, stored_fields

SHAPES = ["--shape", "input_0:1x5x4x4,2x5x13x19,4x5x99x99", "--shape", "input_1:0x5,9x5,100x5"]

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def save_roi_align(changes=(), dtype=np.float32, without=None):
    op, attributes, inputs = cases.make("RoIAlign")
    attributes = {
        name: value for name, value in (attributes | dict(changes)).items() if name != without
    }
    inputs[1] = inputs[1].astype(dtype)
    onnx.save(
        graphs.one_node(op, attributes, inputs, dynamic=[(0, 2, 3), (0,)], output_type=np.float32),
        "m.onnx",
    )


@pytest.mark.parametrize("dtype", [np.dtype(np.float32), np.dtype(np.float16), BFLOAT16], ids=str)
@pytest.mark.parametrize("op", cases.POOLINGS)
def test_every_operator(op, dtype, plugins):
    shapes = graphs.save_dynamic(cases.make(op).astype(dtype), "m.onnx")
    report = build_engine("m.onnx", "m.engine", shapes=shapes, plugins=plugins)
    assert report.outputs == {"output": (dtype.name, [-1, 5, 3, 4])}
    assert op.encode() in Path("m.engine").read_bytes()


@pytest.mark.parametrize(
    "case",
    [
        *(cases.make(op) for op in cases.POOLINGS),
        cases.make("DeformPSRoIPool", 3),
        cases.make("MultiScaleRoIAlign", spatial_scales=[0.5], level_areas=[]),
    ],
    ids=lambda case: case.op,
)
def test_both_kinds_of_plugin_store_the_same_fields(case):
    need_headers(11)
    shapes = graphs.save_dynamic(case, "m.onnx")
    for kind in ("python", "c++"):
        build_engine("m.onnx", kind, shapes=shapes, plugins=kind)
    python, cpp = (stored_fields(Path(kind).read_bytes(), case.op) for kind in ("python", "c++"))
    assert python == cpp
    assert [name for name, *_ in cpp] == [
        "format_version",
        "preferred_workspace",
        *(k for k, v in case.attributes.items() if v != []),
    ]


@pytest.mark.parametrize(("options", "dtype"), [([], "float32"), (["--fp16"], "float16")])
@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("rfcn", {"scores": 21, "deltas": 4}),
        ("deformable_rfcn", {"scores": 21, "deltas": 4}),
        ("crop_faster_rcnn", {"scores": 21, "deltas": 84}),
        ("region_classifier", {"scores": 1000}),
    ],
)
def test_the_examples(name, outputs, options, dtype):
    spec = f"{ROOT}/examples/{name}.py:build"
    cli.succeeds(
        "export",
        spec,
        "--random-weights",
        "-o",
        "m.onnx",
        "--dynamic",
        "image:0,2,3",
        "rois:0",
        "--no-check",
        *options,
    )
    shapes = [
        "--shape",
        "image:1x3x128x128,1x3x224x320,2x3x640x640",
        "--shape",
        "rois:1x5,300x5,1000x5",
    ]
    for kind in ("python", "c++"):
        if kind == "c++":
            need_headers(11)
        printed = cli.succeeds("engine", "m.onnx", "-o", "m.engine", *shapes, "--plugins", kind).out
        assert "input rois: float32 [-1, 5]" in printed
        for output, width in outputs.items():
            assert f"output {output}: {dtype} [-1, {width}]" in printed


@pytest.mark.parametrize(("make", "columns"), [(nms.make, 4), (rotated_nms.make, 5)])
def test_suppression(plugins, make, columns):
    onnx.save(
        graphs.one_node(*make(0, max_output=17), dynamic=[(0, 1)] * 3, output_type=np.int32),
        "m.onnx",
    )
    sizes = [(1, 1), (2, 5000), (4, 90000)]
    shapes = {"input_0": [(*size, columns) for size in sizes], "input_1": sizes, "input_2": sizes}
    report = build_engine("m.onnx", "m.engine", shapes=shapes, plugins=plugins)
    assert report.outputs == {"output": ("int32", [-1, 17])}


def test_progress_and_the_timing_cache():
    shapes, steps = graphs.save_dynamic(cases.make("RoIAlign"), "m.onnx"), []
    Path("my.cache").write_text("damaged")
    for _ in range(2):
        build_engine(
            "m.onnx",
            "m.engine",
            shapes=shapes,
            timing_cache="my.cache",
            progress=lambda *s: steps.append(s),
        )
        assert Path("my.cache").read_bytes() != b"damaged"
    assert steps[0][1] == 0
    assert steps[-1][1] == steps[-1][2]


def test_a_crash_in_the_builder_is_a_message():
    def crash(*_):
        for child in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
            if b"worker.py" in Path(f"/proc/{child}/cmdline").read_bytes():
                os.kill(int(child), signal.SIGABRT)

    cli.succeeds(
        "export",
        f"{ROOT}/examples/rfcn.py:build",
        "--random-weights",
        "-o",
        "m.onnx",
        "--exporter",
        "torchscript",
    )
    Path("m.engine").write_text("precious")
    with pytest.raises(
        RuntimeError, match=r"TensorRT crashed while it built the engine \(SIGABRT\)"
    ):
        build_engine("m.onnx", "m.engine", progress=crash)
    assert Path("m.engine").read_text() == "precious"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"without": "output_width"}, "the required attribute output_width is missing"),
        ({"changes": {"alligned": 1}}, "unknown attribute alligned"),
        (
            {"changes": {"spatial_scale": 1}},
            "attribute spatial_scale is an int, but must be a float",
        ),
        ({"changes": {"output_height": [1, 2]}}, "attribute output_height is of the type INTS"),
        (
            {"changes": {"sampling_ratio": 300}},
            "attribute sampling_ratio is 300, but the limit is 256",
        ),
        ({"changes": {"plugin_version": "2"}}, "attribute plugin_version must be '1'"),
        ({"dtype": np.float16}, "rois is float16, but must be float32"),
    ],
)
def test_bad_nodes(model, message, plugins):
    save_roi_align(**model)
    assert message in cli.fails("engine", "m.onnx", "-o", "m.engine", *SHAPES, "--plugins", plugins)
    assert not Path("m.engine").exists()


def test_a_parser_error_names_the_node():
    onnx.save(
        graphs.one_node("Unheard", {}, [np.ones(3, np.float32)], "other", output_type=np.float32),
        "m.onnx",
    )
    assert "node the_node (Unheard)" in cli.fails("engine", "m.onnx", "-o", "m.engine")


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (SHAPES[:2], "--shape input_1:1x5,300x5,1000x5"),
        ([*SHAPES, "--shape", "rois:1x5"], "no input 'rois'"),
        ([*SHAPES, "--shape", "input_1:1x4"], "the model fixes at 5"),
        ([*SHAPES, "--shape", "input_1:1x5x1"], "must each have 2 axes"),
        ([*SHAPES, "--shape", "input_1:9x5,3x5,20x5"], "in that order"),
        ([*SHAPES, "--shape", "input_1:1x5,2x5"], "needs one shape, or"),
        (["--shape", "input_1:1by5"], "is not a shape"),
    ],
)
def test_bad_shapes(shapes, message):
    save_roi_align()
    assert message in cli.fails("engine", "m.onnx", "-o", "m.engine", *shapes)


def test_an_engine_that_cannot_load_says_why(monkeypatch):
    monkeypatch.setattr("roideploy._runtime.engine.cuda_devices", tuple)
    save_roi_align()
    cli.succeeds("engine", "m.onnx", "-o", "m.engine", *SHAPES)
    plan = Path("m.engine").read_bytes()
    for content, message in {
        plan: "m.engine: no CUDA device was found",
        plan[:24] + bytes([1, 2, 0, 9]) + plan[28:]: "built by tensorrt_rtx 1.2.0.9, and this is",
        plan[:1000]: "it is cut short",
        b"text": "it is not a TensorRT engine",
    }.items():
        Path("m.engine").write_bytes(content)
        with pytest.raises(RuntimeError, match=message):
            roideploy.Engine("m.engine")


def test_metadata_travels_in_the_engine():
    save_roi_align()
    model, metadata = onnx.load("m.onnx"), {"roideploy.note": "é" * 9000}
    noise = np.random.default_rng(0).bytes(9000).hex()
    onnx.helper.set_model_props(
        model, metadata | {"other": "left out", "roideploy.noise": noise * 9}
    )
    onnx.save(model, "m.onnx")
    assert (
        "roideploy.noise is too long"
        in cli.succeeds("engine", "m.onnx", "-o", "m.engine", *SHAPES).err
    )
    found = unpack_metadata(Path("m.engine").read_bytes())
    assert found.keys() == {"roideploy.note", "roideploy.tensors"}
    assert found["roideploy.note"] == metadata["roideploy.note"]

"""`runtime="openvino"`, which runs our nodes on our own kernels."""

import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import roideploy
from roideploy._runtime import openvino, tuned
from roideploy._runtime.openvino import OpenVinoRunner
from support import cases, cli, graphs, live_rows, specs, stored
from support.end_to_end import wrapped
from support.hosts import OurNodesInOpenVino
from support.partners import assert_partners
from support.paths import DATA

FIRST = DATA / "version-1/detector"
DETECTORS = [
    "version-1/detector/model.onnx",
    *(f"version-2/{name}/model.onnx" for name in ("detectron2", "mmdet", "mmrotate")),
    *(f"release-0.1/seeded/{name}.onnx" for name in ("trim", "portable-end-to-end")),
]


def in_openvino(path, **options):
    return roideploy.Detector(path, runtime="openvino", threads=1, **options)


@specs.every_spec
def test_every_operator(spec):
    for seed in range(3):
        case = spec.make(seed=seed)
        found, expected = OurNodesInOpenVino().forward(*case), spec.expect(case)[0]
        found = live_rows.padded(found, len(expected)) if case.op == "LiveRows" else found
        assert_allclose(found, expected, **spec.tolerance, strict=True)


def test_nodes_that_differ_only_in_their_attributes_stay_apart(tmp_path):
    case, other = cases.make("RoIAlign", aligned=0), cases.make("RoIAlign", aligned=1)
    model, second = graphs.one_node(*case), graphs.one_node(*other).graph.node[0]
    second.name = second.output[0] = "second"
    model.graph.node.append(second)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("second"))
    onnx.save(model, tmp_path / "m.onnx")
    found = OpenVinoRunner(tmp_path / "m.onnx", 1)(graphs.feeds(case.inputs))
    for name, given in {"output": case, "second": other}.items():
        assert_allclose(found[name], specs.SPECS["RoIAlign"].expect(given)[0], atol=1e-4)


def test_our_errors_keep_their_words():
    case = cases.make("RoIAlign")
    with pytest.raises(ValueError, match=r"OpenVINO cannot load .*attribute mode is 'cubic'"):
        OurNodesInOpenVino().forward(case.op, case.attributes | {"mode": "cubic"}, case.inputs)
    case.coordinates[2, 0] = np.nan
    with pytest.raises(ValueError, match=r"RoIAlign: row 2 has the coordinate nan, but"):
        OurNodesInOpenVino().forward(*case)


@pytest.mark.parametrize("name", DETECTORS)
def test_a_stored_detector_gives_its_frameworks_results(name):
    photo, expected = stored.results((DATA / name).parent)
    first, _, last = in_openvino(DATA / name)([photo, photo[5:, ::-1], photo])
    for found in (first, last):
        assert_partners(found, expected, **stored.DETECTIONS)


@pytest.mark.parametrize("name", ["detectron2", "mmrotate"])
def test_end_to_end(name, tmp_path):
    photo, expected = stored.results(DATA / "version-2" / name)
    path = wrapped(DATA / "version-2" / name / "model.onnx", tmp_path / "m.onnx")
    assert_partners(in_openvino(path)(photo), expected, **stored.DETECTIONS)
    threshold = float(expected["scores"][:2].mean())
    assert len(in_openvino(path, score_threshold=threshold)(photo)["boxes"]) == 1


def test_int8():
    photo, expected = stored.results(DATA / "release-0.1/trained")
    detector = in_openvino(DATA / "release-0.1/trained/int8.onnx")
    assert_partners(detector(photo), expected, **stored.INT8_DETECTIONS)
    assert not len(detector(np.zeros_like(photo))["boxes"])


def test_threads_and_pickles():
    photo, expected = stored.results(FIRST)
    detector = pickle.loads(pickle.dumps(in_openvino(FIRST / "model.onnx")))
    assert detector.providers == []
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(detector, [photo] * 12):
            assert_partners(found, expected, **stored.DETECTIONS)


def test_a_program_needs_no_onnx_runtime_and_ends_cleanly():
    code = f"""
import sys, numpy, roideploy
sys.modules["onnxruntime"] = None
detector = roideploy.Detector({str(FIRST / "model.onnx")!r}, runtime="openvino")
print(len(detector(numpy.load({str(FIRST / "results.npz")!r})["photo"])["boxes"]))
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120
    )
    count = len(stored.results(FIRST)[1]["boxes"])
    assert (result.returncode, result.stdout, result.stderr) == (0, f"{count}\n", "")


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, choice = DATA / "release-0.1/seeded/trim.onnx", ("--runtime", "openvino")
    Image.fromarray(stored.results(model.parent)[0]).save("1.png")
    cli.succeeds("detect", model, "1.png", "-o", "truth")
    cli.succeeds(
        "bench", model, "--runtime", "onnxruntime", "openvino", "--seconds", 0, "--json", "t"
    )
    timings = json.loads((tmp_path / "t").read_text())["results"]
    assert [(t["runtime"], t["device"]) for t in timings] == [
        ("onnxruntime", "cpu"),
        ("openvino", "cpu"),
    ]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    cli.succeeds("detect", model, "1.png", "-o", "found", *choice)
    truth = ("--annotations", "truth/detections.json", "--images", ".")
    cli.succeeds("eval", model, *truth, *choice, "--json", "scores")
    assert json.loads((tmp_path / "scores").read_text())["bbox"]["AP"] == pytest.approx(1)
    assert "--runtime is for a file" in cli.fails("eval", "torchvision:any", *truth, *choice)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runtime": "vino"}, "must be one of onnxruntime, openvino, tensorrt"),
        ({"runtime": "tensorrt"}, "is no engine: build one"),
        ({"runtime": "openvino", "providers": ["CUDAExecutionProvider"]}, "are for ONNX Runtime"),
    ],
)
def test_a_wrong_choice(options, message):
    with pytest.raises(ValueError, match=message):
        roideploy.Detector(FIRST / "model.onnx", **options)


def test_a_file_that_it_cannot_load(tmp_path):
    with pytest.raises(FileNotFoundError, match="there is no model file"):
        in_openvino(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_text("text")
    with pytest.raises(ValueError, match="OpenVINO cannot load"):
        in_openvino(tmp_path / "m.onnx")


TUNED = DATA / "release-0.1/trained/tuned.onnx"


def runs_in_openvino(*arguments, **options):
    return isinstance(roideploy.Detector(*arguments, **options)._pipeline.runner, OpenVinoRunner)


def test_a_tuned_file_names_its_runtime_unless_the_caller_does(monkeypatch):
    assert runs_in_openvino(TUNED)
    assert not runs_in_openvino(TUNED, runtime="onnxruntime")
    assert not runs_in_openvino(TUNED, ["CPUExecutionProvider"])
    assert "openvino" in cli.succeeds("bench", TUNED, "--seconds", 0, "--device", "cpu").out
    monkeypatch.setattr(tuned, "is_installed", lambda _: False)
    with pytest.warns(RuntimeWarning, match="tuned for openvino, which is not installed"):
        assert not runs_in_openvino(TUNED)


@pytest.mark.parametrize(
    ("own", "given", "hint"),
    [
        (None, None, "f32"),
        (None, "bfloat16", "bf16"),
        ("bfloat16", None, "bf16"),
        ("bfloat16", "float32", "f32"),
    ],
)
def test_openvino_is_asked_for_bfloat16_only_by_choice(own, given, hint, tmp_path, monkeypatch):
    model = onnx.load(FIRST / "model.onnx")
    for key, value in tuned.Tuned("openvino", own).to_metadata().items():
        model.metadata_props.add(key=key, value=value)
    onnx.save(model, tmp_path / "m.onnx")
    core, hints = openvino.load().Core, []
    compile_model = core.compile_model

    def noting(self, graph, device, settings):
        hints.append(settings["INFERENCE_PRECISION_HINT"])
        return compile_model(self, graph, device, settings | {"INFERENCE_PRECISION_HINT": "f32"})

    monkeypatch.setattr(core, "compile_model", noting)
    monkeypatch.setattr(openvino, "has_bfloat16", lambda: True)
    roideploy.Detector(tmp_path / "m.onnx", precision=given)
    assert hints == [hint]


def test_a_precision_that_cannot_be_had(monkeypatch):
    with pytest.raises(ValueError, match="only in the runtime openvino"):
        roideploy.Detector(FIRST / "model.onnx", precision="bfloat16")
    with pytest.raises(ValueError, match="precision is 'float16'"):
        in_openvino(FIRST / "model.onnx", precision="float16")
    monkeypatch.setattr(openvino, "has_bfloat16", lambda: False)
    with pytest.warns(RuntimeWarning, match="no bfloat16"):
        detector = in_openvino(FIRST / "model.onnx", precision="bfloat16")
    photo, expected = stored.results(FIRST)
    assert_partners(detector(photo), expected, **stored.DETECTIONS)


def test_no_node_runs_where_a_signal_could_be_raised_in_it(monkeypatch):
    """OpenVINO would ignore that exception, and go on with the node's old output."""
    threads, node = set(), openvino._operation()
    for name in ("evaluate", "validate_and_infer_types"):

        def noting(*arguments, own=getattr(node, name)):  # noqa: B008
            threads.add(threading.get_ident())
            return own(*arguments)

        monkeypatch.setattr(node, name, noting)
    in_openvino(FIRST / "model.onnx")(stored.results(FIRST)[0])
    assert threads
    assert threading.get_ident() not in threads

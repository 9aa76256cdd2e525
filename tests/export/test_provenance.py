"""What a file records of its origin, and what `roideploy info` makes of it."""

import contextlib
import hashlib
import json
import os
import pty
import subprocess
import sys

import onnx
import pytest
import safetensors.torch
import torch
import torchvision

import roideploy
import roideploy_export
from roideploy._runtime.tensorrt.metadata import pack_metadata, unpack_metadata
from roideploy_export._torch.request import Request
from support import cli, shapes
from support.paths import DATA, ROOT

SOURCE = (f"{shapes.FOLDER}/model.py:build", "--weights", shapes.WEIGHTS)


def facts_of(path):
    return json.loads(cli.succeeds("info", path, "--json").out)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("provenance") / "m.onnx"
    names, photo = shapes.FOLDER / "classes.txt", shapes.FOLDER / "photo.jpg"
    options = ("--classes", names, "--example", photo, "--score-threshold", "0.3")
    cli.succeeds("export", *SOURCE, "-o", path, *options)
    return path


def test_the_file_says_where_it_came_from(exported):
    onnx.checker.check_model(exported)
    facts = facts_of(exported)["provenance"]
    state = safetensors.torch.load_file(shapes.WEIGHTS)
    tensors = b"".join(state[key].numpy().tobytes() for key in shapes.untrained().state_dict())
    assert facts["source"] == "model.py:build"
    assert facts["weights"] == {
        "file": "weights.safetensors",
        "file_sha256": hashlib.sha256(shapes.WEIGHTS.read_bytes()).hexdigest(),
        "tensors_sha256": hashlib.sha256(tensors).hexdigest(),
    }
    assert facts["versions"]["torch"] == torch.__version__
    assert facts["versions"]["torchvision"] == torchvision.__version__
    assert facts["detections"] == {"most": 20, "score_threshold": 0.3, "nms_threshold": 0.5}
    assert roideploy.Detector(exported).settings.score_threshold == 0.3
    assert (facts["proposals"]["most"], facts["proposals"]["each_level"]) == (50, 200)
    assert "paired" in facts["check"]["compared"]["the final detections"]


def test_no_path_of_the_machine_is_in_the_file(exported):
    content = exported.read_bytes()
    for folder in (ROOT, exported.parent, sys.prefix):
        assert os.fsencode(folder) not in content
    settings = ["MODEL.WEIGHTS", "/home/me/last.pth", "SEED=1"]
    assert Request(settings=settings).recorded_changes() == ["MODEL.WEIGHTS=(a path)", "SEED=1"]


def test_an_engine_and_a_rewritten_file_keep_the_record(exported, tmp_path):
    engine, int8 = tmp_path / "m.engine", tmp_path / "int8.onnx"
    cli.succeeds("engine", exported, "-o", engine, "--max-batch", "2")
    cli.succeeds("quantize", exported, "-o", int8, "--images", shapes.FOLDER, "--no-check")
    original = facts_of(exported)["provenance"]
    assert facts_of(engine)["provenance"] == original
    assert facts_of(int8)["provenance"] == original | {"later_steps": ["quantize"]}
    for path, kind in ((engine, "engine of tensorrt_rtx"), (int8, "ONNX file, opset 18, int8")):
        printed = cli.succeeds("info", path).out
        assert kind in printed
        assert "disc, square, triangle, from label 1 on" in printed
        assert "up to 20, with a score above 0.3, after NMS at IoU 0.5" in printed
        assert original["weights"]["file_sha256"] in printed


def test_class_names_come_before_the_record_in_an_engine():
    def noise(seed):
        return hashlib.shake_128(seed).hexdigest(1800)

    metadata = {"roideploy.class_names": noise(b"a") + "!", "roideploy.provenance": noise(b"b")}
    name, dropped = pack_metadata(metadata)
    assert [*unpack_metadata(name.encode())] == ["roideploy.class_names"]
    assert dropped == ["roideploy.provenance"]


def test_a_module_from_python_with_no_check(tmp_path):
    steps, path = [], tmp_path / "m.onnx"
    options = {"exporter": "torchscript", "check": False, "progress": steps.append}
    roideploy_export.export(torch.nn.Linear(2, 2), torch.ones(1, 2), path, **options)
    printed = " ".join(cli.succeeds("info", path).out.split())
    assert "source Linear weights as the model held them" in printed
    assert "export's check skipped" in printed
    assert steps == ["tracing the model", "writing the file"]


def test_a_file_from_before_the_record():
    printed = " ".join(cli.succeeds("info", DATA / "version-2/mmdet/model.onnx").out.split())
    assert "classes cat, dog, from label 0 on source not recorded" in printed


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ("[]", "is damaged"),
        ('{"format_version": 1}', "it lacks"),
        ('{"format_version": 2}', "upgrade"),
    ],
)
def test_a_record_that_cannot_be_read(record, message, tmp_path):
    model = onnx.load(DATA / "version-1/RoIAlign.onnx")
    onnx.helper.set_model_props(model, {"roideploy.provenance": record})
    onnx.save(model, tmp_path / "m.onnx")
    assert message in cli.fails("info", tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("name", "message"),
    [("notes.onnx", "is not an ONNX model"), ("notes.engine", "is not a TensorRT engine")],
)
def test_info_on_another_kind_of_file(name, message, tmp_path):
    (tmp_path / name).write_text("some notes")
    assert message in cli.fails("info", tmp_path / name)
    assert "there is no" in cli.fails("info", tmp_path / f"gone-{name}")


def test_a_terminal_shows_each_step(tmp_path):
    command = [sys.executable, "-m", "roideploy_export", "export", *SOURCE]
    command += ["-o", tmp_path / "m.onnx", "--exporter", "torchscript"]
    screen, terminal = pty.openpty()
    environment = {"PATH": os.defpath, "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    environment |= {"TERM": "xterm", "ORT_DISABLE_TELEMETRY": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
            while part := reader.read(4096):  # a closed terminal ends with an error
                shown += part
        assert run.stdout.read().startswith(b"Wrote ")
    for step in (b"building the model", b"tracing the model", b"checking a wide strip"):
        assert step in shown

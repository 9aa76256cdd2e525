"""What users stored, and the programs that they wrote, keep working."""

import argparse
import dataclasses
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorrt_rtx as trt
import torch
from numpy.testing import assert_allclose

import roideploy
import roideploy_export
from roideploy import nn, ops
from roideploy._core import native
from roideploy._detector.settings import Settings
from roideploy._runtime.tensorrt.metadata import unpack_metadata
from roideploy_export._cli import make_parser
from roideploy_export._commands.export import Report
from roideploy_export._targets.engine import EngineReport
from support import stored
from support.frameworks import assert_partners
from support.paths import DATA, ROOT
from support.tensorrt import UNWRITTEN, CppPlugin, Origin, PythonPlugin, need_headers, stored_fields

STORED = DATA / "version-1"
OPERATORS = sorted(path.stem for path in STORED.glob("*.onnx"))
# The bytes of workspace in an engine with these fields, which its plugin must never go beyond.
RESERVED = {f"version-1/{op}": 0 for op in OPERATORS if "NMS" not in op and op != "LiveRows"} | {
    "version-2/LiveRows": 0,
    "version-1/PaddedNMS": 1088,
    "version-2/PaddedNMS": 5184,
    "version-2/PaddedNMSRotated": 6144,
}


@pytest.mark.parametrize(
    ("folder", "version"), [("onnxruntime-1.18", "1.18.0"), ("", onnxruntime.__version__)]
)
def test_one_library_runs_the_stored_models_on_the_oldest_and_the_newest_runtime(folder, version):
    assert {*native.operators()} >= {*OPERATORS}
    environment = os.environ | (
        {"PYTHONPATH": str(ROOT / ".venv/runtimes" / folder)} if folder else {}
    )
    command = [
        sys.executable,
        ROOT / "tests/production/run_stored_models.py",
        roideploy.ort_library_path(),
    ]
    assert (
        subprocess.check_output(command, env=environment, text=True)
        == f"{len(OPERATORS)} models on {version}\n"
    )


def read_stored_fields(path):
    values = {}
    for name, number, text in json.loads(path.read_text()):
        kind, data = trt.PluginFieldType(number).name, bytes.fromhex(text)
        if kind == "CHAR":
            values[name] = data[:-1].decode()
        else:
            array = np.frombuffer(data, kind.lower())
            values[name] = array.item() if array.size == 1 else array.tolist()
    return values


@pytest.mark.parametrize("kind", ["python", "c++"])
@pytest.mark.parametrize("name", RESERVED)
def test_stored_plugin_fields_run_in_the_workspace_that_was_reserved(name, kind):
    host = PythonPlugin(False) if kind == "python" else CppPlugin(11, False)
    op, fields = Path(name).name, read_stored_fields(DATA / f"{name}.fields.json")
    *inputs, output = np.load(STORED / f"{op}.npz").values()
    run = host.run(op, fields, inputs, Origin.STORED_FIELDS, 0, RESERVED[name] + 2**20)
    host.close()
    assert_allclose(run.output, output, **stored.VALUES)
    assert (run.workspace[RESERVED[name] :] == UNWRITTEN).all()
    assert run.stored_names == [*fields]


@pytest.mark.parametrize(
    ("op", "images", "count", "max_output", "least", "preferred"),
    [
        ("PaddedNMS", 1, 1000, 100, 10592, 100544),
        ("PaddedNMS", 2, 5000, 1000, 179072, 5481216),
        ("PaddedNMS", 1, 90000, 300, 1055776, 11630544),
        ("PaddedNMSRotated", 1, 1000, 100, 12192, 116544),
        ("PaddedNMSRotated", 2, 5000, 1000, 211072, 5641216),
        ("PaddedNMSRotated", 1, 90000, 300, 1060576, 13070544),
    ],
)
def test_suppression_asks_for_no_more_than_stored_engines_reserved(
    op, images, count, max_output, least, preferred
):
    """A plugin works the size out anew, so one that grows needs a new format version."""
    operator = native.Operator(op, {"max_output": max_output, "iou_threshold": 0.5})
    given = [
        (1, (images, count, 4 + ("Rotated" in op))),
        (1, (images, count)),
        (6, (images, count)),
    ]
    inputs = [native.tensor(*tensor) for tensor in given]
    assert operator.workspace(inputs) <= least
    assert operator.workspace(inputs, preferred=True) <= preferred


@pytest.mark.parametrize("kind", ["python", "c++"])
@pytest.mark.parametrize("op", OPERATORS)
def test_an_engine_stores_the_newest_stored_fields(op, kind, tmp_path):
    if kind == "c++":
        need_headers(11)
    engine, newest = tmp_path / "m.engine", max(DATA.glob(f"version-*/{op}.fields.json"))
    roideploy_export.build_engine(
        STORED / f"{op}.onnx", engine, plugins=kind, timing_cache=tmp_path / "cache"
    )
    assert stored_fields(engine.read_bytes(), op) == json.loads(newest.read_text())


def test_stored_detector_metadata():
    settings = Settings.from_metadata(
        unpack_metadata((STORED / "detector-engine-name.txt").read_bytes())
    )
    assert settings == Settings(
        800,
        1333,
        None,
        32,
        [0.485, 0.456, 0.406],
        [0.229, 0.224, 0.225],
        ["__background__", "cat"],
        2,
    )


def parameters_of(thing):
    return [
        f"{p.kind.name.lower()} {p.name}" + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(thing).parameters.values()
    ]


def public_interface():
    found = {}
    for module in (roideploy, ops, nn, roideploy_export):
        for name in module.__all__:
            thing = getattr(module, name)
            found[f"{module.__name__}.{name}"] = parameters_of(thing)
            if inspect.isclass(thing):
                method = "forward" if module is nn else "__call__"
                found[f"{module.__name__}.{name}.{method}"] = parameters_of(getattr(thing, method))
    for report in (Report, EngineReport):
        found[report.__name__] = [field.name for field in dataclasses.fields(report)]
    (commands,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        found[f"roideploy {name}"] = sorted(
            flag for action in parser._actions for flag in action.option_strings or [action.dest]
        )
    return found


def breaks(released, current):
    """What a call that was written against the released parameters or flags would trip over."""
    lost = [f"lost {entry}" for entry in released if entry not in current]
    positional = [entry for entry in released if entry.startswith("positional")]
    moved = ["moved a positional parameter"] if current[: len(positional)] != positional else []
    required = [
        f"requires {entry}"
        for entry in current
        if entry not in released and not entry.startswith(("-", "var_")) and "=" not in entry
    ]
    return lost + moved + required


def test_public_names_and_flags_only_grow():
    released, current = json.loads((STORED / "interface.json").read_text()), public_interface()
    assert released.keys() <= current.keys()
    for name, entries in released.items():
        if name.endswith("Report"):  # which programs read, and do not make
            assert current[name][: len(entries)] == entries
        else:
            assert not breaks(entries, current[name]), name


@pytest.mark.parametrize(
    ("current", "count"),
    [
        (["positional_only a", "keyword_only b=1", "keyword_only c=None", "--new"], 0),
        (["positional_only a", "positional_only c=0", "keyword_only b=1"], 0),
        (["positional_only c=0", "positional_only a", "keyword_only b=1"], 1),
        (["positional_only a", "keyword_only b=2"], 1),
        (["positional_only a", "keyword_only b=1", "keyword_only c"], 1),
        (["positional_only a"], 1),
    ],
)
def test_what_counts_as_a_break(current, count):
    assert len(breaks(["positional_only a", "keyword_only b=1"], current)) == count


def test_stored_pickles_and_checkpoints_of_modules():
    modules = torch.load(STORED / "modules.pt", weights_only=False)
    assert {type(module).__name__ for module, *_ in modules} == {*released_names("roideploy.nn")}
    for module, state, inputs, output in modules:
        module.load_state_dict(state)
        torch.testing.assert_close(module(*inputs), output, **stored.VALUES)
        assert type(module).__name__ in repr(module)


def released_names(module):
    names = json.loads((STORED / "interface.json").read_text())
    return [name.split(".")[2] for name in names if name.startswith(f"{module}.")]


@pytest.mark.parametrize(
    ("version", "name"),
    [(2, "detectron2"), (2, "mmdet"), (2, "mmrotate"), (3, "detectron2"), (3, "mmrotate")],
)
def test_a_stored_detector_of_a_later_format(version, name):
    photo, expected = stored.results(DATA / "version-2" / name)
    detector = roideploy.Detector(DATA / f"version-{version}" / name / "model.onnx")
    assert detector.class_names == ["cat", "dog"]
    assert len(expected["boxes"]) >= 3
    assert_partners(detector(photo), expected, **stored.DETECTIONS)


@pytest.mark.parametrize("version", [2, 3])
def test_other_detectors_still_write_their_format(version):
    model = onnx.load(DATA / f"version-{version}" / "detectron2" / "model.onnx")
    stored = {entry.key: entry.value for entry in model.metadata_props}
    assert Settings.from_metadata(stored).to_metadata().items() <= stored.items()


def test_torchvisions_detectors_still_write_format_1():
    stored = unpack_metadata((STORED / "detector-engine-name.txt").read_bytes())
    written = Settings.from_metadata(stored).to_metadata()
    assert {k: json.loads(v) for k, v in written.items()} == {
        k: json.loads(v) for k, v in stored.items()
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "reads up to 3; upgrade it"),
        ({"resize": "lanczos"}, "damaged: resize is 'lanczos'"),
        ({"border": {"size": None}}, "damaged"),
    ],
)
def test_detector_metadata_that_cannot_be_followed(change, message):
    metadata = Settings(800, 1333, None, 32, [0], [1], framework="mmdet").to_metadata()
    ((key, text),) = metadata.items()
    with pytest.raises(ValueError, match=message):
        Settings.from_metadata({key: json.dumps(json.loads(text) | change)})


def test_a_stored_detector():
    photo, expected = stored.results(STORED / "detector")
    detector = roideploy.Detector(STORED / "detector" / "model.onnx")
    assert detector.class_names == ["__background__", "cat", "dog"]
    assert len(expected["boxes"]) == 4
    assert_partners(detector(photo), expected, **stored.DETECTIONS)

"""What users stored keeps working."""

import json
import os
import pickle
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
from roideploy._core import native
from roideploy._detector.settings import Settings
from roideploy._runtime.tensorrt.metadata import unpack_metadata
from support import cli, stored
from support.box_heads import assert_labelled, assert_rows_in_order
from support.partners import assert_partners, assert_same_segments
from support.paths import DATA, ROOT
from support.tensorrt import UNWRITTEN, CppPlugin, Origin, PythonPlugin, need_headers, stored_fields

STORED = DATA / "version-1"
OPERATORS = sorted(path.stem for path in STORED.glob("*.onnx"))
# The bytes of workspace in an engine with these fields, which its plugin must never go beyond.
RESERVED = {
    f"{path.parent.name}/{path.name.partition('.')[0]}": 0
    for path in sorted(DATA.glob("version-*/*.fields.json"))
} | {
    "version-1/PaddedNMS": 1088,
    "version-2/PaddedNMS": 5184,
    "version-2/PaddedNMSRotated": 6144,
    "version-2/PrepareImages": 752,
    "version-2/SoftNMS": 2400,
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
    saved = {"format_version": 2, "preferred_workspace": 0} | fields | {"format_version": 2}
    assert run.stored_names == [*saved]
    assert run.stored_integers == [value for value in saved.values() if isinstance(value, int)]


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


def test_a_stored_pickle_of_detections():
    found = pickle.loads((DATA / "version-6/detections.pickle").read_bytes())
    assert found.names == ["dog"]
    assert found.to_coco()[0]["bbox"] == [1, 2, 4, 6]
    assert found.draw(np.zeros((20, 30, 3), np.uint8)).size == (30, 20)


def test_stored_pickles_and_checkpoints_of_modules():
    modules = torch.load(STORED / "modules.pt", weights_only=False)
    assert len({type(module) for module, *_ in modules}) == 10
    for module, state, inputs, output in modules:
        module.load_state_dict(state)
        torch.testing.assert_close(module(*inputs), output, **stored.VALUES)
        assert type(module).__name__ in repr(module)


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


@pytest.mark.parametrize("name", ["bands", "bands-end-to-end"])
def test_a_stored_detector_of_raw_samples_and_its_record(name):
    photo, expected = stored.results(DATA / "version-4/bands")
    path = DATA / "version-4" / name / "model.onnx"
    assert len(expected["boxes"]) == 5
    assert_partners(roideploy.Detector(path)(photo), expected, **stored.DETECTIONS)
    printed = " ".join(cli.succeeds("info", path).out.split())
    assert "5 × uint16, as they are stored; not turned by EXIF" in printed
    assert "up to 5, with a score above 0.3" in printed
    assert "source FasterRCNN" in printed


@pytest.mark.parametrize(
    ("name", "loader"),
    [
        ("version-1/detector", "any"),
        ("version-2/detectron2", "pillow"),
        ("version-2/mmdet", "opencv"),
    ],
)
def test_earlier_detectors_still_turn_photos_upright(name, loader):
    settings = Settings.from_metadata(metadata_of(DATA / name))
    assert (settings.loader, settings.exif, settings.samples) == (loader, "apply", "uint8")


def test_a_stored_detector_with_tiles_and_further_outputs():
    photo, expected = stored.results(DATA / "version-5/tiles")
    detector = roideploy.Detector(DATA / "version-5/tiles/model.onnx")
    assert (detector.settings.tile, detector.settings.overlap) == ([64, 96], 16)
    found = detector(photo)
    assert_rows_in_order(found, expected.pop("class_scores"), expected.pop("embeddings"))
    assert_partners({name: found[name] for name in expected}, expected, **stored.DETECTIONS)
    assert detector(np.tile(photo, (2, 2, 1)))["boxes"][:, 2].max() > 96


@pytest.mark.parametrize("name", ["model", "end-to-end"])
def test_a_stored_detector_that_takes_boxes(name):
    photo, expected = stored.results(DATA / "version-5/given-boxes")
    found = roideploy.Detector(DATA / f"version-5/given-boxes/{name}.onnx")(
        photo, expected["boxes"]
    )
    assert_labelled(found, **expected, first_label=1)


@pytest.mark.parametrize("name", ["panoptic", "scale-factor"])
def test_a_stored_detector_with_other_steps(name):
    photo, expected = stored.results(DATA / "version-6" / name)
    found = roideploy.Detector(DATA / "version-6" / name / "model.onnx")(photo)
    if name == "panoptic":
        assert_same_segments(found, expected.pop("segment_labels"))
    assert_partners(found, expected, **stored.DETECTIONS)


def metadata_of(folder):
    return {entry.key: entry.value for entry in onnx.load(folder / "model.onnx").metadata_props}


def test_metadata_is_written_as_the_newest_stored_file_has_it():
    metadata = metadata_of(DATA / "version-6/panoptic")
    assert Settings.from_metadata(metadata).to_metadata().items() <= metadata.items()


@pytest.mark.parametrize("name", ["version-1/detector", "version-2/mmdet"])
def test_earlier_metadata_is_written_again_in_the_newest_format(name):
    key, settings = "roideploy.detector", Settings.from_metadata(metadata_of(DATA / name))
    earlier, newest, written = (
        json.loads(metadata[key])
        for metadata in (
            metadata_of(DATA / name),
            metadata_of(DATA / "version-6/panoptic"),
            settings.to_metadata(),
        )
    )
    assert written.keys() == newest.keys()
    if earlier.get("border"):
        earlier["border"]["is_square"] = False
    assert written.items() >= (earlier | {"format_version": 6, "end_to_end": False}).items()
    assert Settings.from_metadata(settings.to_metadata()) == settings


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 7}, "reads up to 6; upgrade it"),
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

"""Detectors on a real Triton server, which `roideploy triton --serve` starts."""

import base64
import json
import re
import shutil
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from tritonclient.utils import InferenceServerException

import roideploy
import roideploy_export
from serving import load
from support import cli, constant_detector, detectors, shapes, stored, triton
from support.partners import assert_partners
from support.paths import DATA, ROOT

NAMES = ["円盤", 'مربع "\\\n', "trójkąt 🔺"]
# Those of format 3 are end to end.
STORED = ["2-detectron2", "2-mmdet", "2-mmrotate", "3-detectron2", "3-mmrotate"]
GREY = np.full((64, 128, 3), 102, np.uint8)

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


@pytest.fixture(scope="module")
def photos():
    return load.make_photos(21)


@pytest.fixture(scope="module")
def keypoint_rcnn():
    return detectors.small(
        "keypoint", thin=True, min_size=96, max_size=160, box_detections_per_img=6
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory, keypoint_rcnn):
    folder = tmp_path_factory.mktemp("triton")
    models = folder / "my modèls"

    def add(path, *flags):
        cli.succeeds("triton", path, "-o", models, *flags)

    add(load.export(folder / "shapes.onnx", class_names=NAMES, exif="apply", check=False))
    add(load.export(folder / "portable.onnx", end_to_end=True, portable=True, check=False))
    for name in STORED:
        add(DATA / f"version-{name.replace('-', '/')}/model.onnx", "--name", name)
    path = folder / "key points.onnx"
    roideploy_export.export(keypoint_rcnn, None, path, exporter="torchscript", check=False)
    add(path)
    add(constant_detector.save(folder / "grey.onnx", channels=1), "--takes", "photos")
    add(DATA / "version-5/tiles/model.onnx", "--name", "tiles", "--tile", "48x64")
    add(DATA / "version-5/given-boxes/model.onnx", "--name", "boxes")
    shutil.copytree(Path(__file__).with_name("stored"), models / "stored")
    shutil.copy(DATA / "version-1/detector/model.onnx", models / "stored/1")
    # Completing a configuration only starts each model's Python once more.
    with triton.serving(models, "--disable-auto-complete-config") as started:
        yield started
    assert started.status == 0


@pytest.fixture(params=triton.CLIENTS)
def client(server, request):
    with server.client(request.param) as opened:
        yield opened


@pytest.fixture
def grpc(server):
    with server.client("grpc") as opened:
        yield opened


def test_it_listens_on_loopback_alone(server):
    addresses = re.findall(r"Started [\w ]+ at ([\d.]+):(\d+)", server.log())
    assert sorted(addresses) == sorted(("127.0.0.1", str(port)) for port in server.ports.values())


@pytest.mark.parametrize("model", ["shapes", "portable"])
def test_the_precision_is_pytorchs(grpc, photos, model):
    served, stock = load.precisions(grpc, model, photos)
    assert min(stock) > 0.5
    assert served == pytest.approx(stock, abs=0.002)


def test_each_of_many_clients_gets_its_own_answer(server, photos):
    assert load.send(server, photos, requests=160, clients=16)[1] == 16
    assert max(load.batch_sizes(server)) > 1


def test_several_photos_with_their_own_thresholds(client, photos):
    chosen, thresholds = photos[:4], [0.6, 0.9, 1, 0.5]
    contents = [photo.content for photo in chosen]
    answers = client.detect("shapes", contents, thresholds)
    for photo, least, rows in zip(chosen, thresholds, answers, strict=True):
        expected = {k: v[photo.expected["scores"] >= least] for k, v in photo.expected.items()}
        assert_partners(triton.decoded(rows, photo.size), expected)
        assert [name.decode() for name in rows["names"]] == [NAMES[n - 1] for n in rows["labels"]]
    assert {name.decode() for rows in answers for name in rows["names"]} == {*NAMES}
    padded = client.tensors("shapes", contents, thresholds)
    assert padded.pop("count")[2] == 0
    assert not any(value for values in padded.values() for value in values[2].ravel())


def test_tiles_and_further_outputs(grpc):
    photo, _ = stored.results(DATA / "version-5/tiles")
    expected = roideploy.Detector(DATA / "version-5/tiles/model.onnx", tile=(48, 64))(photo)
    outputs = grpc.tensors("tiles", [triton.encoded(photo)], [0])
    assert outputs["count"] > 6  # which is the limit for one tile
    for name in ("boxes", "class_scores", "embeddings"):
        assert_allclose(outputs[name][0], expected[name], atol=1e-3)


def test_given_boxes(server):
    photo, expected = stored.results(DATA / "version-5/given-boxes")
    content = base64.b64encode(triton.encoded(photo)).decode()
    inputs = [
        {"name": "photo", "shape": [1, 1], "datatype": "BYTES", "data": [content]},
        {
            "name": "given_boxes",
            "shape": [1, 5, 4],
            "datatype": "FP32",
            "data": expected["boxes"].ravel().tolist(),
        },
    ]
    address = f"http://127.0.0.1:{server.ports['http']}/v2/models/boxes/infer"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(address, json.dumps({"inputs": inputs}).encode()) as reply:
        outputs = {each["name"]: each["data"] for each in json.load(reply)["outputs"]}
    assert_allclose(outputs["class_scores"], expected["scores"].ravel(), atol=1e-3)


def test_a_photo_with_no_detections(client):
    outputs = client.tensors("shapes", [triton.encoded(GREY)], [0.5])
    assert outputs.pop("count").tolist() == [[0]]
    assert {name: values.shape for name, values in outputs.items()} == {
        "boxes": (1, 0, 4),
        **dict.fromkeys(["scores", "labels", "names", "masks"], (1, 0)),
    }


@pytest.mark.parametrize(
    ("second", "threshold", "message"),
    [
        (b"\xff\xd8\xff", 0.5, r"cannot read photo\[1]: "),
        (str(shapes.FOLDER / "photo.jpg").encode(), 0.5, "it is not a picture"),
        (None, 50, "score_threshold is 50, but must be from 0 to 1"),
        (None, 0.01, "the model itself drops every score below 0.05"),
        (None, np.nan, "score_threshold is nan"),
    ],
    ids=["cut", "path", "percent", "low", "nan"],
)
def test_a_bad_request_is_the_clients_fault(client, photos, second, threshold, message):
    whole = photos[0].content
    with pytest.raises(InferenceServerException, match=message) as caught:
        client.detect("shapes", [whole, second or whole], [0.5, threshold])
    assert caught.value.status() in ("400", "StatusCode.INVALID_ARGUMENT")


@pytest.mark.parametrize(
    ("count", "message"), [(0, "the request has no photo"), (2, "batch size does not match")]
)
def test_a_threshold_with_no_photo_of_its_own(grpc, photos, count, message):
    with pytest.raises(InferenceServerException, match=message):
        grpc.tensors("shapes", [photos[0].content] * count, [0.5])


def test_photos_are_read_as_files_are(grpc):
    pixels = shapes.picture(1)[0]
    (expected,) = detectors.stock_detections(shapes.trained(), pixels)
    exif = Image.Exif()
    exif[0x0112] = 6
    contents = [
        triton.encoded(np.rot90(pixels), exif=exif),
        triton.encoded(pixels, "TIFF", compression="tiff_lzw"),
        triton.encoded(pixels, "WEBP", lossless=True),
    ]
    for rows in grpc.detect("shapes", contents):
        assert_allclose(rows["boxes"], expected["boxes"], atol=0.01)


def test_plain_json_with_a_photo_in_base_64(server, photos):
    data = [base64.b64encode(photos[0].content).decode()]
    body = {"inputs": [{"name": "photo", "shape": [1, 1], "datatype": "BYTES", "data": data}]}
    url = f"http://127.0.0.1:{server.ports['http']}/v2/models/shapes/infer"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, json.dumps(body).encode()) as response:
        outputs = {row["name"]: row["data"] for row in json.load(response)["outputs"]}
    assert_allclose(outputs["boxes"], photos[0].expected["boxes"].ravel(), atol=0.01)
    assert outputs["names"] == [NAMES[n - 1] for n in photos[0].expected["labels"]]


def test_the_manuals_client(server, photos, tmp_path, monkeypatch, capsys):
    (code,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/triton.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("photo.jpg").write_bytes(photos[0].content)
    exec(code.replace(":8000", f":{server.ports['http']}").replace('"model"', '"stored"'), {})
    with server.client("grpc") as client:
        (rows,) = client.detect("stored", [photos[0].content])
    printed = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert printed == [name.decode() for name in rows["names"]] != []


@pytest.mark.parametrize("name", STORED)
def test_each_frameworks_own_results(client, name):
    photo, expected = stored.results(DATA / "version-2" / name[2:])
    (rows,) = client.detect(name, [triton.encoded(photo)])
    assert_partners(triton.decoded(rows, photo.shape[:2]), expected, **stored.DETECTIONS)
    assert rows["names"].tolist() == [[b"cat", b"dog"][label] for label in rows["labels"]]
    if name.endswith("mmrotate"):
        assert_allclose(rows["corners"].mean(1), rows["boxes"][:, :2], atol=1e-3)


def test_torchvisions_keypoints_with_no_class_names(grpc, keypoint_rcnn):
    (rows,) = grpc.detect("key_points", [triton.encoded(detectors.WIDE)])
    (expected,) = detectors.stock_detections(keypoint_rcnn, detectors.WIDE)
    assert len(expected["boxes"]) > 1
    detectors.assert_same(triton.decoded(rows, None), expected)
    assert rows["names"].tolist() == [b"%d" % label for label in rows["labels"]]


def test_a_model_of_one_channel(grpc):
    (rows,) = grpc.detect("grey", [triton.encoded(GREY)])
    assert_allclose(rows["scores"], [1, 0.4], atol=1e-4)


def test_a_stored_repository(grpc):
    """Never change the files in stored/: users have the same."""
    photo, expected = stored.results(DATA / "version-1/detector")
    (rows,) = grpc.detect("stored", [triton.encoded(photo)], [0.05])
    assert rows.keys() == {"boxes", "scores", "labels", "names", "masks"}
    expected["masks"] = expected["masks"][:, 0] > 0.5
    assert_partners(triton.decoded(rows, photo.shape[:2]), expected, **stored.DETECTIONS)

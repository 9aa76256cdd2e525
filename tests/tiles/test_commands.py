"""The commands, with tiles."""

import json
import types

import numpy as np
import pytest
import rasterio
import shapely
import tifffile
from numpy.testing import assert_allclose
from PIL import Image
from pycocotools import mask as coco_masks
from rasterio import features
from rasterio.control import GroundControlPoint

import roideploy
from roideploy._detector.settings import Settings
from roideploy._detector.tiles import with_tiles
from roideploy._serving.answers import Request, answer
from roideploy_export import evaluate, quantize, tune
from roideploy_export._commands import detect
from roideploy_export._data_sets.annotation import annotations_of
from roideploy_export._data_sets.formats import read_data_set
from roideploy_export._data_sets.tiles import Cutter
from support import cli, constant_detector, shapes
from support.mosaics import Mosaic

MOSAIC = Mosaic(3, 3)
ZONE = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}
UTM = rasterio.Affine(0.5, 0.1, 500_000, 0.1, -0.5, 5_800_000)


def saved(mosaic, folder):
    (folder / "photos").mkdir()
    Image.fromarray(mosaic.pixels).save(folder / "photos" / "mosaic.png", compress_level=1)
    (folder / "truth.json").write_text(json.dumps(mosaic.data))
    return types.SimpleNamespace(photos=folder / "photos", truth=folder / "truth.json")


def geotiff(path, pixels, **place):
    layout = {"height": pixels.shape[0], "width": pixels.shape[1], "count": 3, "dtype": "uint8"}
    with rasterio.open(path, "w", tiled=True, **layout, **place) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return saved(MOSAIC, tmp_path_factory.mktemp("mosaic"))


@pytest.fixture(scope="module")
def expected(model):
    return roideploy.Detector(model, tile=128, overlap=30)(MOSAIC.pixels)


def test_detect_writes_a_preview_and_places_on_the_ground(model, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(detect, "PREVIEW_SIDE", 300)
    path = geotiff(tmp_path / "a.tif", MOSAIC.pixels, crs="EPSG:32633", transform=UTM)
    options = ("--tile", "128x128", "--overlap", "30", "--geojson")
    assert not cli.succeeds("detect", model, path, "-o", tmp_path, *options).err
    assert Image.open(tmp_path / "a.detected.jpg").size == (240, 192)
    report = json.loads((tmp_path / "detections.json").read_text())["annotations"]
    assert [each["segmentation"] for each in report] == expected["masks"]
    assert_allclose([each["embeddings"] for each in report], expected["embeddings"], rtol=1e-4)

    content = json.loads((tmp_path / "a.detected.geojson").read_text())
    assert rasterio.CRS.from_user_input(content["crs"]["properties"]["name"]).to_epsg() == 32633
    assert [each["properties"]["name"] for each in content["features"]] == expected.names
    for feature, mask in zip(content["features"], expected["masks"], strict=True):
        shape = shapely.geometry.shape(feature["geometry"])
        assert shape.is_valid
        assert all(part.exterior.is_ccw for part in shapely.get_parts(shape))
        drawn = features.rasterize([shape], MOSAIC.size, transform=UTM)
        assert (drawn == coco_masks.decode(mask)).all()


def ring_with_a_hole(tmp_path, *photos):
    cells = np.ones((2, 28, 28), np.float32)
    cells[0, 10:18, 10:18] = cells[1] = 0
    model = constant_detector.save(tmp_path / "model.onnx", masks=cells)
    return "detect", model, *photos, "-o", tmp_path, "--geojson", "--no-draw"


def test_other_ways_to_place_a_picture(tmp_path):
    pixels = np.full((64, 128, 3), 200, np.uint8)
    for name in ("plain", "world"):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    (tmp_path / "world.pgw").write_text("2\n0\n0\n-2\n101\n499\n")  # of the first pixel's centre
    (tmp_path / "world.prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt())
    points = [GroundControlPoint(y, x, 9 + x / 100, 50 - y / 100) for y in (0, 64) for x in (0, 99)]
    geotiff(tmp_path / "points.tif", pixels, gcps=points, crs="EPSG:4326")
    cli.succeeds(*ring_with_a_hole(tmp_path, tmp_path))
    found = {}
    for name in ("plain", "world", "points"):
        content = json.loads((tmp_path / f"{name}.detected.geojson").read_text())
        assert content.get("crs", "none") == {"plain": None, "world": ZONE, "points": "none"}[name]
        ring, empty = (each["geometry"] for each in content["features"])
        assert empty is None
        found[name] = shapely.geometry.shape(ring)
        assert [hole.is_ccw for hole in found[name].interiors] == [False]
    assert_allclose(found["plain"].bounds, constant_detector.BOXES[0], atol=1.5)
    x1, y1, x2, y2 = found["plain"].bounds
    assert_allclose(found["world"].bounds, [100 + 2 * x1, 500 - 2 * y2, 100 + 2 * x2, 500 - 2 * y1])
    assert_allclose(found["points"].bounds, np.add([9, 50] * 2, np.divide([x1, -y2, x2, -y1], 100)))


def test_a_turned_picture_is_not_placed(tmp_path):
    exif = Image.Exif()
    exif[274] = 3
    Image.new("RGB", (128, 64)).save(tmp_path / "a.jpg", exif=exif)
    (tmp_path / "a.jgw").write_text("2\n0\n0\n-2\n101\n499\n")
    assert "turned one" in cli.run(*ring_with_a_hole(tmp_path, tmp_path / "a.jpg")).err
    assert not list(tmp_path.glob("*.geojson"))


@pytest.mark.parametrize(
    ("side", "options", "is_told"),
    [
        (512, (), False),
        (520, (), True),
        (520, ("--tile", "300"), False),
        (600, ("--tile", "520"), True),
    ],
)
def test_detect_says_when_it_shrinks_a_photo_much(side, options, is_told, tmp_path):
    Image.new("RGB", (side, side)).save(tmp_path / "a.png")
    model = constant_detector.save(tmp_path / "model.onnx")
    printed = cli.succeeds("detect", model, tmp_path / "a.png", "-o", tmp_path, *options).err
    assert ("is shrunk 8.1 times" in printed) == ("--tile 64" in printed) == is_told


def test_eval_of_a_file_and_of_the_model(model, data, expected):
    wanted = MOSAIC.precisions(expected.to_coco(1))
    options = {"tile": 128, "overlap": 30, "class_names": shapes.CLASS_NAMES}
    for subject in (model, shapes.trained()):
        scores = evaluate(subject, data.truth, data.photos, **options)
        assert_allclose([scores["bbox"]["AP"], scores["segm"]["AP"]], wanted, atol=0.005)
    assert evaluate(model, data.truth, data.photos)["bbox"]["AP"] < wanted[0] - 0.1


def test_masks_past_cocos_limit_are_not_scored(model, data, monkeypatch):
    monkeypatch.setattr("roideploy_export._data_sets.evaluation._MAX_MASK_PIXELS", 10**5)
    with pytest.warns(UserWarning, match="masks are not scored.*runs cannot count"):
        assert list(evaluate(model, data.truth, data.photos)["classes"]) == ["bbox"]


def test_a_data_sets_tiles_have_its_objects(data, tmp_path):
    whole = read_data_set(data.truth)
    settings = with_tiles(Settings(128, 128, None, 1, [0] * 3, [1] * 3), 128, None)
    cutter = Cutter(settings, tmp_path)
    tiles, paths = cutter.cut_data_set(whole, {1: data.photos / "mosaic.png"}, 99)
    assert len(paths) == 3 * 4
    things = [(p, t) for k, p in paths.items() for t in annotations_of(tiles, k, (128, 128))]
    assert len({thing.category for _, thing in things if thing.is_crowd}) == 3
    assert sum(not thing.is_crowd for _, thing in things) > len(MOSAIC.data["annotations"]) / 2
    for path, thing in things:
        inside = coco_masks.decode(thing.mask()) > 0
        assert (tifffile.imread(path).max(2)[inside] > 130).all()  # no ground is so bright
        if not thing.is_crowd:
            assert (inside.sum(), *thing.bbox) == (thing.area, *coco_masks.toBbox(thing.mask()))


@pytest.mark.parametrize("annotated", [True, False])
def test_one_photo_is_enough_to_quantize(model, annotated, tmp_path):
    data, output = saved(Mosaic(4, 4), tmp_path), tmp_path / "int8.onnx"
    truth = data.truth if annotated else None
    report = quantize(model, output, data.photos, annotations=truth, tile=128, max_loss=0.2)
    assert (report.calibrated_on, report.checked_on) == (10, 10)
    assert report.figures[0].name == ("bbox AP" if annotated else "agreement of boxes")
    assert report.figures[0].original > 0.7
    assert "128 high and 128 wide, which share 26" in cli.succeeds("info", output).out
    assert evaluate(output, data.truth, data.photos)["bbox"]["AP"] > 0.8
    assert "setting" not in cli.run("verify", model, output).err
    assert roideploy.Detector(output, tile=0)(MOSAIC.pixels)["masks"].ndim == 4


def test_one_photo_is_enough_to_tune(tmp_path):
    data, output = saved(Mosaic(6, 6), tmp_path), tmp_path / "tuned.onnx"
    options = {"exporter": "torchscript", "class_names": shapes.CLASS_NAMES, "check": False}
    options |= {"target": "tensorrt", "skip": ["levels", "floor", "int8", "size"], "max_loss": 0.05}
    model = shapes.trained()
    report = tune(
        model, output, data.photos, annotations=data.truth, tile=128, overlap=40, **options
    )
    assert report.checked_on == 24
    assert report.cost < report.original_cost
    settings = roideploy.Detector(output).settings
    assert (settings.tile, settings.overlap) == ([128, 128], 40)
    assert evaluate(output, data.truth, data.photos)["bbox"]["AP"] > 0.85


def test_the_served_model(model, data, expected, tmp_path):
    cli.succeeds("triton", model, "-o", tmp_path, "--takes", "photos", "--tile", "128")
    config = (tmp_path / "model" / "config.pbtxt").read_text()
    assert all(word in config for word in ('"128x128"', '"26"', '"class_scores"', '"embeddings"'))
    detector = roideploy.Detector(model, tile=128, overlap=30)
    photos = [(data.photos / "mosaic.png").read_bytes(), b"no picture"]
    outputs, error = answer(detector, [Request([photo], None) for photo in photos])
    assert_allclose(outputs["class_scores"][0], expected["class_scores"])
    assert "known format" in str(error)

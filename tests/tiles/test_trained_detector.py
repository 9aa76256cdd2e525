"""`Detector` with tiles, on the trained Mask R-CNN."""

import pickle

import numpy as np
import pytest
import supervision
import tifffile
import torch
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from pycocotools import mask as coco_masks
from torchvision.ops import box_iou

import roideploy
from roideploy._detector import detections
from support import shapes
from support.end_to_end import wrapped
from support.mosaics import Mosaic

SMALL = Mosaic(2, 2)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    assert len(expected["scores"]) > 3
    for name in expected:
        assert_array_equal(found[name], expected[name])


@pytest.fixture(scope="module")
def detector(model):
    return roideploy.Detector(model, tile=128, threads=1)


@pytest.fixture(scope="module")
def expected(detector):
    return detector(SMALL.pixels)


def test_a_mosaic_keeps_the_accuracy_of_its_scenes(model, detector):
    mosaic = Mosaic(6, 6)
    alone = mosaic.precisions(mosaic.one_by_one(roideploy.Detector(model, threads=1)))
    assert alone.min() > 0.75
    assert (mosaic.precisions(detector(mosaic.pixels).to_coco(1)) > alone - 0.02).all()


@pytest.mark.parametrize("radius", [25, 60, 200])
def test_a_disc_of_any_size_is_found_once_and_whole(detector, radius):
    picture = Image.new("RGB", (520, 440), (40, 60, 50))
    ImageDraw.Draw(picture).circle((230, 218), radius, (240, 200, 60))
    found = detector(picture)
    found = found.select((found["scores"] > 0.5) & (found["labels"] == 1))
    (box,), (mask,), disc = found["boxes"], found["masks"], np.array(picture)[..., 0] > 100
    assert_allclose(
        box, np.array([230, 218] * 2) + radius * np.array([-1, -1, 1, 1]), atol=radius / 10
    )
    assert (coco_masks.decode(mask) != disc).sum() < 0.1 * disc.sum()


def test_objects_that_fill_a_tile_get_one_class(model):
    """The model would take a fifth of them for two."""
    detector, rows = roideploy.Detector(model, tile=(128, 160), score_threshold=0.5), []
    for seed in range(20_000, 20_020):
        pixels, truth = shapes.picture(seed, 512, 640)
        large = truth["boxes"][np.ptp(truth["boxes"].reshape(-1, 2, 2), axis=1).max(1) > 85]
        overlaps = box_iou(torch.tensor(large), torch.tensor(detector(pixels)["boxes"]))
        rows += (overlaps > 0.5).sum(1).tolist()
    assert np.mean(np.equal(rows, 1)) > 0.9


def test_the_rows_are_best_first_and_keep_their_outputs(expected):
    assert (np.diff(expected["scores"]) <= 0).all()
    own = np.take_along_axis(expected["class_scores"], expected["labels"][:, None], 1)
    assert_array_equal(own[:, 0], expected["scores"])
    assert (
        {tuple(mask["size"]) for mask in expected["masks"]} == {SMALL.size} == {expected.photo_size}
    )


class Windows:
    """It has nothing but a shape and slices."""

    def __init__(self, pixels):
        self.shape, self._pixels, self.read = pixels.shape, pixels, []

    def __getitem__(self, window):
        self.read.append(self._pixels[window].shape)
        return self._pixels[window]


def test_anything_that_can_be_sliced(detector, expected, tmp_path):
    pixels, windows = SMALL.pixels, Windows(SMALL.pixels)
    np.save(tmp_path / "a.npy", pixels)
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(48, 64), compression="zlib")
    Image.fromarray(pixels).save(tmp_path / "a.png")
    sources = [
        np.load(tmp_path / "a.npy", mmap_mode="r"),
        zarr.create_array(tmp_path / "a.zarr", data=pixels, chunks=(50, 50, 3)),
        *(tmp_path / "a.tif", (tmp_path / "a.tif").read_bytes(), tmp_path / "a.png"),
        torch.tensor(pixels),
    ]
    for found in (*detector(sources), detector(windows)):
        assert_same(found, expected)
    assert set(windows.read) == {(128, 128, 3)}


def test_a_photo_that_fits_a_tile_runs_as_with_none(model):
    photo = SMALL.pixels[::2, ::2]
    tiled, whole = (roideploy.Detector(model, masks="rle", tile=tile) for tile in (160, None))
    assert_same(tiled(photo), whole(photo))


def test_a_strip_keeps_the_scale_of_a_tile(model, detector):
    found = detector(strip := SMALL.pixels[:70])
    assert found["boxes"][:, 3].max() <= 70
    mean = np.rint(255 * np.array(detector.settings.mean))
    tile = np.vstack([strip[:, :128], np.full((58, 128, 3), mean, np.uint8)])
    assert np.isin(roideploy.Detector(model)(tile)["scores"], found["scores"]).any()


def test_a_threshold_only_drops_rows(model, expected):
    found = roideploy.Detector(model, tile=128, threads=1, score_threshold=0.9)(SMALL.pixels)
    assert expected["scores"].min() < 0.9
    assert_same(found, expected.select(expected["scores"] >= 0.9))


def test_an_end_to_end_file(model, expected, tmp_path):
    found = roideploy.Detector(wrapped(model, tmp_path / "whole.onnx"), tile=128)(SMALL.pixels)
    assert_allclose(found["boxes"], expected["boxes"], atol=0.01)
    overlaps = coco_masks.iou(found["masks"], expected["masks"], [0] * len(found["masks"]))
    is_small = np.ptp(expected["boxes"].reshape(-1, 2, 2), axis=1).max(1) < 60
    assert overlaps.diagonal()[is_small].min() > 0.98
    assert overlaps.diagonal().min() > 0.8  # a shrunken tile's whole pixels are coarser


def test_progress_and_pickles(model, detector, expected):
    steps = []
    roideploy.Detector(model, tile=128, progress=lambda *step: steps.append(step))(SMALL.pixels)
    assert [done for done, _ in steps] == list(range(1, steps[-1][1] + 1))
    assert steps[0][1] == 3 * 3 + 1  # and one for the whole photo
    assert_same(pickle.loads(pickle.dumps(detector))(SMALL.pixels), expected)


def test_a_bad_photo_does_not_end_a_stream(detector, expected):
    photos = [b"no picture", np.zeros((3, 400, 400), np.uint8), SMALL.pixels / 255, SMALL.pixels]
    *errors, found = detector.stream(photos, return_exceptions=True)
    for error, words in zip(errors, ("known format", "[3, 400, 400]", "float64"), strict=True):
        assert words in str(error)
    assert_same(found, expected)


def test_a_preview_and_compact_masks(expected, monkeypatch):
    preview = np.array(expected.draw(Windows(SMALL.pixels), max_side=200), int)
    plain = np.array(Image.fromarray(SMALL.pixels).reduce(2), int)
    is_drawn = np.abs(preview - plain).max(2) > 1
    inside = coco_masks.decode(expected["masks"]).any(2)[::2, ::2]
    assert is_drawn[inside].mean() > 0.95
    assert is_drawn[~inside].mean() < 0.3
    dense = expected.to_supervision().mask
    monkeypatch.setattr(detections, "_MAX_DENSE_BYTES", 0)
    compact = expected.to_supervision().mask
    assert isinstance(compact, supervision.CompactMask)
    assert_array_equal(compact.to_dense(), dense)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": 16}, "from 32 up"),
        ({"tile": 128.5}, "whole number"),
        ({"tile": "128"}, "whole number"),
        ({"tile": (128, 128, 3)}, "a height and a width"),
        ({"tile": 128, "overlap": 0.2}, "whole number of pixels"),
        ({"tile": 128, "overlap": 128}, "three quarters"),
        ({"overlap": 20}, "give their size"),
        ({"tile": 128, "masks": "dense"}, "masks='rle'"),
    ],
)
def test_wrong_options(model, options, message):
    with pytest.raises(ValueError, match=message):
        roideploy.Detector(model, **options)

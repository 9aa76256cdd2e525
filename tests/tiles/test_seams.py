"""An object is reported once and whole. The detector here is perfect: it finds flat colours."""

import dataclasses

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from pycocotools import mask as coco_masks

from roideploy._core.cpu import Cpu
from roideploy._detector import rle, rotated
from roideploy._detector.settings import Settings
from roideploy._detector.tiles import detect_in_tiles, with_tiles
from roideploy._detector.tiles.sightings import _touching
from roideploy._photos.large import LargePhoto

TILE, CELLS = 64, 64
PLAIN = Settings(TILE, TILE, None, 1, [0] * 3, [1] * 3, framework="mmdet", nms_threshold=0.5)


def painted(size, polygons):
    """Red numbers the objects. Blue is a chequerboard, which shrinking makes grey."""
    red = Image.new("L", size[::-1])
    for n, corners in enumerate(polygons, 1):
        ImageDraw.Draw(red).polygon(np.ravel(corners).tolist(), n)
    red = np.array(red)
    return np.dstack([red, 255 * (red > 0), 255 * (np.indices(size).sum(0) % 2)]).astype(np.uint8)


def rectangle(x1, y1, x2, y2):
    return [(x1, y1), (x2 - 1, y1), (x2 - 1, y2 - 1), (x1, y2 - 1)]


def upright(inside):
    image = Image.fromarray(inside.astype(np.float32))
    cells = image.crop(box := image.getbbox()).resize((CELLS, CELLS), Image.Resampling.NEAREST)
    return {"boxes": box, "masks": cells}


def turned(inside):
    hull = shapely.multipoints(np.argwhere(inside)[:, ::-1] + 0.5).buffer(0.5, cap_style="square")
    corners = shapely.get_coordinates(shapely.oriented_envelope(hull))[:4]
    along, across = corners[1] - corners[0], corners[2] - corners[1]
    sides = np.hypot(*along), np.hypot(*across)
    return {"boxes": [*corners.mean(0), *sides, np.arctan2(along[1], along[0])]}


def with_ends(inside):
    """Its keypoints are its first column and its last, and are sure unless the tile ends there."""
    x1, _, x2, _ = box = upright(inside)["boxes"]
    maps = np.zeros((2, 16, 16))
    maps[0, 8, 0], maps[1, 8, -1] = (1 if is_cut else 9 for is_cut in (x1 == 0, x2 == TILE))
    return {"boxes": box, "keypoint_heatmaps": maps}


def search(pixels, overlap, describe=upright, sees_shrunken=True, rules=PLAIN):
    def find(tile):
        is_shrunken = np.isin(tile[..., 2], (127, 128)).any()
        solid = np.where(tile[..., 1] == 255, tile[..., 0], 0) * (sees_shrunken or not is_shrunken)
        numbers = np.setdiff1d(solid, [0])
        rows = [describe(inside) for inside in (np.eye(3) > 0, *(solid == n for n in numbers))]
        found = {name: np.array([row[name] for row in rows], np.float32)[1:] for name in rows[0]}
        facts = {"labels": 0 * numbers + rules.first_label, "embeddings": numbers[:, None]}
        return found | facts | {"scores": np.full(len(numbers), 0.9, np.float32)}

    tiled = with_tiles(rules, TILE, overlap)
    return detect_in_tiles(tiled, LargePhoto(pixels, tiled.loading), lambda t: map(find, t), Cpu())


@st.composite
def scenes(draw, largest, smallest=4):
    """A size, and boxes that do not touch."""
    size, boxes = (draw(st.integers(40, 260)), draw(st.integers(70, 260))), []
    for _ in range(8):
        width, height = (draw(st.integers(smallest, min(side, largest))) for side in size[::-1])
        x, y = draw(st.integers(0, size[1] - width)), draw(st.integers(0, size[0] - height))
        box = (x, y, x + width, y + height)
        if not any(shapely.box(*box).distance(shapely.box(*other)) < 9 for other in boxes):
            boxes.append(box)
    return size, boxes


def assert_exact(size, boxes, found):
    pixels, order = (
        painted(size, [rectangle(*box) for box in boxes]),
        found["embeddings"][:, 0].argsort(),
    )
    assert_array_equal(found["boxes"][order], boxes)
    for n, row in enumerate(order, 1):
        assert_array_equal(coco_masks.decode(found["masks"][row]), pixels[..., 0] == n)


@given(scenes(largest=38), st.integers(0, 48))
def test_what_fits_a_tile_is_seen_whole(scene, overlap):
    size, boxes = scene
    assert_exact(size, boxes, search(painted(size, [rectangle(*b) for b in boxes]), overlap))


@given(scenes(largest=260), st.integers(4, 32))
def test_larger_objects_are_joined_from_their_parts(scene, overlap):
    size, boxes = scene
    pixels = painted(size, [rectangle(*box) for box in boxes])
    assert_exact(size, boxes, search(pixels, overlap, sees_shrunken=False))


@settings(max_examples=30)
@given(scenes(largest=260, smallest=24), st.integers(4, 32))
def test_the_shrunken_photo_adds_no_second_row(scene, overlap):
    size, boxes = scene
    found = search(painted(size, [rectangle(*box) for box in boxes]), overlap)
    order = found["embeddings"][:, 0].argsort()
    assert_allclose(found["boxes"][order], boxes, atol=8)


@pytest.mark.parametrize("convention", ["le90", "le135", "oc", "degrees"])
@pytest.mark.parametrize("angle", [-1.2, -0.5, 0.1, 0.8])
def test_a_rotated_object_is_joined(convention, angle):
    corners = rotated.corners(np.array([150.0, 140, 230, 24, angle]))
    rules = dataclasses.replace(PLAIN, box_convention=convention)
    found = search(painted((280, 300), [corners]), 16, turned, sees_shrunken=False, rules=rules)
    (own,), ((*_, width, height, turn),) = shapely.polygons(found["corners"]), found["boxes"]
    truth = shapely.Polygon(corners)
    assert own.intersection(truth).area > 0.85 * own.union(truth).area
    start, stop = {"le90": (-90, 90), "le135": (-45, 135), "oc": (-90, 0)}.get(
        convention, (-180, 180)
    )
    assert start <= (turn if convention == "degrees" else np.degrees(turn)) < stop
    assert width > height or convention in ("oc", "degrees")


@pytest.mark.parametrize("framework", ["torchvision", "detectron2"])
def test_each_keypoint_comes_from_the_part_that_is_surest_of_it(framework):
    rules = dataclasses.replace(PLAIN, framework=framework)
    pixels = painted((100, 300), [rectangle(20, 10, 270, 30)])
    found = search(pixels, 16, with_ends, sees_shrunken=False, rules=rules)
    assert_allclose(found["keypoints"][..., :2], [[[20, 20], [270, 20]]], atol=3)


def test_a_photo_with_nothing_in_it():
    found = search(painted((200, 200), []), 16)
    assert (found["boxes"].shape, found["masks"]) == ((0, 4), [])


@given(st.integers(0, 99))
def test_the_sweep_finds_each_pair_once(seed):
    random = np.random.default_rng(seed)
    starts = random.integers(-50, 200, (60, 2))
    boxes = np.hstack([starts, starts + np.exp(random.uniform(0, 5, (60, 2))).round()])
    pairs = [sorted(pair) for band in _touching(boxes) for pair in zip(*band, strict=True)]
    shapes = shapely.box(*boxes.T)
    overlaps = np.triu(shapely.area(shapely.intersection(shapes[:, None], shapes)), 1)
    assert sorted(pairs) == np.argwhere(overlaps).tolist()


@given(st.integers(0, 99), st.integers(1, 4))
def test_runs_are_united_cropped_and_moved_as_their_pixels_are(seed, step):
    random = np.random.default_rng(seed)
    masks = random.random((3, 9, 11)) < random.choice([0, 0.1, 0.9, 1], (3, 1, 1))
    runs = [rle.from_pixels(mask) for mask in masks]
    assert rle.union(runs)["counts"].encode() == coco_masks.merge(runs)["counts"]
    left, top, inside = rle.cropped(runs[0], step)
    sampled = masks[0, ::step, ::step]
    assert inside.sum() == sampled.sum()
    assert_array_equal(sampled[top:, left:][: len(inside), : inside.shape[1]], inside)
    assert_array_equal(coco_masks.decode(rle.in_window(runs[0], 2, 3, (5, 4))), masks[0, 2:7, 3:7])

"""`Detections`, against pycocotools, shapely, SciPy and supervision."""

import json
import pickle

import numpy as np
import pytest
import scipy.ndimage
import shapely
from numpy.testing import assert_allclose, assert_array_equal
from pycocotools.coco import COCO

from roideploy import Detections, Detector
from support import constant_detector
from support.coco import runs_of

pytestmark = pytest.mark.filterwarnings("ignore:OpenCV")

SIZE, NAMES = (90, 120), ["cat", "dog"]
BOXES = np.float32([[10, 30, 40, 60], [50, 30, 80, 80], [85, 40, 115, 70]])
GREY = np.full((*SIZE, 3), 90, np.uint8)
MASKS = np.zeros((3, *SIZE), bool)
MASKS[0, 35:55, 15:35] = MASKS[1, 35:75, 55:75] = True  # and the last is empty
MASKS[1, 50:60, 60:70] = False
CORNERS = BOXES[:, None, :2] + np.float32([[10, 0], [20, 10], [10, 20], [0, 10]])
TURNED = np.hstack([CORNERS.mean(1), np.float32([[200**0.5, 200**0.5, np.pi / 4]] * 3)])


MASK_FORMS = {
    "probabilities": {"masks": np.where(MASKS, 0.51, 0.5).astype(np.float32)[:, None]},
    "booleans": {"masks": MASKS},
    "bytes": {"masks": np.where(MASKS, 128, 127).astype(np.uint8)},
    "runs": {"masks": list(map(runs_of, MASKS))},
}
KINDS = MASK_FORMS | {
    "boxes": {},
    "rotated": {"boxes": TURNED, "corners": CORNERS},
    "keypoints": {"keypoints": np.float32([[[20, 40, 1], [30, 50, 1]]] * 3)},
}


def made(kind):
    rows = {"boxes": BOXES, "scores": np.float32([0.9, 0.8, 0.7]), "labels": np.int64([1, 0, 1])}
    return Detections(rows | KINDS[kind], SIZE, NAMES)


def test_a_detector_gives_a_dict_that_knows_its_photo(tmp_path):
    detector = Detector(constant_detector.save(tmp_path / "m.onnx", names=["-", "cat"]))
    found = detector(GREY)
    copy = pickle.loads(pickle.dumps(found))
    assert isinstance(copy, dict)
    np.testing.assert_equal(copy, dict(found))
    assert (copy.photo_size, copy.names) == (SIZE, ["cat", "2"])
    detector.class_names = ["-", "mine", "yours"]
    assert detector(GREY).names == ["mine", "yours"]


@pytest.mark.parametrize("kind", KINDS)
def test_select(kind):
    found = made(kind)
    choices = [([2, 0], [2, 0]), ((2, 0), [2, 0]), (-1, [2]), (slice(2), [0, 1]), ([], [])]
    for rows, expected in [*choices, (found["labels"] == 1, [0, 2])]:
        chosen = found.select(rows)
        for name, values in found.items():
            np.testing.assert_equal(list(chosen[name]), [values[n] for n in expected])
        assert chosen.names == [found.names[n] for n in expected]
    with pytest.raises(IndexError):
        found.select([True, False])


@pytest.mark.parametrize("kind", KINDS)
def test_no_detections(kind):
    found = made(kind).select([])
    assert found.polygons() == found.to_coco() == []
    assert_array_equal(found.draw(GREY), GREY)
    assert len(found.to_supervision()) == 0


@pytest.mark.parametrize("kind", KINDS)
def test_polygons(kind):
    shapes = [list(map(shapely.Polygon, rings)) for rings in made(kind).polygons()]
    expected = [[shapely.box(*box)] for box in BOXES]
    if kind in MASK_FORMS:
        holed = [shapely.box(55, 35, 75, 75), shapely.box(60, 50, 70, 60)]
        expected = [[shapely.box(15, 35, 35, 55)], holed, []]
    elif kind == "rotated":
        expected = [[shapely.Polygon(corners)] for corners in CORNERS]
    for rings, wanted in zip(shapes, expected, strict=True):
        assert all(ring.equals(other) for ring, other in zip(rings, wanted, strict=True))


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8, 1])
def test_rings_enclose_exactly_the_pixels_of_a_ragged_mask(share):
    mask = np.random.default_rng(0).random((23, 31)) < share
    (rings,) = Detections({"masks": mask[None]}, mask.shape).polygons()
    # With y downwards, what shapely calls counter-clockwise looks clockwise.
    signs = [1 if shapely.LinearRing(ring).is_ccw else -1 for ring in rings]
    y, x = np.indices(mask.shape) + 0.5
    inside = [shapely.contains_xy(shapely.Polygon(ring), x, y) for ring in rings]
    assert_array_equal(np.tensordot(signs, inside, 1), mask)
    assert signs == sorted(signs, reverse=True)
    assert signs.count(1) == scipy.ndimage.label(mask)[1]


@pytest.mark.parametrize("kind", KINDS)
def test_pycocotools_loads_the_records(kind):
    truth = COCO()
    truth.dataset = {"info": {}, "images": [{"id": 7}], "categories": [{"id": 0}, {"id": 1}]}
    truth.createIndex()
    records = json.loads(json.dumps(made(kind).to_coco(7)))
    assert len(truth.loadRes(made(kind).to_coco(7)).anns) == 3
    assert [(r["category_id"], r["score"]) for r in records] == [(1, 0.9), (0, 0.8), (1, 0.7)]
    assert records[1]["bbox"] == ([50, 30, 20, 20] if kind == "rotated" else [50, 30, 30, 50])
    assert records[1]["area"] == (700 if kind in MASK_FORMS else 200 if kind == "rotated" else 1500)
    if kind in MASK_FORMS:
        assert [record["segmentation"] for record in records] == list(map(runs_of, MASKS))
    if kind == "keypoints":
        assert records[0]["keypoints"] == [20, 40, 1, 30, 50, 1]


def test_the_records_take_a_data_sets_ids():
    records = made("boxes").to_coco(category_ids={1: 18})
    assert [(r["category_id"], r["score"]) for r in records] == [(18, 0.9), (18, 0.7)]
    assert "image_id" not in records[0]


@pytest.mark.parametrize("kind", KINDS)
def test_supervision_takes_them(kind):
    import supervision

    theirs = made(kind).to_supervision()
    assert theirs["class_name"].tolist() == ["dog", "cat", "dog"]
    assert theirs[theirs.confidence > 0.75].class_id.tolist() == [1, 0]
    annotator = supervision.BoxAnnotator()
    if kind == "rotated":
        assert_allclose(theirs.xyxy, [supervision.polygon_to_xyxy(each) for each in CORNERS])
        annotator = supervision.OrientedBoxAnnotator()
    else:
        assert_array_equal(theirs.xyxy, BOXES)
    if kind in MASK_FORMS:
        assert_array_equal(theirs.mask, MASKS, strict=True)
    if kind == "keypoints":
        assert theirs[:1]["keypoints"].shape == (1, 2, 3)
    assert (annotator.annotate(GREY.copy(), theirs) != GREY).any()


@pytest.mark.parametrize("kind", KINDS)
def test_each_class_has_one_colour(kind):
    drawn = np.asarray(made(kind).draw(GREY))
    on_outlines = CORNERS[:, 1:3].mean(1) if kind == "rotated" else BOXES[:, 2:]
    dog, cat, other_dog = (tuple(drawn[int(y), int(x)]) for x, y in on_outlines)
    assert dog == other_dog != cat
    assert (90, 90, 90) not in (dog, cat)
    if kind in MASK_FORMS:
        assert_array_equal((drawn != 90).any(2)[45:78, 53:78], MASKS[1, 45:78, 53:78])
    if kind == "keypoints":
        assert tuple(drawn[50, 30]) == dog


@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.float32])
@pytest.mark.parametrize("bands", [(), (1,), (2,), (3,), (5,)], ids=str)
def test_deep_photos_are_stretched_for_display(dtype, bands):
    ramp = np.linspace(1000, 3000, SIZE[0] * SIZE[1]).reshape(SIZE)
    photo = np.multiply.outer(ramp, np.ones(bands)).astype(dtype)
    before = photo.copy()
    drawn = np.asarray(made("boxes").select([]).draw(photo))
    expected = np.interp(ramp, [1020, 2980], [0, 255])
    assert_allclose(drawn, np.dstack([expected] * 3), atol=1)
    assert_array_equal(photo, before)


@pytest.mark.parametrize("level", [7.0, np.nan])
def test_a_flat_photo_is_drawn_black(level):
    assert not np.asarray(made("boxes").select([]).draw(np.full(SIZE, level))).any()


def test_a_photo_of_another_size_is_refused():
    with pytest.raises(ValueError, match="of one that is 90 high and 120 wide"):
        made("boxes").draw(GREY.swapaxes(0, 1))


def test_the_ids_of_records():
    records = made("keypoints").to_coco(np.int64(7), {1: np.int64(12)})
    assert [(r["image_id"], r["category_id"]) for r in json.loads(json.dumps(records))] == [
        (7, 12)
    ] * 2
    for wrong in ([11, 12], {"cat": 1}):
        with pytest.raises(TypeError, match="a dict from each label"):
            made("keypoints").to_coco(7, wrong)

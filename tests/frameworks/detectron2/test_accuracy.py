"""`eval` and `quantize` on detectron2's models."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.data.datasets import register_coco_instances
from detectron2.evaluation import COCOEvaluator, RotatedCOCOEvaluator
from detectron2.structures import Boxes, Instances, RotatedBoxes
from pycocotools import mask as run_lengths

from frameworks.detectron2.models import MASK_RCNN, narrow_config, predictor, seeded
from roideploy._detector.rotated import in_degrees
from support.detectors import TALL
from support.made_up import SIZE, as_data_set, made_up, replayed, rotated_scene
from support.scored import assert_scored_and_quantized, evaluated, with_errors
from support.tuning import assert_replay_follows_the_file

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.usefixtures("in_tmp_path"),
]

FIELDS = {"labels": "pred_classes", "scores": "scores", "keypoints": "pred_keypoints"}


def assert_as_its_evaluator(scores, found, evaluator=COCOEvaluator):
    """On truth.json. Boxes of five numbers have degrees."""
    register_coco_instances(name := str(Path.cwd()), {}, "truth.json", ".")
    DatasetCatalog.get(name)  # which gives the labels their ids
    evaluator = evaluator(name, output_dir="output", use_fast_impl=False)
    evaluator.reset()
    for image, rows in found.items():
        fields = {FIELDS[k]: torch.tensor(v) for k, v in rows.items() if k in FIELDS}
        boxes = (Boxes if rows["boxes"].shape[1] == 4 else RotatedBoxes)(
            torch.tensor(rows["boxes"])
        )
        instances = Instances(SIZE, pred_boxes=boxes, **fields)
        if "masks" in rows:
            instances.pred_masks = torch.tensor(rows["masks"])
        evaluator.process([{"image_id": image}], [{"instances": instances}])
    expected = evaluator.evaluate()
    assert expected.keys() == scores["classes"].keys()
    for kind, figures in expected.items():
        own = scores[kind] | {f"AP-{name}": ap for name, ap in scores["classes"][kind].items()}
        assert 2 < figures["AP"] < 95
        for figure, percent in figures.items():
            wanted = None if math.isnan(percent) else pytest.approx(percent / 100, abs=1e-3)
            assert own[figure] == wanted, (kind, figure)


def test_hard_cases_get_the_figures_of_its_evaluator():
    data, found = made_up(16)
    for rows in found.values():
        rows["labels"] = np.searchsorted([1, 2, 5, 7], rows["labels"])
    scores = replayed(data, found, framework="detectron2")
    for rows in found.values():
        rows["masks"] = np.reshape([run_lengths.decode(m) for m in rows["masks"]], (-1, *SIZE))
    assert_as_its_evaluator(scores, dict(sorted(found.items())))


def test_rotated_boxes_get_the_figures_of_its_evaluator():
    scene = rotated_scene()
    found = {image: rows for image, (_, rows) in scene.items()}
    data = as_data_set(scene, lambda box: [*box[:4], -math.degrees(box[4])])
    scores = replayed(data, found, framework="detectron2", box_convention="degrees")
    found = {image: rows | {"boxes": in_degrees(rows["boxes"])} for image, rows in found.items()}
    assert_as_its_evaluator(scores, found, RotatedCOCOEvaluator)


@pytest.mark.parametrize(
    ("name", "kind"),
    [(MASK_RCNN, "segm"), ("COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml", "keypoints")],
)
def test_a_model_and_its_files_are_scored_alike(name, kind, tmp_path):
    config = narrow_config(name)
    model = seeded(config)
    torch.save({"model": model.state_dict()}, tmp_path / "weights.pth")
    (tmp_path / "config.yaml").write_text(config.dump())
    source = (f"detectron2:{tmp_path}/config.yaml", "--weights", tmp_path / "weights.pth")
    assert assert_scored_and_quantized(tmp_path, TALL, *source) == ["bbox", kind]
    data = with_errors(json.loads(Path("found/detections.json").read_text()))
    Path("truth.json").write_text(json.dumps(data))
    scores = evaluated(tmp_path, "model.onnx", "--annotations", "truth.json", "--images", "photos")
    assert_as_its_evaluator(scores, {1: predictor(model, config)(TALL)})


def test_tuning():
    config = narrow_config("Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml")
    assert_replay_follows_the_file(seeded(config), config)

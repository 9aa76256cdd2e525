"""`eval` and `quantize` on the models of mmdetection and mmrotate."""

import json
from multiprocessing import dummy
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.datasets import CocoDataset, VOCDataset
from mmdet.evaluation import CocoMetric, VOCMetric
from mmrotate.evaluation import DOTAMetric

from frameworks.mmdet.models import MASK_RCNN, narrow_config, predictor, seeded
from roideploy._detector.rotated import corners
from support.detectors import TALL
from support.made_up import SIZE, made_up, replayed, rotated_scene
from support.scored import assert_scored_and_quantized, evaluated, with_errors
from support.tuning import assert_replay_follows_the_file

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.usefixtures("in_tmp_path"),
]

FIGURES = {"AP": "", "AP50": "_50", "AP75": "_75", "APs": "_s", "APm": "_m", "APl": "_l"}
MODELS = {
    "mmdet": (MASK_RCNN, ["bbox", "segm"]),
    "mmrotate": ("oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py", ["bbox"]),
}


@pytest.fixture(autouse=True)
def with_threads_for_processes(monkeypatch):
    """The metrics' own workers could not import mmrotate, which refuses this mmcv."""
    monkeypatch.setattr("mmdet.evaluation.functional.mean_ap.Pool", dummy.Pool)
    monkeypatch.setattr("mmrotate.evaluation.functional.mean_ap.get_context", lambda _: dummy)


def as_tensors(rows):
    """Masks may stay as runs."""
    tensors = {k: v if isinstance(v, list) else torch.tensor(v) for k, v in rows.items()}
    return tensors | {"bboxes": tensors["boxes"].float()}


def measured(metric, names, samples):
    metric.dataset_meta = {"classes": names}
    metric.process({}, samples)
    return metric.compute_metrics(metric.results)


def assert_as_coco_metric(scores, found):
    """On truth.json. It rounds its figures to three places."""
    names = [each["name"] for each in json.loads(Path("truth.json").read_text())["categories"]]
    samples = [
        {"img_id": image, "ori_shape": SIZE, "pred_instances": as_tensors(rows)}
        for image, rows in sorted(found.items())
    ]
    expected = measured(CocoMetric("truth.json", ["bbox", "segm"]), names, samples)
    for kind in ("bbox", "segm"):
        assert 0.02 < expected[f"{kind}_mAP"] < 0.95
        for figure, ending in FIGURES.items():
            own = -1 if scores[kind][figure] is None else scores[kind][figure]
            assert own == pytest.approx(expected[f"{kind}_mAP{ending}"], abs=6e-4), (kind, figure)


def test_hard_cases_get_the_figures_of_coco_metric():
    """Some photos have more than 100 detections of a class, and the ids are not in order."""
    data, found = made_up(16, most=400)
    Path("truth.json").write_text(json.dumps(data))
    names = sorted(each["name"] for each in data["categories"])
    loader = CocoDataset(
        ann_file="truth.json", data_prefix={"img": ""}, metainfo={"classes": names}, test_mode=True
    )
    for rows in found.values():
        rows["labels"] = np.array([loader.cat2label[key] for key in rows["labels"]], int)
        rows["masks"] = [mask | {"counts": mask["counts"].decode()} for mask in rows["masks"]]
        del rows["keypoints"]
    assert_as_coco_metric(replayed(None, found, framework="mmdet"), found)


def sample(image, truth, ignored, found):
    return {
        "img_id": image,
        "gt_instances": as_tensors({name: rows[~ignored] for name, rows in truth.items()}),
        "ignored_instances": as_tensors({name: rows[ignored] for name, rows in truth.items()}),
        "pred_instances": as_tensors(found),
    }


def test_a_folder_of_dota_files_gets_the_figure_of_dota_metric():
    scene = rotated_scene()
    Path("annfiles").mkdir()
    for image, (truth, _) in scene.items():
        rows = zip(corners(truth["boxes"]).reshape(-1, 8), truth["labels"], strict=True)
        lines = [" ".join(map(str, [*points, "abc"[label], 0])) for points, label in rows]
        Path(f"annfiles/{image}.txt").write_text("\n".join(lines))
    found = {image: rows for image, (_, rows) in scene.items()}
    settings = {"framework": "mmdet", "box_convention": "le90", "class_names": list("abc")}
    scores = replayed(None, found, annotations="annfiles", **settings)
    samples = [sample(n, truth, np.zeros(6, bool), rows) for n, (truth, rows) in scene.items()]
    expected = measured(DOTAMetric(), list("abc"), samples)["mAP"]
    assert scores["bbox"]["VOC07"] == pytest.approx(expected, abs=1e-6)
    assert 0.2 < expected < 0.9


def test_a_folder_of_voc_files_gets_the_figure_of_voc_metric():
    found, folder = {}, Path("VOC2007/Annotations")
    folder.mkdir(parents=True)
    for image, both in rotated_scene().items():
        for rows in both:
            points = corners(rows["boxes"])
            rows["boxes"] = np.hstack([points.min(1), points.max(1)]) / 3  # so that a pixel counts
        truth, found[image] = both
        del found[image]["corners"]
        text = "<annotation><size><width>240</width><height>200</height></size>"
        for n, (box, label) in enumerate(zip(truth["boxes"], truth["labels"], strict=True)):
            sides = zip(("xmin", "ymin", "xmax", "ymax"), box.astype(int) + 2, strict=True)
            text += f"<object><name>{'abc'[label]}</name><difficult>{int(n == image)}</difficult>"
            text += f"<bndbox>{''.join(f'<{k}>{v}</{k}>' for k, v in sides)}</bndbox></object>"
        (folder / f"{image}.xml").write_text(f"{text}</annotation>")
    Path("part.txt").write_text("\n".join(map(str, found)))
    places = {"ann_file": "part.txt", "data_prefix": {"sub_data_root": "VOC2007"}}
    loader, samples = VOCDataset(**places, metainfo={"classes": list("abc")}, test_mode=True), []
    for image, rows in found.items():
        things = loader.get_data_info(image)["instances"]
        boxes, labels, flags = (
            np.array([e[k] for e in things]) for k in ("bbox", "bbox_label", "ignore_flag")
        )
        samples.append(sample(image, {"boxes": boxes, "labels": labels}, flags > 0, rows))
    expected = measured(VOCMetric(), list("abc"), samples)["mAP"]
    scores = replayed(None, found, annotations=folder, framework="mmdet", class_names=list("abc"))
    assert scores["bbox"]["VOC07"] == pytest.approx(expected, abs=1e-6)
    assert 0.2 < expected < 0.9


@pytest.mark.parametrize("framework", MODELS)
def test_a_model_and_its_files_are_scored_alike(framework, tmp_path):
    name, kinds = MODELS[framework]
    config = narrow_config(name, {"model.test_cfg.rpn.nms_pre": 300}, framework)
    model = seeded(config)
    torch.save({"state_dict": model.state_dict()}, tmp_path / "weights.pth")
    config.dump(tmp_path / "config.py")
    source = (f"{framework}:{tmp_path}/config.py", "--weights", tmp_path / "weights.pth")
    assert assert_scored_and_quantized(tmp_path, TALL, *source) == kinds
    if framework == "mmdet":
        data = with_errors(json.loads(Path("found/detections.json").read_text()))
        Path("truth.json").write_text(json.dumps(data))
        options = ("--annotations", "truth.json", "--images", "photos")
        found = {1: predictor(model, config)(TALL)}
        assert_as_coco_metric(evaluated(tmp_path, "model.onnx", *options), found)


@pytest.mark.parametrize("framework", MODELS)
def test_tuning(framework):
    config = narrow_config(MODELS[framework][0], {"model.test_cfg.rpn.nms_pre": 300}, framework)
    assert_replay_follows_the_file(seeded(config), config)

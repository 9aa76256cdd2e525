"""`roideploy tune`. No test goes by a time: each counts multiply-adds, or is told the costs."""

import itertools
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import roideploy
from roideploy._detector.inputs import prepare
from roideploy._runtime.openvino import OpenVinoRunner
from roideploy_export import tune
from roideploy_export._commands.sources import source_of
from roideploy_export._commands.tune import search, targets
from roideploy_export._commands.tune.loss import Judge
from roideploy_export._commands.tune.recipes import Graphs, Recipe
from roideploy_export._commands.tune.replay import Replay
from roideploy_export._data_sets.evaluation import Evaluation, Options
from roideploy_export._data_sets.formats import read_data_set
from roideploy_export._data_sets.photos import locate_photos
from roideploy_export._detectors.export import trace_detector
from roideploy_export._graph.model_file import load_model, save_model
from roideploy_export._graph.multiply_adds import count_multiply_adds
from roideploy_export._torch.request import Request
from support import cli, coco, detectors, shapes
from support.scored import by_pycocotools

QUICK = {"exporter": "torchscript", "check": False, "class_names": shapes.CLASS_NAMES, "threads": 1}
SOURCE = (f"{shapes.FOLDER}/model.py:build", "--weights", shapes.WEIGHTS)


@pytest.fixture(autouse=True)
def with_no_gpu(monkeypatch):
    monkeypatch.setattr(targets, "cuda_devices", list)


@pytest.fixture(scope="module")
def graphs(trained):
    source = source_of(shapes.trained(), None, Request())

    def trace(description):
        return trace_detector(description, "torchscript", 18, False, source.patches).model

    return Graphs(source.describe(), load_model(trained.model), trace, None, True, 1)


def with_the_same_changes(recipe):
    """By torchvision's own settings."""
    model = shapes.trained(
        rpn_post_nms_top_n_test=recipe.proposals or 50,
        rpn_pre_nms_top_n_test=recipe.each_level or 200,
        rpn_score_thresh=max(recipe.floor, 1e-30),
    )

    def silence(_head, _maps, outputs):
        for objectness in outputs[0][: recipe.idle_levels]:
            objectness.fill_(-1e3)

    model.rpn.head.register_forward_hook(silence)
    if not recipe.pools_idle_levels:
        for pooling in (model.roi_heads.box_roi_pool, model.roi_heads.mask_roi_pool):
            pooling.featmap_names = pooling.featmap_names[recipe.idle_levels :]
    return model


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(floor=0.97),
        Recipe(proposals=5, each_level=9),
        Recipe(idle_levels=1, proposals=4),
        Recipe(idle_levels=2, pools_idle_levels=False, proposals=4),
    ],
)
def test_a_recipe_and_its_replay_give_what_torchvision_does(trained, graphs, recipe):
    photos = trained.pixels[:6]
    expected = [detectors.stock_detections(with_the_same_changes(recipe), p)[0] for p in photos]
    unchanged = roideploy.Detector(trained.model)(photos)
    assert sum(len(each["boxes"]) for each in expected) < sum(len(e["boxes"]) for e in unchanged)
    save_model(graphs.plain(recipe), Path("m.onnx"))
    for found, wanted in zip(roideploy.Detector("m.onnx")(photos), expected, strict=True):
        detectors.assert_same(found, wanted)
    if recipe.pools_idle_levels:
        replayed = Replay(graphs.description, graphs.plain(Recipe()), photos, 1)(recipe)
        for found, wanted in zip(replayed, expected, strict=True):
            detectors.assert_same(found, {name: wanted[name] for name in found})
    else:
        layers = [
            [n for n in graphs.plain(r).graph if n.op_type == "Conv"] for r in (Recipe(), recipe)
        ]
        assert len(layers[0]) - len(layers[1]) == 2 * (2 + 3)  # the pyramid's and the head's


def test_multiply_adds_are_pytorchs(trained, graphs):
    photo = trained.pixels[0]
    model = shapes.trained(box_score_thresh=0.0, box_nms_thresh=1.0)  # so that all rows are live
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model([detectors.to_tensor(photo)])
    counts = {name: sum(ops.values()) / 2 for name, ops in counter.get_flop_counts().items()}
    feeds = prepare(graphs.description.settings, [photo], np.float32)
    total, box_heads = count_multiply_adds(graphs.plain(Recipe()), [feeds])
    other_classes = 20 * 3 * 16 * 28 * 28  # whose masks our graph leaves out
    assert total == counts["Global"] - other_classes
    assert box_heads == sum(counts[f"MaskRCNN.roi_heads.box_{n}"] for n in ("head", "predictor"))


def precision_on(trained, detector, places, kind):
    results = [
        record
        for n in places
        for record in detector(trained.pixels[n]).to_coco(trained.data["images"][n]["id"])
    ]
    images = [trained.data["images"][n] for n in places]
    return by_pycocotools(trained.data | {"images": images}, results, kind)[0][0]


def test_the_command_finds_a_cheaper_file_and_says_what_it_loses(trained):
    Path("classes.txt").write_text("\n".join(shapes.CLASS_NAMES))
    source = (*SOURCE, "--classes", "classes.txt", "--exporter", "torchscript", "--proposals", 300)
    options = ("--target", "tensorrt", "--max-loss", 0.02, "--plot", "plot.svg", "--threads", 1)
    printed = cli.succeeds("tune", *source, "-o", "m.onnx", *trained.options, *options).out
    assert "the costs are multiply-adds" in printed
    assert "the limit" in Path("plot.svg").read_text()

    facts = json.loads(cli.succeeds("info", "m.onnx", "--json").out)["provenance"]
    tuning = facts["tuning"]
    assert facts["proposals"]["most"] <= 100
    assert facts["check"]["compared"]
    assert tuning["cost"] < tuning["original_cost"] / 1.5
    assert (tuning["chosen_on"], tuning["checked_on"]) == (30, 30)
    shown = cli.succeeds("info", "m.onnx").out
    assert all(change in shown and change in printed for change in tuning["changes"])
    tuned = roideploy.Detector("m.onnx", masks="rle")
    for loss, kind in zip(tuning["losses"], ("bbox", "segm"), strict=True):
        figure = precision_on(trained, tuned, range(1, 60, 2), kind)
        assert loss["original"] - loss["loss"] == pytest.approx(figure, abs=2e-3)
        assert loss["loss"] <= 0.02


def test_the_error_is_the_spread_that_other_photos_would_give(trained):
    original = roideploy.Detector(trained.model, masks="rle", threads=1)
    smaller = roideploy.Detector(trained.model, masks="rle", min_size=96, max_size=168, threads=1)
    data = read_data_set(trained.truth)
    photos = locate_photos(data, trained.photos, False)
    evaluation = Evaluation(data, photos, "m", original.settings, Options())
    loss = Judge(original, evaluation.pixels, evaluation).losses(smaller, "")[0]
    data.close()

    losses = []
    for first in range(3_000_000, 3_000_360, 60):
        sizes = [(128, 160), (150, 110), (97, 131)] * 20
        pictures, truths = zip(
            *(shapes.picture(first + n, *size) for n, size in enumerate(sizes)), strict=True
        )
        before, after = (
            coco.average_precisions(
                truths, roideploy.Detector(trained.model, threads=1, **sides)(pictures)
            )
            for sides in ({}, {"min_size": 96, "max_size": 168})
        )
        losses.append(before[0] - after[0])
    assert 0.4 < loss.error / np.std(losses, ddof=1) < 2.5
    assert abs(loss.loss - np.mean(losses)) < 3 * loss.error


def told_costs(cost):
    return mock.patch.object(targets.Target, "costs", lambda _, recipes: [*map(cost, recipes)])


def test_with_no_annotations_the_file_runs_as_it_was_tuned(trained):
    def cost(recipe):
        return 9 - 2 * (recipe.kept_float is not None) - (recipe.tuned == ("openvino", None))

    with told_costs(cost):
        options = {"max_loss": 0.05, "limit": 40, "skip": ["levels", "proposals", "floor"]}
        report = tune(
            shapes.trained(), "m.onnx", trained.photos, end_to_end=True, **options, **QUICK
        )
    assert report.changes == ["OpenVINO", "int8"]
    assert [loss.name for loss in report.losses] == ["agreement of boxes", "agreement of masks"]
    assert (report.trials[-1].step, report.trials[-1].outcome) == ("size", "no faster")
    detector = roideploy.Detector("m.onnx", masks="rle")
    assert isinstance(detector._pipeline.runner, OpenVinoRunner)
    assert detector.settings.end_to_end
    plain = roideploy.Detector(trained.model, masks="rle")
    before, after = (precision_on(trained, d, range(60), "segm") for d in (plain, detector))
    assert after > before - 0.02


def test_a_change_that_loses_too_much_on_the_other_photos_is_taken_back(trained):
    """The photos that choose are made to accept anything."""
    skip = set(search.STEPS) - {"size"}
    with (
        told_costs(lambda recipe: (recipe.sizes or [128])[0]),
        mock.patch.object(search, "risk", return_value=0),
    ):
        report = tune(shapes.trained(), "m.onnx", trained.photos, limit=40, skip=skip, **QUICK)
    reasons = [trial.outcome.partition(" lose 0.")[0] for trial in report.trials]
    assert reasons == ["taken back: the other photos"] * 2
    assert not report.changes
    assert roideploy.Detector("m.onnx").settings.min_size == 128


def test_if_nothing_is_faster_it_says_so(trained):
    """The one step that seems faster was timed on a busy machine."""
    source = (*SOURCE, "--exporter", "torchscript", "--no-check", "--limit", 40, "--max-loss", 1)
    times = itertools.chain([2.0], itertools.repeat(1.0))
    skipped = [word for step in search.STEPS[:-1] for word in ("--skip", step)]
    with told_costs(lambda _: next(times)):
        result = cli.succeeds("tune", *source, "-o", "m.onnx", "--images", trained.photos, *skipped)
    assert "Nothing is faster within a loss of 1" in result.out
    assert "all together are no faster" in result.out
    found, expected = (roideploy.Detector(p)(trained.pixels[0]) for p in ("m.onnx", trained.model))
    detectors.assert_same(found, expected, pixels=1e-4)


def test_what_cannot_be_tuned_is_refused_and_nothing_is_lost(trained):
    Path("copies").mkdir()
    for n, photo in enumerate(sorted(trained.photos.iterdir())[:39] * 2):
        shutil.copy(photo, f"copies/{n}{photo.suffix}")
    Path("m.onnx").write_text("earlier")
    astray = [
        each | {"image_id": (each["image_id"] + 1) % 60} for each in trained.data["annotations"]
    ]
    astray = [each | {"segmentation": []} for each in astray]
    Path("astray.json").write_text(json.dumps(trained.data | {"annotations": astray}))
    photos, photo = ("--images", trained.photos), next(trained.photos.iterdir())
    for options, message in [
        (("--images", "copies"), "got 39 different photos"),
        ((), "give --images DIR"),
        ((*photos, "--skip", "sise"), "no step 'sise'"),
        ((*photos, "--annotations", "astray.json", "--no-check"), "so no loss could show"),
        ((*photos, "--fp16"), "--target tensorrt"),
        ((*photos, "--plot", photo), "is also an input"),
        ((*photos, "--score-threshold", 1, "--no-check"), "finds nothing in these photos"),
    ]:
        arguments = (*SOURCE, "--exporter", "torchscript", "-o", "m.onnx", *options)
        assert message in cli.fails("tune", *arguments)
    assert Path("m.onnx").read_text() == "earlier"
    with pytest.raises(ValueError, match="tune is only for an R-CNN"):
        tune(torch.nn.ReLU(), "m.onnx", trained.photos)

"""PointRend, Panoptic FPN, and a model whose backbone takes a dict."""

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.modeling import GeneralizedRCNN
from detectron2.projects.point_rend import add_pointrend_config

import roideploy
from frameworks.detectron2.models import MASK_RCNN, assert_follows, narrow_config, predictor, seeded
from roideploy_export import export
from roideploy_export._detectors.adapters.detectron2.data_sets import registered_names
from support.detectors import PHOTOS
from support.frameworks import assert_builds, assert_same_end_to_end, assert_same_on_photos
from support.partners import assert_same_segments
from support.scored import assert_scored_and_quantized, assert_segments_scored_and_quantized


def point_rend():
    config = narrow_config(MASK_RCNN)
    add_pointrend_config(config)
    config.MODEL.ROI_HEADS.NAME = "PointRendROIHeads"
    head = {"NAME": "PointRendMaskHead", "POOLER_TYPE": "", "FC_DIM": 32, "POINT_HEAD_ON": True}
    config.MODEL.ROI_MASK_HEAD.update(head)
    config.MODEL.POINT_HEAD.update({"NUM_CLASSES": 5, "FC_DIM": 16})
    return config


def panoptic():
    changes = {"MODEL.SEM_SEG_HEAD.NUM_CLASSES": 6, "MODEL.SEM_SEG_HEAD.CONVS_DIM": 32}
    return narrow_config("COCO-PanopticSegmentation/panoptic_fpn_R_50_1x.yaml", changes)


both = pytest.mark.parametrize("make", [point_rend, panoptic])


@both
def test_a_further_family(make, tmp_path):
    config, path = make(), tmp_path / "model.onnx"
    model = seeded(config)
    export(model, None, path, config=config, exporter="torchscript")
    assert_same_on_photos(path, predictor(model, config))
    stock = DefaultPredictor(config)
    stock.model = model
    for photo in PHOTOS.values() if make is panoptic else ():
        ids, segments = stock(np.ascontiguousarray(photo[..., ::-1]))["panoptic_seg"]
        labels = np.array([-1, *(s["category_id"] + (0 if s["isthing"] else 4) for s in segments)])
        assert_same_segments(roideploy.Detector(path)(photo), labels[ids], len(segments))
    assert_builds(assert_same_end_to_end(path, predictor(model, config)))


def test_point_rend_follows_without_an_export():
    config = point_rend()
    assert_follows(seeded(config), config)


def test_point_rend_that_finds_nothing(tmp_path):
    config = point_rend()
    model = seeded(config)
    model.roi_heads.box_predictor.cls_score.bias.data[-1] += 40
    with pytest.warns(match="finds nothing"):
        export(model, None, tmp_path / "model.onnx", config=config, exporter="torchscript")


def test_cocos_stuff_has_the_annotations_names():
    names = registered_names(["coco_2017_train_panoptic_separated"], 80, 53)
    assert (len(names), names[79], names[119]) == (133, "toothbrush", "sky-other-merged")


@both
@pytest.mark.parametrize("options", [{"fp16": True}, {"exporter": "dynamo"}], ids=str)
def test_other_exports_pass_the_check(make, options, tmp_path):
    config, path = make(), tmp_path / "model.onnx"
    report = export(
        seeded(config), None, path, config=config, **{"exporter": "torchscript"} | options
    )
    assert ("the segments" if make is panoptic else "the choice of points") in report.checked
    assert_builds(path)


@both
def test_eval_and_int8(make, tmp_path):
    config = make()
    torch.save({"model": seeded(config).state_dict()}, tmp_path / "weights.pth")
    (tmp_path / "config.yaml").write_text(config.dump())
    source = (f"detectron2:{tmp_path}/config.yaml", "--weights", tmp_path / "weights.pth")
    check = (
        assert_scored_and_quantized if make is point_rend else assert_segments_scored_and_quantized
    )
    check(tmp_path, PHOTOS["tall"], *source)


class TakingADict(torch.nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.inner, self.size_divisibility = backbone, backbone.size_divisibility

    def forward(self, batch):
        return self.inner(batch["images"])


class WithTokens(GeneralizedRCNN):
    """As LayoutLMv3's, whose backbone also gets the text, where a data set has any."""

    def batch_of(self, inputs, images):
        return {"images": images.tensor} | {k: inputs[0][k] for k in inputs[0].keys() & {"tokens"}}

    def forward(self, batched_inputs):
        return self.inference(batched_inputs)

    def inference(self, batched_inputs):
        images = self.preprocess_image(batched_inputs)
        features = self.backbone(self.batch_of(batched_inputs, images))
        proposals, _ = self.proposal_generator(images, features, None)
        results, _ = self.roi_heads(images, features, proposals, None)
        return GeneralizedRCNN._postprocess(results, batched_inputs, images.image_sizes)


class Brightening(WithTokens):
    def batch_of(self, _inputs, images):
        return {"images": images.tensor + 1}


class Filtering(WithTokens):
    def forward(self, batched_inputs):
        return [{"instances": each["instances"][:3]} for each in self.inference(batched_inputs)]


@pytest.mark.parametrize("kind", [WithTokens, Brightening, Filtering])
def test_a_backbone_that_takes_a_dict(kind, tmp_path):
    config = narrow_config(MASK_RCNN)
    model = seeded(config)
    model.__class__, model.backbone = kind, TakingADict(model.backbone)
    if kind is WithTokens:
        assert_follows(model, config)
    else:
        with pytest.raises(ValueError, match=f"leave out {kind.__name__}.forward"):
            export(model, None, tmp_path / "model.onnx", config=config)

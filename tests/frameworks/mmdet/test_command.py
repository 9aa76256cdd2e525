"""`roideploy export mmdet:CONFIG`, with what users have."""

import copy
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from mmdet.apis import init_detector
from mmengine import MessageHub
from mmengine.hooks import EMAHook
from numpy.testing import assert_array_equal

import roideploy
from frameworks.mmdet.models import MASK_RCNN, built, narrow_config, predictor, seeded
from roideploy_export import export
from roideploy_export._detectors.adapters.mmdet import MMDetection
from roideploy_export._detectors.adapters.mmdet.model import detection_selection
from roideploy_export._torch.request import Limits, Request
from support import cli
from support.detectors import TALL
from support.frameworks import assert_same_on_photos

NAMES = ("ant", "bee", "cat", "dog", "eel")
QUICKLY = ("--exporter", "torchscript", "--no-check")
PIPELINE = "test_dataloader.dataset.pipeline"

OWN_PARTS = """
import torch
from mmdet.models import BBoxHead
from mmdet.registry import MODELS

@MODELS.register_module()
class Tiny(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = torch.nn.ModuleList(
            torch.nn.Conv2d(3, 16 << n, 4 << n, 4 << n) for n in range(4)
        )

    def forward(self, x):
        return [conv(x).tanh() for conv in self.convs]

@MODELS.register_module()
class GatedHead(BBoxHead):
    def forward(self, x):
        x = (x * x.sigmoid()).flatten(1)
        return self.fc_cls(x), self.fc_reg(x)
"""


def save_as_trained(model, path, meta):
    """With the history of losses, which PyTorch's safe reader refuses."""
    hub = MessageHub("training")
    hub.update_scalar("train/loss", 0.5)
    torch.save(
        {"meta": meta, "state_dict": model.state_dict(), "message_hub": hub.state_dict()}, path
    )
    return path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("work_dir"), narrow_config(MASK_RCNN)
    config.dump(folder / "config.py")
    model = seeded(config)
    save_as_trained(model, folder / "epoch_12.pth", {"dataset_meta": {"classes": NAMES}})
    return folder, model


def test_a_training_folder_in_a_new_process(trained, tmp_path):
    (folder, model), path = trained, tmp_path / "model.onnx"
    command = [sys.executable, "-m", "roideploy_export", "export", f"mmdet:{folder}/config.py"]
    command += ["--weights", folder / "epoch_12.pth", "-o", path, *QUICKLY]
    command += ["--cfg-options", f"{PIPELINE}.1.scale=(400,260)"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    config = narrow_config(MASK_RCNN, {f"{PIPELINE}.1.scale": (400, 260)})
    assert_same_on_photos(path, predictor(model, config))
    assert roideploy.Detector(path).class_names == list(NAMES)


def test_an_older_checkpoint_that_names_fewer_classes(trained, tmp_path):
    (folder, model), path = trained, tmp_path / "model.onnx"
    weights = save_as_trained(model, tmp_path / "old.pth", {"CLASSES": NAMES[:3]})
    flags = (
        "--min-size",
        "200",
        "--proposals",
        "30",
        "--detections",
        "7",
        "--nms-threshold",
        "0.1",
    )
    arguments = ("--weights", weights, "-o", path, *flags, *QUICKLY)
    assert not cli.succeeds("export", f"mmdet:{folder}/config.py", *arguments).err
    assert roideploy.Detector(path).class_names == ["ant", "bee", "cat"]
    changes = {
        f"{PIPELINE}.1.scale": (470, 200),
        "model.test_cfg.rpn.max_per_img": 30,
        "model.test_cfg.rcnn.max_per_img": 7,
        "model.test_cfg.rcnn.nms.iou_threshold": 0.1,
    }
    config = narrow_config(MASK_RCNN, changes)
    same = built(config)
    same.load_state_dict(model.state_dict())
    assert_same_on_photos(path, predictor(same, config))


def test_a_model_from_init_detector_brings_its_configuration(trained, tmp_path):
    model = init_detector(trained[0] / "config.py", device="cpu")
    model.dataset_meta = {"classes": NAMES}
    export(model, None, tmp_path / "model.onnx", exporter="torchscript", check=False)
    assert roideploy.Detector(tmp_path / "model.onnx").class_names == list(NAMES)


def test_a_model_from_a_function_gets_its_checkpoints_names(trained, tmp_path):
    folder, path = trained[0], tmp_path / "model.onnx"
    code = (
        "from frameworks.mmdet.models import *\ndef make(): return built(narrow_config(MASK_RCNN))"
    )
    (tmp_path / "mine.py").write_text(code)
    arguments = ("--config", folder / "config.py", "--weights", folder / "epoch_12.pth", *QUICKLY)
    cli.succeeds("export", f"{tmp_path}/mine.py:make", "-o", path, *arguments)
    assert roideploy.Detector(path).class_names == list(NAMES)


def test_a_users_own_backbone_and_head(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_parts.py").write_text(OWN_PARTS)
    config = narrow_config(MASK_RCNN, {"model.roi_head.bbox_head.type": "GatedHead"})
    config.model.backbone = {"type": "Tiny"}
    del config.model.roi_head.bbox_head["fc_out_channels"]
    config.dump("own.py")
    command = ("export", "mmdet:own.py", "-o", "model.onnx", "--random-weights")
    command += ("--exporter", "torchscript")
    assert "Tiny is not in the" in cli.fails(*command)
    config.custom_imports = {"imports": ["own_parts"]}
    config.dump("own.py")
    result = cli.succeeds(*command)
    assert "checked the head for masks" in result.out


TWO_SCALES = {"type": "RandomChoiceResize", "scales": [(400, 260), (470, 300)]}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        (
            "grid_rcnn/grid-rcnn_r50_fpn_gn-head_1x_coco.py",
            {
                "model.roi_head.grid_head.point_feat_channels": 4,
                "model.roi_head.grid_head.norm_cfg.num_groups": 9,
            },
            "is a GridRoIHead",
        ),
        ("sabl/sabl-faster-rcnn_r50_fpn_1x_coco.py", {}, "is a SABLHead"),
        (MASK_RCNN, {"model.test_cfg.rpn.nms.type": "soft_nms"}, "rpn.nms is soft_nms"),
        (MASK_RCNN, {"model.test_cfg.rcnn.nms.offset": 1}, "nms has offset"),
        (MASK_RCNN, {"model.test_cfg.rcnn.nms.clockwise": False}, "nms has clockwise"),
        (MASK_RCNN, {"model.test_cfg.rcnn.max_per_img": -1}, "max_per_img sets no limit"),
        (MASK_RCNN, {f"{PIPELINE}.1.type": "FixShapeResize"}, "FixShapeResize"),
        (MASK_RCNN, {f"{PIPELINE}.2.type": "RandomFlip"}, "step RandomFlip"),
        (MASK_RCNN, {PIPELINE: [TWO_SCALES]}, "step RandomChoiceResize"),
        (MASK_RCNN, {f"{PIPELINE}.1.interpolation": "area"}, "resizes with area"),
    ],
)
def test_what_is_refused(name, changes, message, tmp_path):
    narrow_config(name, changes).dump(tmp_path / "config.py")
    command = ("export", f"mmdet:{tmp_path}/config.py", "--random-weights")
    assert message in cli.fails(*command, "-o", tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize(
    "source",
    [
        "from detectron2.config import LazyCall as L\nmodel = L(dict)()",
        "from ..common.models.mask_rcnn_fpn import model",
    ],
)
def test_a_lazy_config_of_detectron2(source, tmp_path):
    (tmp_path / "lazy.py").write_text(source)
    error = cli.fails("export", f"mmdet:{tmp_path}/lazy.py", "-o", tmp_path / "m.onnx")
    assert f"give it as detectron2:{tmp_path}/lazy.py" in error


def test_a_dumped_new_style_configuration(trained, tmp_path):
    text = (trained[0] / "config.py").read_text()
    for path in ("mmdet.models.losses.smooth_l1_loss.L1Loss", "mmcv.ops.RoIAlign", "mmcv.ops.nms"):
        short = f"type='{path.rpartition('.')[2]}'"
        assert short in text
        text = text.replace(short, f"type='{path}'")
    (tmp_path / "dumped.py").write_text(text)
    dumped, usual = (
        MMDetection.build(str(path), Request(str(trained[0] / "epoch_12.pth")))
        for path in (tmp_path / "dumped.py", trained[0] / "config.py")
    )
    config = narrow_config(MASK_RCNN)
    found, expected = (predictor(each.model.eval(), config)(TALL) for each in (dumped, usual))
    assert len(expected["boxes"])
    assert_array_equal(found["boxes"], expected["boxes"])
    assert detection_selection(dumped.model) == detection_selection(usual.model)


def test_a_name_of_the_zoo_with_weights_for_other_classes(trained, tmp_path):
    arguments = ("--weights", trained[0] / "epoch_12.pth", "-o", tmp_path / "model.onnx")
    error = cli.fails("export", "mmdet:mask-rcnn_r50_fpn_1x_coco", *arguments)
    assert "add model.roi_head.bbox_head.num_classes=5" in error


def loaded(trained, weights="epoch_12.pth", **request):
    path = weights and str(trained[0] / weights)
    return MMDetection.build(str(trained[0] / "config.py"), Request(path, **request))


def test_no_weights(trained):
    with pytest.raises(ValueError, match="would be random"):
        loaded(trained, None)


@pytest.mark.parametrize(
    "setting",
    [
        "model.test_cfg.rcnn.score_threshold=0.5",
        "model.test_cfg.score_thr=0.5",
        "model.train_cfg.rpn_proposal.max_per_img=5",
        "test_pipeline.1.scale=(100,100)",
        "val_dataloader.dataset.pipeline.1.scale=(100,100)",
        "num_classes=3",
        "model.roi_head.bbox_head.bbox_coder.target_std=[1,1,1,1]",
    ],
)
def test_a_change_that_does_nothing(setting, trained):
    with pytest.raises(ValueError, match=f"reads {setting.partition('=')[0]}.*--allow-unused-keys"):
        loaded(trained, settings=[setting])
    assert loaded(trained, settings=[setting], allow_unused_keys=True).class_names() == [*NAMES]


def test_a_whole_pickled_model(trained, tmp_path):
    model = init_detector(trained[0] / "config.py", device="cpu")
    model.dataset_meta = {"classes": NAMES}
    model.data_preprocessor.mean += 10
    model.roi_head.test_cfg.score_thr = 0.4
    torch.save(model, tmp_path / "whole.pth")
    description = loaded(trained, tmp_path / "whole.pth").describe()
    assert description.settings.class_names == [*NAMES]
    assert description.settings.mean[0] == pytest.approx(133.675 / 255)
    assert description.selection.min_score.value == 0.4


def test_the_running_average_that_the_trainer_saves(trained, tmp_path):
    hook, model = EMAHook(), built(narrow_config(MASK_RCNN))
    hook.before_run(SimpleNamespace(model=model))
    hook.ema_model.module.load_state_dict(trained[1].state_dict())
    checkpoint = {"state_dict": copy.deepcopy(model.state_dict())}
    hook.before_save_checkpoint(None, checkpoint)
    torch.save(checkpoint, tmp_path / "ema.pth")
    found = loaded(trained, tmp_path / "ema.pth").model
    torch.testing.assert_close(found.state_dict(), trained[1].state_dict())


def test_the_names_of_a_data_set_with_more_classes_are_not_cut_to_fit(trained, tmp_path):
    weights = save_as_trained(trained[1], tmp_path / "w.pth", {"CLASSES": (*NAMES, "fox")})
    with pytest.warns(UserWarning, match="names 6 classes, and the model has 5"):
        assert loaded(trained, weights).class_names() is None


def test_new_sizes_keep_the_rest_of_the_resize(trained):
    changes = [f"{PIPELINE}.1.interpolation=area"]
    with pytest.raises(ValueError, match="resizes with area"):
        loaded(trained, settings=changes, limits=Limits(min_size=100)).describe()


@pytest.mark.parametrize("old", ["data = dict(test={})", "model['pretrained'] = 'resnet50.pth'"])
def test_a_configuration_of_version_2(old, tmp_path):
    (tmp_path / "old.py").write_text(f"model = dict(type='FasterRCNN')\n{old}")
    assert "mmdetection 2.x" in cli.fails(
        "export", f"mmdet:{tmp_path}/old.py", "-o", tmp_path / "m"
    )

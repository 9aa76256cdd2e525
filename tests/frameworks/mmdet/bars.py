"""A tiny Oriented R-CNN that was trained to find red and green bars, and pictures of those.

`train` makes its weights anew in a few minutes, once mmrotate is imported as in conftest.py.
"""

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from mmrotate.structures.bbox import RotatedBoxes, rbox2qbox
from PIL import Image, ImageDraw

from frameworks.mmdet.models import built, narrow_config
from support.paths import ROOT

SIDE = 128
WEIGHTS = ROOT / "tests" / "data" / "bars.pth"
COLOURS = [(230, 60, 50), (60, 220, 70)]


def config():
    heads, train = "model.roi_head.", "model.train_cfg."
    changes = {
        "model.backbone.depth": 18,
        "model.backbone.num_stages": 3,
        "model.backbone.strides": (1, 2, 2),
        "model.backbone.dilations": (1, 1, 1),
        "model.backbone.out_indices": (0, 1, 2),
        "model.backbone.base_channels": 12,
        "model.backbone.frozen_stages": -1,
        "model.backbone.norm_eval": False,
        "model.backbone.init_cfg": None,
        "model.neck.in_channels": [12, 24, 48],
        "model.neck.num_outs": 3,
        "model.rpn_head.anchor_generator.strides": [4, 8, 16],
        "model.rpn_head.anchor_generator.scales": [4],
        heads + "bbox_roi_extractor.featmap_strides": [4, 8, 16],
        heads + "bbox_head.num_classes": 2,
        train + "rpn_proposal.nms_pre": 100,
        train + "rpn_proposal.max_per_img": 60,
        train + "rcnn.sampler.num": 48,
        "model.test_cfg.rpn.nms_pre": 100,
        "model.test_cfg.rpn.max_per_img": 50,
        "test_dataloader.dataset.pipeline.1.scale": (SIDE, SIDE),
    }
    return narrow_config("oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py", changes, "mmrotate")


def picture(seed, height=SIDE, width=SIDE, longest=80):
    """RGB pixels, and the boxes and labels of bars that do not touch."""
    random = np.random.default_rng(seed)
    ground = random.integers(20, 110, (height // 40 + 2, width // 40 + 2, 3), np.uint8)
    image = Image.fromarray(ground).resize((width, height), Image.Resampling.BICUBIC)
    boxes, labels = np.zeros((0, 5)), []
    for _ in range(height * width // 2000):
        length = np.exp(random.uniform(np.log(16), np.log(longest)))
        centre = random.uniform(length / 2, np.array([width, height]) - length / 2)
        if (np.hypot(*(boxes[:, :2] - centre).T) > 0.55 * (boxes[:, 2] + length)).all():
            angle = random.uniform(-np.pi / 2, np.pi / 2)
            boxes = np.vstack([boxes, [*centre, length, length * random.uniform(0.3, 0.5), angle]])
            labels.append(int(random.integers(2)))
    for corners, label in zip(rbox2qbox(torch.tensor(boxes)) - 0.5, labels, strict=True):
        ImageDraw.Draw(image).polygon(corners.round().tolist(), COLOURS[label])
    pixels = (np.array(image) + random.normal(0, 5, (height, width, 3))).clip(0, 255)
    return pixels.astype(np.uint8), boxes.astype(np.float32), np.array(labels)


def trained():
    model = built(config())
    model.load_state_dict(torch.load(WEIGHTS))
    return model


def _sample(seed):
    pixels, boxes, labels = picture(seed)
    sample = DetDataSample(metainfo={"img_shape": (SIDE, SIDE), "ori_shape": (SIDE, SIDE)})
    sample.gt_instances = InstanceData(
        bboxes=RotatedBoxes(torch.tensor(boxes)), labels=torch.tensor(labels)
    )
    return torch.tensor(pixels[..., ::-1].copy()).permute(2, 0, 1), sample


def train(steps=2000, batch=4):
    model = built(config()).train()
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=steps)
    for step in range(steps):
        inputs, samples = zip(*(_sample(step * batch + n) for n in range(batch)), strict=True)
        data = model.data_preprocessor({"inputs": inputs, "data_samples": samples}, True)
        loss, _ = model.parse_losses(model(**data, mode="loss"))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 200 == 0:
            print(step, loss.item(), flush=True)
    state = {k: v.half() if v.is_floating_point() else v for k, v in model.state_dict().items()}
    torch.save(state, WEIGHTS)

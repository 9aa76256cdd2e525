"""Builds the detector that the command line names as detectron2:CONFIG."""

import warnings
from pathlib import Path
from typing import Any

import detectron2
from detectron2.config import CfgNode, instantiate
from detectron2.modeling import build_model
from omegaconf import OmegaConf

from roideploy_export._detectors.adapters import RANDOM_WEIGHTS, Built, Request
from roideploy_export._detectors.adapters.counts import expect_class_count
from roideploy_export._detectors.adapters.detectron2.config import read_config
from roideploy_export._detectors.adapters.detectron2.parts import overrides, predictors
from roideploy_export._detectors.adapters.packaged import find_config
from roideploy_export._torch.weights import Checkpoint, load_state

ZOO = Path(detectron2.__file__).parent / "model_zoo" / "configs"
# Published checkpoints still hold these, which now come from the configuration.
_NO_LONGER_STORED = ("pixel_mean", "pixel_std", "proposal_generator.anchor_generator.cell_anchors.")


def _build_model(config: Any, path: Path) -> Any:
    if not isinstance(config, CfgNode):
        if OmegaConf.select(config, "model._target_") is None:
            raise ValueError(
                f"{path} is no configuration of detectron2's: it has no LazyCall for model"
            )
        return instantiate(config.model)
    config.MODEL.DEVICE = "cpu"
    try:
        return build_model(config)
    except KeyError as error:
        if "registry" not in str(error):
            raise
        raise ValueError(f"{error.args[0]} Give the file that registers it to --import") from None


def load_weights(model: Any, checkpoint: Checkpoint, class_setting: str = "num_classes") -> None:
    state = checkpoint.find(model.state_dict().keys())
    state = {key: value for key, value in state.items() if not key.startswith(_NO_LONGER_STORED)}
    last = predictors(model)[-1]
    path = next(name for name, module in model.named_modules() if module is last)
    if (scores := state.get(f"{path}.cls_score.weight")) is not None:
        expect_class_count(len(scores) - 1, last.num_classes, checkpoint.path, class_setting)
    load_state(model, state, checkpoint.path)


def _own_weights(config: Any) -> str | None:
    """A zoo's configurations name a download, which is only the start of their training."""
    is_yaml = isinstance(config, CfgNode)
    named = config.MODEL.WEIGHTS if is_yaml else OmegaConf.select(config, "train.init_checkpoint")
    if not named or "://" in named:
        warnings.warn(RANDOM_WEIGHTS, stacklevel=1)
        return None
    warnings.warn(f"no --weights were given, so the configuration's {named} is used", stacklevel=1)
    return str(named)


def build(request: Request) -> Built:
    path = find_config(request.name, "detectron2", ZOO, (".yaml", ".py"))
    config = read_config(path, request.settings, request.config_functions)
    model = _build_model(config, path)
    overrides(model)
    if weights := request.weights or _own_weights(config):
        is_yaml = isinstance(config, CfgNode)
        setting = "MODEL.ROI_HEADS.NUM_CLASSES" if is_yaml else "model.roi_heads.num_classes"
        load_weights(model, Checkpoint(weights, request.weights_key), setting)
    return Built(model, config)

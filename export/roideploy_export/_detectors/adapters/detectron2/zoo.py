"""Builds the model that the command line names as detectron2:CONFIG."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import detectron2
import yaml
from detectron2.config import CfgNode, instantiate
from detectron2.modeling import build_model
from omegaconf import OmegaConf

from roideploy_export._detectors.adapters.detectron2.config import added_keys, read_config
from roideploy_export._detectors.adapters.detectron2.pipeline import YAML_KEYS
from roideploy_export._torch.request import Request

ZOO = Path(detectron2.__file__).parent / "model_zoo" / "configs"
_ALWAYS_WRITTEN = {"CUDNN_BENCHMARK", "DATALOADER", "OUTPUT_DIR", "SEED", "SOLVER", "VIS_PERIOD"}
_FOR_INFERENCE = ("MODEL.", "INPUT.", "TEST.")


class Keys(NamedTuple):
    weights: str
    classes: str


def keys_of(config: Any) -> Keys:
    if isinstance(config, CfgNode):
        return Keys("MODEL.WEIGHTS", "MODEL.ROI_HEADS.NUM_CLASSES")
    return Keys("train.init_checkpoint", "model.roi_heads.num_classes")


@contextlib.contextmanager
def _watching(config: Any) -> Iterator[Callable[[str], bool]]:
    """Yields a function that tells whether a key was read, of `config` or of a clone of it."""
    read: set[tuple[frozenset[str], str]] = set()  # a section's keys stand for the section

    def noting(method: Callable[..., Any]) -> Callable[..., Any]:
        def noted(section: Any, name: str, *default: Any) -> Any:
            read.add((frozenset(section), name))
            return method(section, name, *default)

        return noted

    def was_read(key: str) -> bool:
        *sections, name = key.split(".")
        return (frozenset(functools.reduce(dict.__getitem__, sections, config)), name) in read

    with mock.patch.multiple(CfgNode, __getitem__=noting(dict.__getitem__), get=noting(dict.get)):
        yield was_read


def _is_from_a_trainer(path: Path) -> bool:
    """That writes out every key, also those which the user's training script added for itself."""
    written = yaml.compose(path.read_bytes())
    return {key.value for key, _ in written.value} >= _ALWAYS_WRITTEN


def _from_yaml(config: Any, path: Path, request: Request) -> Any:
    config.MODEL.DEVICE = "cpu"
    classes = config.MODEL.ROI_HEADS.NUM_CLASSES
    has_points = config.MODEL.ROI_MASK_HEAD.get("POINT_HEAD_ON")
    if has_points and classes != config.MODEL.POINT_HEAD.NUM_CLASSES:
        raise ValueError(f"PointRend's classes differ: add MODEL.POINT_HEAD.NUM_CLASSES={classes}")
    try:
        with _watching(config) as was_read:
            model = build_model(config)
    except KeyError as error:
        if "registry" not in str(error):
            raise
        raise ValueError(f"{error.args[0]} Give the file that registers it to --import") from None
    added = added_keys(config, request)
    if _is_from_a_trainer(path):
        added = [key for key in added if key.startswith(_FOR_INFERENCE)]
    request.expect_used(
        [key for key in added if not was_read(key)],
        "Check the spelling, give the function that adds your own keys to --import FILE:FUNCTION",
    )
    used = (*YAML_KEYS, keys_of(config).weights)
    request.expect_used([k for k, _ in request.changes() if not (k in used or was_read(k))])
    return model


def build(path: Path, request: Request) -> tuple[Any, Any]:
    """The model, with no weights yet, and its configuration."""
    config = read_config(path, request)
    if isinstance(config, CfgNode):
        return _from_yaml(config, path, request), config
    if OmegaConf.select(config, "model._target_") is None:
        raise ValueError(
            f"{path} is no configuration of detectron2's: it has no LazyCall for model"
        )
    return instantiate(config.model), config

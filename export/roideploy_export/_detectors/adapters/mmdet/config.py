"""Reads a configuration, with the user's changes."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine import Config, DictAction

from roideploy_export._detectors.adapters.openmmlab import import_framework
from roideploy_export._detectors.adapters.packaged import expect_config
from roideploy_export._io.files import StrPath
from roideploy_export._torch.request import Request

# mmdetection's own configurations have relative imports only inside `with read_base()`.
_LAZY_CONFIG_IMPORT = re.compile(rb"^(from \.|(from|import) detectron2\b)", re.MULTILINE)
# The keys whose change shows in a file. The model's parts refuse those that they do not know.
_EXPORTED = re.compile(
    r"default_scope|model(\.(?!test_cfg\b|train_cfg\b).+)?"
    r"|model\.test_cfg(\.rpn(\.(nms_pre|max_per_img|min_bbox_size|nms(\..+)?))?)?"
    r"|model\.test_cfg\.rcnn(\.(score_thr|max_per_img|mask_thr_binary|nms(\..+)?))?"
    r"|model\.test_cfg\.rcnn\.(subdivision_steps|subdivision_num_points|scale_factor)"
    r"|model\.test_cfg\.panoptic(\.(mask_overlap|stuff_area_limit))?"
    r"|test_dataloader(\.dataset(\.dataset|\.datasets\.0)*(\.(type|(pipeline|metainfo)(\..+)?))?)?"
)


def _parse(settings: Sequence[str]) -> dict[str, Any]:
    for setting in settings:
        if "=" not in setting:
            raise ValueError(f"the setting {setting} has no value: write {setting}=VALUE")
    parsed = argparse.Namespace()
    DictAction([], "options")(None, parsed, settings)
    return dict(parsed.options)


def _load(file: str) -> Any:
    try:
        config = Config.fromfile(file)
        config.get("model")  # a new-style file imports a name only when it is read
    except Exception:
        if not _LAZY_CONFIG_IMPORT.search(Path(file).read_bytes()):
            raise
        raise ValueError(
            f"{file} is no configuration of mmdetection's. "
            f"If it is a LazyConfig, give it as detectron2:{file}"
        ) from None
    return config


def _expect_current(config: Any, path: StrPath) -> None:
    model, data = config.get("model") or {}, config.get("data") or {}
    has_old_keys = "pretrained" in model or "img_norm_cfg" in config or "test" in data
    if has_old_keys and "data_preprocessor" not in model:
        raise ValueError(
            f"{path} is a configuration of mmdetection 2.x or mmrotate 0.x, which today's "
            "releases cannot build. Rewrite it by mmdetection's guide 'Migrate Configuration File "
            "from MMDetection 2.x to 3.x'. Its checkpoint needs no change"
        )


def _expect_effect(config: Any, keys: Sequence[str], request: Request) -> None:
    advice = "Check the spelling"
    unused = [key for key in keys if not _EXPORTED.fullmatch(key)]
    if not config.get("test_dataloader"):
        unused = [key for key in unused if key.partition(".")[0] != "test_pipeline"]
    elif any(key.startswith("test_pipeline") for key in unused):
        advice = "Change test_dataloader.dataset.pipeline, which is a copy of test_pipeline"
    request.expect_used(unused, advice)


def read_config(path: StrPath, request: Request) -> Any:
    if os.getcwd() not in sys.path:  # for its custom_imports, as when the framework's tools run
        sys.path.append(os.getcwd())
    config = _load(expect_config(path, (".py", ".json", ".yaml", ".yml")))
    _expect_current(config, path)
    if config.get("default_scope") == "mmrotate":
        import_framework("mmrotate")
    changes = _parse(request.settings)
    _expect_effect(config, list(changes), request)
    config.merge_from_dict(changes)
    return config

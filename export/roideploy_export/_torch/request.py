"""What a user asks of a model's source, and where the model then came from."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from roideploy._detector.settings import HEAD_OUTPUTS
from roideploy_export._io.text import some
from roideploy_export._torch.weights import Checkpoint

# How each framework's keys for the same settings end.
_KEYS_OF_LIMITS = {
    "min_size": (".min_size", ".MIN_SIZE_TEST", ".short_edge_length"),
    "max_size": (".max_size", ".MAX_SIZE_TEST"),
    "fixed_size": (".fixed_size", ".min_size", ".MIN_SIZE_TEST", ".short_edge_length", ".scale"),
    "score_threshold": (
        ".box_score_thresh",
        ".SCORE_THRESH_TEST",
        ".test_score_thresh",
        ".score_thr",
    ),
    "nms_threshold": (".box_nms_thresh", ".NMS_THRESH_TEST", ".rcnn.nms.iou_threshold"),
    "proposals": (".rpn_post_nms_top_n_test", ".POST_NMS_TOPK_TEST", ".rpn.max_per_img"),
    "detections": (".box_detections_per_img", ".DETECTIONS_PER_IMAGE", ".rcnn.max_per_img"),
}


@dataclass(frozen=True)
class Limits:
    """What to change in a detector before it is exported. None leaves a setting as it is."""

    min_size: int | None = None
    max_size: int | None = None
    fixed_size: tuple[int, int] | None = None  # height and width
    score_threshold: float | None = None
    nms_threshold: float | None = None
    proposals: int | None = None
    detections: int | None = None

    @property
    def changes_size(self) -> bool:
        return bool(self.min_size or self.max_size or self.fixed_size)

    def expect_all_sizes(self, cause: str) -> None:
        if not (self.fixed_size or (self.min_size and self.max_size)):
            raise ValueError(f"{cause}: give both --min-size and --max-size, or --fixed-size")


@dataclass(frozen=True)
class Origin:
    """As a file records it, so with no folder of the user's machine."""

    source: str
    changes: Sequence[str] = ()  # KEY=VALUE
    weights: dict[str, str] = field(default_factory=dict)
    paths: Sequence[str] = ()  # of the weights, which alone are not recorded


@dataclass(frozen=True)
class Request:
    weights: str | None = None
    weights_key: str | None = None
    random_weights: bool = False
    allow_unused_weights: bool = False
    allow_unused_keys: bool = False
    norm_eps: float | None = None
    settings: Sequence[str] = ()  # KEY=VALUE, as the framework's own tools take them
    config_functions: Sequence[Callable[[Any], object]] = ()  # add a user's keys to the defaults
    class_names: Sequence[str] | None = None
    input_mean: Sequence[float] | None = None
    input_std: Sequence[float] | None = None
    exif: str | None = None
    samples: str | None = None
    limits: Limits = field(default_factory=Limits)
    outputs: Sequence[str] = ()
    given_boxes: bool = False
    nms_across_classes: bool = False

    def __post_init__(self) -> None:
        if unknown := [name for name in self.outputs if name not in HEAD_OUTPUTS]:
            raise ValueError(
                f"there is no output {unknown[0]!r} to add: they are {' and '.join(HEAD_OUTPUTS)}"
            )
        selecting = ("score_threshold", "nms_threshold", "proposals", "detections")
        asked = [name for name in selecting if getattr(self.limits, name) is not None]
        if self.nms_across_classes:
            asked.append("nms_across_classes")
        if self.given_boxes and asked:
            raise ValueError(
                f"each given box gets a row, so leave out --{asked[0].replace('_', '-')}"
            )

    def changes(self) -> Iterator[tuple[str, str]]:
        """From KEY=VALUE, or from KEY and then VALUE, as detectron2's tools take a YAML's."""
        words = iter(self.settings)
        for word in words:
            key, has_value, value = word.partition("=")
            if (given := value if has_value else next(words, None)) is None:
                raise ValueError(f"the setting {key} has no value: write {key}=VALUE")
            yield key, given

    def recorded_changes(self) -> list[str]:
        return [
            f"{key}=(a path)" if "/" in value or os.sep in value else f"{key}={value}"
            for key, value in self.changes()
        ]

    def expect_no_setting_twice(self) -> None:
        for key, _ in self.changes():
            for limit, names in _KEYS_OF_LIMITS.items():
                if getattr(self.limits, limit) is not None and f".{key}".endswith(names):
                    option = f"--{limit.replace('_', '-')}"
                    raise ValueError(f"{option} would replace {key}: give one of the two")

    def with_weights(self, path: str) -> "Request":
        """For weights that a KEY=VALUE names."""
        if self.random_weights or self.weights not in (None, path):
            raise ValueError(f"the weights are given twice, once as {path}: leave one out")
        return dataclasses.replace(self, weights=path)

    def checkpoint(self) -> Checkpoint | None:
        if self.weights is None:
            return None
        return Checkpoint(self.weights, self.weights_key, self.allow_unused_weights)

    def expect_used(self, unused: Sequence[str], advice: str = "Check the spelling") -> None:
        if unused and not self.allow_unused_keys:
            raise ValueError(
                f"nothing that is exported reads {some(unused, 6)}. {advice}, "
                "or add --allow-unused-keys to go on without"
            )

    def origin(self, source: str, checkpoint: Checkpoint | None, advice: str = "") -> Origin:
        """With no checkpoint, the weights are random, which must have been asked for."""
        changes = self.recorded_changes()
        if checkpoint is None:
            if not self.random_weights:
                raise ValueError(
                    f"the weights would be random{advice}. Give the trained ones to --weights, "
                    "or add --random-weights for a trial"
                )
            return Origin(source, changes, {"kind": "random"})
        if changes and checkpoint.restored:
            raise ValueError(
                f"{checkpoint.path} holds a whole pickled model with its own "
                f"{some(checkpoint.restored)}: leave out {some(changes)}, and change it with "
                "options such as --min-size"
            )
        weights = {"file": PurePath(checkpoint.path).name, "file_sha256": checkpoint.sha256}
        if self.weights_key:
            weights["key"] = self.weights_key
        return Origin(source, changes, weights, [checkpoint.path])

"""All that an evaluation found out about one model."""

import functools
from dataclasses import dataclass
from typing import Any

from roideploy_export._data_sets.average_precision import Precision
from roideploy_export._data_sets.data_set import Key
from roideploy_export._data_sets.outcomes import Confusions, Curve, Outcomes
from roideploy_export._data_sets.panoptic_quality import Quality


def _at_best(curve: Curve) -> dict[str, float]:
    return {"objects": curve.objects, **curve.best()}


@dataclass(frozen=True)
class Score:
    model: str
    photos: int
    ms: float  # the median, from a photo's pixels to its detections
    precisions: dict[str, Precision]  # by kind
    outcomes: Outcomes
    class_names: dict[Key, str]
    quality: Quality | None = None

    @functools.cached_property
    def curves(self) -> dict[Key, Curve]:
        return self.outcomes.curves()

    def confusions(self) -> Confusions:
        """At each class's best threshold."""
        thresholds = {key: curve.best()["threshold"] for key, curve in self.curves.items()}
        return self.outcomes.confusions(thresholds, self.outcomes.whole_curve().best()["threshold"])

    def to_json(self) -> dict[str, Any]:
        names: dict[Any, str] = self.class_names
        figures = {kind: precision.figures for kind, precision in self.precisions.items()}
        classes: dict[str, Any] = {}
        if self.quality:
            figures["panoptic"], classes["panoptic"] = self.quality.figures, self.quality.by_class
        for kind, precision in self.precisions.items():
            classes[kind] = {names[key]: value for key, value in precision.by_class.items()}
        return {
            "model": self.model,
            "photos": self.photos,
            "ms": self.ms,
            **figures,
            "classes": classes,
            "best": _at_best(self.outcomes.whole_curve()),
            "best_by_class": {names[key]: _at_best(curve) for key, curve in self.curves.items()},
            "confusions": [
                {"object": names.get(truth), "detection": names.get(guess), "count": count}
                for (truth, guess), count in self.confusions().most_common()
            ],
        }

"""The scores below which a user wants detections dropped."""

import difflib
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.settings import Settings

ScoreThreshold = float | Mapping[Any, float]  # for all classes, or by name or label


def expect_threshold(value: Any, own: float | None, name: str = "score_threshold") -> None:
    """`own` is the file's, if that is known."""
    if not isinstance(value, numbers.Real):
        raise ValueError(f"{name} is {value!r}, but must be a number from 0 to 1")
    if not 0 <= (score := float(value)) <= 1:
        raise ValueError(f"{name} is {score:g}, but must be from 0 to 1")
    if own is None:
        raise ValueError(
            f"the model does not record its own score threshold, so it may drop scores that {name} "
            "asks for: export or build it again, or leave that out and filter the results yourself"
        )
    if np.float32(score) < np.float32(own):
        raise ValueError(
            f"{name} is {score:g}, but the model itself drops every score below {own:g}: "
            "ask for that or more, or export it again with a lower --score-threshold"
        )


def _labels_of(key: Any, settings: Settings) -> list[int]:
    """Several classes may have one name."""
    names = dict(list(enumerate(settings.class_names or ()))[settings.first_label :])
    if isinstance(key, numbers.Integral):
        if key in names or (not names and int(key) >= settings.first_label):
            return [int(key)]
        last = f"to {max(names)}" if names else "up"
        advice = f"its labels run from {settings.first_label} {last}"
    elif labels := [label for label, name in names.items() if name == key]:
        return labels
    elif names:
        nearest = difflib.get_close_matches(str(key), names.values(), cutoff=0)
        advice = f"the nearest of its names are {', '.join(map(repr, nearest))}"
    else:
        advice = "it has no class names, so give labels"
    raise ValueError(f"score_threshold has the class {key!r}, which the model lacks: {advice}")


class Thresholds:
    def __init__(self, given: ScoreThreshold | None, settings: Settings, own: float | None) -> None:
        self.lowest = 0.0  # which holds for every class
        self._by_label: dict[int, float] = {}
        if isinstance(given, Mapping):
            for key, value in given.items():
                expect_threshold(value, own, f"score_threshold[{key!r}]")
                for label in _labels_of(key, settings):
                    if self._by_label.setdefault(label, value) != value:
                        raise ValueError(f"score_threshold has two scores for the class {key!r}")
        elif given is not None:
            expect_threshold(given, own)
            self.lowest = given

    def admit(self, scores: Array, labels: Array) -> Array:
        """A threshold of 0 also admits the negative scores that Mask Scoring may give."""
        least = [self._by_label.get(label, self.lowest) or -np.inf for label in labels.tolist()]
        return np.asarray(scores.astype(np.float32) >= np.array(least, np.float32))

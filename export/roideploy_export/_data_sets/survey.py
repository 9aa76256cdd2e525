"""What the objects of a data set show as a whole, before a model is scored on them."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.settings import Settings
from roideploy_export._data_sets.annotation import Annotation

_STATED = "x, y, width and height in pixels"
_OTHER_FORMS = ("two corners", "a centre, a width and a height", "y, x, height and width")
_SLACK = 2  # pixels by which a box may pass the photo's edge, or its outline's
_MOST_RADIANS = 2 * math.pi + 0.01


def _readings(thing: Annotation) -> dict[str, Array]:
    """The corners of its bbox, in each form that those four numbers could have."""
    first, second = thing.bbox[:2], thing.bbox[2:]
    stated = np.concatenate([first, first + second])
    centred = np.concatenate([first - second / 2, first + second / 2])
    readings = stated, thing.bbox, centred, stated[[1, 0, 3, 2]]
    return dict(zip((_STATED, *_OTHER_FORMS), readings, strict=True))


def _fits(corners: Array, thing: Annotation) -> bool:
    """Its outline, or else its photo."""
    if (outline := thing.outline_box) is not None:
        wanted = np.concatenate([outline[:2], outline[:2] + outline[2:]])
        return bool(np.abs(corners - wanted).max() <= _SLACK + 0.1 * outline[2:].max())
    is_inside = corners.min() >= -_SLACK and (corners[2:] - thing.photo_size[::-1]).max() <= _SLACK
    return bool(is_inside and (corners[2:] >= corners[:2]).all())


class Survey:
    def __init__(self, name: str) -> None:
        self._name = name
        self.objects = self.with_masks = self.most_of_a_class = 0  # the last in one photo
        self.most_pixels = 0  # of a photo
        self.keypoint_counts: set[int] = set()
        self.can_be_rotated = False
        self._greatest_angle: float | None = None  # of the boxes of five numbers
        self._greatest_side = self._greatest_outline = 0.0
        self._boxes, self._misfits = 0, Counter[str]()

    def add(self, things: Sequence[Annotation]) -> None:
        """Those of one photo."""
        counts = Counter(thing.category for thing in things if not thing.is_crowd)
        self.most_of_a_class = max([self.most_of_a_class, *counts.values()])
        self.objects += len(things)
        for thing in things:
            self.with_masks += thing.has_mask
            self.most_pixels = max(self.most_pixels, math.prod(thing.photo_size))
            self.keypoint_counts |= {len(thing.keypoints)} - {0}
            self.can_be_rotated |= thing.can_be_rotated
            outline = () if thing.outline_box is None else thing.outline_box[2:]
            self._greatest_side = max(self._greatest_side, *thing.bbox[2:4])
            self._greatest_outline = max([self._greatest_outline, *outline])
            if len(thing.bbox) == 5:
                self._greatest_angle = max(self._greatest_angle or 0, abs(thing.bbox[4]))
            elif not (thing.rotation or 0) % 180:
                self._boxes += 1
                readings = _readings(thing).items()
                self._misfits.update(form for form, box in readings if not _fits(box, thing))

    def expect_boxes_for(
        self, settings: Settings, may_have_other_form: bool, angles: str | None
    ) -> bool:
        """Returns whether boxes of five numbers are in degrees."""
        self._expect_pixels(goes_by_outlines=settings.is_rotated)
        if not settings.is_rotated:
            self._expect_upright_boxes(may_have_other_form)
        elif not angles:
            if self.objects and not self.can_be_rotated:
                raise ValueError(
                    f"{self._name} has no rotated boxes or outlines, but the model's boxes are "
                    "rotated: give annotations that have them, or add --angles degrees if every "
                    "object truly has the angle 0"
                )
            return self._has_degrees(settings.box_convention == "degrees")
        return angles == "degrees"

    def _expect_pixels(self, goes_by_outlines: bool) -> None:
        has_outlines = goes_by_outlines and self._greatest_outline
        greatest = self._greatest_outline if has_outlines else self._greatest_side
        if self.objects and greatest <= 1:
            raise ValueError(
                f"no box of {self._name} is larger than a pixel, so they seem to be shares of the "
                f"photo: convert each to {_STATED}"
            )

    def _expect_upright_boxes(self, may_have_other_form: bool) -> None:
        """Some boxes truly leave their photo, so only a form that nearly all fit is blamed."""
        if rotated := self.objects - self._boxes:
            raise ValueError(
                f"{self._name} has rotated boxes, {rotated} of {self.objects}, but the model's are "
                "upright: replace each with the upright box around it"
            )
        misfits = self._misfits[_STATED]
        if may_have_other_form and misfits >= max(min(3, self._boxes), 0.05 * self._boxes, 1):
            for form in _OTHER_FORMS:
                if self._misfits[form] <= 0.01 * self._boxes:
                    raise ValueError(
                        f"{misfits} of the {self._boxes} boxes of {self._name} do not fit their "
                        f"photos or their masks, but would as {form}: convert each to {_STATED}"
                    )

    def _has_degrees(self, model_has_degrees: bool) -> bool:
        """Whether its boxes of five numbers are detectron2's, and not mmrotate's."""
        angle = self._greatest_angle
        if angle and angle <= _MOST_RADIANS and model_has_degrees:
            raise ValueError(
                f"no angle of {self._name} is above {angle:.2f}, so they may be mmrotate's radians "
                "and not detectron2's degrees: give --angles radians, or --angles degrees"
            )
        return bool(angle and angle > _MOST_RADIANS)

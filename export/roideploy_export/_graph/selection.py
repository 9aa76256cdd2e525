"""The rules by which a detector selects among candidate boxes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Threshold:
    value: float
    inclusive: bool = False

    def admits(self, values: Any) -> Any:
        """Takes a tensor or an array."""
        return values >= self.value if self.inclusive else values > self.value


ANY_NUMBER = Threshold(-math.inf, inclusive=True)


class Decay(NamedTuple):
    """How soft NMS lowers scores. The fields are the last arguments of `ops.soft_nms`."""

    method: str
    sigma: float
    min_score: float
    split_threshold: int


@dataclass(frozen=True)
class Selection:
    """Filters, then non-maximum suppression within each group, then the best of all groups."""

    min_score: Threshold
    min_side: Threshold
    iou_threshold: float
    max_output: int
    across_groups: bool = False  # whether a box also suppresses those of other groups
    crowd: float = math.inf  # from so many candidates on, it does not after all, as in mmcv
    finite_only: bool = False  # whether all that comes from a box with NaN or infinity is dropped
    decay: Decay | None = None  # with it, a box lowers the scores of those that it overlaps

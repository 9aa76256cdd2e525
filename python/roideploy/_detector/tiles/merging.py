"""Makes one detection of all that several tiles found of an object."""

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import overlap, rle, rotated
from roideploy._detector.rectangles import min_area_rectangle
from roideploy._detector.results import as_graph_has_them, box_outputs
from roideploy._detector.settings import Settings
from roideploy._detector.tiles.sightings import Pairs, Sightings

_SAME = 0.5  # the IoU above which two detections are of one object
_INSIDE = 0.7  # of a part's area, from which it lies in another detection
_SEEN = 0.9  # of an object's area, below which a window shows only a glimpse of it
# Of a rotated object's part, beside its largest one.
_MAX_TURN, _LEAST_WIDTH = np.radians(10), 0.8
_DOUBT = 0.5  # a part's score counts so much beside a whole object's


def _links(settings: Settings, parts: Sightings, margin: float) -> list[tuple[float, int, int]]:
    """The pairs of parts that agree, each after how well."""
    scores, labels, widths = parts.rows["scores"], parts.rows["labels"], parts.frame_widths
    links: list[tuple[float, int, int]] = []
    for pairs in Pairs.among(settings, parts, margin):
        a, b, iou = pairs.a, pairs.b, pairs.iou_where_both_see()
        agree = (iou > _SAME) & (labels[a] == labels[b]) & (widths[a] == widths[b])
        columns = iou * np.minimum(scores[a], scores[b]), a, b
        links += zip(*(column[agree].tolist() for column in columns), strict=True)
    return links


def _owners(settings: Settings, parts: Sightings, margin: float) -> Array:
    """A number for each part, which is the same for those of one object. No window has two."""
    corners = (parts.frames[:, 0] << 32 | parts.frames[:, 1]).tolist()
    owners = list(range(len(parts)))
    members: dict[int, dict[int, int]] = {}  # each owner's parts, by their windows' corners
    for _, one, other in sorted(_links(settings, parts, margin), reverse=True):
        kept = members.setdefault(owners[one], {corners[one]: one})
        added = members.get(owners[other]) or {corners[other]: other}
        if kept.keys().isdisjoint(added):
            kept |= added
            members.pop(owners[other], None)
            for part in added.values():
                owners[part] = owners[one]
    return np.array(owners, int)


def _rotated_union(settings: Settings, parts: Array) -> Array:
    """[1,5]. A scrap at a tile's edge may have any angle, so only its centre counts."""
    boxes = as_graph_has_them(settings, parts)
    *_, width, height, angle = boxes[overlap.areas(boxes).argmax()]
    are_like_the_largest = np.abs(np.sin(2 * (boxes[:, 4] - angle))) < np.sin(2 * _MAX_TURN)
    are_like_the_largest &= boxes[:, 2:4].min(1) >= _LEAST_WIDTH * min(width, height)
    points = np.vstack([*rotated.corners(boxes[are_like_the_largest]), boxes[:, :2]])
    box = np.array([min_area_rectangle(points)], np.float32)
    return rotated.in_convention(box, settings.box_convention, angle)


class Joined:
    """Parts of one class are joined if they agree where their windows overlap.

    Each of the `objects` is its best part, with the box of all its parts.
    """

    def __init__(self, settings: Settings, parts: Sightings, margin: float) -> None:
        owners = _owners(settings, parts, margin)
        order = np.lexsort((-parts.rows["scores"], owners))
        self._parts, self._starts = parts[order], np.flatnonzero(np.diff(owners[order], prepend=-1))
        self._stops = np.append(self._starts[1:], len(parts))
        rows = self._parts[self._starts].rows
        if not settings.is_rotated:
            rows["boxes"] = self._enclosing(self._parts.rows["boxes"])
        else:
            for n in np.flatnonzero(self._stops - self._starts > 1).tolist():
                union = _rotated_union(settings, self._of(n, "boxes"))
                for name, values in box_outputs(settings, union).items():
                    rows[name][n] = values[0]
        frames = self._enclosing(self._parts.frames)
        self.objects = Sightings(rows, frames, np.ones(len(frames), bool))

    def _enclosing(self, boxes: Array) -> Array:
        starts = np.minimum.reduceat(boxes[:, :2], self._starts)
        return np.hstack([starts, np.maximum.reduceat(boxes[:, 2:], self._starts)])

    def _of(self, n: int, name: str) -> Array:
        return self._parts.rows[name][self._starts[n] : self._stops[n]]

    def completed(self, chosen: Array) -> Sightings:
        """Those objects, with all their parts' masks, and each keypoint from the surest part."""
        found = self.objects[chosen]
        rows = found.rows
        for row, n in enumerate(chosen.tolist()):
            if "masks" in rows and len(masks := self._of(n, "masks")) > 1:
                rows["masks"][row] = rle.union(masks.tolist())
            if "keypoints" in rows:
                if "keypoints_scores" in rows:
                    best = self._of(n, "keypoints_scores").argmax(0)
                else:
                    best = self._of(n, "keypoints")[..., 2].argmax(0)
                for name in rows.keys() & {"keypoints", "keypoints_scores"}:
                    rows[name][row] = self._of(n, name)[best, np.arange(len(best))]
        return found


def _survivors(settings: Settings, found: Sightings) -> Array:
    """`found` are best first. What one window found together stays together."""
    threshold = _SAME if settings.nms_threshold is None else min(settings.nms_threshold, _SAME)
    labels = found.rows["labels"]
    groups = np.zeros_like(labels) if settings.nms_across_classes else labels
    is_kept, rivalries = np.ones(len(found), bool), [np.zeros((2, 0), int)]
    for pairs in Pairs.among(settings, found):
        better, worse = pairs.a, pairs.b
        # What a window shows of an object that goes on beyond it often gets another class.
        is_inside = found.is_part[worse] & (pairs.shared > _INSIDE * pairs.of_b)
        is_glimpse = (pairs.a_seen_by_b < _SEEN * pairs.of_a) & (pairs.of_b < pairs.of_a)
        is_kept[worse[is_inside | (is_glimpse & (pairs.iou_where_both_see() > _SAME))]] = False
        are_rivals = (pairs.iou() > threshold) & (groups[better] == groups[worse])
        rivalries.append(np.stack([better, worse])[:, are_rivals])
    rivals, kept = np.hstack(rivalries), is_kept.tolist()
    for winner, loser in zip(*rivals[:, np.argsort(rivals[0])].tolist(), strict=True):
        if kept[winner]:
            kept[loser] = False
    return np.flatnonzero(kept)


def merged(settings: Settings, whole: Sightings, joined: Joined) -> dict[str, Array]:
    """Each object's best sighting, best first."""
    found = Sightings.of_all([whole.without_details(), joined.objects.without_details()])
    order = np.argsort(-found.rows["scores"] * np.where(found.is_part, _DOUBT, 1), kind="stable")
    kept = order[_survivors(settings, found[order])]
    of_parts = joined.completed(kept[kept >= len(whole)] - len(whole))
    found = Sightings.of_all([whole[kept[kept < len(whole)]], of_parts])
    return found[np.argsort(-found.rows["scores"], kind="stable")].rows

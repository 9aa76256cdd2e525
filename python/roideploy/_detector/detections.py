"""What a detector finds in one photo."""

import importlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from roideploy._core.arrays import Array
from roideploy._detector import coco, outlines, rle
from roideploy._detector.draw import draw_on, draw_segments, for_display
from roideploy._detector.results import enclosing_boxes
from roideploy._photos import Loading, Photo, as_pixels
from roideploy._photos.large import as_large

_USUAL_LOADING = Loading()
_MAX_DENSE_BYTES = 2**31  # of all masks, for supervision


def _plain(value: Any) -> Any:
    """`json` writes none of NumPy's numbers."""
    return value.item() if isinstance(value, np.generic) else value


class Detections(dict[str, Any]):
    """One photo's detections: a dict of arrays with a row for each, as `Detector` returns it.

    `Detector.__call__` lists the keys. As with any dict, `len` counts those, so the number of
    detections is `len(found["scores"])`. Where masks are probabilities, the methods take the pixels
    above one half.

    Args:
        arrays: The arrays by key. Masks in run-length encoding are a list.
        photo_size: The photo's height and width.
        class_names: The name of each label, if they are known.
        loading (object): How `draw` reads a file. `Detector` gives its model's rule.
        keypoint_offset: What `to_coco` adds to each keypoint's x and y. `Detector` gives its
            framework's: -0.5 for detectron2, whose evaluator does the same, and else 0.

    Attributes:
        photo_size (tuple[int, int]): The height and width of the photo to which positions refer.
        class_names (Sequence[str] | None): The name of each label.
        segment_map (numpy.ndarray | None): From a panoptic model, int32 `[H,W]` with the id of each
            pixel's segment, or 0 where there is none.
        segments (list[dict] | None): Those segments, by rising `id` from 1. Each also has `label`,
            `is_thing`, `area`, and `detection`, which is a thing's row or else None.

    Examples:
        >>> import roideploy
        >>> found = roideploy.Detector("model.onnx")("photo.jpg")
        >>> isinstance(found, dict), found.photo_size
        (True, (480, 640))
    """

    _keypoint_offset = 0.0  # for a stored pickle that lacks it
    segment_map: Array | None = None
    segments: list[dict[str, Any]] | None = None

    def __init__(
        self,
        arrays: Mapping[str, Any],
        photo_size: tuple[int, int],
        class_names: Sequence[str] | None = None,
        loading: Loading = _USUAL_LOADING,
        keypoint_offset: float = 0.0,
    ) -> None:
        super().__init__(arrays)
        self.photo_size, self.class_names, self._loading = photo_size, class_names, loading
        self._keypoint_offset = keypoint_offset

    @property
    def names(self) -> list[str]:
        """Each detection's class name, or its label as text if that has none."""
        names = dict(enumerate(self.class_names or ()))
        return [names.get(label, str(label)) for label in self["labels"].tolist()]

    def _runs(self) -> list[rle.RLE]:
        masks = self.get("masks", ())
        return [mask if isinstance(mask, dict) else rle.from_pixels(mask) for mask in masks]

    def select(self, rows: Any) -> "Detections":
        """Copies some of the detections, with all that belongs to them but any segments.

        Args:
            rows (int | slice | Sequence[int] | numpy.ndarray): Indices, a slice, or a boolean for
                each detection.

        Returns:
            Those detections, in that order. One index gives arrays of one row.

        Raises:
            IndexError: An index is out of range, or the booleans are too few or too many.

        Examples:
            >>> import roideploy
            >>> found = roideploy.Detector("model.onnx")("photo.jpg")
            >>> sure = found.select(found["scores"] > 0.9)
            >>> found.select(0)["boxes"].shape
            (1, 4)
        """
        index = list(rows) if isinstance(rows, tuple) else rows  # NumPy takes a tuple for axes
        chosen = np.arange(len(self["scores"]))[index].ravel()
        arrays = {
            name: [values[n] for n in chosen] if isinstance(values, list) else values[chosen]
            for name, values in self.items()
        }
        return Detections(
            arrays, self.photo_size, self.class_names, self._loading, self._keypoint_offset
        )

    def polygons(self) -> list[list[Array]]:
        """Outlines each detection's mask, or its box if there are no masks.

        A mask's rings run along the edges of its pixels, so they enclose exactly those. Each part
        has a ring that runs clockwise as the photo is shown, and the largest comes first. After
        those, each hole has a ring that runs the other way, and so has a negative area by the
        shoelace formula. Pixels that touch only at a corner are not joined there.

        Returns:
            (list[list[numpy.ndarray]]): For each detection its rings, of which an empty mask has
                none. A ring is float32 `[K,2]`, as x and y, and does not repeat its first point.

        Examples:
            >>> import roideploy
            >>> found = roideploy.Detector("model.onnx", masks=None)("photo.jpg")
            >>> [ring.shape for ring in found.polygons()[0]]
            [(4, 2)]
        """
        if "masks" in self:
            return [outlines.rings(*rle.cropped(mask)) for mask in self._runs()]
        if "corners" in self:
            return [[ring] for ring in self["corners"].copy()]
        return [[ring] for ring in self["boxes"][:, [[0, 1], [2, 1], [2, 3], [0, 3]]]]

    def draw(self, photo: Photo, max_side: int | None = None) -> Image.Image:
        """Draws the boxes, masks, keypoints, names and scores, in one colour for each class.

        Of a panoptic model, it draws the segments in place of the masks.

        The first three bands are shown as red, green and blue, and of fewer the first is shown as
        grey. Samples other than uint8 are stretched from their 1st percentile to their 99th.

        Args:
            photo (str | os.PathLike | bytes | PIL.Image.Image | numpy.ndarray): The photo as
                `Detector` took it, or any array of its height and width. It is not changed.
            max_side: For a preview of a large photo, which is halved until neither side is longer.
                The photo is then read in windows, and must be one that `Detector` takes.

        Returns:
            (PIL.Image.Image): A new RGB picture.

        Raises:
            ValueError: The photo cannot be read, or has another size.

        Examples:
            >>> import roideploy
            >>> found = roideploy.Detector("model.onnx")("photo.jpg")
            >>> found.draw("photo.jpg").save("drawn.jpg")
        """
        scale = None
        if max_side is not None:
            large = as_large(photo, self._loading)
            self._expect_size(large.shape)
            pixels, scale = large.preview(max_side)
        else:
            is_array = hasattr(photo, "__array__")
            pixels = (
                np.atleast_3d(np.asarray(photo)) if is_array else as_pixels(photo, self._loading)
            )
            self._expect_size(pixels.shape)
        picture = for_display(pixels)
        if self.segment_map is None or self.segments is None:
            draw_on(picture, self, self._runs(), self.names, scale)
        else:
            ids = self.segment_map[:: scale or 1, :: scale or 1]
            draw_segments(picture, ids, self.segments, self.class_names or ())
            things = self.select([each["detection"] for each in self.segments if each["is_thing"]])
            draw_on(picture, things, [], things.names, scale)
        return picture

    def _expect_size(self, shape: Sequence[int]) -> None:
        if tuple(shape[:-1]) != tuple(self.photo_size):
            raise ValueError(
                f"the photo has the shape {list(shape)}, but the detections are of one that "
                f"is {self.photo_size[0]} high and {self.photo_size[1]} wide"
            )

    def to_coco(
        self, image_id: int | str | None = None, category_ids: Mapping[int, Any] | None = None
    ) -> list[dict[str, Any]]:
        """Gives a record in COCO's format for each detection, which `json` can write.

        Each has `category_id`, `score`, `bbox`, `area` and `iscrowd`. A mask is its `segmentation`,
        in run-length encoding. Keypoints add `keypoints` and `num_keypoints`. A rotated box is its
        `rotated_bbox`, with the corners as `segmentation` and the upright box around it as `bbox`.
        `class_scores` and `embeddings` are lists under those keys.

        Args:
            image_id: Each record's `image_id`, which pycocotools needs. None leaves that key out.
            category_ids: The data set's id for each label. Detections of labels that it lacks are
                left out. By default the label is the id.

        Returns:
            The records, with positions rounded to a hundredth of a pixel.

        Raises:
            TypeError: `category_ids` is not a dict by label.

        Examples:
            >>> import roideploy
            >>> found = roideploy.Detector("model.onnx")("photo.jpg")
            >>> sorted(found.to_coco(image_id=7)[0])
            ['area', 'bbox', 'category_id', 'image_id', 'iscrowd', 'score', 'segmentation']
        """
        image: dict[str, Any] = {} if image_id is None else {"image_id": _plain(image_id)}
        records = [image | each for each in coco.records(self, self._runs(), self._keypoint_offset)]
        if category_ids is None:
            return records
        if not isinstance(category_ids, Mapping) or any(isinstance(k, str) for k in category_ids):
            raise TypeError("category_ids must be a dict from each label, a number, to its id")
        return [
            record | {"category_id": _plain(category_ids[record["category_id"]])}
            for record in records
            if record["category_id"] in category_ids
        ]

    def to_supervision(self) -> Any:
        """Converts them for the trackers, zones and annotators of the package supervision.

        Returns:
            (supervision.Detections): Its masks are booleans `[N,H,W]`, or a `CompactMask` if those
                would take more than 2 GB. Its `data` has
                `class_name` and any further arrays, such as `keypoints`. Rotated boxes have their
                corners in `data["xyxyxyxy"]`, and the upright boxes around them as `xyxy`.

        Raises:
            ModuleNotFoundError: supervision is not installed.

        Examples:
            >>> import roideploy
            >>> found = roideploy.Detector("model.onnx")("photo.jpg")
            >>> found.to_supervision().mask.shape[1:]
            (480, 640)
        """
        supervision, masks = importlib.import_module("supervision"), None
        if len(self.get("masks", ())) * math.prod(self.photo_size) > _MAX_DENSE_BYTES:
            masks = supervision.CompactMask.from_coco_rle(self._runs(), image_shape=self.photo_size)
        elif "masks" in self:
            masks = np.zeros((len(self["masks"]), *self.photo_size), bool)
            for mask, runs in zip(masks, self._runs(), strict=True):
                left, top, inside = rle.cropped(runs)
                mask[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
        data = {
            "xyxyxyxy" if name == "corners" else name: values.copy()
            for name, values in self.items()
            if name not in ("boxes", "scores", "labels", "masks")
        }
        return supervision.Detections(
            xyxy=enclosing_boxes(self).copy(),
            mask=masks,
            confidence=self["scores"].copy(),
            class_id=self["labels"].copy(),
            data=data | {"class_name": np.array(self.names, str)},
        )

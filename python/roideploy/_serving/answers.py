"""Answers a batch of requests together, so that a fault in one leaves the others alone."""

import base64
import binascii
import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import Detector, given_boxes
from roideploy._detector.detections import Detections
from roideploy._detector.rows import padded
from roideploy._detector.thresholds import expect_threshold
from roideploy._photos import Loading, open_pages
from roideploy._photos.large import open_large_pages

_READ_AHEAD = 32  # photos, all of which have arrived
_MAX_PIXELS = 2**32  # of a photo for tiles, which a small file can claim


class BadRequestError(ValueError):
    """The client's fault, and not the server's."""


class Request(NamedTuple):
    photos: Sequence[bytes]
    score_thresholds: Array | None  # one for each photo
    boxes: Array | None = None  # [photos,N,columns], for a model that takes those


def _without_base64(content: bytes) -> bytes:
    """JSON cannot hold a file's bytes. No picture is itself made of base 64's letters alone."""
    try:
        return base64.b64decode(content, validate=True)
    except binascii.Error:
        return content


class _ServedLoading(Loading):
    """A client has no option to give, so the way on is another."""

    def turned(self, samples: Array, orientation: Any) -> Array:
        try:
            return super().turned(samples, orientation)
        except ValueError:
            raise ValueError(
                "its EXIF tag turns it, and the model does not say whether it was trained so. "
                "Send it with no such tag, or export the model again with --exif apply or ignore"
            ) from None


def _decode(request: Request, detector: Detector) -> Iterator[tuple[Any, Array | None]]:
    """Each photo, and its boxes."""
    settings = detector.settings
    loading = _ServedLoading(**dataclasses.asdict(settings.loading))
    opened = open_large_pages if settings.tile else open_pages
    try:
        if not request.photos:
            raise ValueError("the request has no photo")
        if request.score_thresholds is not None:
            # A tensor has no gaps, so a zero stands for a photo with no threshold.
            for threshold in filter(None, request.score_thresholds.tolist()):
                expect_threshold(threshold, detector.file_threshold)
        for place, content in enumerate(request.photos):
            name = f"photo[{place}]" if len(request.photos) > 1 else "the photo"
            with opened(_without_base64(content), loading, name) as (count, pages):
                if count > 1:
                    raise ValueError(f"{name} has {count} pages: send each as a photo of its own")
                photo: Any = next(pages)
            if photo.shape[0] * photo.shape[1] > _MAX_PIXELS:
                raise ValueError(f"{name} has more than {_MAX_PIXELS:,} pixels")
            if request.boxes is None:
                yield photo, None
            else:
                yield photo, given_boxes.checked(settings, request.boxes[place], photo.shape[:2])
    except ValueError as error:
        raise BadRequestError(error) from None


def _detect(detector: Detector, requests: Sequence[Request]) -> list[list[Detections | Exception]]:
    results: list[list[Detections | Exception]] = [[] for _ in requests]
    owners = []  # for each photo, the results of its request

    def decoded() -> Iterator[tuple[Any, Array | None]]:
        for request, own in zip(requests, results, strict=True):
            try:
                for each in _decode(request, detector):
                    owners.append(own)
                    yield each
            except Exception as error:
                own.append(error)

    pairs, boxes = decoded(), None
    if detector.settings.takes_boxes:
        pairs, again = itertools.tee(pairs)
        boxes = (own for _, own in again)
    photos = (photo for photo, _ in pairs)
    stream = detector.stream(photos, boxes=boxes, read_ahead=_READ_AHEAD, return_exceptions=True)
    for n, found in enumerate(stream):
        owners[n].append(found)
    return results


def _rows(found: Detections) -> dict[str, Array]:
    """One photo's outputs, with a row for each detection."""
    texts = {"names": found.names}
    if "masks" in found:
        texts["masks"] = [json.dumps(mask) for mask in found["masks"]]
    rows = {
        name: values.astype(np.int32 if name == "labels" else np.float32, copy=False)
        for name, values in found.items()
        if name not in texts
    }
    for name, strings in texts.items():
        rows[name] = np.array([text.encode(errors="replace") for text in strings], object)
    return rows


def _outputs(
    request: Request, results: Sequence[Detections | Exception]
) -> dict[str, Array] | Exception:
    photos = []
    for place, found in enumerate(results):
        if isinstance(found, Exception):
            return found
        threshold = 0 if request.score_thresholds is None else request.score_thresholds[place]
        photos.append(_rows(found.select(found["scores"] >= (threshold or -np.inf))))
    outputs = padded(photos, max(len(rows["scores"]) for rows in photos))
    return outputs | {"count": outputs["count"][:, None]}


def answer(detector: Detector, requests: Sequence[Request]) -> list[dict[str, Array] | Exception]:
    """Each request's output tensors, or the reason why it has none."""
    return list(map(_outputs, requests, _detect(detector, requests)))

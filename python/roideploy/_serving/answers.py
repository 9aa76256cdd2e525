"""Answers a batch of requests together, so that a fault in one leaves the others alone."""

import base64
import binascii
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector import Detections, Detector
from roideploy._photos import Loading, as_pixels

_MAX_WAITING_BYTES = 2**28  # of decoded photos, beyond which they run before more are decoded


class BadRequestError(ValueError):
    """The client's fault, and not the server's."""


class Request(NamedTuple):
    photos: Sequence[bytes]
    score_thresholds: Array | None  # one for each photo


def _without_base64(content: bytes) -> bytes:
    """JSON cannot hold a file's bytes. No picture is itself made of base 64's letters alone."""
    try:
        return base64.b64decode(content, validate=True)
    except binascii.Error:
        return content


def _decode(request: Request, loading: Loading) -> Iterator[Array]:
    if not request.photos:
        raise BadRequestError("the request has no photo")
    for threshold in () if request.score_thresholds is None else request.score_thresholds:
        if not 0 <= threshold <= 1:
            raise BadRequestError(f"score_threshold is {threshold:g}, but must be from 0 to 1")
    for place, content in enumerate(request.photos):
        name = f"photo[{place}]" if len(request.photos) > 1 else "the photo"
        try:
            yield as_pixels(_without_base64(content), loading, name)
        except ValueError as error:
            raise BadRequestError(error) from None


def _detect_each(detector: Detector, photos: Sequence[Array]) -> Sequence[Detections | Exception]:
    """If they fail together, each runs alone."""
    try:
        return detector(list(photos))
    except Exception as error:
        if len(photos) == 1:
            return [error]
    return [_detect_each(detector, [photo])[0] for photo in photos]


def _detect(detector: Detector, requests: Sequence[Request]) -> list[list[Detections | Exception]]:
    results: list[list[Detections | Exception]] = [[] for _ in requests]
    waiting: list[tuple[int, Array]] = []  # each photo with the place of its request

    def run_waiting() -> None:
        found = _detect_each(detector, [pixels for _, pixels in waiting])
        for (place, _), detections in zip(waiting, found, strict=True):
            results[place].append(detections)
        waiting.clear()

    for place, request in enumerate(requests):
        try:
            for pixels in _decode(request, detector.settings.loading):
                waiting.append((place, pixels))
                if sum(photo.nbytes for _, photo in waiting) > _MAX_WAITING_BYTES:
                    run_waiting()
        except Exception as error:
            waiting[:] = [entry for entry in waiting if entry[0] != place]
            results[place] = [error]
    run_waiting()
    return results


def _rows(found: Detections, class_names: Sequence[str], threshold: float) -> dict[str, Array]:
    """One photo's outputs, with a row for each detection."""
    labels = found["labels"].tolist()
    texts = {"names": [class_names[n] if n < len(class_names) else str(n) for n in labels]}
    if "masks" in found:
        texts["masks"] = [json.dumps(mask) for mask in found["masks"]]
    rows = {
        name: values.astype(np.int32 if name == "labels" else np.float32, copy=False)
        for name, values in found.items()
        if name not in texts
    }
    for name, strings in texts.items():
        rows[name] = np.array([text.encode(errors="replace") for text in strings], object)
    kept = found["scores"] >= threshold
    return {name: values[kept] for name, values in rows.items()}


def _stacked(photos: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Each photo's rows are padded, with zeros or empty strings, to the most that any has."""
    counts = [len(rows["scores"]) for rows in photos]
    outputs = {"count": np.array(counts, np.int32)[:, None]}
    for name, first in photos[0].items():
        shape = len(photos), max(counts), *first.shape[1:]
        outputs[name] = np.full(shape, b"" if first.dtype == object else 0, first.dtype)
        for target, rows, count in zip(outputs[name], photos, counts, strict=True):
            target[:count] = rows[name]
    return outputs


def _outputs(
    request: Request, results: Sequence[Detections | Exception], class_names: Sequence[str]
) -> dict[str, Array] | Exception:
    photos = []
    for place, found in enumerate(results):
        if isinstance(found, Exception):
            return found
        threshold = 0 if request.score_thresholds is None else request.score_thresholds[place]
        photos.append(_rows(found, class_names, threshold))
    return _stacked(photos)


def answer(detector: Detector, requests: Sequence[Request]) -> list[dict[str, Array] | Exception]:
    """Each request's output tensors, or the reason why it has none."""
    return [
        _outputs(request, results, detector.class_names or [])
        for request, results in zip(requests, _detect(detector, requests), strict=True)
    ]

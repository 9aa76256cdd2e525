"""Compares the outputs of two models on one set of inputs."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.rows import PER_IMAGE, live_rows
from roideploy._detector.settings import SEMANTIC
from roideploy_export._check import ties
from roideploy_export._check.pairing import (
    Detections,
    describe_row,
    further_outputs,
    largest_gap,
    pair,
    unlike_partners,
)
from roideploy_export._check.tensors import (
    Arrays,
    Difference,
    difference,
    is_exact,
    is_finite,
    without_shared_infinities,
)
from roideploy_export._check.ties import Run


def _is_padded(outputs: Arrays) -> bool:
    """Whether they are those of one of our detectors."""
    if not outputs.keys() >= {"count", "boxes", "scores", "labels"}:
        return False
    return outputs["count"].ndim == 1 and outputs["boxes"].shape[2:] in ((4,), (5,))


def split_detections(outputs: Arrays) -> list[Detections] | None:
    """By image, for the outputs of our detectors, or of torchvision's whatever their names."""
    if _is_padded(outputs):
        return [live_rows(outputs, image) for image in range(len(outputs["count"]))]
    kinds = {(2, False): "boxes", (1, True): "labels", (1, False): "scores"}
    named: dict[str, Array] = {}
    for name, array in outputs.items():
        kind = kinds.get((array.ndim, is_exact(array)), name)
        named[name if kind in named else kind] = array
    if len(named) < len(outputs) or not named.keys() >= {*kinds.values()}:
        return None
    lengths = {array.shape[:1] for array in named.values()}
    return [named] if len(lengths) == 1 and named["boxes"].shape[1] == 4 else None


def _are_ranked(rows: Detections) -> bool:
    """Otherwise they may be a head's answers for given boxes, whose order is their meaning."""
    boxes, scores = (rows[name].astype(np.float32) for name in ("boxes", "scores"))
    return bool((boxes[:, 2:] >= boxes[:, :2]).all() and (np.diff(scores) <= 0).all())


def padding_fault(outputs: Arrays) -> str:
    """What is wrong with the counts and the padding of one of our detectors, if anything."""
    counts, length = outputs["count"], outputs["boxes"].shape[1]
    if ((counts < 0) | (counts > length)).any():
        return f"has the counts {counts.tolist()}, for {length} rows"
    padding = np.arange(length) >= counts[:, None]
    for name, rows in outputs.items():
        if name not in PER_IMAGE and rows[padding].any():
            return f"has {name} beyond its count, where there should be zeros"
    return ""


def _order_fault(expected: Detections, found: Detections, tolerance: float) -> str:
    def rises(rows: Detections, slack: float) -> bool:
        scores = rows["scores"].astype(np.float32)
        return bool((scores - np.minimum.accumulate(scores) > slack).any())

    return "are not best first" if rises(found, tolerance) and not rises(expected, 0) else ""


def _first_of(left: ties.Unexplained, expected: Detections, found: Detections) -> str:
    if left.missing.size:
        return f"the file lacks {describe_row(expected, left.missing[0])}"
    return f"the file adds {describe_row(found, left.extra[0])}"


def _compare_image(
    run: Run, feeds: Arrays, image: int, expected: Detections, found: Detections, tolerance: float
) -> Iterator[Difference]:
    def detect(nudged: Arrays) -> Detections:
        return (split_detections(run(nudged)) or [expected])[image]

    pairing = pair(expected, found, tolerance)
    unlike = unlike_partners(expected, found, pairing, tolerance)
    left = ties.Unexplained(pairing.missing, pairing.extra, unlike)
    ties.explain_rows(detect, feeds, expected, found, left, tolerance)

    lone, untied = pairing.lone, left.missing.size + left.extra.size
    largest = largest_gap("scores", expected, found, pairing)
    fault = _order_fault(expected, found, tolerance)
    if untied:
        largest, fault = math.inf, f"differ in {untied} rows that sit on no tie or threshold"
        fault += f": {_first_of(left, expected, found)}"
    paired = pairing.rows.size
    yield Difference("detections", paired + lone, largest, lone - untied, paired, fault)
    yield Difference("output boxes", paired, largest_gap("boxes", expected, found, pairing))
    for name in further_outputs(expected):
        wrong = [row for output, row in left.unlike if output == name]
        excused = sum(output == name for output, _ in unlike) - len(wrong)
        fault = ""
        if wrong:
            fault = f"differs in {len(wrong)} rows, first {describe_row(expected, wrong[0])}"
        counted = np.array(
            [(name, row) not in unlike or row in wrong for row in pairing.rows], bool
        )
        unexcused = dataclasses.replace(
            pairing, rows=pairing.rows[counted], partners=pairing.partners[counted]
        )
        largest = largest_gap(name, expected, found, unexcused)
        yield Difference(f"output {name}", paired, largest, excused, fault=fault)


def _row_shapes(images: list[Detections]) -> list[dict[str, tuple[int, ...]]]:
    return [{name: array.shape[1:] for name, array in rows.items()} for rows in images]


def _compare_values(
    run: Run, feeds: Arrays, expected: Arrays, found: Arrays, tolerance: float
) -> list[Difference]:
    pairs = {name: without_shared_infinities(expected[name], found[name]) for name in expected}
    expected, found = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
    is_half = any(array.dtype == np.float16 for array in (*feeds.values(), *found.values()))

    def compare(tied: Arrays) -> list[Difference]:
        return [
            difference(f"output {name}", wanted, found[name], tolerance, tied.get(name), is_half)
            for name, wanted in expected.items()
        ]

    differences = compare({})
    if all(d.ok for d in differences) or any(d.largest == math.inf for d in differences):
        return differences
    return compare(ties.tied_values(run, feeds, expected, found, tolerance))


def compare_outputs(
    original: Run, feeds: Arrays, expected: Arrays, found: Arrays, tolerance: float
) -> list[Difference]:
    """`expected` is what `original` gives for `feeds`, and `found` has the same names."""

    def run(nudged: Arrays) -> Arrays:
        try:
            return original(nudged)
        except Exception:
            return expected  # it refuses these inputs, which shows no tie

    wanted, given = split_detections(expected), split_detections(found)
    finite = all(map(is_finite, (*expected.values(), *found.values())))
    if not finite or wanted is None or given is None or _row_shapes(wanted) != _row_shapes(given):
        return _compare_values(run, feeds, expected, found, tolerance)
    if not _is_padded(expected) and not _are_ranked(wanted[0]):
        return _compare_values(run, feeds, expected, found, tolerance)
    differences = []
    if _is_padded(expected) and not padding_fault(expected) and (fault := padding_fault(found)):
        differences.append(Difference("the padding", 1, math.inf, fault=fault))
    for image, (rows, others) in enumerate(zip(wanted, given, strict=True)):
        differences += _compare_image(run, feeds, image, rows, others, tolerance)
    if _is_padded(expected) and SEMANTIC in expected:
        logits = expected[SEMANTIC], found[SEMANTIC]
        is_half = any(array.dtype == np.float16 for array in logits)
        differences.append(difference(f"output {SEMANTIC}", *logits, tolerance, is_half=is_half))
    return differences

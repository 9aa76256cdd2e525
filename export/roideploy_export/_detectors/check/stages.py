"""Compares the stages of the file with those of the framework."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.settings import SEMANTIC
from roideploy_export._check.candidates import find_breach
from roideploy_export._check.pairing import Detections, largest_gap, pair
from roideploy_export._check.tensors import Difference, difference, is_finite
from roideploy_export._detectors import embeddings
from roideploy_export._detectors.check.candidates import (
    detection_candidates,
    proposal_candidates,
    with_groups_apart,
)
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.reference import Stages
from roideploy_export._graph.stages import DOUBTS, POINTS, SCORE_FACTORS, STATES

BACKBONE = "the backbone"
PROPOSAL_HEAD = "the proposal head"
BOX_HEAD = "the box head"
BOX_HEAD_VALUES = ("logits.", "deltas.", "refined.", STATES, embeddings.STAGE)
SELECTIONS = {"proposals": "the choice of proposals", "detections": "the choice of detections"}
# Selecting has no long sums, so it is held to this share of the tolerance.
_SELECTION_SHARE = 1 / 4
_FLOAT32_PRECISION = 1e-5


def selected_rows(stages: Stages, name: str, image: int) -> dict[str, Array]:
    """The live proposals or detections."""
    groups = stages[f"{name}.groups"][image]
    rows = {"boxes": stages[f"{name}.boxes"][image]}
    if name == "detections":
        rows |= {"scores": stages["detections.scores"][image].astype(np.float32), "labels": groups}
    return {key: values[groups >= 0] for key, values in rows.items()}


def final_rows(stages: Stages, image: int) -> dict[str, Array]:
    """The detections with their scores as a branch has changed them, and still in their order."""
    rows = selected_rows(stages, "detections", image)
    if SCORE_FACTORS in stages:
        rows["scores"] *= stages[SCORE_FACTORS][image, : len(rows["scores"])]
    return rows


@dataclasses.dataclass(frozen=True)
class StageComparer:
    description: Description
    tolerance: float
    is_half: bool

    def _values(
        self, stage: str, name: str, expected: Stages, found: Stages, live: Array | None = None
    ) -> Difference:
        if name not in found:
            return Difference(stage, 1, math.inf, fault=f"gives no {name} in the file")
        wanted, given = expected[name], found[name]
        if live is not None and given.shape[:2] == live.shape:
            wanted, given = wanted[live], given[live]
        result = difference(stage, wanted, given, self.tolerance, is_half=self.is_half)
        if result.ok:
            return result
        return dataclasses.replace(result, fault=f"({name}) {result.fault}")

    def _family(
        self,
        stage: str,
        starts: tuple[str, ...],
        expected: Stages,
        found: Stages,
        live: Array | None,
    ) -> Iterator[Difference]:
        for name in expected:
            if name.startswith(starts):
                yield self._values(stage, name, expected, found, live)

    def dense_maps(self, expected: Stages, found: Stages) -> Iterator[Difference]:
        yield from self._family(BACKBONE, ("maps.",), expected, found, None)
        yield from self._family(
            PROPOSAL_HEAD, ("objectness.", "anchor_deltas."), expected, found, None
        )
        yield from self._family("the semantic head", (SEMANTIC,), expected, found, None)

    def box_heads(self, expected: Stages, found: Stages, inputs: Stages) -> Iterator[Difference]:
        live = inputs["proposals.groups"] >= 0
        yield from self._family(BOX_HEAD, BOX_HEAD_VALUES, expected, found, live)

    def branches(self, expected: Stages, found: Stages, inputs: Stages) -> Iterator[Difference]:
        live = inputs["detections.groups"] >= 0
        for branch in self.description.branches:
            stage = f"the head for {branch.output}"
            yield self._values(stage, branch.output, expected, found, live)
            if branch.rescores:
                yield self._values(stage, SCORE_FACTORS, expected, found, live)
        for step in (name.removeprefix(DOUBTS) for name in expected if name.startswith(DOUBTS)):
            # Two choices are as good if their cells are in as much doubt, as probabilities.
            doubts = 0.5 + 0.5 * np.tanh(expected[DOUBTS + step][live] / 2)
            wanted, given = (
                np.sort(np.take_along_axis(doubts, run[POINTS + step][live].astype(int), 1))
                for run in (expected, found)
            )
            stage = "the choice of points"
            yield difference(stage, wanted, given, self.tolerance, is_half=self.is_half)

    def _breach(
        self, name: str, inputs: Stages, image: int, rows: Detections, by_pytorch: bool
    ) -> str | None:
        if not all(map(is_finite, rows.values())):
            return "has NaN or infinite values"
        description = self.description
        precision = _FLOAT32_PRECISION if by_pytorch else self.tolerance * _SELECTION_SHARE
        if name == "proposals" and description.has_states:
            return None  # nothing is selected, and `up_to_proposals` has compared them
        if name == "proposals":
            candidates = proposal_candidates(description, inputs, image, precision)
            rules = description.rpn.selection
        else:
            candidates = detection_candidates(description, inputs, image, precision)
            rules = description.selection
        return find_breach(with_groups_apart(candidates) if by_pytorch else candidates, rules, rows)

    def breach_by_file(self, name: str, inputs: Stages, found: Stages, image: int) -> str | None:
        """How its proposals or detections break the rules, given what reached their stage."""
        groups = found[f"{name}.groups"][image]
        rows = selected_rows(found, name, image) | {"labels": groups[groups >= 0]}
        breach = self._breach(name, inputs, image, rows, by_pytorch=False)
        return breach and f"the file {breach}"

    def breach_by_pytorch(
        self, name: str, inputs: Stages, rows: Detections, image: int
    ) -> str | None:
        breach = self._breach(name, inputs, image, rows, by_pytorch=True)
        return breach and f"PyTorch {breach}"

    def selection(
        self, name: str, expected: Stages, found: Stages, inputs: Stages
    ) -> Iterator[Difference]:
        """Rows without a partner are excused only if both runs follow the rules."""
        for image in range(len(inputs["images"])):
            wanted, given = (selected_rows(stages, name, image) for stages in (expected, found))
            pairing = pair(wanted, given, self.tolerance * _SELECTION_SHARE)
            lone, fault = pairing.lone, ""
            if lone:
                breach = self.breach_by_file(name, inputs, found, image)
                if breach := breach or self.breach_by_pytorch(name, inputs, wanted, image):
                    fault = f"differs in {lone} rows, and not for a tie: {breach}"
            yield Difference(
                SELECTIONS[name],
                compared=pairing.rows.size + lone,
                largest=largest_gap("boxes", wanted, given, pairing),
                excused=0 if fault else lone,
                paired=pairing.rows.size,
                fault=fault,
            )

    def up_to_proposals(
        self, expected: Stages, found: Stages, inputs: Stages
    ) -> Iterator[Difference]:
        """Each stage of both runs has read `inputs`."""
        yield from self.dense_maps(expected, found)
        if self.description.has_states:
            yield self._values("the learnt proposals", "proposals.boxes", expected, found)
        else:
            yield from self.selection("proposals", expected, found, inputs)

    def heads(self, expected: Stages, found: Stages, inputs: Stages) -> Iterator[Difference]:
        """The same for the stages after those."""
        yield from self.box_heads(expected, found, inputs)
        yield from self.selection("detections", expected, found, inputs)
        yield from self.branches(expected, found, inputs)

"""Checks a file that takes boxes. It selects nothing, so the framework can follow its whole run."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from roideploy._core.arrays import Array
from roideploy._detector.settings import BOXES_INPUT, COUNT_INPUT
from roideploy_export._check.tensors import TOLERANCE, Difference, difference
from roideploy_export._detectors.check.head_outputs import for_each_proposal, label_scores
from roideploy_export._detectors.check.picture import CHOICES, FINAL, RESIZED, PictureCheck
from roideploy_export._detectors.check.stages import selected_rows
from roideploy_export._detectors.reference import Recording, Stages
from roideploy_export._graph.stages import SCORE_FACTORS

# Of the framework's stages. Its proposal network may have run, and to no purpose.
_UNUSED = ("objectness.", "anchor_deltas.")


class GivenBoxesCheck(PictureCheck):
    def _proposals(self, photos: Sequence[Array]) -> Stages:
        feeds = self._feeds(photos)
        live = np.arange(feeds[BOXES_INPUT].shape[1]) < feeds[COUNT_INPUT][:, None]
        groups = np.where(live, 0, -1).astype(np.int32)
        return {"proposals.boxes": feeds[BOXES_INPUT], "proposals.groups": groups}

    def record(self, photos: Sequence[Array], given: Stages) -> Recording:
        """The framework's run on made-up boxes, which stand for its proposals."""
        proposals = self._proposals(photos)
        recording = self._reference(photos, {**given, **proposals})
        stages = {k: v for k, v in recording.stages.items() if not k.startswith(_UNUSED)}
        return Recording(stages | dict(proposals), recording.results)

    def _scoring_rule(self, own: Stages) -> Iterator[Difference]:
        """The framework's own detections show whether it makes its scores as the description."""
        for image in range(len(own["images"])):
            rows = selected_rows(own, "detections", image)
            if breach := self._stages.breach_by_pytorch("detections", own, rows, image):
                yield Difference("the class scores", 1, math.inf, fault=f"differ: {breach}")

    def _rows_of_boxes(self, expected: Stages, found: Stages) -> Iterator[Difference]:
        """Of two classes that score alike, either may be a box's best."""
        live, first = expected["proposals.groups"] >= 0, self._description.settings.first_label
        scores, labels = label_scores(self._description, expected)[live], found["labels"][live]
        best = scores[:, first:].max(1)
        chosen = np.where(labels >= first, scores[np.arange(len(labels)), labels], -1)
        yield difference("output count", live.sum(1), found["count"].astype(int), 0)
        boxes = expected["proposals.boxes"][live]
        yield difference("output boxes", boxes, found["boxes"][live], TOLERANCE)
        yield difference("the scores of the labels", best, chosen, self._tolerance)
        if self._description.rescores:  # and the factors are compared with the branch
            best = best * found[SCORE_FACTORS][live]
        yield difference(FINAL, best, found["scores"][live], self._tolerance)
        for name, table in for_each_proposal(self._description, expected).items():
            wanted, is_half = table[live], self._probe.is_half
            yield difference(
                f"output {name}", wanted, found[name][live], self._tolerance, is_half=is_half
            )

    def compare(self, photos: Sequence[Array], own: Stages, is_first: bool) -> Iterator[Difference]:
        """`own` is what `record` gives with nothing else given."""
        feeds = self._feeds(photos)
        for name in ("images", "image_sizes"):
            yield difference(RESIZED, own[name], feeds[name], TOLERANCE)
        yield from self._scoring_rule(own)
        found = self._probe.run_exposed(feeds)
        choices = {name: values for name, values in found.items() if name.startswith(CHOICES)}
        choices["detections.boxes"] = feeds[BOXES_INPUT]
        recording = self.record(photos, choices)
        # The file lacks the last deltas, and the maps that only a proposal network would read.
        expected = {
            name: values
            for name, values in recording.stages.items()
            if name in found or not name.startswith(("maps.", "deltas."))
        }
        yield from self._stages.dense_maps(expected, found)
        yield from self._stages.box_heads(expected, found, expected)
        yield from self._output_faults(found, found)
        # The file's own logits have just agreed, and a softmax would magnify their roundings.
        logits = {name: rows for name, rows in found.items() if name.startswith("logits.")}
        yield from self._rows_of_boxes(expected | logits, found)
        yield from self._stages.branches(expected, found, found)
        if self._description.branches:
            for image, results in enumerate(recording.results):
                yield from self._finishing(photos[image], expected | choices, image, results)
        if is_first:
            yield from self.compare_end_to_end(photos[0], expected | choices)

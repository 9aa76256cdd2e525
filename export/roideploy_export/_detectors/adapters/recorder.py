"""Records what passes between the stages of a framework's own run, and puts given values there."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from roideploy._core.arrays import Array
from roideploy._detector.settings import SEMANTIC
from roideploy_export._detectors import embeddings
from roideploy_export._detectors.reference import Segmented, Stages
from roideploy_export._graph.stages import DETECTION_STATES, DOUBTS, POINTS, STATES
from roideploy_export._torch.request import Request

PerImage = Sequence[Tensor]
Logits = TypeVar("Logits", Tensor, None)


def _copy(tensor: Tensor) -> Array:
    return tensor.numpy(force=True).copy()


def _padded(images: PerImage, length: int, padding: int = 0) -> Array:
    """From each image's rows to [B,length,...]."""
    rows = [_copy(tensor) for tensor in images]
    length = max(length, *map(len, rows))
    table = np.full((len(rows), length, *rows[0].shape[1:]), padding, rows[0].dtype)
    for target, source in zip(table, rows, strict=True):
        target[: len(source)] = source
    return table


def segmented(logits: Tensor, ids: Tensor, labels: Tensor) -> Segmented:
    """`logits` are [S,H,W], in the photo's pixels."""
    best, second = logits.topk(2, 0).values
    return Segmented(*map(_copy, (logits.argmax(0), best - second, ids, labels)))


class Recorder:
    """An adapter's hooks call its methods. The framework goes on with whatever one returns.

    A tensor of rows holds those of every image, one image after the other.
    """

    def __init__(
        self, given: Stages, request: Request, max_proposals: int, max_detections: int
    ) -> None:
        """If the request is for given boxes, they are the given proposals, and set both limits."""
        self.stages: dict[str, Array] = {}
        self._given, self.request = given, request
        if request.given_boxes:
            max_proposals = max_detections = given["proposals.groups"].shape[1]
        self._max_proposals, self._max_detections = max_proposals, max_detections
        self._embeddings_of: Callable[[Tensor], Tensor] | None = None
        self._proposal_counts: list[int] = []
        self._detection_counts: list[int] = []
        self._heads_run = 0

    @contextlib.contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        """The run, for the embeddings."""
        with contextlib.ExitStack() as stack:
            if "embeddings" in self.request.outputs:
                self._embeddings_of = stack.enter_context(embeddings.watching_layers(model))
            yield

    def _given_rows(self, name: str, counts: Sequence[int], like: Tensor) -> list[Tensor]:
        images = zip(self._given[name], counts, strict=True)
        return [torch.tensor(rows[:count]).to(like) for rows, count in images]

    def _given_counts(self, name: str) -> list[int]:
        return [int(count) for count in (self._given[f"{name}.groups"] >= 0).sum(1)]

    def _each_proposal(self, name: str, rows: Tensor) -> Tensor:
        self.stages[name] = _padded(rows.split(self._proposal_counts), self._max_proposals)
        if name not in self._given:
            return rows
        return torch.cat(self._given_rows(name, self._proposal_counts, rows))

    def _numbered(self, name: str, tensors: Iterable[Tensor]) -> None:
        self.stages |= {f"{name}.{n}": _copy(tensor) for n, tensor in enumerate(tensors)}

    def backbone(
        self, images: Tensor, sizes: Sequence[Sequence[int]], maps: Iterable[Tensor]
    ) -> None:
        self.stages |= {"images": _copy(images), "image_sizes": np.array(sizes, np.int32)}
        self._numbered("maps", maps)

    def context(self, n: int, features: Tensor) -> None:
        self.stages[f"maps.context.{n}"] = _copy(features)

    def semantic(self, logits: Tensor) -> None:
        self.stages[SEMANTIC] = _copy(logits)

    def proposal_head(self, objectness: Sequence[Tensor], deltas: Sequence[Tensor]) -> None:
        self._numbered("objectness", objectness)
        self._numbered("anchor_deltas", deltas)

    def proposals(self, boxes: PerImage) -> PerImage:
        zeros = [torch.zeros(len(rows), dtype=torch.int32) for rows in boxes]
        self.stages["proposals.boxes"] = _padded(boxes, self._max_proposals)
        self.stages["proposals.groups"] = _padded(zeros, self._max_proposals, -1)
        if "proposals.boxes" in self._given:
            boxes = self._given_rows("proposals.boxes", self._given_counts("proposals"), boxes[0])
        self._proposal_counts = [len(rows) for rows in boxes]
        return boxes

    def given_boxes(self, like: Tensor) -> PerImage:
        """For a run that leaves out the proposal network."""
        self._proposal_counts = self._given_counts("proposals")
        return self._given_rows("proposals.boxes", self._proposal_counts, like)

    def box_head(self, logits: Logits, deltas: Tensor) -> Logits:
        """The logits, which are None where they count for nothing. `deltas` are [R,C or 1,D]."""
        n, self._heads_run = self._heads_run, self._heads_run + 1
        self.stages[f"deltas.{n}"] = _padded(
            deltas.split(self._proposal_counts), self._max_proposals
        )
        if logits is None:
            return logits
        if self._embeddings_of:  # the last head's stay
            self._each_proposal(embeddings.STAGE, self._embeddings_of(logits))
        return self._each_proposal(f"logits.{n}", logits)

    def refined(self, boxes: Tensor) -> Tensor:
        """Those that the head which ran last hands on."""
        return self._each_proposal(f"refined.{self._heads_run - 1}", boxes)

    def states(self, states: Tensor) -> Tensor:
        return self._each_proposal(f"{STATES}{self._heads_run - 1}", states)

    def detections(
        self, boxes: PerImage, scores: PerImage, labels: PerImage
    ) -> tuple[PerImage, PerImage, PerImage]:
        parts = {
            "detections.boxes": boxes,
            "detections.scores": scores,
            "detections.groups": labels,
        }
        for name, rows in parts.items():
            padding = -1 if name == "detections.groups" else 0
            self.stages[name] = _padded(rows, self._max_detections, padding)
        if "detections.boxes" in self._given:
            counts = self._given_counts("detections")
            boxes, scores, labels = (self._given_rows(k, counts, v[0]) for k, v in parts.items())
        self._detection_counts = [len(rows) for rows in boxes]
        return boxes, scores, labels

    def branch(self, name: str, rows: Tensor) -> None:
        self.stages[name] = _padded(rows.split(self._detection_counts), self._max_detections)

    def detection_states(self, states: PerImage) -> None:
        self.branch(DETECTION_STATES, torch.cat(list(states)))

    def points(
        self, step: int, doubts: Tensor, cells: Tensor, centres: Tensor, first_image: int = 0
    ) -> tuple[Tensor, Tensor]:
        """The cells [R,P] that PointRend takes for their `doubts` [R,H,W], and their centres.

        The rows are those of one image or more, from that one on.
        """
        counts = np.array(self._detection_counts)
        counts[:first_image] = 0
        live = np.arange(self._max_detections) < counts[:, None]
        rows = tuple(indices[: len(cells)] for indices in live.nonzero())
        for name, values in ((DOUBTS, _copy(doubts.flatten(1))), (POINTS, _copy(cells))):
            empty = np.zeros((*live.shape, values.shape[1]), values.dtype)
            self.stages.setdefault(f"{name}{step}", empty)[rows] = values
        if (given := self._given.get(f"{POINTS}{step}")) is None:
            return cells, centres
        cells, (height, width) = torch.tensor(given[rows]).to(cells), doubts.shape[1:]
        places = torch.stack([cells % width, cells // width], 2) + 0.5
        return cells, places / places.new_tensor([width, height])

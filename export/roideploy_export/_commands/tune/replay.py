"""Gives the boxes that fewer proposals would lead to, with no layer run again.

NMS lets no box change the fate of a better one. So the proposals of a stricter recipe are among
the original's, and the box head has already said what each of those is.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from torch import Tensor

from roideploy._core.arrays import Array
from roideploy._detector.inputs import prepare
from roideploy._detector.results import finish
from roideploy._detector.settings import Size
from roideploy_export._commands.tune.recipes import Recipe, least_score
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.graph import DetectorGraph, select
from roideploy_export._detectors.padded import Rows
from roideploy_export._graph import stages
from roideploy_export._graph.sessions import frugal_options, open_graph


@dataclass(frozen=True)
class _Photo:
    size: Size
    photo_ratios: Tensor | None
    # For each proposal, best first.
    scores: Tensor
    levels: Tensor  # or -1 for padding
    ranks: Tensor  # among the anchors of its level
    # The candidates for detections that pass the score threshold, and the proposal of each.
    candidates: Rows
    sources: Tensor


def _record(description: Description, values: dict[str, Tensor], size: Size) -> _Photo:
    last, levels = len(description.box_heads) - 1, values["proposals.groups"][0]
    anchors = values["chosen"][0].clamp(min=0)
    scores, ranks = values["offered"][0, anchors], anchors % description.rpn.top_k
    references = values[f"refined.{last - 1}" if last else "proposals.boxes"][:, :, None]
    candidates = DetectorGraph(description, trim=False).candidates(
        [values[f"logits.{n}"] for n in range(last + 1)],
        description.box_heads[last].kind.decode(values[f"deltas.{last}"], references),
        levels[None] >= 0,
        values["image_sizes"],
    )
    passes = candidates.live & description.selection.min_score.admits(candidates.scores)
    passes[0, 0] = True  # so that there is a row, which the selection judges like any other
    (places,) = passes[0].nonzero(as_tuple=True)
    classes = candidates.scores.shape[1] // len(scores)
    rows = Rows(*(part[:, places] for part in candidates))
    return _Photo(size, values.get("photo_ratios"), scores, levels, ranks, rows, places // classes)


class Replay:
    def __init__(
        self,
        description: Description,
        plain: ir.Model,
        photos: Iterable[Array],
        threads: int | None,
    ) -> None:
        self._description, model = description, plain.clone()
        model.graph.outputs.clear()
        stages.expose(model, ("proposals.", "logits.", "deltas.", "refined."))
        suppression = stages.proposal_suppression(model)
        probed = {"offered": suppression.inputs[1], "chosen": suppression.outputs[0]}
        for name, value in probed.items():
            model.graph.append(probe := ir.node("Identity", [value]))
            probe.outputs[0].name = name
            model.graph.outputs.append(probe.outputs[0])
        passes.RemoveUnusedNodesPass()(model)
        options = frugal_options()
        options.intra_op_num_threads = threads or 0
        runner = open_graph(model, options)
        self._photos = []
        for pixels in photos:
            feeds = prepare(description.settings, [pixels], np.dtype(np.float32))
            arrays = feeds | runner({name: feeds[name] for name in runner.dtypes})
            values = {k.removeprefix(stages.PREFIX): torch.tensor(v) for k, v in arrays.items()}
            self._photos.append(_record(description, values, (pixels.shape[0], pixels.shape[1])))
            self.levels = arrays["offered"].shape[1] // description.rpn.top_k

    def _kept(self, photo: _Photo, recipe: Recipe) -> Tensor:
        """For each proposal, whether the recipe has it too."""
        network = self._description.rpn
        top_k = recipe.each_level or network.top_k
        kept = (photo.levels >= recipe.idle_levels) & (photo.ranks < top_k)
        kept &= kept.cumsum(0) <= (recipe.proposals or len(kept))
        return kept & (photo.scores >= least_score(network, recipe.floor))

    def proposals(self, recipe: Recipe) -> float:
        """The mean count of those that are not padding."""
        return float(np.mean([int(self._kept(photo, recipe).sum()) for photo in self._photos]))

    def _detect(self, photo: _Photo, recipe: Recipe) -> dict[str, Any]:
        description, (boxes, scores, labels) = self._description, photo.candidates
        labels = torch.where(self._kept(photo, recipe)[photo.sources], labels, -1)
        kind, candidates = description.box_heads[-1].kind, Rows(boxes, scores, labels)
        found = select(kind, description.selection, candidates, photo.photo_ratios)
        names = ("boxes", "scores", "labels")
        rows = {name: part[found.live].numpy() for name, part in zip(names, found, strict=True)}
        return finish(description.settings, rows, photo.size)

    def __call__(self, recipe: Recipe) -> Sequence[dict[str, Any]]:
        return [self._detect(photo, recipe) for photo in self._photos]

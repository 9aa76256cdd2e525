"""What `tune` may change in a detector, and the graph that each choice gives."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from roideploy._detector.inputs import prepare
from roideploy._detector.settings import Settings
from roideploy._runtime.tuned import Tuned
from roideploy_export._check.tensors import Arrays
from roideploy_export._commands.tune.loss import Pixels
from roideploy_export._detectors.description import Description, ProposalNetwork
from roideploy_export._io.text import counted
from roideploy_export._passes.int8 import Int8, to_int8
from roideploy_export._passes.pruning import floor_proposals, stop_pooling


@dataclass(frozen=True)
class Recipe:
    """The defaults leave the detector as it is."""

    idle_levels: int = 0  # the finest ones, which make no proposals
    pools_idle_levels: bool = True
    proposals: int | None = None
    each_level: int | None = None  # the candidates for those
    floor: float = 0.0  # on a proposal's probability of being an object
    tuned: Tuned = Tuned()  # noqa: RUF009
    kept_float: tuple[str, ...] | None = None  # of a file in int8
    sizes: tuple[int, int] | None = None  # min_size and max_size

    def changes(self) -> dict[str, str]:
        """In words, by the steps that make them."""
        words = {}
        if self.idle_levels:
            unused = "no proposals" if self.pools_idle_levels else "no proposals or pooling"
            finest = f"{self.idle_levels} finest levels" if self.idle_levels > 1 else "finest level"
            words["levels"] = f"{unused} from the {finest}"
        if self.proposals:
            words["proposals"] = f"{self.proposals} proposals, of {self.each_level} on each level"
        if self.floor:
            words["floor"] = f"objectness from {self.floor:g} up"
        if self.tuned.runtime:
            words["runtime"] = "OpenVINO" + (" in bfloat16" if self.tuned.precision else "")
        if (kept := self.kept_float) is not None:
            words["int8"] = (
                f"int8 but for {counted(len(kept), 'sensitive layer')}" if kept else "int8"
            )
        if self.sizes:
            words["size"] = "shorter side {}, longer side up to {}".format(*self.sizes)
        return words


def least_score(network: ProposalNetwork, floor: float) -> float:
    """In the unit of that framework's proposals."""
    return float(network.score(torch.logit(torch.tensor(floor))))


def described(original: Description, recipe: Recipe) -> Description:
    """With those changes that alter the graph's shapes."""
    network, idle = original.rpn, recipe.idle_levels

    def head(maps: list[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        objectness, deltas = network.head(maps)
        return objectness[idle:], deltas[idle:]

    changed = dataclasses.replace(
        network,
        head=head,
        anchors=lambda level, images, grid: network.anchors(idle + level, images, grid),
        top_k=recipe.each_level or network.top_k,
        selection=dataclasses.replace(
            network.selection, max_output=recipe.proposals or network.selection.max_output
        ),
    )
    return dataclasses.replace(original, proposal_network=changed)


class Graphs:
    """It traces and calibrates again only for a recipe that needs it."""

    def __init__(
        self,
        description: Description,
        original: ir.Model,
        trace: Callable[[Description], ir.Model],
        pixels: Pixels,
        for_cpu: bool,
        threads: int | None,
    ) -> None:
        self.description, self._trace, self._pixels = description, trace, pixels
        self._for_cpu, self._threads = for_cpu, threads
        self._traced = {Recipe(): original}
        self._calibrated: dict[Recipe, Int8] = {}

    def _in_float32(self, recipe: Recipe) -> ir.Model:
        shapes = Recipe(
            recipe.idle_levels, proposals=recipe.proposals, each_level=recipe.each_level
        )
        if shapes not in self._traced:
            self._traced[shapes] = self._trace(described(self.description, shapes))
        model = self._traced[shapes].clone()
        if not recipe.pools_idle_levels:
            stop_pooling(model, range(recipe.idle_levels))
        if recipe.floor:
            floor_proposals(model, least_score(self.description.rpn, recipe.floor))
        return model

    def examples(self, task: str) -> Iterator[tuple[str, Arrays]]:
        """The inputs of a plain graph, for each of the photos that choose."""
        for pixels in self._pixels(task):
            yield "a photo", prepare(self.description.settings, [pixels], np.dtype(np.float32))

    def int8(self, recipe: Recipe) -> Int8:
        recipe = dataclasses.replace(recipe, tuned=Tuned(), kept_float=None, sizes=None)
        if recipe not in self._calibrated:
            self._calibrated[recipe] = to_int8(
                self._in_float32(recipe),
                self.examples("Calibrating"),
                for_cpu=self._for_cpu,
                keep=(),
                threads=self._threads,
            )
        return self._calibrated[recipe]

    def plain(self, recipe: Recipe) -> ir.Model:
        """A new copy, to which the export's own options are yet to be applied."""
        kept = recipe.kept_float
        model = self._in_float32(recipe) if kept is None else self.int8(recipe).model(kept)
        if recipe.sizes and (settings := Settings.from_metadata(model.metadata_props)):
            least, greatest = recipe.sizes
            settings = dataclasses.replace(settings, min_size=least, max_size=greatest)
            model.metadata_props.update(settings.to_metadata())
        model.metadata_props.update(recipe.tuned.to_metadata())
        return model

"""Takes one step after another, and keeps each that is faster and leaves the loss within its limit.

The steps that cost least accuracy for their gain come first.
"""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from roideploy_export._check.progress import Progress
from roideploy_export._commands.tune.loss import Judge, Loss, risk
from roideploy_export._commands.tune.recipes import Graphs, Recipe
from roideploy_export._commands.tune.replay import Replay
from roideploy_export._commands.tune.targets import Target
from roideploy_export._data_sets.agreement import SURE
from roideploy_export._passes.int8 import PROBED

STEPS = ("levels", "proposals", "floor", "runtime", "int8", "size")
TAKEN, NO_FASTER, TOO_LOSSY = "taken", "no faster", "loses too much"
TAKEN_BACK = "taken back"

_COUNTS = (2000, 1000, 500, 300, 200, 150, 100, 70, 50, 30, 20, 10)
_FLOORS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5)
_SCALES = (15 / 16, 7 / 8, 13 / 16, 3 / 4, 5 / 8, 1 / 2, 3 / 8, 1 / 4)
_LEAST_GAIN = 1.03  # below which a step is worth no risk, and may be only noise
_NEXT_TO_NOTHING = 0.1  # of the limit on the loss
_WORTH_OF_THE_LIMIT = 2.0  # the gain that later steps may get from all of it
_ROOM_FOR_CROWDS = 2  # proposals, for each object of the fullest photo
_ALIKE = 0.01  # as a share of the time


@dataclass(frozen=True)
class Trial:
    """One change that `tune` tried, on top of those that it had taken until then.

    Attributes:
        step: `"levels"`, `"proposals"`, `"floor"`, `"runtime"`, `"int8"` or `"size"`.
        change: The change, in words. It is empty if the step found none to try.
        outcome: `"taken"`, or why it was not.
        before: What a photo cost without it, in the report's unit. None if nothing was run.
        after: What it cost with it, in turns with that.
        losses: What it and the earlier changes lose together in each output, on the photos that
            choose. It is empty if that was not measured.
    """

    step: str
    change: str
    outcome: str
    before: float | None = None
    after: float | None = None
    losses: Sequence[Loss] = ()


class Search:
    def __init__(
        self,
        graphs: Graphs,
        target: Target,
        judge: Judge,
        max_loss: float,
        threads: int | None,
        progress: Progress,
    ) -> None:
        self._graphs, self._target, self._judge = graphs, target, judge
        self._max_loss, self._threads, self._say = max_loss, threads, progress
        self._network = graphs.description.rpn
        self.trials: list[Trial] = []
        self.taken = [Recipe()]
        self._risk = functools.cache(self._risk_of_boxes)

    @functools.cached_property
    def _replay(self) -> Replay:
        photos = self._judge.pixels("Recording the proposals")
        return Replay(self._graphs.description, self._graphs.plain(Recipe()), photos, self._threads)

    def _risk_of_boxes(self, recipe: Recipe) -> float:
        """The loss with its error, but no less than 0, since a lucky gain is worth no time."""
        return max(risk(self._judge.loss_of_boxes(self._replay(recipe))), 0.0)

    def _while_within(self, recipes: Iterable[Recipe], limit: float) -> Iterator[Recipe]:
        return itertools.takewhile(lambda recipe: self._risk(recipe) <= limit, recipes)

    def _last_that_is_free(self, start: Recipe, recipes: Iterable[Recipe]) -> Recipe:
        limit = self._risk(start) + _NEXT_TO_NOTHING * self._max_loss
        return [start, *self._while_within(recipes, limit)][-1]

    def _best_bargain(self, recipes: Iterable[Recipe], rows: Callable[[Recipe], float]) -> Recipe:
        """It weighs the box heads' work that each saves against the loss that it uses up."""
        start = self.taken[-1]
        total, box_heads = self._target.multiply_adds(start)
        a_row = box_heads / (start.proposals or self._network.selection.max_output)

        def price(recipe: Recipe) -> float:
            used = self._risk(recipe) / self._max_loss if self._max_loss else 0
            work = total - box_heads + a_row * rows(recipe)
            return math.log(work) + used * math.log(_WORTH_OF_THE_LIMIT)

        prices = {
            each: price(each) for each in (start, *self._while_within(recipes, self._max_loss))
        }
        # Of those that are about as good, the mildest is the safest on other photos.
        return next(each for each in prices if prices[each] <= min(prices.values()) + _ALIKE)

    def _note(self, trial: Trial) -> None:
        self.trials.append(trial)
        self._say(": ".join(filter(None, (trial.step, trial.change, trial.outcome))))

    def _try(self, step: str, recipes: Sequence[Recipe]) -> list[Recipe]:
        """Takes the fastest that is within the limit. Returns those before it, which were not."""
        start, lossy = self.taken[-1], list[Recipe]()
        before, *costs = self._target.costs([start, *recipes])
        for after, recipe in sorted(zip(costs, recipes, strict=True), key=lambda pair: pair[0]):
            change = recipe.changes()[step]
            if step == "int8" and len(self._target.runtimes()) > 1:
                change += f", in {recipe.changes().get('runtime', 'ONNX Runtime')}"
            if self.taken[-1] != start or before < _LEAST_GAIN * after:
                self._note(Trial(step, change, NO_FASTER, before, after))
                continue
            losses = self._judge.losses(self._target.open(recipe), f"Trying {change}")
            if max(map(risk, losses)) <= self._max_loss:
                self.taken.append(recipe)
                self._note(Trial(step, change, TAKEN, before, after, losses))
            else:
                lossy.append(recipe)
                self._note(Trial(step, change, TOO_LOSSY, before, after, losses))
        return lossy

    def _leave(self, step: str, reason: str) -> None:
        self._note(Trial(step, "", reason))

    def _levels(self) -> None:
        """From the finest up, since each level has a quarter of the work of the one before."""
        start = self.taken[-1]
        fewer = (replace(start, idle_levels=n) for n in range(1, self._replay.levels))
        if (recipe := self._last_that_is_free(start, fewer)) == start:
            self._leave("levels", "no level can be spared")
        else:
            self._try("levels", [recipe, replace(recipe, pools_idle_levels=False)])

    def _proposals(self) -> None:
        start, most, top_k = self.taken[-1], self._network.selection.max_output, self._network.top_k
        objects = max((found["scores"] >= SURE).sum() for found in self._replay(Recipe()))
        counts = (n for n in _COUNTS if _ROOM_FOR_CROWDS * objects <= n < most)
        fewer = (replace(start, proposals=n, each_level=top_k) for n in counts)
        count = self._best_bargain(fewer, lambda each: each.proposals or most).proposals or most
        enough = replace(start, proposals=count, each_level=top_k)
        narrower = (replace(enough, each_level=n) for n in _COUNTS if count <= n < top_k)
        recipe = self._last_that_is_free(enough, narrower)
        if (recipe.proposals, recipe.each_level) == (most, top_k):
            self._leave("proposals", "fewer are not worth their loss")
        else:
            self._try("proposals", [recipe])

    def _floor(self) -> None:
        start = self.taken[-1]
        floors = (replace(start, floor=floor) for floor in _FLOORS)
        if not self._target.skips_padding:
            self._leave("floor", "an engine runs every row")
        elif (recipe := self._best_bargain(floors, self._replay.proposals)) == start:
            self._leave("floor", "none is worth its loss")
        else:
            self._try("floor", [recipe])

    def _runtime(self) -> None:
        if others := self._target.runtimes()[1:]:
            self._try("runtime", [replace(self.taken[-1], tuned=tuned) for tuned in others])
        elif self._target.skips_padding:
            self._leave("runtime", "OpenVINO is not installed")

    def _int8(self) -> None:
        start, runtimes = self.taken[-1], self._target.runtimes()
        probed = itertools.islice(self._graphs.examples("Reading"), PROBED)
        for kept in self._graphs.int8(start).layers_to_keep(probed, self._threads):
            recipes = [replace(start, kept_float=tuple(kept), tuned=tuned) for tuned in runtimes]
            lossy = self._try("int8", recipes)
            if self.taken[-1] != start or not lossy:
                return
            runtimes = [lossy[0].tuned]

    def _size(self) -> None:
        settings = self._graphs.description.settings
        if settings.fixed_size or not settings.limits_sizes:
            self._leave("size", "the model has a fixed size, or does not resize")
            return
        step = max(settings.size_divisible, 16)
        sides = dict.fromkeys(round(settings.min_size * scale / step) * step for scale in _SCALES)
        for side in (side for side in sides if 2 * step <= side < settings.min_size):
            sizes = side, math.ceil(settings.max_size * side / settings.min_size)
            if self._try("size", [replace(self.taken[-1], sizes=sizes)]):
                return

    def run(self, skip: Collection[str]) -> None:
        steps = (self._levels, self._proposals, self._floor, self._runtime, self._int8, self._size)
        for name, step in zip(STEPS, steps, strict=True):
            if name not in skip:
                step()

    def take_back(self, reason: str) -> None:
        """The last change that still stands."""
        self.taken.pop()
        last = max(n for n, trial in enumerate(self.trials) if trial.outcome == TAKEN)
        self.trials[last] = replace(self.trials[last], outcome=f"{TAKEN_BACK}: {reason}")

    def check(self, others: Judge) -> list[Loss]:
        """Takes back the last changes, for as long as they lose too much on those photos."""
        while len(self.taken) > 1:
            losses = others.losses(self._target.open(self.taken[-1]), "Checking the other photos")
            worst = max(losses, key=lambda each: each.loss / each.scale)
            if worst.loss / worst.scale <= self._max_loss:
                return losses
            self.take_back(f"the other photos lose {worst.loss:.4f} of {worst.name}")
        return others.no_losses()

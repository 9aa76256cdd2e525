"""Opens the file of each recipe where it is meant to run, and says what a photo costs there."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from roideploy import Detector
from roideploy._core.arrays import Array
from roideploy._core.device import cuda_devices
from roideploy._core.extras import is_installed
from roideploy._detector.inputs import prepare
from roideploy._detector.settings import Settings
from roideploy._runtime import openvino, tensorrt
from roideploy._runtime.session import CPU
from roideploy._runtime.tuned import Tuned
from roideploy_export._check.timing import median_times, wall_clock
from roideploy_export._commands import export
from roideploy_export._commands.tune.recipes import Graphs, Recipe
from roideploy_export._graph.model_file import save_model
from roideploy_export._graph.multiply_adds import MultiplyAdds, count_multiply_adds
from roideploy_export._graph.nodes import has_halves
from roideploy_export._graph.rounding import round_halves
from roideploy_export._targets.engine import build_engine

_SECONDS, _RUNS = 3.0, 12  # each detector is timed for whichever is less
_PAUSE = 0.02  # of those seconds, in which one runtime's threads stop spinning before the next runs


class Target:
    """A CPU like this one. `photos` are those that are timed."""

    name, unit = "cpu", "ms"
    skips_padding = True

    def __init__(
        self,
        graphs: Graphs,
        exporting: export.Options,
        photos: Sequence[Array],
        folder: Path,
        threads: int | None,
    ) -> None:
        self._graphs, self._exporting, self._photos = graphs, exporting, photos
        self._paths = (folder / f"{n}.onnx" for n in itertools.count())
        self._threads = threads
        self.open = functools.lru_cache(len(self.runtimes()) + 1)(self._open)
        self.multiply_adds = functools.cache(self._multiply_adds)

    def runtimes(self) -> list[Tuned]:
        if not is_installed("openvino"):
            return [Tuned()]
        precisions = [None, "bfloat16"] if openvino.has_bfloat16() else [None]
        return [Tuned(), *(Tuned("openvino", precision) for precision in precisions)]

    def model(self, recipe: Recipe) -> ir.Model:
        model = self._graphs.plain(recipe)
        examples = (feeds for _, feeds in self._graphs.examples("Measuring ranges"))
        export.convert_as_asked(model, examples, self._exporting)
        return model

    def _open(self, recipe: Recipe) -> Detector:
        model, path = self.model(recipe), next(self._paths)
        if has_halves(model):  # which a CPU would compute in float32
            round_halves(model)
        save_model(model, path)
        runtime = recipe.tuned.runtime
        return Detector(path, [CPU], runtime=runtime, threads=self._threads, masks="rle")

    def _multiply_adds(self, recipe: Recipe) -> MultiplyAdds:
        plain = self._graphs.plain(recipe)
        settings = Settings.from_metadata(plain.metadata_props)
        assert settings is not None
        shapes = {photo.shape: photo for photo in self._photos}
        examples = [prepare(settings, [photo], np.dtype(np.float32)) for photo in shapes.values()]
        return count_multiply_adds(plain, examples)

    def costs(self, recipes: Sequence[Recipe]) -> list[float]:
        """For a photo, side by side."""

        def run(detector: Detector) -> None:
            for photo in self._photos:
                detector(photo)

        runs = {str(n): functools.partial(run, self.open(each)) for n, each in enumerate(recipes)}
        seconds = min(_SECONDS, _RUNS * min(map(wall_clock, runs.values())))
        times = median_times(runs, seconds, _PAUSE * seconds)
        return [ms / len(self._photos) for ms in times.values()]


class _UnseenGpu(Target):
    """TensorRT, with no GPU to time it on. The CPU gives its results."""

    name, unit = "tensorrt", "billion multiply-adds"
    skips_padding = False

    def runtimes(self) -> list[Tuned]:
        return [Tuned()]

    def costs(self, recipes: Sequence[Recipe]) -> list[float]:
        return [self.multiply_adds(recipe).total / 1e9 for recipe in recipes]


class _Gpu(Target):
    name, skips_padding = "tensorrt", False

    def runtimes(self) -> list[Tuned]:
        return [Tuned()]

    def _open(self, recipe: Recipe) -> Detector:
        save_model(self.model(recipe), path := next(self._paths))
        build_engine(path, engine := path.with_suffix(".engine"))
        return Detector(engine, threads=self._threads, masks="rle")


def target_named(name: str) -> type[Target]:
    if name not in ("cpu", "tensorrt"):
        raise ValueError(f"target is {name!r}, but must be cpu or tensorrt")
    if name == "cpu":
        return Target
    return _Gpu if cuda_devices() and tensorrt.installed(tensorrt.BUILDERS) else _UnseenGpu

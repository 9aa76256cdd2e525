"""Searches for the fastest detector that loses no more than a stated AP."""

from roideploy._core.extras import require

require("torch")

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from roideploy._detector.tiles import Tile
from roideploy_export._check.progress import Progress, silent
from roideploy_export._commands import export
from roideploy_export._commands.tune.report import TuneReport
from roideploy_export._commands.tune.run import Options, tune_source
from roideploy_export._data_sets import evaluation
from roideploy_export._io import files
from roideploy_export._io.photos import as_paths


def tune(
    model: nn.Module,
    output: files.StrPath,
    images: files.StrPath | Sequence[files.StrPath],
    *,
    annotations: files.StrPath | None = None,
    max_loss: float = 0.01,
    target: str = "cpu",
    skip: Collection[str] = (),
    limit: int = 400,
    shared_classes: bool = False,
    sigmas: Sequence[float] | None = None,
    angles: str | None = None,
    tile: Tile | None = None,
    overlap: int | None = None,
    threads: int | None = None,
    plot: files.StrPath | None = None,
    progress: Progress | None = None,
    **export_options: Any,
) -> TuneReport:
    """Exports the fastest form of a detector that keeps its accuracy, like `roideploy tune`.

    Half of the photos choose the changes, and the others measure the loss. If no change is faster
    within the limit, the file is the one that `export` writes.

    Args:
        model: A detector, as for `export`. It is as it was afterwards.
        output: The file to write. `roideploy.Detector` runs it as it was tuned.
        images: Photos that the model was not trained on, as files or folders. It needs 40 or more.
        annotations: Those of the photos, as for `evaluate`. Without them, the loss is that of the
            agreement with the original.
        max_loss: The limit on the loss of AP, in each output.
        target: `"cpu"` for a processor like this one, or `"tensorrt"` for `build_engine`.
        skip: The steps that are not tried, of `"levels"`, `"proposals"`, `"floor"`, `"runtime"`,
            `"int8"` and `"size"`.
        limit: The most photos that are used, at even steps.
        shared_classes: As for `evaluate`.
        sigmas: As for `evaluate`.
        angles: As for `evaluate`.
        tile (int | tuple[int, int] | None): As for `roideploy.Detector`. Each tile then counts as a
            photo, and the file runs in such tiles by default.
        overlap: As for `roideploy.Detector`.
        threads: The number of CPU threads. The default is one for each core.
        plot: A PNG, JPEG, SVG or PDF file to write, with each trial's AP against its time.
        progress (Callable[[str], None] | None): It is called with a line at each long step.
        **export_options: The keywords of `export`, such as `class_names`, `config` or `exporter`.

    Returns:
        The changes, their gain and their loss.

    Raises:
        FileNotFoundError: The photos or the annotations are missing.
        ValueError: There are too few photos, the model is no detector, or it finds nothing.
        RuntimeError: The export's check fails.

    Examples:
        >>> import roideploy_export, runpy, safetensors.torch
        >>> model = runpy.run_path("shapes/model.py")["build"](rpn_post_nms_top_n_test=300)
        >>> _ = model.load_state_dict(safetensors.torch.load_file("shapes/weights.safetensors"))
        >>> options = {"target": "tensorrt", "skip": ["int8"], "exporter": "torchscript"}
        >>> report = roideploy_export.tune(model, "fast.onnx", "shapes/photos", **options)
        >>> report.checked_on, report.cost < report.original_cost
        (20, True)
    """
    scoring = evaluation.Options(
        skip_missing=True, shared_classes=shared_classes, sigmas=sigmas, angles=angles
    )
    options = Options(
        images=as_paths(images),
        annotations=annotations,
        max_loss=max_loss,
        target=target,
        skip=[skip] if isinstance(skip, str) else skip,
        limit=limit,
        threads=threads,
        plot=None if plot is None else Path(plot),
        scoring=scoring,
        tile=tile,
        overlap=overlap,
    )
    source, exporting = export.source_and_options(model, **export_options)
    return tune_source(source, None, output, exporting, options, progress or silent)

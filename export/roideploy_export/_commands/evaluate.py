"""Scores detectors against annotations, and times them."""

import contextlib
import json
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from roideploy import Detector
from roideploy._detector.pipeline import expect_count
from roideploy._detector.tiles import Tile
from roideploy._runtime.session import CPU
from roideploy_export._data_sets.evaluation import Candidate, Evaluation, Options
from roideploy_export._data_sets.formats import read_data_set
from roideploy_export._data_sets.photos import locate_photos
from roideploy_export._data_sets.plot import expect_plottable, save_plot
from roideploy_export._data_sets.score import Score
from roideploy_export._graph.model_file import load_model, save_model
from roideploy_export._graph.nodes import has_halves
from roideploy_export._graph.rounding import round_halves
from roideploy_export._io import files
from roideploy_export._io.photos import spread
from roideploy_export._io.table import show_tiles

Opener = Callable[[], AbstractContextManager[Candidate]]  # so that no model loads before it must


def file_candidate(path: files.StrPath, **options: Any) -> AbstractContextManager[Candidate]:
    options |= {"masks": "rle", "progress": show_tiles}
    detector = Detector(path, **options)
    if detector.providers == [CPU] and has_halves(model := load_model(path)):
        warnings.warn(
            f"a CPU would compute {os.fspath(path)} in float32, so a copy is run that rounds each "
            "value to float16. Its time says nothing of a GPU's",
            stacklevel=1,
        )
        round_halves(model)
        with files.temporary_folder() as folder:
            save_model(model, copy := Path(folder, "rounded.onnx"), external=True)
            detector = Detector(copy, [CPU], **options)
    return contextlib.nullcontext(Candidate(os.fspath(path), detector.settings, detector))


def score_all(
    models: Sequence[Opener],
    annotations: files.StrPath,
    images: files.StrPath | None,
    options: Options,
    *,
    limit: int | None,
    report: Path | None,
    plot: Path | None,
    model_files: Sequence[files.StrPath | None],
) -> list[Score]:
    """Checks all that it can before a model runs, and writes the `report` and the `plot`."""
    with contextlib.ExitStack() as stack:
        data = stack.enter_context(contextlib.closing(read_data_set(annotations)))
        photos = locate_photos(data, None if images is None else Path(images), options.skip_missing)
        for output in filter(None, (report, plot)):
            files.expect_distinct(output, *data.files, *photos.values(), *model_files)
        if report:
            files.expect_writable(report)
        if report and plot and Path(os.path.realpath(report)) == Path(os.path.realpath(plot)):
            raise ValueError(f"{plot} cannot be both the JSON and the plot")
        if plot:
            expect_plottable(plot)
        photos = dict(spread(list(photos.items()), limit))
        candidates = [stack.enter_context(opened()) for opened in models]
        evaluations = [Evaluation(data, photos, c.name, c.settings, options) for c in candidates]
        scores = []
        for candidate, evaluation in zip(candidates, evaluations, strict=True):
            scores.append(evaluation.score(candidate.detect))
            evaluation.expect_sense(scores[-1])
    if report:
        records = [score.to_json() for score in scores]
        content = records[0] | ({"models": records} if len(records) > 1 else {})
        files.write_file(report, json.dumps(content, indent=2).encode())
    if plot:
        save_plot(scores, plot)
    return scores


def evaluate(
    model: Any,
    annotations: files.StrPath,
    images: files.StrPath | None = None,
    *,
    limit: int | None = None,
    skip_missing: bool = False,
    class_names: Sequence[str] | None = None,
    shared_classes: bool = False,
    sigmas: Sequence[float] | None = None,
    max_detections: int | None = None,
    angles: str | None = None,
    exif: str | None = None,
    tile: Tile | None = None,
    overlap: int | None = None,
    threads: int | None = None,
    runtime: str | None = None,
    precision: str | None = None,
    config: Any = None,
    plot: files.StrPath | None = None,
) -> dict[str, Any]:
    """Measures a detector's average precision as its own framework does, like `roideploy eval`.

    Args:
        model (str | os.PathLike | torch.nn.Module): A detector from `export`, its engine, or the
            PyTorch model, which runs on its own device and is as it was afterwards. A file that
            takes boxes is given those of the annotations.
        annotations: A COCO or LVIS file, a folder of Pascal VOC, YOLO or DOTA files, or one of the
            lists in a VOC folder's `ImageSets/Main`.
        images: The folder of the photos. The default is where that format usually has them.
        limit: How many of the photos are scored, at even steps. The default is all.
        skip_missing: Whether photos that are missing or damaged are left out, and are no error.
        class_names: The model's classes in the order of its labels, in place of its own names.
        shared_classes: Whether classes that only the model or only the annotations have are left
            out, and are no error.
        sigmas: Each keypoint's tolerance, if the keypoints are not COCO's 17.
        max_detections: How many detections of one class count in a photo. The default is the
            framework's limit, or none if a photo has more objects than that.
        angles: What the fifth number of a `bbox` is: detectron2's `"degrees"`, or mmrotate's
            `"radians"`. It is needed only if the annotations leave that open.
        exif: `"apply"` or `"ignore"`, in place of the model's rule for a photo's EXIF turn.
        tile (int | tuple[int, int] | None): As for `roideploy.Detector`.
        overlap: As for `roideploy.Detector`.
        threads: The number of CPU threads. The default is one for each core.
        runtime: What runs a file, as for `roideploy.Detector`.
        precision: In which OpenVINO computes, as for `roideploy.Detector`.
        config (object): For a PyTorch model of detectron2 or mmdetection, as for `export`.
        plot: A PNG, JPEG, SVG or PDF file to write, with the curves and the confusions.

    Returns:
        What `roideploy eval --json` writes, such as `["bbox"]["AP"]`, from 0 to 1.

    Raises:
        FileNotFoundError: The model, the annotations or a photo is missing.
        ValueError: The annotations cannot be read, or do not fit the model or the photos.

    Examples:
        >>> import roideploy_export
        >>> scores = roideploy_export.evaluate("shapes.onnx", "shapes/annotations.json")
        >>> scores["bbox"]["AP50"] > 0.9, sorted(scores["best_by_class"])
        (True, ['disc', 'square', 'triangle'])
    """
    for name, count in (("limit", limit), ("max_detections", max_detections), ("threads", threads)):
        expect_count(name, count)
    options = Options(skip_missing, class_names, shared_classes, sigmas, max_detections, angles)
    is_file = isinstance(model, str | os.PathLike)
    if is_file and config is not None:
        raise ValueError("config is only for a PyTorch model, since a file holds its own")
    running = {"runtime": runtime, "precision": precision}
    for name, given in running.items():
        if given is not None and not is_file:
            raise ValueError(f"{name} is only for a file, since a PyTorch model runs in PyTorch")

    def opened() -> AbstractContextManager[Candidate]:
        if is_file:
            return file_candidate(
                model, threads=threads, exif=exif, tile=tile, overlap=overlap, **running
            )
        from roideploy_export._commands.evaluate_pytorch import module_candidate

        return module_candidate(model, config, exif, threads, tile, overlap)

    (score,) = score_all(
        [opened],
        annotations,
        images,
        options,
        limit=limit,
        report=None,
        plot=None if plot is None else Path(plot),
        model_files=[model] if is_file else [],
    )
    return score.to_json()

"""Measure the average precision and the time of files, engines and PyTorch models."""

import argparse
import functools
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from roideploy_export._cli import options, source
from roideploy_export._io.text import counted, say, split_at_colons

if TYPE_CHECKING:
    from roideploy_export._data_sets.evaluation import Candidate
    from roideploy_export._data_sets.score import Score

_SHOWN = ("AP", "AP50", "AP75", "APs", "APm", "APl", "APr", "APc", "APf", "VOC07")
_PANOPTIC = ("PQ", "SQ", "RQ", "PQ_things", "PQ_stuff")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL",
        help="an ONNX file, an engine, or a PyTorch model as `roideploy export` takes it",
    )
    options.add_annotations(parser, "to score against", required=True)
    add(
        "--images",
        type=Path,
        metavar="DIR",
        help="the folder of the photos (default: where that format usually has them)",
    )
    add("--json", type=Path, metavar="OUT", help="also write every figure as JSON")
    add("--plot", type=Path, metavar="OUT", help="also draw the curves and the confusions")
    add("--limit", type=options.count, metavar="N", help="score only so many of the photos")
    add(
        "--skip-missing",
        action="store_true",
        help="leave out the photos that are missing or damaged",
    )
    add(
        "--max-detections",
        type=options.count,
        metavar="N",
        help="of one class that count in a photo (default: 100, or all in a crowded set)",
    )
    options.add_scoring(parser)
    options.add_tiles(parser)
    options.add_runtime(parser)
    options.add_threads(parser)
    source.add_arguments(parser)


def _is_pytorch(model: str) -> bool:
    return len(split_at_colons(model)) > 1 and not os.path.exists(model)


def _open(arguments: argparse.Namespace, model: str) -> AbstractContextManager["Candidate"]:
    from roideploy_export._commands.evaluate import file_candidate

    if not _is_pytorch(model):
        names = ("threads", "exif", "runtime", "precision", "tile", "overlap")
        return file_candidate(model, **{name: getattr(arguments, name) for name in names})
    built, _ = source.load(arguments, model)  # which says if PyTorch is missing
    from roideploy_export._commands.evaluate_pytorch import source_candidate

    return source_candidate(model, built, arguments.threads, arguments.tile, arguments.overlap)


def _expect_sense(arguments: argparse.Namespace) -> None:
    modules = list(filter(_is_pytorch, arguments.models))
    if (flags := source.flags_given(arguments)) and len(modules) != 1:
        raise ValueError(
            f"{flags[0]} is for one PyTorch model, such as torchvision:NAME, "
            f"and there are {len(modules)}"
        )
    for name in ("runtime", "precision"):
        if getattr(arguments, name) and modules == arguments.models:
            raise ValueError(f"--{name} is for a file, since a PyTorch model runs in PyTorch")


def _text(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.4f}"


def _print_thresholds(score: "Score") -> None:
    from roideploy_export._io.table import print_rows

    curves = [(score.class_names[key], curve) for key, curve in score.curves.items()]
    curves.append(("all, with one threshold", score.outcomes.whole_curve()))
    rows = [
        [name, str(curve.objects), *(f"{value:.3f}" for value in curve.best().values())]
        for name, curve in curves
    ]
    header = [score.model, "objects", "best threshold", "precision", "recall", "F1"]
    print_rows(header, rows, numeric=True)


def _print(scores: Sequence["Score"]) -> None:
    from roideploy_export._io.table import print_rows

    for score in scores:
        _print_thresholds(score)
    for kind in dict.fromkeys(kind for score in scores for kind in score.precisions):
        scored = [(score, score.precisions[kind]) for score in scores if kind in score.precisions]
        names = {key: name for score, _ in scored for key, name in score.class_names.items()}
        rows = [
            [name, *(_text(precision.by_class.get(key)) for _, precision in scored)]
            for key, name in names.items()
            if any(precision.by_class.get(key) is not None for _, precision in scored)
        ]
        print_rows([f"{kind} AP of", *(score.model for score, _ in scored)], rows, numeric=True)
    rows = [
        [
            score.model,
            kind,
            *(_text(precision.figures[s]) if s in precision.figures else "" for s in _SHOWN),
            "" if n else f"{score.ms:.1f}",
        ]
        for score in scores
        for n, (kind, precision) in enumerate(score.precisions.items())
    ]
    print_rows(["model", "of", *_SHOWN, "ms"], rows, numeric=True)
    if qualities := [(score.model, score.quality.figures) for score in scores if score.quality]:
        rows = [[model, *(_text(figures[s]) for s in _PANOPTIC)] for model, figures in qualities]
        print_rows(["model", *_PANOPTIC], rows, numeric=True)
    say(f"On {counted(scores[0].photos, 'photo')}. Times are medians, from pixels to detections.")


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export._commands.evaluate import score_all
    from roideploy_export._data_sets.evaluation import Options

    _expect_sense(arguments)
    scoring = Options(
        arguments.skip_missing,
        options.class_names(arguments),
        arguments.shared_classes,
        arguments.sigmas,
        arguments.max_detections,
        arguments.angles,
    )
    model_files = [
        file
        for model in arguments.models
        for file in (model, f"{model}.data", *source.files_read(arguments, model))
    ]
    scores = score_all(
        [functools.partial(_open, arguments, model) for model in arguments.models],
        arguments.annotations,
        arguments.images,
        scoring,
        limit=arguments.limit,
        report=arguments.json,
        plot=arguments.plot,
        model_files=model_files,
    )
    _print(scores)

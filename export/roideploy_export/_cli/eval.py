"""Measure COCO's average precision and the time of files, engines and PyTorch models."""

import argparse
import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from roideploy_export._cli import options, source
from roideploy_export._io.text import say

if TYPE_CHECKING:
    from roideploy_export._commands.evaluate import Candidate, Score

_SHOWN = ("AP", "AP50", "AP75", "APs", "APm", "APl")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL",
        help="an ONNX file, an engine, or a PyTorch model as `roideploy export` takes it",
    )
    add("--annotations", required=True, metavar="FILE", help="in COCO's format")
    add("--images", required=True, type=Path, metavar="DIR", help="the folder of its photos")
    add("--json", type=Path, metavar="OUT", help="also write every figure as JSON")
    add("--limit", type=options.count, metavar="N", help="score only so many of the photos")
    add(
        "--skip-missing",
        action="store_true",
        help="leave out the photos that are missing or damaged",
    )
    options.add_shared_classes(parser)
    add(
        "--sigmas",
        type=options.share,
        nargs="+",
        metavar="SIGMA",
        help="one for each keypoint, if those are not COCO's 17",
    )
    options.add_threads(parser)
    source.add_arguments(parser)


def _is_pytorch(model: str) -> bool:
    return ":" in model and not os.path.exists(model)


def _open(arguments: argparse.Namespace, model: str, stack: contextlib.ExitStack) -> "Candidate":
    from roideploy_export._commands.evaluate import open_candidate

    if not _is_pytorch(model):
        return open_candidate(model, threads=arguments.threads, exif=arguments.exif)
    built, _ = source.load(arguments, model)  # which says if PyTorch is missing
    from roideploy_export._commands.evaluate_pytorch import pytorch_candidate

    return stack.enter_context(pytorch_candidate(model, built, arguments.threads))


def _expect_sense(arguments: argparse.Namespace) -> None:
    modules = list(filter(_is_pytorch, arguments.models))
    if (flags := source.flags_given(arguments)) and len(modules) != 1:
        raise ValueError(
            f"{flags[0]} is for one PyTorch model, such as torchvision:NAME, "
            f"and there are {len(modules)}"
        )
    if 0 in (arguments.sigmas or ()):
        raise ValueError("each of --sigmas must be above 0")


def _text(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.4f}"


def _print(scores: Sequence["Score"]) -> None:
    from roideploy_export._io.table import print_rows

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
            *(_text(precision.figures.get(name)) for name in _SHOWN),
            "" if n else f"{score.ms:.1f}",
        ]
        for score in scores
        for n, (kind, precision) in enumerate(score.precisions.items())
    ]
    print_rows(["model", "of", *_SHOWN, "ms"], rows, numeric=True)
    photos = f"{scores[0].photos} photo{'s' * (scores[0].photos > 1)}"
    say(f"On {photos}. Times are medians, from pixels to detections.")


def run(arguments: argparse.Namespace) -> None:
    from roideploy_export._commands.evaluate import Evaluation, Rules
    from roideploy_export._io import files
    from roideploy_export._io.class_names import read_class_names

    _expect_sense(arguments)
    rules = Rules(
        arguments.limit,
        arguments.skip_missing,
        arguments.shared_classes,
        read_class_names(arguments.classes) if arguments.classes else None,
        arguments.sigmas,
    )
    with contextlib.ExitStack() as stack:
        evaluation = Evaluation(arguments.annotations, arguments.images, rules)
        stack.callback(evaluation.close)
        if arguments.json:
            inputs = [arguments.annotations, *evaluation.photos.values()]
            for model in arguments.models:
                inputs += [model, f"{model}.data", *source.files_read(arguments, model)]
            files.expect_distinct(arguments.json, *inputs)
            files.expect_writable(arguments.json)
        candidates = [_open(arguments, model, stack) for model in arguments.models]
        evaluation.check(candidates)
        scores = [evaluation.score(candidate) for candidate in candidates]
    _print(scores)
    if arguments.json:
        records = [score.to_json() for score in scores]
        content = records[0] | ({"models": records} if len(records) > 1 else {})
        files.write_file(arguments.json, json.dumps(content, indent=2).encode())

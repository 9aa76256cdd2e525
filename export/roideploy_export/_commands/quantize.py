"""Writes a model in int8, with as many layers in float32 as keep its loss small."""

import contextlib
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from roideploy._core.extras import require
from roideploy._detector.pipeline import expect_count
from roideploy._detector.settings import Settings
from roideploy._detector.tiles import Tile, with_tiles
from roideploy._runtime import tuned
from roideploy._runtime.runner import open_model, runtime_of
from roideploy._runtime.session import CPU
from roideploy_export._check.progress import Progress, silent
from roideploy_export._check.tensors import MismatchError
from roideploy_export._commands.quantize_check import ArrayCheck, Figure, PhotoCheck
from roideploy_export._commands.quantize_examples import (
    Archives,
    Photos,
    find_examples,
    held_out,
    without,
)
from roideploy_export._data_sets.data_set import DataSet, Key
from roideploy_export._data_sets.evaluation import Evaluation, Options
from roideploy_export._data_sets.formats import read_data_set
from roideploy_export._data_sets.given_boxes import AnnotatedBoxes
from roideploy_export._data_sets.photos import locate_photos
from roideploy_export._data_sets.tiles import Cutter
from roideploy_export._graph import nodes
from roideploy_export._graph.model_file import data_files, load_model, save_model
from roideploy_export._io.files import (
    StrPath,
    expect_distinct_model,
    expect_writable,
    staged,
    temporary_folder,
)
from roideploy_export._io.photos import as_paths, spread
from roideploy_export._io.provenance import note_later_step
from roideploy_export._io.text import counted
from roideploy_export._passes.int8 import PROBED, to_int8

_INTEGER_NODES = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
_FEW = 10


@dataclass(frozen=True)
class QuantizeReport:
    """What `quantize` wrote, and what its check measured.

    Attributes:
        layers: The number of convolutions and dense layers in int8.
        all_layers: The number of all of them.
        kept_float: The layers that keep float32 because the loss was too great without that.
        calibrated_on: The number of examples that the calibration ran.
        checked_on: The number of other examples, which the check ran.
        figures: What it measured on those.
    """

    layers: int
    all_layers: int
    kept_float: list[str]
    calibrated_on: int
    checked_on: int
    figures: list[Figure]


def _load(path: str) -> ir.Model:
    version = require("onnxruntime").__version__
    if tuple(map(int, version.split(".")[:2])) < (1, 20):  # whose own needs an old release of onnx
        raise RuntimeError(f"quantising needs ONNX Runtime 1.20 or later, and this is {version}")
    if not runtime_of(path).reads_onnx:
        raise ValueError(f"{path} is an engine: quantise the ONNX file, and build that")
    model = load_model(path)
    if any(node.op_type in _INTEGER_NODES for node in nodes.all_nodes(model)):
        raise ValueError(f"{path} is quantised already")
    if nodes.has_halves(model):
        raise ValueError(f"{path} is in half precision: quantise an export in float32")
    nodes.check_ours(model)
    return model


@dataclass(frozen=True)
class _Source:
    path: str
    model: ir.Model
    settings: Settings | None  # of a detector of ours
    limit: int
    threads: int | None
    boxes: AnnotatedBoxes | None = None  # for a detector that takes those

    def examples(self, files: Sequence[Path]) -> Photos | Archives:
        if self.settings:
            return Photos(files, self.settings, boxes=self.boxes)
        return Archives(files, self.model)


@dataclass(frozen=True)
class _Truth:
    data: DataSet
    photos: dict[Key, Path]
    options: Options


class _Material(NamedTuple):
    source: _Source
    files: list[Path]
    others: list[Path]  # that the user has chosen for the check
    truth: _Truth | None

    def in_tiles(self, settings: Settings, stack: contextlib.ExitStack) -> "_Material":
        cutter = Cutter(settings, stack.enter_context(temporary_folder()))
        limit, source = self.source.limit, replace(self.source, settings=cutter.settings)
        if not self.truth:
            files = cutter.cut_photos(self.files, limit if self.others else 2 * limit)
            return _Material(source, files, cutter.cut_photos(self.others, limit), None)
        data, photos = cutter.cut_data_set(
            self.truth.data, self.truth.photos, limit if self.others else 2 * limit
        )
        stack.callback(data.close)
        truth, tiles = _Truth(data, photos, self.truth.options), list(photos.values())
        annotated = set(self.truth.photos.values())
        if self.others:
            return _Material(source, cutter.cut_photos(self.files, limit), tiles, truth)
        rest = cutter.cut_photos([file for file in self.files if file not in annotated], limit)
        return _Material(source, rest + tiles, [], truth)

    def with_boxes(self, settings: Settings) -> "_Material":
        if not self.truth or self.others:
            raise ValueError(
                f"{self.source.path} takes boxes, so it is calibrated and checked on those of "
                "--annotations: give them and their --images, and no --check-images"
            )
        keys = {path: key for key, path in self.truth.photos.items()}
        boxes = AnnotatedBoxes(self.truth.data, keys, settings, self.truth.options.angles)
        return _Material(replace(self.source, boxes=boxes), list(keys), [], self.truth)


def _for_check(
    source: _Source, files: list[Path], others: list[Path], annotated: list[Path]
) -> Photos | Archives:
    """`others` are the user's own choice. A single photo is checked on its mirror image."""
    candidates = annotated or others or files
    chosen = spread(candidates if others else held_out(files, candidates), source.limit)
    if chosen and without(files, chosen):
        if len(chosen) < _FEW:
            count = counted(len(chosen), "example")
            warnings.warn(f"the check has only {count}, on which a loss may not show", stacklevel=1)
        return source.examples(chosen)
    if source.settings and not (annotated or others):
        warnings.warn("one photo is too few, so the check runs on its mirror image", stacklevel=1)
        return Photos(files, source.settings, mirrored=True)
    raise ValueError(
        "the loss is measured on other examples than the calibration's, and there are none: give "
        "more, or another folder to --check-images, or add --no-check"
    )


def _open_check(
    source: _Source, examples: Photos | Archives, truth: _Truth | None
) -> PhotoCheck | ArrayCheck:
    """It runs the original."""
    if isinstance(examples, Archives):
        return ArrayCheck(source.path, examples.arrays, source.threads)
    if truth and source.settings:
        chosen = set(examples.files)
        photos = {key: photo for key, photo in truth.photos.items() if photo in chosen}
        evaluation = Evaluation(truth.data, photos, source.path, source.settings, truth.options)
        return PhotoCheck(source.path, evaluation.pixels, evaluation, source.threads)
    return PhotoCheck(source.path, examples.pixels, None, source.threads)


def _fault(figures: Sequence[Figure]) -> str | None:
    if not any(figure.original for figure in figures):
        raise ValueError(
            "the original finds nothing in the examples of the check, so no loss could show and "
            "nothing was written. Give examples in which it does, or add --no-check"
        )
    worst = max(figures, key=lambda figure: figure.loss - figure.max_loss)
    if worst.loss <= worst.max_loss:
        return None
    return f"int8 loses {worst.loss:.3f} in the {worst.name}, more than {worst.max_loss:.3g}"


def quantize(
    model: StrPath,
    output: StrPath,
    images: StrPath | Sequence[StrPath],
    *,
    check_images: StrPath | Sequence[StrPath] = (),
    annotations: StrPath | None = None,
    target: str = "cpu",
    keep_float: Sequence[str] = (),
    limit: int = 200,
    max_loss: float | None = None,
    check: bool = True,
    class_names: Sequence[str] | None = None,
    shared_classes: bool = False,
    sigmas: Sequence[float] | None = None,
    angles: str | None = None,
    exif: str | None = None,
    tile: Tile | None = None,
    overlap: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> QuantizeReport:
    """Writes a model in int8 and measures what that loses, like `roideploy quantize`.

    If the loss is too great, the most sensitive layers keep float32, up to half of all. If it is
    too great even then, nothing is written.

    Args:
        model: An ONNX file in float32.
        output: The file to write.
        images: The examples, as files or folders. They are photos for a detector from `export`,
            and .npz files of inputs for any other model.
        check_images: Other examples, on which the loss is measured. By default, every second one
            of `images` is kept from the calibration for that.
        annotations: Those of the check's photos, as for `evaluate`. The check then measures AP.
        target: `"cpu"` for ONNX Runtime, or `"tensorrt"` for `build_engine`.
        keep_float: Parts or patterns of the names of layers that keep float32 in any case.
        limit: The most examples that the calibration runs, and the most that the check does.
        max_loss: The limit on the loss in each figure, in place of that figure's own.
        check: Whether the loss is measured. If not, the calibration gets all the examples.
        class_names: As for `evaluate`.
        shared_classes: As for `evaluate`.
        sigmas: As for `evaluate`.
        angles: As for `evaluate`.
        exif: `"apply"` or `"ignore"`, in place of the model's rule for a photo's EXIF turn.
        tile (int | tuple[int, int] | None): As for `roideploy.Detector`. Each tile then counts as
            an example, and the file runs in such tiles by default.
        overlap: As for `roideploy.Detector`.
        threads: The number of CPU threads. The default is one for each core.
        progress (Callable[[str], None] | None): It is called with a line after each long step.

    Returns:
        The layers in int8, and the figures of the check.

    Raises:
        FileNotFoundError: The model or an example is missing.
        ValueError: The model cannot be quantised, or the examples do not fit it.
        RuntimeError: The loss is too great.

    Examples:
        >>> import roideploy_export
        >>> report = roideploy_export.quantize("shapes.onnx", "int8.onnx", "shapes/photos")
        >>> report.layers, report.all_layers, report.figures[0].name
        (31, 33, 'agreement of boxes')
    """
    if target not in ("cpu", "tensorrt"):
        raise ValueError(f"target is {target!r}, but must be cpu or tensorrt")
    expect_count("limit", limit)
    expect_count("threads", threads)
    path, say = os.fspath(model), progress or silent
    scoring = Options(
        skip_missing=True,
        class_names=class_names,
        shared_classes=shared_classes,
        sigmas=sigmas,
        angles=angles,
    )
    given = _load(path)
    if settings := Settings.from_metadata(given.metadata_props):
        settings = with_tiles(settings, tile, overlap)
        given.metadata_props.update(settings.to_metadata())
    elif tile or overlap:
        raise ValueError(
            f"tiles are only for a detector from `roideploy export`, and {path} is none"
        )
    source = _Source(
        path, given, settings and replace(settings, exif=exif or settings.exif), limit, threads
    )
    folders = as_paths(check_images) or as_paths(images)
    files, others = (
        find_examples(as_paths(p), path, bool(settings)) for p in (images, check_images)
    )
    if not files:
        raise ValueError("int8 is calibrated on examples: give --images DIR, or --example FILE.npz")
    if others and not check:
        raise ValueError("--check-images is for the check: leave out --no-check")
    if annotations and not (settings and len(folders) == 1):
        raise ValueError("--annotations needs a detector, and the one folder of the check's photos")
    weights = data_files(given)
    expect_distinct_model(output, path, annotations, *weights, *files, *others)
    expect_writable(output)
    with contextlib.ExitStack() as stack:
        truth = checker = None
        if annotations and (check or (settings and settings.takes_boxes)):
            data = stack.enter_context(contextlib.closing(read_data_set(annotations)))
            expect_distinct_model(output, *data.files)
            truth = _Truth(data, locate_photos(data, Path(folders[0]), skip_missing=True), scoring)
        material = _Material(source, files, others, truth)
        if source.settings and source.settings.tile:
            material = material.in_tiles(source.settings, stack)
        elif source.settings and source.settings.takes_boxes:
            material = material.with_boxes(source.settings)
        source, files, others, truth = material
        if check:
            checked = _for_check(
                source, files, others, list(truth.photos.values()) if truth else []
            )
            checker = _open_check(source, checked, truth)
            files = without(files, checked.files) or files
        calibration = source.examples(spread(files, limit)).feeds("Calibrating")
        keep = [keep_float] if isinstance(keep_float, str) else keep_float
        int8 = to_int8(given, calibration, for_cpu=target == "cpu", keep=keep, threads=threads)
        layers = len(int8.layers)
        examples = counted(int8.examples, "example")
        say(f"Calibrated {layers} of {int8.all_layers} layers for int8, on {examples}")
        draft = stack.enter_context(staged(output, made_from=[path, *weights]))

        def write(in_float32: Sequence[str]) -> None:
            rounded = int8.model(in_float32)
            rounded.metadata_props.pop(tuned.KEY, None)  # which was the fastest for another file
            note_later_step(rounded.metadata_props, "quantize")
            save_model(rounded, draft, external=bool(weights))

        if not checker:
            write(())
            open_model(draft, [CPU])
            return QuantizeReport(layers, int8.all_layers, [], int8.examples, 0, [])
        probed = source.examples(spread(checked.files, PROBED)).feeds("Reading")
        for kept in int8.layers_to_keep(probed, threads):
            write(kept)
            figures = checker.figures(draft)
            if max_loss is not None:
                figures = [replace(figure, max_loss=max_loss) for figure in figures]
            if not (fault := _fault(figures)):
                counts = int8.examples, len(checked.files)
                return QuantizeReport(layers - len(kept), int8.all_layers, kept, *counts, figures)
            if kept:
                fault += f", with {counted(len(kept), 'more layer')} in float32"
            say(fault)
        raise MismatchError(
            f"{fault}, so nothing was written. Calibrate on examples that are like those of the "
            "check, or give a greater --max-loss"
        )

"""Exports the model, searches from there, and writes what was found."""

import contextlib
import io
import itertools
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from roideploy._detector.pipeline import expect_count
from roideploy._detector.settings import Settings
from roideploy._detector.tiles import Tile, with_tiles
from roideploy_export._check.progress import Progress, silent
from roideploy_export._commands import export
from roideploy_export._commands.export_provenance import provenance_of
from roideploy_export._commands.sources import Source, only_for_detectors
from roideploy_export._commands.tune.loss import Judge
from roideploy_export._commands.tune.photos import (
    LEAST_PHOTOS,
    Half,
    annotated_halves,
    expect_enough,
    plain_halves,
)
from roideploy_export._commands.tune.recipes import Graphs, Recipe, described
from roideploy_export._commands.tune.report import TuneReport, record_of, save_plot
from roideploy_export._commands.tune.search import STEPS, Search
from roideploy_export._commands.tune.targets import Target, target_named
from roideploy_export._data_sets import evaluation
from roideploy_export._data_sets.formats import read_data_set
from roideploy_export._data_sets.plot import expect_plottable
from roideploy_export._detectors.adapters import Adapter
from roideploy_export._detectors.description import Description
from roideploy_export._detectors.export import trace_detector
from roideploy_export._graph.model_file import save_model
from roideploy_export._io import files
from roideploy_export._io.provenance import append_provenance
from roideploy_export._torch.borrow import borrowed

_TIMED = 4  # photos


@dataclass(frozen=True)
class Options:
    """As `tune` explains them."""

    images: Sequence[str]
    annotations: files.StrPath | None = None
    max_loss: float = 0.01
    target: str = "cpu"
    skip: Collection[str] = ()
    limit: int = 400
    threads: int | None = None
    plot: Path | None = None
    scoring: evaluation.Options = field(default_factory=evaluation.Options)
    tile: Tile | None = None
    overlap: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.max_loss <= 1:
            raise ValueError(f"max_loss is {self.max_loss!r}, but must be from 0 to 1")
        if unknown := set(self.skip) - set(STEPS):
            raise ValueError(
                f"there is no step {min(unknown)!r} to skip: they are {', '.join(STEPS)}"
            )
        if self.annotations and len(self.images) > 1:
            raise ValueError("--annotations needs the one folder of their photos")
        if not (self.annotations or self.images):
            raise ValueError("the loss is measured on photos: give --images DIR")
        expect_count("limit", self.limit, LEAST_PHOTOS)
        expect_count("threads", self.threads)
        target_named(self.target)


def _expect_sense(exporting: export.Options, options: Options) -> None:
    if exporting.fp16 and options.target == "cpu":
        raise ValueError("a CPU gains nothing from --fp16: leave it out, or add --target tensorrt")
    if (exporting.trim or exporting.portable) and options.target == "tensorrt":
        raise ValueError("a file for TensorRT takes neither --trim nor --portable")
    if options.plot:
        expect_plottable(options.plot)


def _expect_tunable(description: Description) -> None:
    obstacles = {
        "foresee the scores of a model whose mask head changes them": description.rescores,
        "leave out proposals that are learnt, since each one sees all": description.has_states,
        "weigh the segments of a panoptic model": description.semantic_head is not None,
    }
    if obstacle := next((text for text, holds in obstacles.items() if holds), None):
        raise ValueError(
            f"tune cannot {obstacle}: use export and quantize, and compare the files with eval"
        )


def _halves(
    stack: contextlib.ExitStack,
    source: Adapter,
    output: files.StrPath,
    options: Options,
    folder: Path,
) -> list[Half]:
    settings = with_tiles(source.describe().settings, options.tile, options.overlap)
    images, limit = options.images, options.limit
    if options.annotations:
        data = stack.enter_context(contextlib.closing(read_data_set(options.annotations)))
        halves, read = annotated_halves(
            stack, data, images, limit, source.origin.source, settings, options.scoring, folder
        )
    else:
        halves, read = plain_halves(images, limit, settings, folder)
    files.expect_distinct_model(output, *read)
    if options.plot:
        files.expect_distinct(options.plot, *read)
        if os.path.realpath(options.plot) == os.path.realpath(output):
            raise ValueError(f"{options.plot} cannot be both the model and the plot")
    return halves


def _search(
    graphs: Graphs, target: Target, halves: Sequence[Half], options: Options, progress: Progress
) -> tuple[Recipe, TuneReport]:
    choosing, checking = (Judge(target.open(Recipe()), h.pixels, h.evaluation) for h in halves)
    expect_enough(choosing.photos + checking.photos)
    progress(f"Choosing on {choosing.photos} photos, by {target.unit} for {target.name}")
    search = Search(graphs, target, choosing, options.max_loss, options.threads, progress)
    search.run(options.skip)
    losses, recipe = search.check(checking), search.taken[-1]
    costs = target.costs(list(dict.fromkeys([Recipe(), recipe])))
    if len(search.taken) > 1 and costs[-1] >= costs[0]:  # the gains were a busy machine's noise
        while len(search.taken) > 1:
            search.take_back("all together are no faster")
        losses, recipe, costs = checking.no_losses(), Recipe(), costs[:1]
    changes, counts = list(recipe.changes().values()), (choosing.photos, checking.photos)
    return recipe, TuneReport(
        changes, target.name, target.unit, costs[0], costs[-1], losses, *counts, search.trials
    )


def tune_source(
    source: Source,
    examples: Any,
    output: files.StrPath,
    exporting: export.Options,
    options: Options,
    progress: Progress = silent,
    is_quiet: bool = False,
) -> TuneReport:
    """`examples` are for the export's check. `is_quiet` hides what a failing exporter prints."""
    if not isinstance(source, Adapter):
        raise only_for_detectors("tune is", source.model)
    if source.request.given_boxes:
        raise ValueError(
            "tune goes by what a model finds, so it takes no --given-boxes: use export and quantize"
        )
    _expect_sense(exporting, options)
    exporting = export.usable_options(source, exporting)
    if exporting.fp16:
        options = replace(options, skip=[*options.skip, "int8"])

    def tracing() -> contextlib.AbstractContextManager[object]:
        return contextlib.redirect_stderr(io.StringIO()) if is_quiet else contextlib.nullcontext()

    def trace_again(description: Description) -> ir.Model:
        progress("Tracing the model with other proposals")
        how = exporting.exporter, exporting.opset, exporting.trim
        with tracing():
            return trace_detector(description, *how, source.patches).model

    with contextlib.ExitStack() as stack:
        stack.enter_context(borrowed(source.model))
        _expect_tunable(source.describe())
        folder = stack.enter_context(files.temporary_folder())
        halves = _halves(stack, source, output, options, folder)
        draft = stack.enter_context(files.staged(output, made_from=source.origin.paths))
        step = len(halves[0].files) // _TIMED
        timed = list(itertools.islice(halves[0].pixels("Reading"), 0, step * _TIMED, step))

        progress("Exporting the model as it is")
        with tracing():
            traced = export.trace_whole_detector(source, examples or timed[:1], exporting)
        assert traced.description is not None
        plain = traced.trace.model.clone()
        _, facts = export.write_and_check(source, traced, folder / "export.onnx", exporting, silent)

        for_cpu, threads = options.target == "cpu", options.threads
        graphs = Graphs(traced.description, plain, trace_again, halves[0].pixels, for_cpu, threads)
        target = target_named(options.target)(graphs, exporting, timed, folder, threads)
        recipe, report = _search(graphs, target, halves, options, progress)
        facts |= provenance_of(source, described(traced.description, recipe))
        facts |= {"tuning": record_of(report), "later_steps": ["tune"] if report.changes else []}
        model = target.model(recipe)
        if settings := Settings.from_metadata(model.metadata_props):
            in_tiles = with_tiles(settings, options.tile, options.overlap)
            model.metadata_props.update(in_tiles.to_metadata())
        save_model(model, draft)
        append_provenance(draft, facts)
    if options.plot:
        save_plot(report, options.max_loss, options.plot)
    return report

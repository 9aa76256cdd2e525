"""The files in which `roideploy detect` reports all that it found."""

import contextlib
import filecmp
import itertools
import shutil
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from roideploy._core.platform import STOP_SIGNALS
from roideploy_export._data_sets.data_set import Record
from roideploy_export._data_sets.formats import coco_reports, dota
from roideploy_export._data_sets.formats.journal import Journal
from roideploy_export._io.files import staged

REPORT_NAME, RESULTS_NAME = "detections.json", "coco_results.json"
PANOPTIC_NAME = "panoptic.json"  # beside a folder of its stem


@contextlib.contextmanager
def _interrupts_put_off() -> Iterator[None]:
    """Until the block's end. It is silent and may be long, so users press Ctrl-C again."""
    received: list[int] = []
    numbers = [
        n
        for n in (signal.SIGINT, *STOP_SIGNALS)
        if signal.getsignal(n) is signal.default_int_handler
    ]
    for number in numbers:
        signal.signal(number, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
    if received:
        raise KeyboardInterrupt


def _set_aside(reports: list[Path], folder: Path) -> Path:
    choices = (folder / f"earlier.{number}" for number in itertools.count(1))
    aside = next(choice for choice in choices if not choice.exists())
    aside.mkdir()
    for report in reports:
        shutil.move(report.resolve(), aside / report.name)
    return aside


class Segments(NamedTuple):
    """What a panoptic model adds to the reports."""

    categories: list[Record]
    drafts: Path  # the folder in which the PNGs wait


def _move_pngs(source: Path, target: Path) -> None:
    for png in list(source.glob("*.detected.png")):
        target.mkdir(exist_ok=True)
        shutil.move(png, target / png.name)


def write_reports(
    journal: Journal,
    categories: Mapping[int, str],
    category_ids: Mapping[int, Any] | None,
    info: Record,
    segments: Segments | None = None,
) -> Path | None:
    """They take the journal's place. Returns where earlier ones went, which may be better.

    With no `category_ids`, there is no list of results. An earlier model's files that nothing
    replaces go too, since they would pass for this one's.
    """
    folder, aside = journal.path.parent, None
    report, results = folder / REPORT_NAME, folder / RESULTS_NAME
    panoptic, pngs = folder / PANOPTIC_NAME, (folder / PANOPTIC_NAME).with_suffix("")
    others = [panoptic, *folder.glob("Task1_*.txt")] if report.is_file() else []
    earlier = [path for path in (report, results, *others) if path.is_file()]
    with _interrupts_put_off():
        try:
            with contextlib.ExitStack() as stack:
                draft = stack.enter_context(staged(report, earlier))
                coco_reports.write_data_set(draft, journal, categories, info)
                if category_ids is not None:
                    results_draft = stack.enter_context(staged(results, earlier))
                    coco_reports.write_results(results_draft, journal, category_ids)
                if "box_convention" in info:
                    dota.write_task_files(draft.parent, journal, categories)
                written = {results.name, *(file.name for file in draft.parent.iterdir())}
                if segments:
                    panoptic_draft = stack.enter_context(staged(panoptic, earlier))
                    coco_reports.write_panoptic(panoptic_draft, journal, segments.categories, info)
                    written.add(panoptic.name)
                leaving = [path for path in earlier if path.name not in written]
                if not info["is_complete"] and report in earlier and not filecmp.cmp(draft, report):
                    leaving = earlier
                if leaving:
                    aside = _set_aside(leaving, folder)
                    if panoptic in leaving:
                        _move_pngs(pngs, aside / pngs.name)
                if segments:
                    _move_pngs(segments.drafts, pngs)
                    segments.drafts.rmdir()
            if category_ids is None:
                results.unlink(missing_ok=True)  # an earlier run's
        except OSError as error:
            raise OSError(f"{error}. The detections are in {journal.path}") from None
        journal.remove()
    return aside

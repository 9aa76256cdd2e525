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
from roideploy_export._io.photos import is_task_file, opens_with_key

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


def _to_set_aside(
    earlier: list[Path], written: set[str], draft: Path, is_complete: bool
) -> list[Path]:
    """What an incomplete run would replace, and what would pass for this run's results."""
    report = next((path for path in earlier if path.name == REPORT_NAME), None)
    may_replace = is_complete or (report and filecmp.cmp(draft, report))
    replaced = [] if may_replace else [path for path in earlier if path.name in written]
    stale = [path for path in earlier if path.name not in written and _is_ours(path, report)]
    return replaced + stale


def _is_ours(path: Path, report: Path | None) -> bool:
    if path.name == RESULTS_NAME:
        return report is not None
    return is_task_file(path) or opens_with_key(path, "is_complete")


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

    With no `category_ids`, there is no list of results.
    """
    folder, aside = journal.path.parent, None
    report, results = folder / REPORT_NAME, folder / RESULTS_NAME
    panoptic, pngs = folder / PANOPTIC_NAME, (folder / PANOPTIC_NAME).with_suffix("")
    names = (report, results, panoptic, *folder.glob("Task1_*.txt"))
    earlier = [path for path in names if path.is_file()]
    with _interrupts_put_off():
        try:
            with contextlib.ExitStack() as stack:
                draft = stack.enter_context(staged(report, earlier))
                coco_reports.write_data_set(draft, journal, categories, info)
                if "box_convention" in info:
                    dota.write_task_files(draft.parent, journal, categories)
                written = {file.name for file in draft.parent.iterdir()}
                if category_ids is not None:
                    results_draft = stack.enter_context(staged(results, earlier))
                    coco_reports.write_results(results_draft, journal, category_ids)
                    written.add(results.name)
                if segments:
                    panoptic_draft = stack.enter_context(staged(panoptic, earlier))
                    coco_reports.write_panoptic(panoptic_draft, journal, segments.categories, info)
                    written.add(panoptic.name)
                if leaving := _to_set_aside(earlier, written, draft, info["is_complete"]):
                    aside = _set_aside(leaving, folder)
                    if panoptic in leaving:
                        _move_pngs(pngs, aside / pngs.name)
                if segments:
                    _move_pngs(segments.drafts, pngs)
                    segments.drafts.rmdir()
        except OSError as error:
            raise OSError(f"{error}. The detections are in {journal.path}") from None
        journal.remove()
    return aside

"""Tables and progress bars for the command line."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rich import box
from rich.console import Console, JustifyMethod
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table
from rich.text import Text

from roideploy_export._io.text import escaped, printing

Item = TypeVar("Item")

_REFRESH_SECONDS = 0.25


class StepBar:
    """Counts the steps of the item under way, such as a video's frames. A total of 0 is unknown."""

    def __init__(self, bars: Progress, description: str) -> None:
        self._bars, self._drawn = bars, 0.0
        self._task = bars.add_task(description, total=None, visible=False)

    def __call__(self, done: int, total: int) -> None:
        self._bars.update(self._task, completed=done, total=total or None, visible=True)
        if time.monotonic() - self._drawn > _REFRESH_SECONDS:
            self._drawn = time.monotonic()
            self._bars.refresh()


_shown: list[StepBar] = []


def print_rows(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: bool = False) -> None:
    """Leaves out empty columns. With `numeric`, all but the first are set to the right."""
    used = [n for n in range(len(header)) if any(row[n] for row in rows)]
    table = Table(box=box.MARKDOWN, show_edge=True)
    for n in used:
        justify: JustifyMethod = "right" if numeric and n else "left"
        table.add_column(Text(escaped(header[n])), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(escaped(row[n])) for n in used))  # names from a model are never markup
    console = Console()
    with printing():
        (console if console.is_terminal else Console(width=400)).print(table)


def progress_bars(auto_refresh: bool = True) -> Progress:
    """They show on a terminal only, and vanish at the end."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    return Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=auto_refresh,
        redirect_stdout=sys.stdout.isatty(),  # to above the bar, unless it goes elsewhere
        disable=not console.is_terminal,
    )


def tracked(items: Sequence[Item], description: str) -> Iterator[Item]:
    """With a bar that is drawn between the items, so that it does not disturb their timing."""
    with progress_bars(auto_refresh=False) as bars:
        _shown.append(StepBar(bars, "Tiles"))
        try:
            yield from bars.track(items, description=escaped(description))
        finally:
            _shown.pop()


def show_tiles(done: int, total: int) -> None:
    """Beside the bar of the photos that are being `tracked`."""
    if _shown:
        _shown[-1](done, total)


@contextlib.contextmanager
def showing_steps() -> Iterator[Callable[[str], None]]:
    """Yields a function that names the step under way, on a line that only a terminal gets."""
    console = Console(file=sys.stderr)  # as it is now, since a step may redirect it
    with Progress(
        SpinnerColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    ) as line:
        task = line.add_task("", total=None)
        yield lambda step: line.update(task, description=escaped(step), refresh=True)

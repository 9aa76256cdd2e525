"""Keeps each image's detections from the moment that they are found, as a line of JSON."""

import contextlib
import itertools
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from roideploy_export._data_sets.data_set import Record
from roideploy_export._io import files


class Journal:
    """Takes inputs in any order, but each one's images together. Its file comes with the first."""

    def __init__(self, folder: Path, ids: Mapping[int, Any]) -> None:
        self.path, self.ids = folder / "detections.jsonl", ids  # by the input's place
        self.labels: set[int] = set()
        self.spans: dict[int, tuple[int, int]] = {}  # each input's offset and count of lines
        self._end: int | None = None
        self._held = contextlib.ExitStack()

    def _create(self) -> None:
        """One that is there already is all that a killed run has left, or a running one's."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(2):
            with contextlib.suppress(FileExistsError):
                # While it is open, no program on Windows can open it so that others cannot write.
                self._held.enter_context(self.path.open("xb"))
                break
            self.path = self.path.with_name(f"detections.{number}.jsonl")

    def add(self, place: int, image: Record, annotations: list[Record]) -> None:
        line = json.dumps({"image": image, "annotations": annotations}).encode() + b"\n"
        self.labels.update(each["category_id"] for each in annotations)
        with files.naming(self.path):
            if self._end is None:
                self._create()
                self._end = 0
            try:
                with self.path.open("ab") as file:
                    file.write(line)
            except BaseException:
                os.truncate(self.path, self._end)  # half a line would spoil the next
                raise
        start, count = self.spans.get(place, (self._end, 0))
        self.spans[place], self._end = (start, count + 1), self._end + len(line)

    def close(self) -> None:
        """It can still be read."""
        self._held.close()

    def remove(self) -> None:
        try:
            if self._end is not None:
                self.path.unlink()
        except PermissionError as error:
            warnings.warn(f"delete {self.path}, which is left over: {error.strerror}", stacklevel=1)

    def __iter__(self) -> Iterator[tuple[Record, list[Record]]]:
        """In the order of the inputs. An image with no id gets its rank for one."""
        ranks = itertools.count(1)
        with self.path.open("rb") as file:
            for place, (start, count) in sorted(self.spans.items()):
                file.seek(start)
                for line in map(json.loads, itertools.islice(file, count)):
                    key = self.ids.get(place, next(ranks))
                    yield {"id": key} | line["image"], line["annotations"]

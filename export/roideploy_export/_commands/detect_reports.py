"""The files in which `roideploy detect` reports all that it found."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from roideploy_export._io.coco import Collection, Record
from roideploy_export._io.dota import write_task_files
from roideploy_export._io.files import staged

REPORT_NAME, RESULTS_NAME = "detections.json", "coco_results.json"


def _write(
    folder: Path, collection: Collection, info: Record, category_ids: Mapping[int, int] | None
) -> None:
    with staged(folder / REPORT_NAME) as draft, staged(folder / RESULTS_NAME) as results_draft:
        with draft.open("w") as file:
            collection.write_data_set(file, info)
        with results_draft.open("w") as file:
            collection.write_results(file, category_ids)
        if "box_convention" in info:
            write_task_files(collection, results_draft.parent)


def write_reports(
    folder: Path, collection: Collection, info: Record, category_ids: Mapping[int, int] | None
) -> None:
    """Where the folder cannot take them, they go to a temporary one, which the error names."""
    try:
        _write(folder, collection, info, category_ids)
    except OSError as error:
        rescue = Path(tempfile.mkdtemp(prefix="roideploy-detections-"))
        try:
            _write(rescue, collection, info, category_ids)
        except OSError:
            rescue.rmdir()
            raise error from None
        raise OSError(f"{error}. The detections are in {rescue} instead") from None

"""The files in which annotations are read, and detections are written."""

import os
from pathlib import Path

from roideploy_export._data_sets.data_set import DataSet
from roideploy_export._data_sets.formats import coco, dota, folders, voc, yolo
from roideploy_export._io.files import StrPath


def _read_folder(data: DataSet, folder: Path) -> None:
    if files := folders.label_files(folder, ".xml"):
        voc.read_folder(data, folder, files)
    elif files := folders.label_files(folder, ".txt"):
        (dota if dota.is_its_format(files) else yolo).read_folder(data, folder, files)
    else:
        some_json = min(folders.label_files(folder, ".json"), default=None)
        advice = f". If they are in COCO's format, name one, such as {some_json}"
        raise ValueError(
            f"{folder} is a folder with no annotations of Pascal VOC, YOLO or DOTA"
            + (advice if some_json else "")
        )


def read_data_set(path: StrPath) -> DataSet:
    """From a COCO or LVIS file, a folder of VOC, YOLO or DOTA files, or the list of a VOC part."""
    data, path = DataSet(os.fspath(path)), Path(path)
    try:
        if path.is_dir():
            _read_folder(data, path)
        elif voc.is_part(path):
            voc.read_part(data, path)
        elif path.suffix.lower() in (".xml", ".txt", ".yaml", ".yml") and path.is_file():
            raise ValueError(
                f"{path} is not JSON. For Pascal VOC, YOLO or DOTA, name the folder that has a "
                "file for each photo. Export any other format from its tool as COCO's"
            )
        else:
            coco.read_file(data, path)
    except BaseException:
        data.close()
        raise
    return data

"""Reads Pascal VOC's XML files."""

import dataclasses
import math
import os
import re
import warnings
from pathlib import Path
from xml.etree import ElementTree

from roideploy_export._data_sets.data_set import DataSet, Key, Record
from roideploy_export._data_sets.formats import folders
from roideploy_export._io.text import read_text, some


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := element.findtext(path, "").strip()):
        raise ValueError(f"an <{element.tag}> lacks its {path}")
    return text


def _numbers(thing: ElementTree.Element, box: str, names: str) -> list[float]:
    return [float(_text(thing, f"{box}/{name}")) for name in names.split()]


def _object(thing: ElementTree.Element) -> Record:
    record: Record = {"category_id": _text(thing, "name")}
    record["difficult"] = thing.findtext("difficult", "").strip().lower() in ("1", "true")
    if thing.find("robndbox") is not None:  # roLabelImg's
        x, y, width, height, angle = _numbers(thing, "robndbox", "cx cy w h angle")
        box = [x - width / 2, y - height / 2, width, height]
        return record | {"bbox": box, "rotation": math.degrees(angle)}
    x1, y1, x2, y2 = _numbers(thing, "bndbox", "xmin ymin xmax ymax")
    if x2 < x1 or y2 < y1:
        raise ValueError("an <object> has an xmax or a ymax below its xmin or its ymin")
    rotation = thing.findtext("attributes/attribute[name='rotation']/value")  # CVAT's
    return record | {"bbox": [x1, y1, x2 - x1, y2 - y1], "rotation": rotation}


def _read_file(data: DataSet, file: Path, key: Key) -> None:
    root = ElementTree.parse(file).getroot()
    if root.tag != "annotation":
        raise ValueError(
            f"it begins with <{root.tag}>, and not with <annotation>. If it is a tool's own, "
            "export from that tool in COCO's format"
        )
    sides = (root.findtext(f"size/{side}", "").strip() for side in ("height", "width"))
    height, width = (int(float(side or 0)) for side in sides)
    if height > 0 and width > 0:
        data.images[key] = dataclasses.replace(data.images[key], size=(height, width))
    for thing in root.findall("object"):
        data.add_object(key, _object(thing))


def _read_files(data: DataSet, folder: Path, files: list[Path]) -> None:
    """As in the frameworks, a photo has its file's name, whatever <filename> says."""
    data.format = "VOC"
    for file, key in folders.add_images(data, folder, files):
        with folders.reading(data, file):
            _read_file(data, file, key)
    folders.name_categories(data)


def read_folder(data: DataSet, folder: Path, files: list[Path]) -> None:
    _read_files(data, folder, files)
    if (parts := files[0].parent.parent / "ImageSets" / "Main").is_dir():
        warnings.warn(
            f"all {len(files)} photos of {folder} count, those for training too. For one part, "
            f"give its list as the annotations, such as {parts / 'test.txt'}",
            stacklevel=1,
        )


def _root_of(part: Path) -> Path | None:
    """The folder that has the ImageSets in which this file lies."""
    for up in ("..", "../.."):
        if Path(os.path.abspath(part / up)).match("ImageSets"):
            return Path(os.path.normpath(part / up / ".."))
    return None


def is_part(path: Path) -> bool:
    return path.is_file() and _root_of(path) is not None


def read_part(data: DataSet, part: Path) -> None:
    folder = Path(_root_of(part) or "", "Annotations")
    names = list(filter(None, map(str.strip, read_text(part).splitlines())))
    if not names:
        raise ValueError(f"{part} lists no photos")
    # The list for one class has all of the part's photos, and says which have that class.
    if not (folder / f"{names[0]}.xml").is_file():
        names = [re.sub(r"\s+(-1|0|1)$", "", name) for name in names]
    files = [folder / f"{name}.xml" for name in dict.fromkeys(names)]
    if missing := [file.name for file in files if not file.is_file()]:
        raise FileNotFoundError(f"{folder} lacks {some(missing)}, which {part} lists")
    _read_files(data, folder, files)
    data.files.append(part)

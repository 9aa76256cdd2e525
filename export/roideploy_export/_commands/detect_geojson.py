"""Writes a picture's detections as GeoJSON, in its own coordinates on the ground if it has any."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from roideploy import Detections
from roideploy._core.arrays import Array
from roideploy._core.extras import require
from roideploy._detector import rle
from roideploy._detector.outlines import signed_area
from roideploy._detector.settings import HEAD_OUTPUTS
from roideploy_export._data_sets.data_set import Record
from roideploy_export._data_sets.formats.coco_reports import write_with_lists
from roideploy_export._io import files

# GDAL reads more than pictures, and some of that names other files and hosts.
_DRIVERS = ["GTiff", "PNG", "JPEG", "JP2OpenJPEG", "WEBP", "BMP", "GIF", "PNM"]
_LONGITUDE_AND_LATITUDE = ("EPSG", "4326"), ("OGC", "CRS84")  # which GeoJSON means by default


def _is_turned(path: Path, driver: str) -> bool:
    if driver != "GTiff":
        with Image.open(path) as image:
            return bool(image.getexif().get(ExifTags.Base.Orientation, 1) != 1)
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        return bool(tiff.pages.first.tags.valueof("Orientation", 1) != 1)


class Ground:
    """Where a picture's pixels lie, by its own tags or by a world file beside it."""

    def __init__(self, path: Path, page: int) -> None:
        rasterio = require("rasterio")
        self._transformer = self.crs = None
        if path.suffix.lower() == ".avif":
            return
        with warnings.catch_warnings(), rasterio.Env():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            source = rasterio.io.DatasetReader(os.path.abspath(path), driver=_DRIVERS)
        with source:
            points, crs_of_points = source.gcps
            if not source.transform.is_identity:
                self._transformer = rasterio.transform.AffineTransformer(source.transform)
                self.crs, beside = source.crs, path.with_suffix(".prj")
                if not self.crs and beside.is_file():  # which GDAL reads for few formats
                    self.crs = rasterio.CRS.from_wkt(beside.read_text("utf-8-sig"))
            elif 0 < len(points) < 3:
                raise ValueError(f"{path} has too few control points to place it: it needs three")
            elif points:
                self._transformer = rasterio.transform.GCPTransformer(points)
                self.crs = crs_of_points
            elif source.rpcs:
                raise ValueError(f"{path} has only RPCs, which need heights: orthorectify it first")
            if self._transformer and (page or _is_turned(path, source.driver)):
                raise ValueError(
                    f"the coordinates of {path} are those of its first page as it is stored, and "
                    "not of a later or a turned one: save that as a GeoTIFF of its own"
                )

    def __call__(self, pixels: Array) -> Array:
        """From x and y [K,2]."""
        if self._transformer is None:
            return pixels.astype(np.float64).round(2)
        x, y = pixels.astype(np.float64).T
        return np.column_stack(self._transformer.xy(y, x, offset="ul"))

    def header(self) -> Record:
        """The member that GDAL and QGIS read, although RFC 7946 has dropped it."""
        if not self.crs:
            return {"crs": None}  # which says that no system can be assumed
        if (authority := self.crs.to_authority(100)) in _LONGITUDE_AND_LATITUDE:
            return {}
        name = "urn:ogc:def:crs:{}::{}".format(*authority) if authority else self.crs.to_wkt()
        return {"crs": {"type": "name", "properties": {"name": name}}}


def _polygons(found: Detections) -> Iterator[list[list[Array]]]:
    """For each detection its parts, each of which is an outer ring and then its holes."""
    if "masks" not in found:
        yield from ([rings] for rings in found.polygons())
        return
    features = require("rasterio.features")
    for left, top, inside in map(rle.cropped, found["masks"]):
        shapes = features.shapes(inside.view(np.uint8), inside) if inside.size else ()
        yield [
            [np.add(ring[:-1], [left, top]) for ring in part["coordinates"]] for part, _ in shapes
        ]


def _closed(ring: Array, is_hole: bool) -> list[list[float]]:
    """An outer ring runs counter-clockwise, with y upwards."""
    ring = ring if (signed_area(ring - ring[0]) < 0) == is_hole else ring[::-1]
    return [*ring.tolist(), ring[0].tolist()]


def _geometry(parts: list[list[Array]], ground: Ground) -> Record | None:
    polygons = [[_closed(ground(ring), n > 0) for n, ring in enumerate(part)] for part in parts]
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons} if polygons else None


def _features(found: Detections, ground: Ground) -> Iterator[Record]:
    for n, (name, parts) in enumerate(zip(found.names, _polygons(found), strict=True)):
        facts: dict[str, Any] = {"name": name, "label": int(found["labels"][n])}
        facts["score"] = round(float(found["scores"][n]), 5)
        if "keypoints" in found:
            facts["keypoints"] = ground(found["keypoints"][n, :, :2]).tolist()
        facts |= {key: found[key][n].tolist() for key in HEAD_OUTPUTS if key in found}
        yield {"type": "Feature", "geometry": _geometry(parts, ground), "properties": facts}


def write_geojson(found: Detections, ground: Ground, path: Path) -> None:
    content = {"type": "FeatureCollection", **ground.header()}
    with files.staged(path) as draft, draft.open("w") as file:
        write_with_lists(content, {"features": _features(found, ground)}, file)

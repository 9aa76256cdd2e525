"""Writes a model into a repository for Triton Inference Server.

A detector gets two models. The one that takes photos is in a repository of its own, inside the
other's folder, since a server stops if it cannot load a model, and each needs what the other does
not: roideploy in the server's Python, or a back end that the server from pip lacks.
"""

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from roideploy._detector.settings import Settings
from roideploy._detector.tiles import Tile, with_tiles
from roideploy_export._io import files
from roideploy_export._targets.triton import photo_model, tensor_model
from roideploy_export._targets.triton.server import LOOPBACK
from roideploy_export._targets.triton.sources import Source, open_source


@dataclass(frozen=True)
class Model:
    folder: Path
    takes: str  # "photos" or "tensors"
    back_end: str
    repository: PurePosixPath  # as the server sees it
    flags: tuple[str, ...] = ()

    @property
    def arguments(self) -> list[str]:
        return [f"--model-repository={self.repository}", *self.flags, *LOOPBACK]

    @property
    def command(self) -> str:
        """The one that starts a server for it."""
        if self.takes == "photos" and not photo_model.is_safe(str(self.repository)):
            inside = ["env", "-C", str(self.repository)]
            return shlex.join([*inside, "tritonserver", "--model-repository=.", *LOOPBACK])
        return shlex.join(["tritonserver", *self.arguments])


def _expect_free(folder: Path) -> None:
    if os.path.lexists(folder):
        raise FileExistsError(f"{folder} exists already: remove it, or choose another --name")


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def _write_tensor_model(
    source: Source, draft: Path, served: PurePosixPath, is_detector: bool
) -> tuple[str, ...]:
    try:
        return tuple(tensor_model.write(source, draft, served))
    except (ValueError, FileNotFoundError) as error:
        if not is_detector:
            raise
        raise type(error)(f"{error}. To serve photos alone, give --takes photos") from None


def add_model(
    path: Path,
    repository: Path,
    name: str,
    server_path: str | None = None,
    takes: str | None = None,
    built_from: Path | None = None,
    tile: Tile | None = None,
    overlap: int | None = None,
) -> list[Model]:
    """Returns what it wrote. With no `takes`, that is each kind of model that the file allows."""
    if not name or name.startswith(".") or Path(name).name != name:
        raise ValueError(
            f"{name!r} cannot be the name of a model's folder: choose another with --name"
        )
    folder = repository / (photo_model.safe_name(name) if takes == "photos" else name)
    _expect_free(folder)
    source = open_source(files.expect_file(path, "model file"), built_from)
    settings = None if takes == "tensors" else Settings.from_metadata(source.metadata)
    if takes == "photos" and not settings:
        raise ValueError(f"{path} is not a detector from `roideploy export`, so it takes no photos")
    if settings and settings.panoptic:
        raise ValueError(
            f"{path} is panoptic, and the model that takes photos has no output for segments: "
            "give --takes tensors"
        )
    if settings:
        settings = with_tiles(settings, tile, overlap)
    elif tile or overlap:
        raise ValueError("tiles are only for a detector's model that takes photos")
    root = PurePosixPath(server_path or repository.resolve().as_posix())
    models = []
    with files.staged(folder, made_from=source.files) as draft:
        (draft / "1").mkdir(parents=True)
        inner = Path()
        if takes != "photos":
            flags = _write_tensor_model(source, draft, root / name, is_detector=bool(settings))
            models.append(Model(folder, "tensors", source.back_end, root, flags))
            inner = Path(photo_model.NESTED, photo_model.safe_name(name))
        source.save(draft / "1")
        if settings:
            if takes != "photos":
                shutil.copytree(draft / "1", draft / inner / "1", copy_function=_link_or_copy)
            photo_model.write(settings, source.output_names(), draft / inner, tile is not None)
            models.append(Model(folder / inner, "photos", "Python", (root / name / inner).parent))
    return models

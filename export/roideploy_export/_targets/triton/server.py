"""Starts the server that is inside the nvidia-pytriton package, for the models that take photos."""

import contextlib
import ctypes.util
import importlib.util
import os
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from roideploy._core.platform import RUNS_TRITON
from roideploy_export._targets.triton import photo_model

_SAFE = "only ASCII letters, digits, '_', '.' and '-'"
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# Left to itself, the server listens on every address, and asks for no password.
LOOPBACK = [f"--{protocol}-address=127.0.0.1" for protocol in ("http", "grpc", "metrics")]


def find_models(repository: Path) -> dict[str, Path]:
    """Those for the Python back end, by name, with the ones inside other models' folders."""
    if not repository.is_dir():
        raise FileNotFoundError(f"there is no repository {repository}")
    models: dict[str, Path] = {}
    for configs in ("*/config.pbtxt", f"*/{photo_model.NESTED}/*/config.pbtxt"):
        for folder in sorted(config.parent for config in repository.glob(configs)):
            if any(folder.glob("*/model.py")) and models.setdefault(folder.name, folder) != folder:
                raise ValueError(f"{models[folder.name]} and {folder} have the same name")
    for name, folder in models.items():
        if not photo_model.is_safe(name):
            raise ValueError(f"Triton needs a model's name to have {_SAFE}: rename {folder}")
    if not models:
        raise ValueError(
            f"{repository} has no model that takes photos, and the server from pip has no back end "
            "for the others"
        )
    return models


def _find_server() -> Path:
    if not RUNS_TRITON:
        raise OSError("Triton's server needs Linux: copy the repository there, and serve it there")
    spec = importlib.util.find_spec("pytriton")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(
            "nvidia-pytriton is not installed. Install roideploy with the 'triton' extra."
        )
    return Path(spec.origin).with_name("tritonserver")


def _find_libpython() -> list[Path]:
    """This Python's own, which comes before one of the same release that the system may have."""
    folders = (sysconfig.get_config_var("LIBDIR") or "", Path(sys.base_prefix, "lib"))
    files = (Path(folder, f"libpython{_PYTHON}.so.1.0") for folder in folders)
    found = [file for file in files if file.is_file()]
    if not found and not ctypes.util.find_library(f"python{_PYTHON}"):
        raise FileNotFoundError(
            f"Triton needs libpython{_PYTHON}.so.1.0: install it, or use a Python that has it"
        )
    return found[:1]


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """One whose path the Python back end can hand to a shell."""
    for parent in filter(photo_model.is_safe, (tempfile.gettempdir(), "/tmp", "/var/tmp")):
        with contextlib.suppress(OSError):
            return tempfile.TemporaryDirectory(prefix="roideploy-", dir=parent)
    raise ValueError(f"Triton needs a temporary folder whose path has {_SAFE}: set TMPDIR to one")


def _link(folder: Path, targets: Mapping[str, Path]) -> Path:
    folder.mkdir(parents=True)
    for name, target in targets.items():
        (folder / name).symlink_to(target.absolute())
    return folder


def _first_on(variable: str, folder: Path) -> str:
    return os.pathsep.join(filter(None, (str(folder), os.environ.get(variable))))


def _mirror_python(folder: Path) -> Path:
    """Makes an environment with this program's packages, and returns its bin/.

    The stub takes the first python3 on the PATH, and ignores PYTHONPATH and the user's own site.
    """
    venv.create(folder, symlinks=True)
    sites = [*site.getsitepackages(), site.getusersitepackages()]  # whose .pth files count
    lines = []
    for place in map(os.path.abspath, sys.path):
        add = "site.addsitedir" if place in sites else "sys.path.append"
        if place != os.getcwd():
            lines.append(f"import os, site, sys; {add}(os.fsdecode({os.fsencode(place)!r}))\n")
    (folder / f"lib/python{_PYTHON}/site-packages/mirrored.pth").write_text("".join(lines))
    return folder / "bin"


@contextlib.contextmanager
def assembled() -> Iterator[tuple[list[str], dict[str, str]]]:
    """Yields a command that stands for `tritonserver`, and the variables that it needs."""
    server = _find_server()
    # The package leaves it to its caller to put the stub for this Python beside the back end.
    stub = server / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"
    if not stub.is_file():
        raise FileNotFoundError(f"this release of nvidia-pytriton does not serve Python {_PYTHON}")
    parts = [stub, *(server / "backends" / "python").iterdir(), *_find_libpython()]
    with _scratch_folder() as scratch:
        back_end = _link(Path(scratch, "backends", "python"), {part.name: part for part in parts})
        command = [str(server / "bin" / "tritonserver"), f"--backend-directory={back_end.parent}"]
        variables = {
            "PATH": _first_on("PATH", _mirror_python(Path(scratch, "python"))),
            "LD_LIBRARY_PATH": _first_on("LD_LIBRARY_PATH", back_end),
        }
        yield [*command, *LOOPBACK], variables


def serve(models: Mapping[str, Path], flags: Sequence[str]) -> int:
    """Runs until it is interrupted. Returns the server's exit status."""
    with assembled() as (command, variables), _scratch_folder() as scratch:
        repository = f"--model-repository={_link(Path(scratch, 'models'), models)}"
        process = subprocess.Popen([*command, repository, *flags], env=os.environ | variables)
        try:
            return process.wait()
        except KeyboardInterrupt:
            process.terminate()  # it finishes the requests that it has
            return process.wait()

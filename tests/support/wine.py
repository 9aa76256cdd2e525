"""Runs Windows programs, in a Wine prefix of the tests' own."""

import os
import subprocess

from support.paths import BUILD, ROOT

FOLDER = ROOT / ".venv/windows"
PYTHON = FOLDER / "python/python.exe"
BUILT = BUILD / "windows"

VARIABLES = {
    "WINEPREFIX": str(FOLDER / "prefix"),
    "WINEDEBUG": "-all",
    # Microsoft's own runtimes, where a program has them: NumPy aborts on Wine's. No installer of
    # Mono or Gecko is offered.
    "WINEDLLOVERRIDES": "ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1,concrt140=n,b;"
    "mscoree,mshtml,winemenubuilder.exe=",
    "LC_ALL": "C.UTF-8",  # by which Wine reads the names of files
    "ORT_DISABLE_TELEMETRY": "1",
}


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def complaints(stderr):
    """But for ONNX Runtime's, that Wine has no display."""
    return [line for line in stderr.decode().splitlines() if "DXGI factory" not in line]


def environment(**variables):
    own = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return own | VARIABLES | variables


def wine(*command, variables=(), **options):
    given = environment(**dict(variables))
    return subprocess.run(["wine", *command], env=given, input=b"", capture_output=True, **options)


def roideploy(*arguments, **options):
    return wine(PYTHON, "-m", "roideploy_export", *arguments, **options)

"""Makes a Windows Python and a Wine prefix in .venv/windows: python -m windows.environment.

conda-forge has that Python, Microsoft's C and C++ runtimes, and the C++ example's libraries.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from rattler import VirtualPackage, install, solve

from support.wine import FOLDER, PYTHON, wine

FROM_CONDA = ["python 3.11.*", "ucrt", "vc14_runtime"]
FROM_CONDA += ["libjpeg-turbo 3.*", "libpng 1.6.*", "zlib"]
# In the releases that this environment has.
FROM_PYPI = ["hotcoco", "numpy", "onnx", "onnx-ir", "onnxruntime", "pillow", "protobuf", "pytest"]
FROM_PYPI += ["pyyaml", "rich", "tifffile", "av"]


async def from_conda(folder, specs, platform):
    machine = VirtualPackage.detect() if platform == "linux-64" else []
    records = await solve(
        ["conda-forge"], specs, platforms=[platform, "noarch"], virtual_packages=machine
    )
    await install(records, target_prefix=folder, show_progress=False)


def from_pypi(folder, *arguments):
    options = ["--quiet", "--no-compile", "--upgrade", "--root-user-action=ignore"]
    platform = ["--platform", "win_amd64", "--python-version", "3.11", "--only-binary", ":all:"]
    command = [sys.executable, "-m", "pip", "install", *options, *platform, "--target", folder]
    subprocess.run([*command, *arguments], check=True)


def add_missing_library():
    """Windows 10 has this one, Wine 8 lacks it, and hotcoco needs it."""
    library = FOLDER / "prefix/drive_c/windows/system32/bcryptprimitives.dll"
    if not library.exists():
        compiler = [Path(os.environ["ZIG_FOLDER"], "zig"), "cc", "-target", "x86_64-windows-gnu"]
        source = Path(__file__).with_name("process_prng.c")
        subprocess.run([*compiler, "-O3", "-g0", "-shared", source, "-o", library], check=True)


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    asyncio.run(from_conda(PYTHON.parent, FROM_CONDA, "win-64"))
    asyncio.run(from_conda(FOLDER / "json", ["nlohmann_json 3.*"], "linux-64"))  # headers alone
    pinned = [f"{package}=={version(package)}" for package in FROM_PYPI]
    from_pypi(PYTHON.parent / "Lib/site-packages", *pinned, "colorama")  # which pytest needs there
    wine("winecfg", "-v", "win10", check=True)
    add_missing_library()
    os._exit(0)  # on a busy machine, rattler's threads can abort Python while it shuts down

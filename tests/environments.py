"""Makes one of the tests' other environments: environments.py NAME DIR.

conda-forge has builds of PyTorch for the CPU alone, which are far smaller than those with CUDA,
and of detectron2 and mmcv with their compiled operators. The two need different Pythons.
It also has the programs that their makers do not put on PyPI.
"""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

from rattler import VirtualPackage, install, solve

PROJECT = Path(__file__).parents[1] / "pyproject.toml"
OWN_PACKAGES = Path(sysconfig.get_path("purelib"))

# auditwheel needs patchelf. make_venv.sh says when the Python is needed.
PROGRAMS = {"tools": ["actionlint ==1.7.12", "patchelf ==0.19.2"], "python": ["python 3.11.*"]}
FRAMEWORKS = {
    "detectron2": (["python 3.12.*", "detectron2 0.6.* cpu*"], []),
    # Their own requirements would bring another mmcv and OpenCV.
    "mmdet": (
        ["python 3.11.*", "mmcv 2.2.0.* cpu*"],
        ["mmdet==3.3.0", "mmrotate==1.0.0rc1", "e2cnn==0.2.3"],
    ),
}
FRAMEWORK_TOOLS = ["pytorch 2.10.* cpu*", "torchvision", "setuptools <81", "pip"]
MMDET_NEEDS = ["matplotlib", "scipy", "shapely", "six", "terminaltables"]
# In the releases that this environment has.
SHARED = ["onnx", "onnx-ir", "onnxruntime", "onnxscript", "safetensors", "rich", "pytest"]
SHARED += ["pytest-xdist", "hotcoco", "pycocotools", "scikit-image"]


def floor(package):
    return re.search(f'"{package}>=([0-9.]+)"', PROJECT.read_text())[1]


def from_conda(folder, specs):
    async def make():
        records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
        await install(records, target_prefix=folder, show_progress=False)

    asyncio.run(make())


def python_from_conda(folder, specs):
    """Returns the environment's site-packages."""
    from_conda(folder, specs)
    return Path(evaluate(folder, "sysconfig", "sysconfig.get_path('purelib')"))


def evaluate(folder, module, expression):
    code = f"import {module}; print({expression})"
    return subprocess.check_output([folder / "bin/python", "-c", code], text=True).strip()


def from_pypi(folder, *arguments):
    pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--root-user-action=ignore", *arguments], check=True)


def make_oldest_pytorch(folder):
    """Every other package, and roideploy itself, comes from the environment that runs this."""
    specs = [
        f"python {sys.version_info.major}.{sys.version_info.minor}.*",
        f"pytorch =={floor('torch')} cpu*",
        f"torchvision =={floor('torchvision')} cpu*",
    ]
    others = f"import site; site.addsitedir({str(OWN_PACKAGES)!r})\n"
    (python_from_conda(folder, specs) / "others.pth").write_text(others)
    if (found := evaluate(folder, "torch", "torch.__version__")) != floor("torch"):
        sys.exit(f"the environment imports PyTorch {found}, and not {floor('torch')}")


def make_framework(name, folder):
    """roideploy is this environment's editable install, which fits any Python."""
    specs, bare = FRAMEWORKS[name]
    packages = python_from_conda(folder, specs + FRAMEWORK_TOOLS)
    pinned = [f"{package}=={version(package)}" for package in SHARED]
    from_pypi(folder, *pinned, "tqdm", "opencv-python-headless", *(MMDET_NEEDS if bare else ()))
    if bare:
        from_pypi(folder, "--no-deps", *bare)
    for entry in ("roideploy", "_editable_skbc_roideploy.py", "_editable_skbc_roideploy.pth"):
        (packages / entry).symlink_to(OWN_PACKAGES / entry)


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2]).absolute()
    shutil.rmtree(folder, ignore_errors=True)
    if name in PROGRAMS:
        from_conda(folder, PROGRAMS[name])
    elif name in FRAMEWORKS:
        make_framework(name, folder)
    else:
        make_oldest_pytorch(folder)
    os._exit(0)  # on a busy machine, rattler's threads can abort Python while it shuts down

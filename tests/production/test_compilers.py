"""Users build with their own system's compiler, which is seldom the tests'."""

import subprocess

import pytest

from environments import from_conda
from support.paths import BUILD, ROOT


@pytest.mark.parametrize("release", ["13.3", "15"])  # the first is Ubuntu 24.04's
def test_another_gcc_takes_the_sources(release, tmp_path):
    compiler = BUILD / f"gcc-{release}/bin/x86_64-conda-linux-gnu-g++"
    if not compiler.exists():
        from_conda(compiler.parents[1], [f"gxx_linux-64 {release}.*"])
    headers = BUILD / "release/headers"
    settings = [
        f"-DCMAKE_CXX_COMPILER={compiler}",
        "-DCMAKE_CXX_FLAGS_RELEASE=-O0",
        "-DROIDEPLOY_CUDA=OFF",
        f"-DROIDEPLOY_HIGHWAY_ROOT={headers / 'highway'}",
        f"-DROIDEPLOY_ONNXRUNTIME_ROOT={headers / 'onnxruntime'}",
    ]
    subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", *settings], check=True)
    subprocess.run(["cmake", "--build", tmp_path, "--target", "roideploy_ort"], check=True)
    assert (tmp_path / "lib/libroideploy_ort.so").exists()

"""What importing the packages does, and what they then show."""

import os
import subprocess
import sys

import pytest

import roideploy
import roideploy_export


@pytest.mark.parametrize("package", [roideploy, roideploy_export])
def test_dir_shows_the_public_names_and_no_others(package):
    assert [name for name in dir(package) if not name.startswith("_")] == sorted(package.__all__)


@pytest.mark.parametrize(("own", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_onnx_runtime_starts_unless_the_user_has_set_it(own, expected):
    others = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    code = "import os, sys, roideploy\n"
    code += "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", code], env=others | own, text=True)
    assert said.split() == [expected, "False"]

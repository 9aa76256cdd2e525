"""tests/operators also runs under the address and undefined-behaviour sanitizers."""

import os
import subprocess
import sys

from numpy.testing import assert_array_equal

from support import specs
from support.hosts import Native
from support.paths import ROOT, built

# ThreadSanitizer needs a fixed address space on kernels that randomise much of it.
WITHOUT_RANDOM_ADDRESSES = """
import ctypes, os, sys
ADDR_NO_RANDOMIZE = 0x40000
ctypes.CDLL(None).personality(ADDR_NO_RANDOMIZE)
os.execv(sys.argv[1], sys.argv[1:])
"""


@specs.every_spec
def test_no_data_race(spec):
    case = spec.large()
    command = [sys.executable, "-Sc", WITHOUT_RANDOM_ADDRESSES, built("tsan/tests/native/driver")]
    many, one = (Native(command, threads=n) for n in (6, 1))
    output = many.forward(*case)
    assert_array_equal(output, one.forward(*case))
    if spec.gradient_tolerance:
        for pair in zip(
            *(host.backward(*case, output).values() for host in (many, one)), strict=True
        ):
            assert_array_equal(*pair)
    many.close()
    one.close()


def test_the_onnxruntime_adapter():
    names = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(names),
        "ASAN_OPTIONS": "detect_leaks=0",
    }  # Python leaks
    command = [
        sys.executable,
        ROOT / "tests/production/run_stored_models.py",
        built("asan/lib/libroideploy_ort.so"),
    ]
    stored = len(list(ROOT.glob("tests/data/version-1/*.onnx")))
    assert subprocess.check_output(command, env=environment).startswith(b"%d models" % stored)


def test_the_fuzz_target_on_seeded_inputs():
    assert subprocess.check_output([built("asan/tests/native/fuzz"), "5000"]) == b"5000 inputs\n"

import gc
import importlib.util
import re

import pytest
import torch

if importlib.util.find_spec("hypothesis"):  # which `make test-gpu` does without
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=60,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


# The tests of `make check`, as patterns of their ids. Between them they pass through every layer.
QUICK = [
    r"operators/.*\[(onnxruntime|torch)(-[A-Z][^]]*)?]",
    r"convert/test_foreign_nodes\.py",
    r"detectors/test_same_detections\.py::test_any_photo_and_batch\[mask-torchscript",
    r"export/test_export\.py::.*torchscript",
    r"production/test_c_api\.py",
    r"production/test_compatibility\.py::test_(stored_pickles|a_stored)",
    r"trt/test_build_engines\.py::test_suppression\[python",
]


# They start first, so that no worker is left alone with one of them at the end.
SLOW_FILES = (
    *("test_same_detections.py", "test_packaging.py", "test_no_false_alarms.py"),
    *("test_build_engines.py", "test_docs.py"),
)


def pytest_configure():
    """ONNX Runtime's idle threads spin by default, on cores that the other workers need."""
    import onnxruntime  # after PyTorch, whose builds from conda-forge need their own libstdc++

    initialise = onnxruntime.SessionOptions.__init__

    def without_spinning(options):
        initialise(options)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")

    onnxruntime.SessionOptions.__init__ = without_spinning


def pytest_collection_finish():
    """Spares each full collection the modules and the tests, which live to the end."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)
    quick = re.compile("|".join(QUICK))
    for item in items:
        if quick.search(item.nodeid):
            item.add_marker(pytest.mark.quick)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, and none was found")
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def private_timing_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))

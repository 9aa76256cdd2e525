"""A pytest plugin that keeps the GPU tests that this machine can run, and names the others."""

import collections
import json
import re
from pathlib import Path

import pytest

from roideploy._core.extras import is_installed
from roideploy._runtime import tensorrt
from roideploy._runtime.session import CUDA

# A test file that cannot be imported for want of one of these is left out. Any other is an error.
OPTIONAL = {
    *("hotcoco", "hypothesis", "pycocotools", "rich", "safetensors", "skimage"),
    *("tensorrt_rtx", "tritonclient", "yaml"),
}
# What tests need when they run, by patterns of their ids.
NEEDS = {
    r"\[(.*-)?gpu-onnxruntime|test_a_session_picks_cuda|test_providers\.py": ["onnxruntime-gpu"],
    r"cuda/test_detector_on_a_device\.py.*(graph|stream)": ["onnxruntime-gpu", "safetensors"],
    r"PaddedNMSRotated|test_padded_nms_rotated\.py|test_rotated_overlap\.py": ["shapely"],
    r"trt/": ["TensorRT"],
    r"::test_(bench_on_a_device|verify_on_cuda|on_a_device)": ["onnxruntime-gpu", "TensorRT"],
    r"device/test_whole_detectors\.py.*trained": ["safetensors"],
}
# The tests that a rehearsal runs in place of those that need a device.
STAND_INS = r"operators/.*\[(.*-)?(?<!gpu-)torch\b|device/test_whole_detectors\.py.*cpu"


def has(need):
    if need == "onnxruntime-gpu":
        import onnxruntime

        return CUDA in onnxruntime.get_available_providers()
    if need == "TensorRT":
        return bool(tensorrt.installed(tensorrt.BUILDERS)) and is_installed("rich")
    return is_installed(need)


def holds_gpu_tests(path):
    """The conformance suite gets its marks from the `host` fixture."""
    text = path.read_text() if path.suffix == ".py" else ""
    return "pytest.mark.gpu" in text or (path.parent.name == "operators" and "host," in text)


def pytest_addoption(parser):
    parser.addoption("--left-out", help="the JSON file that gets the names of what is left out")
    parser.addoption("--rehearse", action="store_true", help="run stand-ins on the CPU")


def pytest_configure(config):
    config.pluginmanager.register(Selection(config))


class Selection:
    def __init__(self, config):
        self.config, self.left_out = config, []

    def pytest_ignore_collect(self, collection_path):
        files = collection_path.rglob("test_*.py") if collection_path.is_dir() else None
        return None if any(map(holds_gpu_tests, files or [collection_path])) else True

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        report = yield
        missing = report.failed and re.search(r"No module named '(\w+)", str(report.longrepr))
        if not missing or missing[1] not in OPTIONAL or is_installed(missing[1]):
            return report
        self.left_out.append(f"the GPU tests of {collector.nodeid}, for want of {missing[1]}")
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    def pytest_collection_modifyitems(self, items):
        rehearse = self.config.getoption("rehearse")
        absent = {need for needs in NEEDS.values() for need in needs if not has(need)}
        kept, counts = [], collections.Counter()
        for item in items:
            needs = {n for ids, some in NEEDS.items() if re.search(ids, item.nodeid) for n in some}
            lacks = " and ".join(sorted(needs & absent))
            if not item.get_closest_marker("gpu"):
                if rehearse and not lacks and re.search(STAND_INS, item.nodeid):
                    kept.append(item)
            elif lacks or rehearse:
                counts[lacks or "a GPU", item.nodeid.partition("::")[0]] += 1
            else:
                kept.append(item)
        self.config.hook.pytest_deselected(items=list(set(items) - set(kept)))
        items[:] = kept
        self.left_out += [
            f"{count} {'tests' if count > 1 else 'test'} of {file}, for want of {lacks}"
            for (lacks, file), count in sorted(counts.items())
        ]
        if path := self.config.getoption("left_out"):
            Path(path).write_text(json.dumps(self.left_out))

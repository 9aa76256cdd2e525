import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
from torch.testing import assert_close

import roideploy
from roideploy import ops
from support import cases, graphs, specs
from support.paths import ROOT

PRELUDE = f"""
import re, resource, sys, numpy as np, onnxruntime, roideploy
sys.path.insert(0, {str(ROOT / "tests")!r})
from pathlib import Path
from roideploy._core import abi
from roideploy._core import native
from roideploy_export._bench.workloads import WORKLOADS
from support import cases, graphs

def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024

def prepared(workload):
    arrays = workload.inputs()
    operator = native.Operator(workload.op, workload.attributes)
    output = np.ones(operator.output_shape([a.shape for a in arrays]), np.float32)
    views = [native.tensor(1, a.shape, a.ctypes.data) for a in (*arrays, output)]
    return lambda _=arrays: operator.forward(views[:-1], views[-1], abi.Context()) or output
"""


def in_a_new_process(code):
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    return result.stdout


def open_session(case, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return roideploy.session(graphs.one_node(*case), options, ["CPUExecutionProvider"])


@specs.every_spec
def test_many_threads_and_sessions_give_the_bits_of_one(spec):
    case = spec.large()
    feeds, shared = graphs.feeds(case.inputs), open_session(case, 4)

    def bits(session):
        return session.run(None, feeds)[0].tobytes()

    with ThreadPoolExecutor(16) as pool:
        results = {
            *pool.map(bits, [shared] * 160),
            *pool.map(lambda n: bits(open_session(case, 1 + n % 3)), range(16)),
        }
    assert results == {bits(open_session(case, 1))}


def test_memory_does_not_grow_over_ten_thousand_calls():
    growth = in_a_new_process("""
        made = [cases.make(op, channels=8, size=(40, 40), boxes=30) for op in cases.POOLINGS]
        free = lambda case: [(0, 2, 3) if a.ndim == 4 else (0,) for a in case.inputs]
        sessions = [roideploy.session(graphs.one_node(*case, dynamic=free(case))) for case in made]
        random = np.random.default_rng(0)
        for call in range(12000):
            if call == 2000:
                before = megabytes("VmRSS")
            boxes, height, width = random.integers((0, 1, 1), (31, 41, 41))
            whole = made[call % len(made)].inputs
            inputs = [a[:, :, :height, :width] if a.ndim == 4 else a[:boxes] for a in whole]
            if made[call % len(made)].op == "DeformRoIPool":  # whose offsets have the bins' shape
                inputs[2] = whole[2]
            sessions[call % len(made)].run(None, graphs.feeds(inputs))
        print(megabytes("VmRSS") - before)
    """)
    assert float(growth) < 4


@pytest.mark.parametrize("name", ["fpn-box", "fpn-mask", "c4", "few-boxes"])
def test_scratch_memory(name):
    peak = in_a_new_process(f"""
        import ctypes
        run = prepared(WORKLOADS[{name!r}])
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = megabytes("VmRSS")
        run()
        print(megabytes("VmHWM") - before)
    """)
    assert float(peak) < 16


def test_many_samples_on_a_small_map_take_no_memory():
    peak = in_a_new_process("""
        import dataclasses
        options = {"sampling_ratio": 256, "mode": "max"}
        dense = dict(channels=1, size=(4, 4), boxes=1, output=8, options=options)
        run = prepared(dataclasses.replace(WORKLOADS["upright"], **dense))
        Path("/proc/self/clear_refs").write_text("5")
        before = megabytes("VmRSS")
        run()
        print(megabytes("VmHWM") - before)
    """)
    assert float(peak) < 16


def test_running_out_of_memory_is_an_error():
    printed = in_a_new_process("""
        import dataclasses
        many = dataclasses.replace(WORKLOADS["upright"], channels=1, boxes=3_500_000, output=1)
        run = prepared(many)
        case = cases.make("RoIAlign", channels=64, boxes=500, output=(4096, 4096))
        session = roideploy.session(graphs.one_node(*case, dynamic=[(), (0,)]))
        limits = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (int(megabytes("VmSize") + 4) << 20, limits[1]))
        for attempt in (run, lambda: session.run(None, graphs.feeds(case.inputs))):
            try:
                attempt()
            except Exception as error:
                print(type(error).__name__, error)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        (empty,) = session.run(None, graphs.feeds([case.features, case.boxes[:0]]))
        print(run().shape, empty.shape)
    """)
    assert re.match(r"MemoryError RoIAlign: out of memory\n.*(alloc|memory)", printed, re.DOTALL)
    assert printed.endswith("(3500000, 1, 1, 1) (0, 64, 4096, 4096)\n")


@pytest.mark.filterwarnings("ignore")
def test_forked_data_loader_workers():
    features, rois = map(
        torch.tensor,
        cases.make("RoIAlign", channels=32, size=(40, 40), boxes=200, wild=False).inputs,
    )

    def pool(_):
        return ops.roi_align(features, rois, 7)

    pool(None)  # so that the parent's threads exist when it forks
    loader = torch.utils.data.DataLoader(
        range(4), num_workers=2, collate_fn=pool, multiprocessing_context="fork", timeout=60
    )
    assert_close(
        list(loader), [torchvision.ops.roi_align(features, rois, 7)] * 4, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("shape", [(3, 1024, 1024, 1024), (1, 1, 50000, 50000)])
def test_features_of_more_than_two_to_the_31_elements(shape):
    features = np.zeros(shape, np.float16)  # only the pages that are touched exist
    corner = torch.randn(1, shape[1], 16, 16).half()
    features[-1:, :, -16:, -16:] = corner.numpy()
    box = torch.tensor([[0, 2, 3, 12, 13.0]])
    rois = box + torch.tensor([shape[0] - 1, *[shape[2] - 16] * 4])
    expected = torchvision.ops.roi_align(corner.float(), box, 5, 1, 2).half()
    assert_close(ops.roi_align(torch.from_numpy(features), rois, 5, 1, 2), expected)


def test_an_output_of_more_than_two_to_the_31_elements():
    features, rois = (
        torch.randn(1, 512, 8, 8).half(),
        torch.tensor([[0, 1, 1, 6, 7.0]]).repeat(4100, 1),
    )
    rois[:-1, 0] = -1
    found = ops.roi_align(features, rois, 32)
    assert found.numel() > 2**31
    assert_close(found[-1:], torchvision.ops.roi_align(features.float(), rois[-1:], 32).half())
    assert not found[0].any()

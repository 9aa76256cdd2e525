"""A call of many minutes stops on Ctrl-C, and a forked child has threads that work.

Each runs in a process of its own, so that one that hangs is a failure.
"""

import subprocess
import sys
import textwrap

from support.paths import ROOT

PRELUDE = f"""
import os, signal, sys, numpy as np, torch
sys.path.insert(0, {str(ROOT / "tests")!r})
features, rois = torch.ones(1, 32, 60, 60), torch.tensor([[0.0, 1, 2, 40, 50]] * 64)
"""


def printed_by(code):
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def test_signal_handlers_run_during_a_long_call():
    printed = printed_by("""
        import threading, onnxruntime, roideploy
        from roideploy import ops
        from support import graphs

        small, turned = torch.ones(1, 1, 8, 8), torch.tensor([[0, 4, 4, 6, 6, 0.3]])
        many = torch.arange(1e6)[None, :, None] + torch.tensor([0, 0, 0.5, 0.5])
        groups = torch.zeros(2, 10**6, dtype=torch.int32)
        groups[0] = -1  # so one thread has all the work
        attributes = {"output_height": 512, "output_width": 512, "sampling_ratio": 256}
        case = ("RoIAlignRotated", attributes, [small.numpy(), turned.numpy()])
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = roideploy.session(graphs.one_node(*case), options, ["CPUExecutionProvider"])
        backward = torch.ops.roideploy._RoIAlignRotated_backward
        incoming, grid = torch.ones(1, 1, 512, 512), (512, 512, 1.0, 256, 1, 0)
        calls = {
            "forward": lambda: ops.roi_align_rotated(small, turned, 512, 1.0, 256),
            "backward": lambda: backward(incoming, [small, turned], [True, False], *grid),
            "nms": lambda: ops.padded_nms(many.expand(2, -1, -1), groups * 1.0, groups, 0.5, 10**6),
            "session": lambda: session.run(None, graphs.feeds(case[2])),
        }
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for threads in (1, 3):
            torch.set_num_threads(threads)
            for name, call in calls.items():
                try:
                    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                    call()
                except KeyboardInterrupt:
                    print(name)

        # A handler that does not raise lets the call go on, and may itself pool.
        pooled = []
        def handle(*_):
            pooled.append(ops.roi_align(features, rois, 7).mean().round().item())
            if len(pooled) == 3:
                sys.exit("third")
            signal.setitimer(signal.ITIMER_REAL, 0.05)
        signal.signal(signal.SIGALRM, handle)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            calls["forward"]()
        except SystemExit as error:
            print(error, pooled, ops.roi_align_rotated(small, turned, 2).mean().round().item())
    """)
    assert printed == ["forward", "backward", "nms", "session"] * 2 + ["third [1.0, 1.0, 1.0] 1.0"]


def test_a_forked_child_pools():
    printed = printed_by("""
        def in_a_child(name, work):
            if not os.fork():
                signal.alarm(30)
                print(name, np.allclose(work().numpy(), 1), flush=True)
                os._exit(0)
            os.wait()

        def pool():
            from roideploy import ops
            return ops.roi_align(features, rois, 7)

        def train():
            from roideploy import ops
            leaf = features.clone().requires_grad_()
            ops.roi_align(leaf, rois, 7).mean().backward()
            return leaf.grad.sum()

        torch.set_num_threads(2)
        import torch._dynamo  # once, and not in each process
        torch.ones(10**6).sum()  # which starts OpenMP's threads
        in_a_child("imported after the fork", pool)
        for _ in range(2):
            pool()
            in_a_child("forward", pool)
        in_a_child("with PyTorch's own operators", train)
    """)
    names = ["imported after the fork", "forward", "forward", "with PyTorch's own operators"]
    assert printed == [f"{name} True" for name in names]

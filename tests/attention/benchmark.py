"""Times whole models of transformers beside their stock export: `make bench-attention`.

They are of full size, with seeded weights. Arguments choose among them.
"""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import roideploy
import roideploy_export
from detectors.benchmark import in_onnxruntime, in_openvino
from roideploy._runtime.openvino import OpenVinoRunner
from roideploy._runtime.session import session_options
from roideploy_export._check.timing import median_times
from roideploy_export._io.table import print_rows
from support import detr

SIZES = {"deformable-detr": (800, 1200), "rt-detr": (640, 640), "mask2former": (800, 1216)}


def contenders(folder, threads):
    ours = roideploy.session(folder / "ours.onnx", session_options(threads))
    yield "stock, ONNX Runtime", in_onnxruntime(folder / "stock.onnx", threads)
    yield "ours, ONNX Runtime", functools.partial(ours.run, None)
    in_float32 = {
        "stock": functools.partial(in_openvino, INFERENCE_PRECISION_HINT="f32"),
        "ours": OpenVinoRunner,
    }
    for name, load in in_float32.items():
        try:
            yield f"{name}, OpenVINO in float32", load(folder / f"{name}.onnx", threads)
        except (RuntimeError, ValueError) as error:
            print(f"OpenVINO cannot load {name}: {str(error).strip().splitlines()[-1]}")


def measure(folder, feeds, wanted, threads):
    """Each one's time, and how far its first output is from PyTorch's."""
    runs = {name: functools.partial(run, feeds) for name, run in contenders(folder, threads)}
    results = {name: run() for name, run in runs.items()}
    first = {n: r[0] if isinstance(r, list) else next(iter(r.values())) for n, r in results.items()}
    # Queries that are chosen by their scores may change places.
    errors = {n: np.abs(np.sort(r, 1) - np.sort(wanted, 1)).max() for n, r in first.items()}
    times = median_times(runs, seconds=3, pause=0.3 * (threads > 1))
    return {name: f"{ms:.0f} ms, off by {errors[name]:.0e}" for name, ms in times.items()}


def main():
    for name in sys.argv[1:] or SIZES:
        model, pixels = detr.seeded(name, small=False, size=SIZES[name])
        with torch.no_grad():
            wanted = next(iter(model(pixels).values())).numpy()
        with tempfile.TemporaryDirectory() as temporary:
            folder, feeds = Path(temporary), {"pixel_values": pixels.numpy()}
            torch.onnx.export(
                model, (pixels,), folder / "stock.onnx", external_data=False, verbose=False
            )
            report = roideploy_export.export(model, pixels, folder / "ours.onnx", tolerance=0.01)
            engine = roideploy_export.build_engine(folder / "ours.onnx", folder / "ours.engine")
            print(f"{report.nodes}, within {report.difference:.0e}; built by {engine.tensorrt}")
            one, two = (measure(folder, feeds, wanted, threads) for threads in (1, 2))
        print_rows([name, "1 thread", "2 threads"], [[k, one[k], two[k]] for k in one], True)


if __name__ == "__main__":
    main()

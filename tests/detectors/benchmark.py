"""Times whole detectors beside torchvision's own export: `make bench-detectors`.

Each time is from a photo's pixels to detections in them, with the masks pasted. Arguments choose
among the models.
"""

import functools
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image

import roideploy
import roideploy_export
from roideploy._runtime import openvino
from roideploy_export._check.timing import median_times
from roideploy_export._io.table import print_rows
from support import cli, detectors, shapes

DETECTIONS = 20


def seeded(name):
    """Its count of detections is set by the limit, so that rounding cannot change the work."""
    return detectors.named(name, box_detections_per_img=DETECTIONS), detectors.WIDE


MODELS = {
    "shapes": lambda: (shapes.trained(), shapes.picture(1_000_000)[0]),
    **{
        name: functools.partial(seeded, name)
        for name in ("fasterrcnn_mobilenet_v3_large_fpn", "maskrcnn_resnet50_fpn")
    },
}


def export_stock(model, photo, path):
    options = {"opset_version": 17, "input_names": ["image"], "dynamic_axes": {"image": [1, 2]}}
    torch.onnx.export(model, ([detectors.to_tensor(photo)],), path, dynamo=False, **options)


def write_files(model, photo, folder):
    export_stock(model, photo, folder / "stock")
    roideploy_export.export(model, None, folder / "ours", exporter="torchscript", check=False)
    Image.fromarray(photo).save(folder / "photo.png")
    np.savez(folder / "photo.npz", image=detectors.to_tensor(photo).numpy())
    for name, given in {"stock": "photo.npz", "ours": "photo.png"}.items():
        calibration = ("--images", folder / given, "--no-check")
        cli.succeeds("quantize", folder / name, "-o", folder / f"{name}, int8", *calibration)
    cli.succeeds("convert", folder / "ours", "-o", folder / "portable", "--portable", "--no-verify")


def in_onnxruntime(path, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return functools.partial(onnxruntime.InferenceSession(path, options).run, None)


def in_openvino(path, threads, **settings):
    core = openvino.load().Core()
    settings |= {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    return core.compile_model(core.read_model(path.read_bytes()), "CPU", settings)


def stock(run, photo):
    return lambda: len(run({"image": np.divide(photo.transpose(2, 0, 1), 255, dtype="f")})[1])


def ours(path, photo, threads, runtime="onnxruntime"):
    providers = ["CPUExecutionProvider"] if runtime == "onnxruntime" else None
    detector = roideploy.Detector(path, providers, runtime=runtime, threads=threads)
    return lambda: len(detector(photo)["labels"])


def contenders(folder, photo, threads):
    """Each gives the count of its detections."""
    float32 = functools.partial(in_openvino, threads=threads, INFERENCE_PRECISION_HINT="f32")
    return {
        "stock, ONNX Runtime": stock(in_onnxruntime(folder / "stock", threads), photo),
        "stock, OpenVINO in float32": stock(float32(folder / "stock"), photo),
        "stock, OpenVINO's default": stock(in_openvino(folder / "stock", threads), photo),
        "stock in int8, ONNX Runtime": stock(
            in_onnxruntime(folder / "stock, int8", threads), photo
        ),
        "stock in int8, OpenVINO": stock(in_openvino(folder / "stock, int8", threads), photo),
        "ours": ours(folder / "ours", photo, threads),
        "ours in int8": ours(folder / "ours, int8", photo, threads),
        "ours, OpenVINO": ours(folder / "ours", photo, threads, "openvino"),
        "ours in int8, OpenVINO": ours(folder / "ours, int8", photo, threads, "openvino"),
        "portable, ONNX Runtime": ours(folder / "portable", photo, threads),
        "portable, OpenVINO in float32": ours(folder / "portable", photo, threads, "openvino"),
    }


def measure(folder, photo, threads):
    runs = contenders(folder, photo, threads)
    # ONNX Runtime is still taking memory in its second run.
    counts = {name: max(run(), run()) for name, run in runs.items()}
    exact = ("stock, ONNX Runtime", "stock, OpenVINO in float32", "ours", "portable, ONNX Runtime")
    assert len({counts[name] for name in exact}) == 1, counts
    times = median_times(runs, seconds=3, pause=0.3 * (threads > 1))
    return {name: f"{ms:.4g} ms, {counts[name]} found" for name, ms in times.items()}


def main():
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or MODELS:
        model, photo = MODELS[name]()
        with tempfile.TemporaryDirectory() as folder:
            write_files(model, photo, Path(folder))
            one, two = (measure(Path(folder), photo, threads) for threads in (1, 2))
        print_rows([name, "1 thread", "2 threads"], [[k, one[k], two[k]] for k in one], True)


if __name__ == "__main__":
    main()

"""Times and scores a model of examples/voc beside torchvision's own export: `make bench-tuned`.

`quantize` and `tune` get the data set's part "val". The times and the AP are from its part "test".
"""

import functools
import json
import runpy
import shutil
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import safetensors.torch

import roideploy
import roideploy_export
from detectors.benchmark import export_stock, in_onnxruntime, in_openvino
from roideploy_export._check.timing import median_times
from roideploy_export._data_sets.evaluation import Evaluation, Options
from roideploy_export._data_sets.formats import read_data_set
from roideploy_export._data_sets.photos import locate_photos
from roideploy_export._io.table import print_rows
from support import cli, detectors


def photos_of(data, part):
    data_set = read_data_set(data / f"ImageSets/Main/{part}.txt")
    return data_set, locate_photos(data_set, None, False)


def write_stock(model, settings, examples, folder):
    """As it is, with the tuned file's settings, and that in int8."""
    export_stock(model, examples[0], folder / "stock")
    proposals = json.loads(cli.succeeds("info", folder / "tuned", "--json").out)["provenance"][
        "proposals"
    ]
    model.rpn._post_nms_top_n["testing"] = proposals["most"]
    model.rpn._pre_nms_top_n["testing"] = proposals["each_level"]
    model.transform.min_size, model.transform.max_size = (settings.min_size,), settings.max_size
    export_stock(model, examples[0], folder / "same")
    (folder / "examples").mkdir()
    for n, photo in enumerate(examples):
        np.savez(folder / f"examples/{n}.npz", image=detectors.to_tensor(photo).numpy())
    roideploy_export.quantize(
        folder / "same", folder / "same, int8", folder / "examples", check=False
    )


def stock(run):
    def detect(photo):
        outputs = run({"image": np.divide(photo.transpose(2, 0, 1), 255, dtype="f")})
        return {name: outputs[n] for n, name in enumerate(("boxes", "labels", "scores"))}

    return detect


def write_ours(source, examples, folder):
    """`quantize` gets the photos alone, with no annotations and no other option."""
    (folder / "val").mkdir()
    for photo in examples:
        shutil.copy(photo, folder / "val")
    export = ("export", *source, "--example", examples[0], "--exporter", "torchscript")
    cli.succeeds(*export, "-o", folder / "ours")
    cli.succeeds(*export, "-o", folder / "float16", "--fp16")
    cli.succeeds("quantize", folder / "ours", "-o", folder / "int8", "--images", folder / "val")


def contenders(folder, threads):
    files = {"stock": "stock", "stock with the same settings": "same", "and in int8": "same, int8"}
    runtimes = {"ONNX Runtime": in_onnxruntime, "OpenVINO's default precision": in_openvino}
    every = {
        f"{name}, in {runtime}": stock(opened(folder / file, threads))
        for name, file in files.items()
        for runtime, opened in runtimes.items()
    }
    float32 = in_openvino(folder / "stock", threads, INFERENCE_PRECISION_HINT="f32")
    every["stock, in OpenVINO in float32"] = stock(float32)
    ours = functools.partial(roideploy.Detector, threads=threads)
    return every | {name: ours(folder / name) for name in ("ours", "int8", "tuned")}


def main(trained, body, data):
    warnings.simplefilter("ignore")
    trained, data = Path(trained), Path(data)
    model = runpy.run_path(str(trained / "network.py"))[body]().eval()
    model.load_state_dict(safetensors.torch.load_file(trained / "weights.safetensors"))
    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.monotonic()
        source = (f"{trained}/network.py:{body}", "--weights", trained / "weights.safetensors")
        source += ("--classes", trained / "classes.txt")
        given = ("--annotations", data / "ImageSets/Main/val.txt")
        print(cli.succeeds("tune", *source, *given, "-o", folder / "tuned").out)
        print(f"That took {time.monotonic() - start:.0f} s", flush=True)
        tuned = roideploy.Detector(folder / "tuned")
        examples = list(photos_of(data, "val")[1].values())
        write_ours(source, examples, folder)
        write_stock(model, tuned.settings, [*map(tuned.read, examples[::2])], folder)
        truth = ("--annotations", data / "ImageSets/Main/test.txt")
        print(cli.succeeds("eval", folder / "float16", *source, *truth).out, flush=True)

        evaluation = Evaluation(*photos_of(data, "test"), body, tuned.settings, Options())
        photos, columns = list(evaluation.pixels("Reading"))[:4], []
        for threads in (1, 2):
            every = contenders(folder, threads)
            runs = {name: lambda d=detect: [*map(d, photos)] for name, detect in every.items()}
            times = median_times(runs, seconds=3, pause=0.3 * (threads > 1))
            columns.append([f"{ms / len(photos):.0f}" for ms in times.values()])
        scores = (evaluation.score(detect).precisions["bbox"] for detect in every.values())
        columns.append([f"{score.figures['AP']:.4f}" for score in scores])
    print_rows([body, "1 thread", "2 threads", "AP"], [*zip(every, *columns, strict=True)], True)


if __name__ == "__main__":
    main(*sys.argv[1:])

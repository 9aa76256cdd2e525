"""Times whole detectors beside torchvision's own export: `make bench-detectors`.

Each time is from a 400×600 photo to detections in its pixels, with the masks pasted.
"""

import json
import re
import tempfile
import warnings
from pathlib import Path

import onnx
import onnxruntime
import torch

import roideploy
import roideploy_export
from roideploy._detector.inputs import prepare
from roideploy_export._check.timing import median_times
from roideploy_export._io.table import print_rows
from support import cli, detectors

PHOTO = detectors.WIDE
IMAGE = detectors.to_tensor(PHOTO)


def pooling_share(path, feeds):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(path)
    session = roideploy.session(path, options)
    session.run(None, feeds)
    nodes = [
        event
        for event in json.loads(Path(session.end_profiling()).read_text())
        if event["cat"] == "Node"
    ]
    # In torchvision's export, that is also the level maths and the scatters.
    pooling = sum(
        event["dur"] for event in nodes if re.search("_roi_pool|MultiScaleRoIAlign", event["name"])
    )
    return f"{pooling / sum(event['dur'] for event in nodes):.1%}"


def measure(model, folder):
    paths = {name: folder / f"{name}.onnx" for name in ("stock", "converted", "padded", "trimmed")}
    options = {
        "dynamo": False,
        "opset_version": 17,
        "input_names": ["image"],
        "dynamic_axes": {"image": [1, 2]},
    }
    torch.onnx.export(model, ([IMAGE],), paths["stock"], **options)
    cli.succeeds("convert", paths["stock"], "-o", paths["converted"], "--no-verify")
    for name in ("padded", "trimmed"):
        roideploy_export.export(
            model, None, paths[name], exporter="torchscript", trim=name == "trimmed", check=False
        )
    feeds = {"image": IMAGE.numpy()}
    sessions = {name: roideploy.session(paths[name]) for name in ("stock", "converted")}
    ours = {name: roideploy.Detector(paths[name]) for name in ("padded", "trimmed")}
    runs = {name: lambda s=session: s.run(None, feeds)[1] for name, session in sessions.items()}
    runs |= {name: lambda d=detector: d(PHOTO)["labels"] for name, detector in ours.items()}
    (labels,) = {tuple(sorted(run())) for run in runs.values()}
    times = median_times(runs, seconds=3, pause=0.5)
    return [
        str(len(labels)),
        *(
            f"{times[name]:.0f} ms, {len(onnx.load(path).graph.node)} nodes"
            for name, path in paths.items()
        ),
        pooling_share(paths["stock"], feeds),
        pooling_share(paths["trimmed"], prepare(ours["trimmed"]._settings, [PHOTO], "float32")),
    ]


def main():
    warnings.simplefilter("ignore")
    rows = []
    for name in ("fasterrcnn_mobilenet_v3_large_fpn", "maskrcnn_resnet50_fpn"):
        model = detectors.named(name)
        scores = detectors.stock_detections(model, PHOTO)[0]["scores"]
        for threshold in (float(scores[4:6].mean()), 0.05):
            model.roi_heads.score_thresh = threshold
            with tempfile.TemporaryDirectory() as folder:
                rows.append([name, *measure(model, Path(folder))])
    print_rows(
        [
            "model",
            "detections",
            "stock",
            "converted",
            "padded",
            "trimmed",
            "pooling, stock",
            "pooling, trimmed",
        ],
        rows,
    )


if __name__ == "__main__":
    main()

"""Times a full-size Mask R-CNN beside its framework's own inference: `make bench-detectors`.

Each time is from a 400×600 photo to detections in its pixels, with the masks pasted.
"""

import functools
import importlib
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import roideploy
from roideploy_export import export
from roideploy_export._check.timing import median_times
from roideploy_export._commands.sources import source_of
from roideploy_export._detectors.adapters import adapter_named
from roideploy_export._io.table import print_rows
from roideploy_export._torch.request import Limits, Request
from support.detectors import WIDE
from support.partners import assert_partners


def main(framework):
    warnings.simplefilter("ignore")
    logging.disable()
    adapter_named(framework)
    models = importlib.import_module(f"frameworks.{framework}.models")
    config = models.zoo_config(models.MASK_RCNN)
    model = models.seeded(config)
    adapter, stock = source_of(model, config, Request()), models.predictor(model, config)
    scores, rows = stock(WIDE)["scores"], []
    for threshold in (float(scores[4:6].mean()), 0.05):
        adapter.set_limits(Limits(score_threshold=threshold))
        runs = {framework: lambda: stock(WIDE)}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            export(model, None, path, config=config, exporter="torchscript", check=False)
            runs["ours"] = functools.partial(roideploy.Detector(path), WIDE)
        expected = stock(WIDE)
        assert_partners(runs["ours"](), expected)
        times = median_times(runs, seconds=10, pause=0.5)
        rows.append([str(len(expected["boxes"])), *(f"{times[name]:.0f} ms" for name in runs)])
    print_rows(["detections", *runs], rows)


if __name__ == "__main__":
    main(sys.argv[1])

"""Runs the stored version-1 models on a custom-op library, with nothing but NumPy and ONNX Runtime.

run_stored_models.py LIBRARY
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

WITHOUT_BOXES = ("DeformIm2Col", "MultiScaleDeformableAttention", "PrepareImages")


def expect_nan_boxes_refused(op, session, feeds):
    spoilt = {n: a * np.float32("nan") if a.dtype.kind == "f" else a for n, a in feeds.items()}
    try:
        session.run(None, spoilt)
        sys.exit(f"{op} took NaN boxes")
    except Exception as error:
        if f"{op}: row " not in str(error):
            raise


options = onnxruntime.SessionOptions()
options.log_severity_level = 4
options.register_custom_ops_library(sys.argv[1])
models = sorted((Path(__file__).parents[1] / "data" / "version-1").glob("*.onnx"))
for path in models:
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    feeds = dict(np.load(path.with_suffix(".npz")))
    expected = feeds.pop("output")
    if path.stem == "LiveRows":  # which reads no box, and is cut on the CPU
        expected = expected[expected >= 0]
    elif path.stem not in WITHOUT_BOXES:
        expect_nan_boxes_refused(path.stem, session, feeds)
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, atol=1e-4, rtol=0)
print(len(models), "models on", onnxruntime.__version__)

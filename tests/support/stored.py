"""The results in tests/data, and how near to them a run on any CPU must come.

Each instruction set adds a layer's products in its own order. Between SSE and AVX2, the stored
detectors' boxes move by up to 6e-5 pixels and their scores by up to 1.2e-5. The tolerances are over
ten times that. A comparison that needs less must compute both sides on the machine that runs it.
"""

import numpy as np

VALUES = {"atol": 1e-4, "rtol": 0}  # of one operator or module
GRADIENTS = {"atol": 5e-4, "rtol": 0}
# For `assert_partners`. The overlap lets a pixel that lies on a mask's threshold fall either way.
DETECTIONS = {"pixels": 2e-3, "score": 2e-4, "mask_iou": 0.99}
POSITIONS = {"atol": DETECTIONS["pixels"], "rtol": 0}  # of boxes or keypoints alone
# An int8 file is held to the framework's float32 results, since integer kernels need not round
# alike. The stored one is within 0.09 pixels, 5e-4 of a score and an overlap of 0.991.
INT8_DETECTIONS = {"pixels": 0.5, "score": 5e-3, "mask_iou": 0.95}


def results(folder):
    """A photo, and what the framework itself found in it."""
    expected = dict(np.load(folder / "results.npz"))
    return expected.pop("photo"), expected

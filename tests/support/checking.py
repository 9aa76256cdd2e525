"""The export's check of a torchvision detector, on a file that is already written."""

import functools

from roideploy_export._detectors.adapters import torchvision as adapter
from roideploy_export._detectors.check import check_detector


def check(model, path, examples=(), tolerance=1e-3, **options):
    reference = functools.partial(adapter.run_reference, model, None)
    description = adapter.describe(model, None, None)
    return check_detector(description, reference, examples, path, tolerance, **options)

"""The export's check of a torchvision detector, on a file that is already written."""

from roideploy_export._commands.sources import source_of
from roideploy_export._detectors.check import check_detector
from roideploy_export._torch.request import Request


def check(model, path, examples=(), tolerance=1e-3, **options):
    adapter = source_of(model, None, Request())
    description, reference = adapter.describe(), adapter.run_reference
    return check_detector(description, reference, examples, path, tolerance, **options)

"""The export's check of a torchvision detector, on a file that is already written."""

from roideploy_export._commands.sources import source_of
from roideploy_export._detectors.check import check_detector
from roideploy_export._torch.request import Request


def check(model, path, examples=()):
    adapter = source_of(model, None, Request())
    return check_detector(adapter.describe(), adapter.run_reference, examples, path, 1e-3)

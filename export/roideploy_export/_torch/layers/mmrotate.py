"""mmrotate's extractor."""

from mmrotate.models import RotatedSingleRoIExtractor

from roideploy_export._torch.layers.mmdet import extractor_stand_in

STAND_INS = [extractor_stand_in(RotatedSingleRoIExtractor)]

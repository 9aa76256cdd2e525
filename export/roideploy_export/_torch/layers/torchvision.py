"""torchvision's pyramid is many operators in Python. Its others are mapped one to one."""

from torchvision.ops import MultiScaleRoIAlign

from roideploy.nn._pyramid import pool_pyramid
from roideploy_export._torch.layers import StandIn

STAND_INS: list[StandIn] = [(MultiScaleRoIAlign, "forward", pool_pyramid)]

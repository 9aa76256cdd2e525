"""mmrotate's Oriented R-CNN, Rotated Faster R-CNN, RoI Transformer and Gliding Vertex.

They are mmdetection's detectors with other coders, so its adapter reads them.
"""

from roideploy_export._detectors.adapters.openmmlab import import_framework

import_framework("mmrotate")

from torch import nn

from roideploy_export._detectors.adapters.mmdet import MMDetection


class MMRotate(MMDetection, framework="mmrotate"):
    packages = ("mmrotate", *MMDetection.packages)

    @classmethod
    def recognises(cls, model: nn.Module) -> bool:
        coders = (getattr(module, "bbox_coder", None) for module in model.modules())
        return super().recognises(model) and any(
            type(coder).__module__.startswith("mmrotate.") for coder in coders
        )

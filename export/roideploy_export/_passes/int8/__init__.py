"""Static int8 for the convolutions and dense layers of a graph, in Q/DQ form.

`FoldingPass` and, for a CPU, `IntegerFormsPass` change no value. A `Plan` then chooses the nodes,
a `Calibration` finds their values' ranges, and `QuantizePass` writes the result.
"""

from roideploy_export._passes.int8.calibration import Calibration
from roideploy_export._passes.int8.folding import FoldingPass
from roideploy_export._passes.int8.forms import IntegerFormsPass
from roideploy_export._passes.int8.plan import Plan
from roideploy_export._passes.int8.qdq import QuantizePass

__all__ = ["Calibration", "FoldingPass", "IntegerFormsPass", "Plan", "QuantizePass"]

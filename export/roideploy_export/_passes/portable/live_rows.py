"""LiveRows, as short as ONNX Runtime's CPU kernel makes it."""

import onnx_ir as ir

from roideploy_export._graph.tensor import Tensor
from roideploy_export._passes.portable.boxes import Attributes


def live_rows(_attributes: Attributes, rois: Tensor) -> Tensor:
    rows = (~(rois.gather(0, 1) < 0)).nonzero()
    length = rows.length().at_least(1).at_most(rois.length())
    return rois.builder.integers([rows, -1]).slice(0, length).cast(ir.DataType.INT32)

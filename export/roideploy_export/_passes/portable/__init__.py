"""From roideploy's nodes to standard ONNX with the same values, and back."""

from roideploy_export._passes.portable.lower import PortablePass
from roideploy_export._passes.portable.match import lowered_nodes
from roideploy_export._passes.portable.restore import RestorePass

__all__ = ["PortablePass", "RestorePass", "lowered_nodes"]

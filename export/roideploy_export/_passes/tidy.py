"""Makes what an exporter wrote fit to ship."""

import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy_export._graph.nodes import IR_VERSION, all_nodes
from roideploy_export._passes.attention_locations import repeat_for_each_point
from roideploy_export._passes.deform_weights import DeformWeightsPass

_LAST_OPSET_OF_IR_VERSION = 21


class TidyPass(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        passes.RemoveUnusedNodesPass()(model)
        DeformWeightsPass()(model)
        repeat_for_each_point(model.graph)
        for node in all_nodes(model):
            # It holds paths of the exporting machine.
            node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
        if model.opset_imports.get("", 1) <= _LAST_OPSET_OF_IR_VERSION:
            model.ir_version = min(model.ir_version, IR_VERSION)
        return ir.passes.PassResult(model, modified=True)

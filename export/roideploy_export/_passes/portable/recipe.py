"""What a node of ours is lowered from, and the mark by which its lowering says so."""

import json
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from roideploy._core import native
from roideploy._core.native import Kind
from roideploy_export._graph.builder import Builder
from roideploy_export._graph.nodes import (
    ROLE_TYPES,
    attribute_values,
    complete_attributes,
    present_inputs,
)
from roideploy_export._graph.tensor import Tensor
from roideploy_export._passes.portable import (
    align,
    attention,
    cells,
    crop,
    deformable,
    images,
    keypoints,
    live_rows,
    nms,
    soft_nms,
)

MARK = "roideploy.portable"  # a key in the metadata of a lowering's last node

# Each takes the attributes and then the inputs. Values are given in float32.
LOWERINGS: dict[str, Callable[..., Tensor]] = {
    "RoIAlign": align.roi_align,
    "MultiScaleRoIAlign": align.multi_scale_roi_align,
    "RoIAlignRotated": align.roi_align_rotated,
    "MultiScaleRoIAlignRotated": align.multi_scale_roi_align_rotated,
    "PSRoIAlign": align.ps_roi_align,
    "RoIPool": cells.roi_pool,
    "RoIPoolUnrounded": cells.roi_pool_unrounded,
    "PSRoIPool": cells.ps_roi_pool,
    "CropAndResize": crop.crop_and_resize,
    "DeformPSRoIPool": deformable.deform_ps_roi_pool,
    "DeformRoIPool": deformable.deform_roi_pool,
    "DeformIm2Col": deformable.deform_im2col,
    "PaddedNMS": nms.padded_nms,
    "SoftNMS": soft_nms.soft_nms,
    "LiveRows": live_rows.live_rows,
    "PrepareImages": images.prepare_images,
    "FindKeypoints": keypoints.find_keypoints,
    "MultiScaleDeformableAttention": attention.multi_scale_deformable_attention,
}


def _as_stored(op: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every attribute of the operator, as a file would hold it."""
    own = {name: value for name, value in given.items() if name not in native.PLUGIN_ATTRIBUTES}
    return {
        name: np.float32(value).tolist() if kind in (Kind.FLOAT, Kind.FLOATS) else value
        for name, kind, value in complete_attributes(op, own)
        if name not in native.PLUGIN_ATTRIBUTES
    }


@dataclass(frozen=True)
class Recipe:
    """With the opset, it settles every node of a lowering."""

    op: str
    attributes: dict[str, Any]
    inputs: int
    features: str | None  # the name of their type, if it is known

    def __post_init__(self) -> None:
        declared = native.operators()[self.op].inputs
        max_inputs = len(self.attributes.get("spatial_scales", [0])) + len(declared) - 1
        min_inputs = max_inputs - 1 if declared[-1].arity == native.Arity.OPTIONAL else max_inputs
        if not min_inputs <= self.inputs <= max_inputs:
            raise ValueError(f"{self.op}: got {self.inputs} inputs, but takes {max_inputs}")
        if self.features not in (None, "FLOAT", "FLOAT16", "BFLOAT16"):
            raise ValueError(f"{self.op}: the features must be float32, float16 or bfloat16")

    @classmethod
    def of(cls, node: ir.Node) -> "Recipe":
        given = attribute_values(node)
        inputs = present_inputs(node)
        index = native.operators()[node.op_type].features_index()
        dtype = None if index is None or index >= len(inputs) else inputs[index].dtype
        features = None if dtype is None else dtype.name
        return cls(node.op_type, _as_stored(node.op_type, given), len(inputs), features)

    @classmethod
    def from_mark(cls, text: str) -> "Recipe | None":
        """None unless it describes a node that can be lowered."""
        try:
            fields = json.loads(text)
            op, inputs = fields["op"], operator.index(fields["inputs"])
            recipe = cls(op, _as_stored(op, fields["attributes"]), inputs, fields["features"])
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
            return None
        return recipe if op in LOWERINGS else None

    def input_types(self) -> list[ir.DataType | None]:
        dtype = None if self.features is None else ir.DataType[self.features]
        description = native.operators()[self.op]
        types = {**ROLE_TYPES, native.Role.PIXELS: None}  # a lowering casts photos of any type
        return [types.get(description.input_at(n).role, dtype) for n in range(self.inputs)]

    def mark(self) -> str:
        return json.dumps(asdict(self))

    def nodes(self, inputs: Sequence[ir.Value], opset: int, prefix: str) -> list[ir.Node]:
        """In order, and not yet in a graph. The last one gives the result."""
        builder = Builder(opset, f"{prefix}/")
        tensors = [Tensor(builder, *pair) for pair in zip(inputs, self.input_types(), strict=True)]
        result = LOWERINGS[self.op](self.attributes, *tensors)
        description = native.operators()[self.op]
        if description.output_role == native.Role.VALUES:
            result = result.cast_like(tensors[description.features_index() or 0])
        return builder.needed_for([result])

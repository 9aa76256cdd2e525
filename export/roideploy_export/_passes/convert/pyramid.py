"""Recognises what torchvision's MultiScaleRoIAlign exports to, from either exporter.

That is: each box's level from its area; then for each level NonZero, the rows of those boxes,
RoiAlign, and a scatter of the results into zeros. Anything else raises UnequalError.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from roideploy import session
from roideploy._core.extras import is_installed
from roideploy._core.levels import least_area
from roideploy._runtime.session import CPU
from roideploy_export._passes.convert import foreign
from roideploy_export._passes.convert.patterns import (
    Value,
    attribute,
    columns,
    constant,
    expect,
    is_op,
    made_by,
    parts,
    unchanged,
)

SCATTERS = ("ScatterElements", "Scatter", "ScatterND")
_ROWS = 64  # so that the logarithm is the vectorised one, which all but the last few boxes get
_RESHAPES = ("Squeeze", "Unsqueeze", "Reshape", "Identity")
_LEVEL_MATHS = (
    "Sqrt",
    "Div",
    "Mul",
    "Add",
    "Sub",
    "Log",
    "Floor",
    "Clip",
    "Min",
    "Max",
    "Cast",
    "Identity",
)
_SHAPE_MATHS = ("Constant", "Add", "Concat", "Gather", "Slice", "Cast", *_RESHAPES)


def _selection(rows: Value) -> tuple[ir.Value, int]:
    """For the indices of all rows where `levels == level`, in order: those two."""
    while is_op(rows, *_RESHAPES):
        rows = made_by(rows, *_RESHAPES).inputs[0]
    if is_op(rows, "Split"):
        split = made_by(rows, "Split")
        expect(len(split.outputs) == 1)
        rows = split.inputs[0]
    elif is_op(rows, "Slice", "Gather"):
        rows, chosen = columns(rows, 1)
        expect(chosen == [0])
    found = made_by(made_by(rows, "Transpose").inputs[0], "NonZero")
    equal = made_by(unchanged(found.inputs[0], ir.DataType.BOOL), "Equal")
    level = constant(equal.inputs[1])
    expect(level.size == 1 and level.dtype.kind == "i")
    return unchanged(equal.inputs[0], ir.DataType.INT64), int(level.item())


def _scattered_rows(scatter: ir.Node) -> tuple[ir.Value, int]:
    expect(attribute(scatter, "reduction", "none") == "none" and attribute(scatter, "axis", 0) == 0)
    if scatter.op_type == "ScatterND":
        return _selection(scatter.inputs[1])
    column = made_by(made_by(scatter.inputs[1], "Expand").inputs[0], "Reshape")
    expect(constant(column.inputs[1]).tolist() == [-1, 1, 1, 1])
    return _selection(column.inputs[0])


def _pooled_rows(pool: foreign.Equal) -> tuple[ir.Value, tuple[ir.Value, int]]:
    """The rois from which a level's RoiAlign takes its rows, and which rows."""
    picked, corners = columns(pool.inputs[1], 5)
    expect(corners == [1, 2, 3, 4] and columns(pool.indices, 5) == (picked, [0]))
    gather = made_by(picked, "Gather", "GatherND")
    expect(attribute(gather, "axis", 0) == attribute(gather, "batch_dims", 0) == 0)
    return unchanged(gather.inputs[0], ir.DataType.FLOAT), _selection(gather.inputs[1])


def _boxes_of(area: ir.Value) -> ir.Value:
    """For (x2 - x1) * (y2 - y1): the boxes."""
    sides = [made_by(side, "Sub") for side in made_by(area, "Mul").inputs]
    ends = [columns(end, 4) for side in sides for end in side.inputs]
    expect([chosen for _, chosen in ends] in ([[2], [0], [3], [1]], [[3], [1], [2], [0]]))
    expect(len({boxes for boxes, _ in ends}) == 1)
    return ends[0][0]


def _level_function(levels: ir.Value, opset: int) -> tuple[Callable[[float], int], Value]:
    """The graph's arithmetic from an area to a level, as its runtime rounds it, and the areas."""
    chain = [made_by(levels, *_LEVEL_MATHS)]
    while chain[-1].op_type != "Sqrt":
        chain.append(made_by(chain[-1].inputs[0], *_LEVEL_MATHS))
    area = value = ir.val("area", ir.DataType.FLOAT, [_ROWS])
    nodes: list[ir.Node] = []
    constants: list[ir.Value] = []
    for n, node in enumerate(reversed(chain)):
        given = [
            None
            if v is None
            else ir.val(f"c{n}_{i}", const_value=ir.tensor(constant(v), name=f"c{n}_{i}"))
            for i, v in enumerate(node.inputs[1:])
        ]
        constants += filter(None, given)
        nodes.append(ir.Node("", node.op_type, [value, *given], list(node.attributes.values())))
        value = nodes[-1].outputs[0]
    expect(all(c.const_value is not None and c.const_value.size == 1 for c in constants))
    graph = ir.Graph(
        [area],
        [value],
        nodes=nodes,
        initializers=constants,
        opset_imports={"": min(opset, 21)},
        name="levels",
    )
    model = ir.to_proto(ir.Model(graph, ir_version=9))
    runner = (
        session(model, providers=[CPU])
        if is_installed("onnxruntime")
        else ReferenceEvaluator(model)
    )

    def level_of(given: float) -> int:
        with np.errstate(all="ignore"):
            found: Any = runner.run(None, {"area": np.full(_ROWS, given, np.float32)})
        return int(np.nan_to_num(found[0][0], nan=-1))

    return level_of, chain[-1].inputs[0]


def _level_areas(level_of: Callable[[float], int], count: int) -> list[float]:
    def least_on(level: int) -> float:
        return least_area(lambda area: level_of(area) >= level)

    areas = [least_on(level) for level in range(1, count)]
    probes = [
        0.0,
        *np.geomspace(1e-6, 1e30, 200).astype(np.float32).tolist(),
        *(a for a in areas if a < 1e30),
    ]
    expect(all(level_of(probe) == np.searchsorted(areas, probe, "right") for probe in probes))
    expect(level_of(-1.0) not in range(count))  # such a box gets zeros
    return areas


def _expect_zeros(value: Value, rois: ir.Value, related: Sequence[Value]) -> None:
    """They have a row a box, so their shape is a constant or comes from the related values."""
    if not is_op(value, "ConstantOfShape", "Expand"):
        expect(not constant(value).any() and rois.shape and len(constant(value)) == rois.shape[0])
        return
    node = made_by(value, "ConstantOfShape", "Expand")
    fill = constant(node.inputs[0]) if node.op_type == "Expand" else attribute(node, "value", 0)
    expect(not np.asarray(fill).any())
    pending = [node.inputs[-1]]
    while pending:
        value = pending.pop()
        if is_op(value, "Shape"):
            expect(unchanged(made_by(value, "Shape").inputs[0], *ir.DataType) in related)
        elif value is not None and not value.is_initializer():
            pending += made_by(value, *_SHAPE_MATHS).inputs


def match_pyramid(last: ir.Node, opset: int) -> foreign.Equal:
    """`last` is the scatter of the coarsest level."""
    scatters = [last]
    while is_op(scatters[0].inputs[0], *SCATTERS):
        scatters.insert(0, made_by(scatters[0].inputs[0], *SCATTERS))
    expect(len(scatters) > 1)
    aligns = [
        made_by(unchanged(scatter.inputs[2], ir.DataType.FLOAT), "RoiAlign") for scatter in scatters
    ]
    pools = [foreign.roi_align(node, opset) for node in aligns]
    rois, (levels, _) = _pooled_rows(pools[0])
    shared = {name: value for name, value in pools[0].attributes.items() if name != "spatial_scale"}
    for level, (scatter, pool) in enumerate(zip(scatters, pools, strict=True)):
        expect(
            _pooled_rows(pool) == (rois, (levels, level))
            and _scattered_rows(scatter) == (levels, level)
        )
        expect(
            shared.items() <= pool.attributes.items()
            and pool.inputs[0].dtype in (None, ir.DataType.FLOAT)
        )

    level_of, areas = _level_function(levels, opset)
    expect(len(parts(rois, 1)) == 2)
    boxes = parts(parts(rois, 1)[1], 0)
    expect([_boxes_of(area) for area in parts(areas, 0)] == list(boxes))
    maps = [pool.inputs[0] for pool in pools]
    related = [
        unchanged(value, *ir.DataType)
        for value in (rois, levels, *boxes, *maps, *(a.outputs[0] for a in aligns))
    ]
    _expect_zeros(scatters[0].inputs[0], rois, related)
    del shared["mode"]
    shared["spatial_scales"] = [pool.attributes["spatial_scale"] for pool in pools]
    return foreign.Equal(
        "MultiScaleRoIAlign",
        [rois, *maps],
        shared | {"level_areas": _level_areas(level_of, len(pools))},
    )

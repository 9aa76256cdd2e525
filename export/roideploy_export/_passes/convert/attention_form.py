"""Finds what may be deformable attention in its usual form.

That form is a GridSample for each level, a Concat, a product with the weights, and a sum. Between
those, every exporter and library lays the tensors out in its own steps. So this only looks for the
tensors that go in and come out, by their shapes. It does not show that a match is right.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from roideploy_export._graph.builder import Builder
from roideploy_export._graph.roles import RESHAPING
from roideploy_export._graph.tensor import FLOAT, INT, Tensor, concat
from roideploy_export._passes.convert.foreign import ATTENTION, UnequalError
from roideploy_export._passes.convert.patterns import Value, constant, is_op, made_by

_LAYOUT = (*RESHAPING, "Identity", "Cast")
_PARTING = (*_LAYOUT, "Slice", "Split", "Gather", "SplitToSequence", "SequenceAt")
_SCALING = ("Mul", "Add", "Sub")

Chain = list[ir.Value]  # each is made from the next
Shapes = Mapping[ir.Value, tuple[int, ...]]


def _is_number(value: Value) -> bool:
    with contextlib.suppress(UnequalError):
        return constant(value).size == 1
    return False


def _chain(value: Value, *ops: str) -> Chain:
    """Back from a value through these nodes, of which arithmetic must be with one number."""
    assert value is not None
    if not is_op(value, *ops):
        return [value]
    node = made_by(value, *ops)
    if node.op_type not in _SCALING:
        return [value, *_chain(node.inputs[0], *ops)]
    others = [given for given in node.inputs if not _is_number(given)]
    return [value, *_chain(others[0], *ops)] if len(others) == 1 else [value]


def _following(value: ir.Value) -> Chain:
    """The value, after each step of layout that is its only use. The last step comes first."""
    readers = [node for node in value.consumers() if node.op_type != "Shape"]
    following = readers[0].outputs[0] if len(readers) == 1 else None
    if following and is_op(following, *_LAYOUT) and following.graph is value.graph:
        return [*_following(following), value]
    return [value]


@dataclass(frozen=True)
class Candidate:
    """The chains lead back from each of the form's inputs, and from its result to the sum."""

    values: list[Chain]
    grids: list[Chain]
    weights: Chain
    result: Chain
    between: list[ir.Value]

    @property
    def name(self) -> str:
        return str(made_by(self.result[-1], "ReduceSum").name or self.result[-1].name)

    def _all_values(self) -> list[ir.Value]:
        chains = (*self.values, *self.grids, self.weights, self.result, self.between)
        return [value for chain in chains for value in chain]

    def tensors(self) -> list[ir.Value]:
        return [value for value in self._all_values() if not is_op(value, "SplitToSequence")]

    def integers(self) -> list[ir.Value]:
        """The computed lengths and places that its steps get."""
        steps = [made_by(v, *_PARTING) for v in self._all_values() if is_op(v, *_PARTING)]
        given = (value for node in steps for value in node.inputs[1:] if value is not None)
        return [value for value in given if ir.convenience.get_const_tensor(value) is None]


def _candidate(total: ir.Node, side: int) -> Candidate:
    """`side` is the input of the product that would hold the samples."""
    product = made_by(total.inputs[0], "Mul")
    stacked = _chain(product.inputs[side], *_LAYOUT)
    joined = made_by(stacked[-1], "Concat").inputs if is_op(stacked[-1], "Concat") else stacked[-1:]
    levels = [_chain(part, *_LAYOUT) for part in joined]
    samplers = [made_by(chain[-1], "GridSample") for chain in levels]
    return Candidate(
        [_chain(node.inputs[0], *_PARTING) for node in samplers],
        [_chain(node.inputs[1], *_PARTING, *_SCALING) for node in samplers],
        _chain(product.inputs[1 - side], *_LAYOUT),
        _following(total.outputs[0]),
        [*product.outputs, *stacked, *(value for chain in levels for value in chain)],
    )


def find_candidates(graph: ir.Graph) -> Iterator[Candidate]:
    for node in graph:
        if (node.domain, node.op_type) != ("", "ReduceSum"):
            continue
        for side in (0, 1):
            with contextlib.suppress(UnequalError):
                yield _candidate(node, side)


@dataclass(frozen=True)
class Match:
    value: ir.Value
    locations: ir.Value
    weights: ir.Value
    result: ir.Value
    map_shapes: list[ir.Value]  # what each level is reshaped to
    counts: list[int]  # of each level's points
    is_by_level: bool  # or else the points of all levels share one axis

    def nodes(self, opset: int, dtype: ir.DataType) -> list[ir.Node]:
        """Ours, with those that lead to it. `dtype` is that of the value."""
        builder = Builder(opset, f"{self.result.name}/roideploy_")
        sizes = concat([_size(builder, shape) for shape in self.map_shapes])
        locations, weights = builder.read(self.locations, FLOAT), builder.read(self.weights, dtype)
        most, levels = max(self.counts), len(self.counts)
        if min(self.counts) < most:  # a level is filled up with points that weigh nothing
            counts, numbers = np.array(self.counts)[:, None], np.arange(most)
            places = counts.cumsum(0) - counts + np.minimum(numbers, counts - 1)
            locations = locations.gather(places, 3)
            weights = weights.gather(places, 3) * (numbers < counts)
        elif not self.is_by_level:
            locations = locations.reshape(0, 0, 0, levels, most, 2)
            weights = weights.reshape(0, 0, 0, levels, most)
        inputs = [Tensor(builder, self.value, dtype), sizes, locations, weights]
        return builder.needed_for([builder.add_ours(ATTENTION, inputs, dtype)])


def _size(builder: Builder, shape: ir.Value) -> Tensor:
    """A level's height and width as int32 [1,2], from the lengths of its four axes."""
    with contextlib.suppress(UnequalError):
        return builder.constant([constant(shape)[2:]], ir.DataType.INT32)
    return Tensor(builder, shape, INT).slice(2, 4).unsqueeze(0).cast(ir.DataType.INT32)


def _shared(chains: Sequence[Chain]) -> Chain:
    return [value for value in chains[0] if all(value in chain for chain in chains)]


def _only(values: Sequence[ir.Value], index: int) -> ir.Value:
    if not values:
        raise UnequalError(
            "its shapes are not those of deformable attention. If it is that, give it an --example"
        )
    return values[index]


def match(found: Candidate, shapes: Shapes) -> Match:
    """Where two steps of a chain have the shape that is sought, it takes the outer one."""
    maps, grids = ([shapes[chain[0]] for chain in given] for given in (found.values, found.grids))
    unscaled = [made_by(v, "Mul") for v in _shared(found.grids) if is_op(v, "Mul")][:1]
    given = [v for node in unscaled for v in node.inputs if v and len(shapes.get(v, ())) in (5, 6)]
    locations = _only(given, 0)
    images, queries, heads, *points, _ = shapes[locations]
    depth, cells = maps[0][1], sum(math.prod(shape[2:]) for shape in maps)

    def shaped(chain: Chain, *shape: int) -> Chain:
        return [value for value in chain if shapes.get(value) == shape]

    if not all(is_op(chain[0], "Reshape") for chain in found.values):
        raise UnequalError("its levels are not reshaped from one list of cells")
    return Match(
        _only(shaped(_shared(found.values), images, cells, heads, depth), -1),
        locations,
        _only(shaped(found.weights, images, queries, heads, *points), -1),
        _only(shaped(found.result, images, queries, heads * depth), 0),
        [v for chain in found.values if (v := made_by(chain[0], "Reshape").inputs[1])],
        [shape[2] for shape in grids],
        is_by_level=len(points) == 2,
    )

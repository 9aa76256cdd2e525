"""Replaces deformable attention in its usual form, and proves each match by running it.

One run of the whole model gives the shapes by which a match is found. Its nodes and ours then get
the same random values, and must agree.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy._core.arrays import Array
from roideploy._core.native import DOMAIN, VERSION
from roideploy._runtime.runner import cast_feeds
from roideploy_export._graph.builder import Builder
from roideploy_export._graph.nodes import remove_if_unused
from roideploy_export._graph.sessions import frugal_options, open_graph
from roideploy_export._graph.splice import substitute
from roideploy_export._graph.tensor import Tensor
from roideploy_export._passes.convert.attention_form import Candidate, Match, find_candidates, match
from roideploy_export._passes.convert.foreign import UnequalError

Example = Callable[[], Mapping[str, Array]]


@dataclass(frozen=True)
class _Observed:
    shapes: dict[ir.Value, tuple[int, ...]]
    types: dict[ir.Value, np.dtype]
    integers: dict[ir.Value, Array]


def _run(model: ir.Model, feeds: Mapping[str, Array]) -> list[Array]:
    # TorchScript's exporter may leave a grid in float64 beside a map that is not, which cannot run.
    for node in [node for node in model.graph if node.op_type == "GridSample"]:
        cast = ir.node("CastLike", [node.inputs[1], node.inputs[0]])
        cast.outputs[0].name = f"{node.outputs[0].name}/roideploy_grid"
        model.graph.insert_before(node, cast)
        node.replace_input_with(1, cast.outputs[0])
    runner = open_graph(model, frugal_options())
    return list(runner(cast_feeds(runner, feeds)).values())


def _observe(model: ir.Model, candidates: Sequence[Candidate], example: Example) -> _Observed:
    tensors = list(dict.fromkeys(value for found in candidates for value in found.tensors()))
    integers = list(dict.fromkeys(value for found in candidates for value in found.integers()))
    copy, builder = model.clone(), Builder(model.opset_imports[""], "roideploy_probe/")
    by_name = ir.convenience.create_value_mapping(copy.graph)

    def read(values: list[ir.Value]) -> list[Tensor]:
        return [Tensor(builder, by_name[str(value.name)], None) for value in values]

    probes = [tensor.shape() for tensor in read(tensors)]
    probes += [tensor.flatten().slice(0, 1) for tensor in read(tensors)]
    probes += [tensor.apply("Identity") for tensor in read(integers)]
    copy.graph.extend(builder.nodes)
    copy.graph.outputs[:] = [probe.value for probe in probes]
    seen = iter(_run(copy, example()))
    return _Observed(
        {value: tuple(next(seen).tolist()) for value in tensors},
        {value: next(seen).dtype for value in tensors},
        {value: next(seen) for value in integers},
    )


def _prove(model: ir.Model, found: Match, ours: ir.Value, given: Mapping[ir.Value, Array]) -> None:
    graph = ir.convenience.extract(model.graph, [*given], [found.result, ours])
    for value, array in zip(graph.inputs, given.values(), strict=True):
        value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
    graph.opset_imports.update(model.opset_imports | {DOMAIN: VERSION})
    feeds = {str(value.name): array for value, array in given.items()}
    theirs, own = _run(ir.Model(graph, ir_version=model.ir_version), feeds)
    tolerance = 0.002 if all(a.dtype != np.float16 for a in given.values()) else 0.25
    error = np.abs(theirs - own).max(initial=0) if theirs.shape == own.shape else np.inf
    if not error < tolerance * np.abs(own).max(initial=0):
        raise UnequalError("on random values, it gives other results than our node")


def _random_inputs(found: Match, observed: _Observed) -> dict[ir.Value, Array]:
    """Some of the locations are off their levels."""
    random, ranges = np.random.default_rng(0), [(-1, 1), (-0.1, 1.1), (0, 1)]
    inputs = (found.value, found.locations, found.weights)
    return {
        value: random.uniform(*limits, observed.shapes[value]).astype(observed.types[value])
        for value, limits in zip(inputs, ranges, strict=True)
    }


def _replace(model: ir.Model, candidate: Candidate, observed: _Observed) -> None:
    found = match(candidate, observed.shapes)
    dtype = observed.types[found.value]
    if dtype != observed.types[found.result] or dtype == np.float64:
        raise UnequalError("it is in float64, or its result has another type than its value")
    given = {value: observed.integers[value] for value in candidate.integers()}
    given |= _random_inputs(found, observed)
    old = found.result.producer()
    assert old is not None
    arguments = (model.opset_imports[""], ir.DataType.from_numpy(dtype))
    model.graph.insert_before(old, trial := found.nodes(*arguments))
    try:
        _prove(model, found, trial[-1].outputs[0], given)
    except UnequalError:
        raise
    except Exception as error:
        raise UnequalError(f"it could not be run beside our node: {error}") from None
    finally:
        remove_if_unused(trial[-1].outputs[0])
    substitute(old, found.nodes(*arguments))
    remove_if_unused(old.outputs[0])
    model.opset_imports[DOMAIN] = VERSION


def replace_attention(model: ir.Model, example: Example) -> Iterator[tuple[str, str]]:
    """Yields each candidate's name, and why it was left if it was."""
    if not (candidates := list(find_candidates(model.graph))):
        return
    passes.NameFixPass()(model)
    try:
        observed = _observe(model, candidates, example)
    except Exception as error:
        cause = str(error).partition("\n")[0][:200]
        reason = f"only running the model shows what this is, so give it an --example: {cause}"
        yield from ((candidate.name, reason) for candidate in candidates)
        return
    # From the end, so that no input of a candidate is replaced before its turn.
    outcomes = []
    for name, candidate in [(candidate.name, candidate) for candidate in reversed(candidates)]:
        try:
            _replace(model, candidate, observed)
            outcomes.append((name, ""))
        except UnequalError as reason:
            outcomes.append((name, str(reason)))
    yield from reversed(outcomes)

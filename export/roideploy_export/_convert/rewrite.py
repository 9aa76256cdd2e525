"""Puts roideploy's nodes into a graph, and touches nothing else in it."""

import contextlib
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes import common as passes

from roideploy import _native
from roideploy._native import DOMAIN, VERSION, Role
from roideploy_export import _nodes
from roideploy_export._convert.foreign import Equal, UnequalError, rule_for
from roideploy_export._convert.pyramid import SCATTERS, match_pyramid


@dataclass(frozen=True)
class Change:
    """What was done about one node, or about a pyramid that ends in it."""

    node: str
    was: str
    became: str | None  # None if it was left
    reason: str = ""


def _remove_if_unused(node: ir.Node) -> None:
    pending = [node]
    while pending:
        node = pending.pop()
        if node.graph is None or any(v.uses() or v.is_graph_output() for v in node.outputs):
            continue
        inputs = [value for value in node.inputs if value is not None]
        node.graph.remove(node, safe=True)
        for value in inputs:
            if (producer := value.producer()) is not None:
                pending.append(producer)
            elif value.graph and not (
                value.uses() or value.is_graph_input() or value.is_graph_output()
            ):
                value.graph.initializers.pop(value.name or "", None)


def _replace(old: ir.Node, equal: Equal, maybe_double: bool) -> None:
    description = _native.operators()[equal.op]
    dtype = equal.inputs[description.features_index() or 0].dtype
    if dtype == ir.DataType.DOUBLE or (dtype is None and maybe_double):
        raise UnequalError("its features are, or may be, float64")
    try:
        _nodes.complete_attributes(equal.op, equal.attributes)
    except (ValueError, TypeError) as error:
        raise UnequalError(str(error)) from None

    added: list[ir.Node] = []
    result = old.outputs[0]

    def add(op: str, *inputs: ir.Value, **attributes: object) -> ir.Value:
        name = f"{result.name}/roideploy_{len(added)}"
        added.append(ir.node(op, inputs, attributes, name=name, outputs=[ir.Value(name=name)]))  # type: ignore[arg-type]
        return added[-1].outputs[0]

    def as_float(value: ir.Value) -> ir.Value:
        return (
            value
            if value.dtype == ir.DataType.FLOAT
            else add("Cast", value, to=int(ir.DataType.FLOAT))
        )

    inputs = [
        as_float(v) if description.input_at(n).role == Role.COORDINATES else v
        for n, v in enumerate(equal.inputs)
    ]
    if equal.indices is not None:
        column = add(
            "Reshape",
            as_float(equal.indices),
            add("Constant", value=ir.tensor([-1, 1], ir.DataType.INT64)),
        )
        inputs[1] = add("Concat", column, inputs[1], axis=1)
    new = _nodes.make_node(equal.op, inputs, equal.attributes)
    new.name, new.doc_string = old.name, old.doc_string
    new.metadata_props.update(old.metadata_props)
    output = new.outputs[0]
    output.name, output.type, output.shape, output.doc_string = (
        result.name,
        result.type,
        result.shape,
        result.doc_string,
    )
    assert old.graph is not None
    old.graph.insert_before(old, [*added, new])
    result.replace_all_uses_with(output, replace_graph_outputs=True)
    _remove_if_unused(old)


def _has_doubles(model: ir.Model) -> bool:
    for node in _nodes.all_nodes(model):
        types = [value.dtype for value in node.inputs if value is not None]
        types += [
            a.value if a.name == "to" else getattr(a.value, "dtype", None)
            for a in node.attributes.values()
        ]
        if ir.DataType.DOUBLE in types:
            return True
    return False


def _takes_attributes(function: ir.Function) -> bool:
    nodes = filter(rule_for, ir.traversal.RecursiveGraphIterator(function))
    return any(attribute.is_ref() for node in nodes for attribute in node.attributes.values())


def rewrite(model: ir.Model) -> list[Change]:
    if not any(map(rule_for, _nodes.all_nodes(model))):
        return []
    # Such a function's nodes have no attributes of their own until it is inlined.
    while any(map(_takes_attributes, model.functions.values())):
        if not passes.InlinePass(criteria=_takes_attributes)(model).modified:
            break
    if maybe_double := _has_doubles(model):
        passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)

    changes: list[Change] = []
    owners: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for owner in owners:
        opset, before = owner.opset_imports.get("", 1), len(changes)
        nodes = list(ir.traversal.RecursiveGraphIterator(owner))
        for node in reversed(nodes):
            if node.graph is not None and node.domain == "" and node.op_type in SCATTERS:
                with contextlib.suppress(UnequalError):
                    pyramid = match_pyramid(node, opset)
                    _replace(node, pyramid, maybe_double)
                    changes.insert(
                        before,
                        Change(
                            node.name or "",
                            f"a pyramid of {len(pyramid.inputs) - 1} RoiAlign",
                            pyramid.op,
                        ),
                    )
        for node in nodes:
            if node.graph is None or (rule := rule_for(node)) is None:
                continue
            name, was = (
                node.name or node.outputs[0].name or "",
                f"{node.domain}::{node.op_type}".removeprefix("::"),
            )
            try:
                equal = rule(node, opset)
                _replace(node, equal, maybe_double)
                changes.append(Change(name, was, equal.op))
            except (UnequalError, ValueError, TypeError) as reason:
                changes.append(Change(name, was, None, str(reason)))
        if any(change.became for change in changes[before:]):
            owner.opset_imports[DOMAIN] = model.opset_imports[DOMAIN] = VERSION
    return changes

"""Gives a model the interface of an ONNX graph: a flat list of named tensors in, and one out."""

import inspect
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

Dynamic = Mapping[str, Sequence[int] | Mapping[int, str]]


def _name(path: Sequence[Any]) -> str:
    """features_0 for features[0], and x_p2 for x["p2"]."""
    parts = (getattr(key, "key", getattr(key, "idx", getattr(key, "name", ""))) for key in path)
    return "_".join(map(str, parts))


def _signature(model: nn.Module) -> inspect.Signature:
    if not isinstance(model.forward, torch.ScriptMethod):
        return inspect.signature(model.forward)
    return inspect.Signature(
        [
            inspect.Parameter(
                argument.name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default_value
                if argument.has_default_value()
                else inspect.Parameter.empty,
            )
            for argument in model.forward.schema.arguments[1:]
        ]
    )


def _constant(leaf: Any) -> Any:
    """A NumPy number as Python's own, which is all that the exporters know."""
    return leaf.item() if isinstance(leaf, np.number | np.bool_) else leaf


def from_numpy(array: Any) -> Tensor:
    """NumPy's default float64 is never what a deployed model takes."""
    return torch.tensor(array.astype("float32") if array.dtype == "float64" else array)


def _bind(model: nn.Module, args: Any) -> inspect.BoundArguments:
    signature = _signature(model)
    try:
        if isinstance(args, Mapping):
            return signature.bind(**args)
        return signature.bind(*(args if isinstance(args, tuple | list) else [args]))
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise ValueError(f"the example inputs do not fit forward({names}): {error}") from None


class Output(NamedTuple):
    name: str
    place: int  # among the leaves of what the model returns
    tensor: Tensor


class Flat:
    """Tensors among the arguments, at any depth, become inputs. All else is as in the example."""

    def __init__(self, model: nn.Module, args: Any) -> None:
        self.model = model
        if not any(isinstance(leaf, Tensor) for leaf in pytree.tree_leaves(args)):
            args = pytree.tree_map_only(np.ndarray, from_numpy, args)
        bound = _bind(model, args)
        self._signature = bound.signature
        found, self._tree = pytree.tree_flatten_with_path(dict(bound.arguments))
        self._constants = [
            None if isinstance(leaf, Tensor) else _constant(leaf) for _, leaf in found
        ]
        self._places = [n for n, (_, leaf) in enumerate(found) if isinstance(leaf, Tensor)]
        self.example = tuple(found[n][1].detach() for n in self._places)
        self.input_names = [_name(found[n][0]) for n in self._places]
        self._owners = [_name(found[n][0][:1]) for n in self._places]
        if not self.example:
            raise ValueError("the example inputs hold no tensor")

    def call(self, tensors: Sequence[Tensor]) -> Any:
        leaves = list(self._constants)
        for place, tensor in zip(self._places, tensors, strict=True):
            leaves[place] = tensor
        bound = inspect.BoundArguments(self._signature, pytree.tree_unflatten(leaves, self._tree))
        return self.model(*bound.args, **bound.kwargs)

    def outputs(self, tensors: Sequence[Tensor]) -> list[Output]:
        """Named by their keys if the model returns a dict, and else output, or output_0 and on."""
        with torch.no_grad():
            result = self.call([tensor.clone() for tensor in tensors])
        named = isinstance(result, Mapping) or hasattr(result, "_fields")
        found, _ = pytree.tree_flatten_with_path(result if named else {"output": result})
        outputs: dict[str, Output] = {}
        for place, (path, leaf) in enumerate(found):
            name = _name(path)
            if not isinstance(leaf, Tensor | Number | str | None):
                raise ValueError(
                    f"{name} is a {type(leaf).__name__}, which cannot be exported: "
                    "return tensors, in tuples, lists or dicts"
                )
            if isinstance(leaf, Tensor):
                name = f"output_{name}" if name in self.input_names else name
                while name in outputs:  # as for {"x": [a], "x_0": b}
                    name += "_"
                outputs[name] = Output(name, place, leaf)
        if not outputs:
            raise ValueError(f"the model returns {type(result).__name__}, which holds no tensor")
        return list(outputs.values())

    def dynamic_axes(self, dynamic: Dynamic) -> dict[str, dict[int, str]]:
        """Each input's free axes, by name. A parameter's name stands for all its tensors."""
        axes: dict[str, dict[int, str]] = {name: {} for name in self.input_names}
        for key, given in dynamic.items():
            rows = zip(self.input_names, self._owners, self.example, strict=True)
            matches = [(name, tensor.ndim) for name, owner, tensor in rows if key in (name, owner)]
            if not matches:
                raise ValueError(
                    f"there is no input {key!r} to make dynamic: the inputs are {', '.join(axes)}"
                )
            for name, rank in matches:
                for axis in given:
                    if not -rank <= axis < rank:
                        raise ValueError(
                            f"{name} has {rank} axes, so axis {axis} cannot be dynamic"
                        )
                    label = given[axis] if isinstance(given, Mapping) else f"{name}_{axis % rank}"
                    axes[name][int(axis) % rank] = label
        return axes


class Traceable(nn.Module):
    """A trace turns a returned size into a tensor, so `outputs` come from an eager run."""

    def __init__(self, flat: Flat, outputs: Sequence[Output]) -> None:
        super().__init__()
        self.model = flat.model
        self._flat, self._places = flat, [output.place for output in outputs]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        leaves = pytree.tree_leaves(self._flat.call(tensors))
        return tuple(leaves[place] for place in self._places)

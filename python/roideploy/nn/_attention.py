"""Puts our deformable attention into one model, and leaves every other as it is.

Those layers call a function of their own Python module. So each gets a subclass, whose methods are
the same code beside other global names.
"""

import functools
from types import CellType, FunctionType
from typing import Any, TypeVar

from torch import nn

from roideploy._core.functions import copy_of
from roideploy.nn._attention_functions import equal_of

_Model = TypeVar("_Model", bound=nn.Module)
_HELD = "ms_deformable_attn_core"  # D-FINE's layers keep their function in this attribute


def _equals_in(method: Any) -> dict[str, Any]:
    """For the global names that it reads."""
    names = method.__code__.co_names
    return {name: equal for name in names if (equal := equal_of(method.__globals__.get(name)))}


def _rebound(method: Any) -> Any:
    """The method on our operator, inside the same decorators. None if it has no use for that."""
    if not isinstance(method, FunctionType):
        return None
    if equal := equal_of(method):
        return equal
    if equals := _equals_in(method):
        # With the module's name, torch.compile would look the originals up again.
        return copy_of(method, method.__globals__ | equals | {"__name__": None})
    inner = getattr(method, "__wrapped__", None)
    if not (rebound := _rebound(inner)):
        return None
    cells = method.__closure__ or ()
    closure = tuple(CellType(rebound) if cell == CellType(inner) else cell for cell in cells)
    return copy_of(method, closure=closure)


class _Replaced(nn.Module):
    def __reduce_ex__(self, _protocol: Any) -> Any:
        """A copy or a pickle is the original layer, and the call that replaces its attention."""
        empty: Any = object.__new__(type(self).__bases__[0])
        nn.Module.__init__(empty)
        return replace_deformable_attention, (empty,), self.__getstate__()


@functools.cache
def _subclass(layer: type) -> type | None:
    methods = {name: new for name, old in vars(layer).items() if (new := _rebound(old))}
    if "__init__" in methods and _HELD in methods["__init__"].__code__.co_names:
        (held,) = _equals_in(vars(layer)["__init__"]).values()
        methods = {_HELD: property(lambda _: held)}
    # These come after the layer and before its own bases, so `super()` finds them.
    bases = [new for base in layer.__bases__ if (new := _subclass(base))]
    if not (methods or bases):
        return None
    return type(layer.__name__, (layer, *(bases or [_Replaced])), methods)


def replace_deformable_attention(model: _Model) -> _Model:
    """Makes a model's deformable attention run on roideploy's kernel, to train or to infer.

    It serves mmcv's `MultiScaleDeformableAttention` and the models of Hugging Face's transformers.
    The model is changed in place. Its parameters and its state dict stay as they are, and other
    models are not affected. `roideploy_export.export` needs no such call.

    Args:
        model: A model, or one layer.

    Returns:
        The same model.

    Raises:
        ValueError: The model has no such layer, or a hook has replaced one's `forward`.

    Examples:
        >>> import roideploy, transformers
        >>> config = transformers.RTDetrConfig(decoder_layers=1)
        >>> decoder = transformers.models.rt_detr.modeling_rt_detr.RTDetrDecoder(config)
        >>> roideploy.nn.replace_deformable_attention(decoder) is decoder
        True
    """
    subclasses = {}
    for name, module in model.named_modules():
        layer: type = type(module)
        if not isinstance(module, _Replaced) and (subclass := _subclass(layer)):
            if "forward" in vars(module):
                raise ValueError(
                    f"the layer {name} has a forward of its own, as accelerate's device_map gives "
                    "it, which would still call the original: replace the attention before that"
                )
            subclasses[module] = subclass
    for module, subclass in subclasses.items():
        module.__class__ = subclass
    if not any(isinstance(module, _Replaced) for module in model.modules()):
        raise ValueError(
            f"this {type(model).__name__} has no deformable attention of mmcv or transformers that "
            "roideploy knows. A layer of your own can call ops.multi_scale_deformable_attention"
        )
    return model

"""A stand-in reaches every holder of a function, and leaves no trace."""

import functools

import pytest

from roideploy._core.functions import copy_of
from roideploy_export._torch.layers import patched
from roideploy_export._torch.layers.functions import body_stand_ins


def scaled(value, factor=2, *, offset=1):
    return value * factor + offset


def decorated(function):
    """As `torch.jit.script_if_tracing`, which detectron2 puts on its NMS after release 0.6."""

    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)

    return wrapper


@pytest.mark.parametrize("function", [scaled, decorated(scaled)], ids=["plain", "decorated"])
def test_a_body_is_replaced_and_restored(function):
    holder, own = functools.partial(function, 10), copy_of(function)
    with patched(body_stand_ins(function, lambda *given, **named: -own(*given, **named))):
        assert (holder(), holder(3, offset=0)) == (-21, -30)
    assert (holder(), holder(3, offset=0)) == (21, 30)

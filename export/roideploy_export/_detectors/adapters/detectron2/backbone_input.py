"""Finds how a subclass with its own `inference`, such as LayoutLMv3's, calls the backbone."""

from types import SimpleNamespace
from typing import Any
from unittest import mock

from detectron2.modeling import GeneralizedRCNN

from roideploy_export._detectors.adapters.overrides import Sealed
from roideploy_export._torch.borrow import borrowed
from roideploy_export._torch.layers import patched

METHODS = ("forward", "inference")


def key_of_images(model: Any) -> str | None:
    """Under which the backbone gets them in a dict, if that is all that the model does otherwise.

    The model runs on stand-ins that it can only hand from one of its parts to the next.
    """
    pixels, sizes, maps, proposals, found, results = (Sealed() for _ in range(6))
    inputs, images = [{"image": Sealed()}], SimpleNamespace(tensor=pixels, image_sizes=sizes)
    steps = [
        (model, "preprocess_image", images),
        (model.backbone, "forward", maps),
        (model.proposal_generator or SimpleNamespace(forward=None), "forward", (proposals, {})),
        (model.roi_heads, "forward", (found, {})),
        (GeneralizedRCNN, "_postprocess", results),
    ]
    stand_ins = [mock.Mock(return_value=result) for *_, result in steps]
    replaced = [(*step[:2], own) for step, own in zip(steps, stand_ins, strict=True)]
    with borrowed(model), patched(replaced):
        try:
            returned = model(inputs)
            prepare, backbone, propose, detect, finish = (
                [value for value in (*call.args, *call.kwargs.values()) if value is not None]
                for (call,) in (each.call_args_list for each in stand_ins)
            )
            (given,) = backbone
            ((key, value),) = given.items()
        except Exception:
            return None
    is_stock = (prepare, propose, detect, finish, returned, value) == (
        [inputs],
        [images, maps],
        [images, maps, proposals],
        [found, inputs, sizes],
        results,
        pixels,
    )
    return str(key) if is_stock else None

"""The trained Mask R-CNN of examples/shapes, and its pictures."""

import runpy

import safetensors.torch

from support.paths import ROOT

FOLDER = ROOT / "examples" / "shapes"
WEIGHTS = FOLDER / "weights.safetensors"

_pictures = runpy.run_path(str(FOLDER / "pictures.py"))
CLASS_NAMES, picture = _pictures["CLASS_NAMES"], _pictures["picture"]
untrained = runpy.run_path(str(FOLDER / "model.py"))["build"]


def trained(**options):
    model = untrained(**options)
    model.load_state_dict(safetensors.torch.load_file(WEIGHTS))
    return model.eval()


def rescale_between(first, second, factor):
    """The features between two layers with a ReLU grow by that factor, and nothing else changes."""
    for parameter in first.parameters():
        parameter.data *= factor
    second.weight.data /= factor

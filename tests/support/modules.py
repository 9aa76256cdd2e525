import io

import torch


class Function(torch.nn.Module):
    """A function of features and boxes, as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, features, rois):
        return self.function(features, rois)


def saved_and_loaded(scripted):
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))

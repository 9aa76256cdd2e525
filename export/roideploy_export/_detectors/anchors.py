"""Lays a level's anchors over its map."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# The columns that hold x, by how many a box has. Each is followed by one that holds y.
_X_COLUMNS = {4: [1.0, 0, 1, 0], 5: [1.0, 0, 0, 0, 0]}


@dataclass(frozen=True)
class GridAnchors:
    """The same anchors at each cell of a level."""

    cell_anchors: Sequence[Tensor]  # [A,columns] for each level
    # Each level's, down and across. By default, the images' side over the map's.
    strides: Sequence[tuple[float, float]] | None = None
    offset: float = 0.0  # of the first cell, in strides

    def __call__(self, level: int, images: Tensor, grid: Tensor) -> Tensor:
        def positions(axis: int) -> Tensor:
            length = grid.shape[axis]
            if self.strides is None:
                # As a factor, the stride would have to be copied from the host to the device.
                stride = images.shape[axis] // length
                return torch.arange(0, length * stride, stride, device=grid.device).float()
            cells = torch.arange(length, device=grid.device)
            return (cells.float() + self.offset) * self.strides[level][axis - 2]

        anchors = self.cell_anchors[level]
        holds_x = _X_COLUMNS[int(anchors.shape[1])]
        along_x, along_y = (
            torch.tensor(v, device=grid.device) for v in (holds_x, [0, *holds_x[:-1]])
        )
        # Whole rows are added at once, since a CPU is slow to broadcast over a few values.
        across = positions(3)[:, None, None] * along_x + anchors.to(along_x)
        down = positions(2)[:, None] * along_y.expand_as(across).reshape(1, -1)
        return (down + across.reshape(1, -1)).reshape(-1, len(holds_x))

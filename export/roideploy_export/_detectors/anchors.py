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
            cells = torch.arange(grid.shape[axis], device=grid.device)
            if self.strides is None:
                return (cells * (images.shape[axis] // grid.shape[axis])).float()
            return (cells.float() + self.offset) * self.strides[level][axis - 2]

        anchors = self.cell_anchors[level]
        holds_x = _X_COLUMNS[int(anchors.shape[1])]
        along_x, along_y = (
            torch.tensor(v, device=grid.device) for v in (holds_x, [0, *holds_x[:-1]])
        )
        down = positions(2)[:, None, None, None] * along_y
        across = positions(3)[:, None, None] * along_x
        return (down + across + anchors.to(along_x)).reshape(-1, len(holds_x))

"""The pooling modules of DCNv2."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from roideploy import ops
from roideploy._torch.arguments import OptionalTensor, plain
from roideploy._torch.kernels import ShapeError
from roideploy.nn._pooling import Printed


@torch.fx.wrap
def _check_shapes(
    name: str,
    input: Tensor,
    offset: Tensor | None,
    output_dim: int,
    group_size: int,
    part_size: int,
) -> None:
    if torch.jit.is_tracing():
        return
    channels = output_dim * group_size * group_size
    if input.ndim == 4 and input.shape[1] != channels:
        raise ShapeError(
            f"{name}: input has {input.shape[1]} channels, but output_dim "
            f"{output_dim} and group_size {group_size} need {channels}"
        )
    if offset is not None and list(offset.shape[2:]) != [part_size, part_size]:
        raise ShapeError(
            f"{name}: the offsets have shape {list(offset.shape)}, but their "
            f"last two axes must equal part_size, {part_size}"
        )


class DCNv2Pooling(Printed):
    """Pools each box into a grid of bins, which are moved by offsets that you give it.

    It takes the place of the DCNv2 project's `DCNv2Pooling`.

    Args:
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
        pooled_size: P, the result's height and width in bins.
        output_dim: D, the result's number of channels. The input must have `D*G*G`.
        no_trans: Whether to pool with no offsets.
        group_size: G, the side of a grid over the box in which each square reads channels of its
            own. With 1, all bins read the same channels.
        part_size: Q, the side of the grid of offsets over a box. The default is P.
        sample_per_part: The number of samples along each side of a bin, from 1 to 256.
        trans_std: The factor on the offsets, often 0.1. With the default of 0 they move nothing.
    """

    def __init__(
        self,
        spatial_scale: float,
        pooled_size: int,
        output_dim: int,
        no_trans: bool,
        group_size: int = 1,
        part_size: int | None = None,
        sample_per_part: int = 4,
        trans_std: float = 0.0,
    ) -> None:
        super().__init__()
        self.spatial_scale = plain(spatial_scale)
        self.pooled_size = plain(pooled_size)
        self.output_dim = plain(output_dim)
        self.no_trans = bool(no_trans)
        self.group_size = plain(group_size)
        self.part_size = plain(pooled_size if part_size is None else part_size)
        self.sample_per_part = plain(sample_per_part)
        self.trans_std = plain(trans_std)

    def _pool(self, name: str, input: Tensor, rois: Tensor, offset: Tensor | None) -> Tensor:
        _check_shapes(name, input, offset, self.output_dim, self.group_size, self.part_size)
        scale, shift = float(self.spatial_scale), float(self.trans_std)
        grid = (self.pooled_size, scale, self.group_size, self.sample_per_part, shift)
        return ops.deform_ps_roi_pool(input, rois, offset, *grid)

    def forward(self, input: Tensor, rois: Tensor, offset: OptionalTensor) -> Tensor:
        """Pools each box, as `roideploy.ops.deform_ps_roi_pool` does.

        Args:
            input: The feature maps, floats `[N,D*G*G,H,W]`.
            rois: Rows `[K,5]` of image index, x1, y1, x2, y2, in image pixels.
            offset (Tensor | None): The shifts `[K,2*classes,Q,Q]` in the type of `input`, with x
                and then y for each class. A shift of 1 is `trans_std` times the box's width or
                height. They are ignored with `no_trans`.

        Returns:
            The pooled features `[K,D,P,P]`, in the type of `input`.
        """
        return self._pool("DCNv2Pooling", input, rois, None if self.no_trans else offset)


def _perceptron(*widths: int) -> nn.Sequential:
    """Its last layer starts at zero, so that training starts with no shift."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    last = nn.Linear(widths[-2], widths[-1])
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*layers, last)


class DCNPooling(DCNv2Pooling):
    """Deformable pooling that predicts its own offsets and mask from a first, plain pooling.

    It takes the place of the DCNv2 project's `DCNPooling`. With `no_trans`, it has no parameters
    and returns the first pooling.

    Args:
        spatial_scale: Feature cells for each image pixel, such as 1/16 for a stride of 16.
        pooled_size: P, the result's height and width in bins.
        output_dim: D, the result's number of channels. The input must have `D*G*G`.
        no_trans: Whether to pool with no offsets.
        group_size: G, the side of a grid over the box in which each square reads channels of its
            own. With 1, all bins read the same channels.
        part_size: The side of the grid of offsets, which here must be P or None.
        sample_per_part: The number of samples along each side of a bin, from 1 to 256.
        trans_std: The factor on the offsets, often 0.1. With the default of 0 they move nothing.
        deform_fc_dim: The width of the hidden layers that predict the offsets and the mask.
        separate_mask: Whether to predict the two with separate layers, `offset_fc` and `mask_fc`,
            as DCNv2's older checkpoints do. Loading the other kind raises a `RuntimeError` that
            says so.

    Examples:
        >>> import torch
        >>> from roideploy import nn
        >>> pool = nn.DCNPooling(1 / 16, 7, output_dim=8, no_trans=False, trans_std=0.1)
        >>> pool(torch.rand(1, 8, 14, 20), torch.tensor([[0.0, 10, 20, 150, 120]])).shape
        torch.Size([1, 8, 7, 7])
    """

    # So TorchScript leaves out the branches whose layers do not exist.
    __constants__ = ("no_trans", "separate_mask")

    def __init__(
        self,
        spatial_scale: float,
        pooled_size: int,
        output_dim: int,
        no_trans: bool,
        group_size: int = 1,
        part_size: int | None = None,
        sample_per_part: int = 4,
        trans_std: float = 0.0,
        deform_fc_dim: int = 1024,
        *,
        separate_mask: bool = False,
    ) -> None:
        grid = (group_size, part_size, sample_per_part, trans_std)
        super().__init__(spatial_scale, pooled_size, output_dim, no_trans, *grid)
        self.deform_fc_dim = plain(deform_fc_dim)
        self.separate_mask = bool(separate_mask)
        if no_trans:
            return
        bins, hidden = pooled_size**2, deform_fc_dim
        if separate_mask:
            self.offset_fc = _perceptron(bins * output_dim, hidden, hidden, 2 * bins)
            self.mask_fc = _perceptron(bins * output_dim, hidden, bins)
        else:
            self.offset_mask_fc = _perceptron(bins * output_dim, hidden, hidden, 3 * bins)

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:  # type: ignore[override]
        """Pools each box with the predicted offsets, and multiplies it by the predicted mask.

        Args:
            input: The feature maps, floats `[N,D*G*G,H,W]`.
            rois: Rows `[K,5]` of image index, x1, y1, x2, y2, in image pixels.

        Returns:
            The pooled features `[K,D,P,P]`, in the type of `input`.
        """
        unshifted = self._pool("DCNPooling", input, rois, None)
        if self.no_trans:
            return unshifted
        flat = unshifted.flatten(1)
        if self.separate_mask:
            predicted = torch.cat([self.offset_fc(flat), self.mask_fc(flat)], dim=1)
        else:
            predicted = self.offset_mask_fc(flat)
        planes = predicted.reshape(-1, 3, self.pooled_size, self.pooled_size)
        return self._pool("DCNPooling", input, rois, planes[:, :2]) * planes[:, 2:].sigmoid()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        found = "offset_mask_fc" if self.separate_mask else "offset_fc"
        if not self.no_trans and f"{prefix}{found}.0.weight" in state_dict:
            layout = "joint layers" if self.separate_mask else "older, separate layers"
            raise RuntimeError(
                f"the checkpoint has DCNv2's {layout} ({prefix}{found}): "
                f"make the DCNPooling with separate_mask={not self.separate_mask} to load it"
            )
        super()._load_from_state_dict(state_dict, prefix, *arguments)

"""Multi-scale deformable attention. TorchScript compiles this body."""

import torch
from torch import Tensor

from roideploy._torch.arguments import LevelSizes, as_level_sizes, as_type, like
from roideploy._torch.kernels import real_dtype
from roideploy._torch.library import OPS
from roideploy._torch.tracing import is_symbolic, record


def multi_scale_deformable_attention(
    value: Tensor,
    spatial_shapes: LevelSizes,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """Sums weighted bilinear samples of several levels, as in Deformable DETR.

    Each of Q queries has, for each head, P points on each of L levels. The levels are surrounded by
    zeros, and a location that is NaN or infinite samples those too. The value, the locations and
    the weights all get gradients.

    Args:
        value: The S cells of all levels, level by level and row by row, as `[B,S,heads,D]`. It is
            float32, float16, bfloat16 or float64.
        spatial_shapes (Tensor | Sequence[tuple[int, int]]): Each level's height and width, as
            integers `[L,2]` or as a list of pairs. They may differ from call to call.
        sampling_locations: Each point's x and y, from 0 to 1 across its level, as
            `[B,Q,heads,L,P,2]`. They are used as float32, or as float64 beside such a value.
        attention_weights: Each point's weight, as `[B,Q,heads,L,P]` of the value's type. Under
            autocast they may be of any type.

    Returns:
        The sums, as `[B,Q,heads*D]` of the value's type.

    Raises:
        ValueError: A shape or a type is wrong, or the levels do not add up to S cells. Only a CPU
            reports the latter: on CUDA, a level that does not fit gives zeros.

    Examples:
        >>> import torch
        >>> from roideploy import ops
        >>> value = torch.tensor([1.0, 2, 3, 4, 10]).view(1, 5, 1, 1)  # levels of 2×2 and 1×1
        >>> centres, weights = torch.full((1, 1, 1, 2, 1, 2), 0.5), torch.ones(1, 1, 1, 2, 1)
        >>> ops.multi_scale_deformable_attention(value, [(2, 2), (1, 1)], centres, weights)
        tensor([[[12.5000]]])
    """
    if not torch.jit.is_scripting():
        given = (value, spatial_shapes, sampling_locations, attention_weights)
        if is_symbolic(given):
            return record(multi_scale_deformable_attention, *given)
    # Dense ones take the fast kernels, which repays any copy.
    sums: Tensor = OPS.MultiScaleDeformableAttention(
        value.contiguous(),
        as_level_sizes(spatial_shapes, value),
        as_type(sampling_locations, real_dtype(value)).contiguous(),
        like(attention_weights, value).contiguous(),
    )
    return sums

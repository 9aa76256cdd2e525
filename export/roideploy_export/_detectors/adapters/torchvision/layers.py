"""Stand-ins for those of torchvision's layers that do not export well."""

from contextlib import AbstractContextManager

from torchvision.models import swin_transformer
from torchvision.ops import FrozenBatchNorm2d

from roideploy_export._detectors.adapters.norms import as_batch_norm
from roideploy_export._detectors.adapters.torchvision import swin
from roideploy_export._torch.layers import patched


def patches() -> AbstractContextManager[None]:
    return patched(
        [
            (FrozenBatchNorm2d, "forward", as_batch_norm),
            (swin_transformer, "shifted_window_attention", swin.shifted_window_attention),
        ]
    )

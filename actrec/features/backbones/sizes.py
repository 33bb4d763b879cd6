"""Refusing an input size that a backbone cannot take, and finding one that it can."""

from collections.abc import Callable

import torch
from safetensors import SafetensorError

from actrec.errors import ActrecError
from actrec.features.backbones import GOOGLENET, Backbone, timm_config, weights_file
from actrec.features.backbones.video import VideoBackbone

_STEP = 32  # the deepest stride of most networks


def require_size(backbone: Backbone, trial: Callable[[int], object]) -> None:
    """`trial` builds the network for a size and runs it. timm does not say which sizes work, so they are tried."""
    if not (cause := _failure(backbone, trial, backbone.size)):
        return
    if isinstance(backbone, VideoBackbone) and not backbone.is_timm:
        raise ActrecError(
            f"{backbone.name} cannot run ({cause}). Leave num_frames and crop_size unset, or choose another."
        )
    own = 224 if backbone.name == GOOGLENET else timm_config(backbone.name, backbone.pin).input_size[-1]
    rounded = max(-(-backbone.size // _STEP), 1) * _STEP
    for size in dict.fromkeys([rounded, own]):
        if size != backbone.size and not _failure(backbone, trial, size):
            raise ActrecError(
                f"{backbone.name} cannot run on pictures of {backbone.size} pixels ({cause}). "
                f"Set that size to {size}, which works, or choose another backbone."
            )
    raise ActrecError(f"{backbone.name} gives no feature maps that actrec can use ({cause}). Choose another backbone.")


def _failure(backbone: Backbone, trial: Callable[[int], object], size: int) -> str:
    """The start of the error's message, on one line; empty if the trial passes."""
    try:
        trial(size)
    except (ActrecError, MemoryError, torch.OutOfMemoryError):
        raise
    except SafetensorError as error:
        file = weights_file(backbone.name, backbone.pin).resolve()
        raise ActrecError(f"{file}: these weights are damaged. Delete it, and it is downloaded again.") from error
    except Exception as error:  # each family fails in its own way
        words = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        return words if len(words) <= 160 else f"{words[:160]}..."
    return ""

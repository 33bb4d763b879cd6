"""Classes as vectors in the video model's own space, from their names or descriptions."""

import re
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from actrec.features.backbones.video import VideoBackbone
from actrec.features.backbones.video_encoders import encode_text
from actrec.features.cache import DamagedEntry, entry, load_features, save_features
from actrec.metrics import cross_entropy

_FACTORS = 31  # that are tried, from 0 to 1.5
_EVIDENCE = 3.0  # in nats over all clips; meaningless names gain as much about once in 140 times
_SHARE = 0.5  # of the best factor: the clips themselves say a part of what the names do


def words(name: str) -> str:
    """`brush_hair` and `BrushHair` are `brush hair`."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|_", " ", name).split()).lower()


def class_vectors(backbone: VideoBackbone, classes: Sequence[Sequence[str]]) -> Tensor:
    """(classes, D), from each class's descriptions. Their products with a unit video vector are logits about 0."""
    texts = [[words(text) for text in descriptions] for descriptions in classes]
    path = entry("features", ["text", backbone.fingerprint(), texts], ".npy")
    with suppress(FileNotFoundError, DamagedEntry):
        return torch.from_numpy(load_features(path))
    each = encode_text(backbone, [text for descriptions in texts for text in descriptions])
    means = torch.stack([some.mean(0) for some in each.split(list(map(len, texts)))])
    vectors = torch.nn.functional.normalize(means) * each[0].norm()
    save_features(path, (vectors := vectors - vectors.mean(0)).numpy())
    return vectors


def trust(logits: Tensor, targets: Tensor, multilabel: bool) -> float:
    """The factor on the names' (clips, classes) logits, or 0 unless they clearly tell the classes apart.

    The names have learnt from no clip, so every training clip validates them, even with one clip a class.
    """
    base = targets.mean().logit(1e-3)  # under a softmax it changes nothing
    factors = torch.linspace(0, 1.5, _FACTORS).tolist()
    losses = [float(cross_entropy(base + factor * logits, targets, multilabel).sum()) for factor in factors]
    return _SHARE * factors[losses.index(min(losses))] if losses[0] - min(losses) > _EVIDENCE else 0.0

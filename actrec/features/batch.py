"""Running extractors on a batch of clips. An export carries this file, so it imports no torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from actrec.features.backbones import Backbone
from actrec.features.base import Crops, Extractor, Inputs

NO_FEATURES = np.empty(0, np.float16)
_LARGEST = 6e4  # float16 ends just above


class Backend:
    """Where the networks run: torch on a device, or ONNX Runtime. `Any` stands for its kind of array."""

    def encode(self, backbone: Backbone, images: np.ndarray) -> Sequence[Any]:
        """(N, size, size, 3) uint8 to (N, H, W, D) maps and (N, D) summaries."""
        raise NotImplementedError

    def forward(self, extractor: Extractor, inputs: dict[str, Any]) -> np.ndarray:
        """Run the extractor's network, and bring its features back."""
        raise NotImplementedError

    def place(self, array: np.ndarray) -> Any:
        return array

    def extract(self, clips: Sequence[Mapping[Extractor, Inputs]]) -> list[dict[Extractor, np.ndarray]]:
        """Each clip's features. Each backbone and each extractor's network runs once, on all the clips together."""
        features = [dict.fromkeys(clip, NO_FEATURES) for clip in clips]
        for extractor, (inputs, steps) in self.encoded(clips).items():
            values = self.forward(extractor, inputs)
            values = values if values.dtype == np.float16 else values.clip(-_LARGEST, _LARGEST).astype(np.float16)
            for found, own in zip(features, np.split(values, np.cumsum(steps)[:-1]), strict=True):
                found |= {extractor: own} if len(own) else {}
        return features

    def encoded(self, clips: Sequence[Mapping[Extractor, Inputs]]) -> dict[Extractor, tuple[dict[str, Any], list[int]]]:
        """For each extractor that has steps: all the clips' inputs with their crops encoded, and each clip's steps."""
        images: dict[Backbone, dict[int, np.ndarray]] = {}
        for crops in (each for clip in clips for inputs in clip.values() for each in inputs.values()):
            if isinstance(crops, Crops) and len(crops):
                images.setdefault(crops.backbone, {}).update({id(x): x for x in crops.images if x is not None})
        outputs = {
            backbone: self.encode(backbone, np.stack([*found.values()] or [backbone.blank]))
            for backbone, found in images.items()
        }

        def join(parts: list[Any]) -> Any:
            if not isinstance(first := parts[0], Crops):
                return np.concatenate(parts)
            row = {key: row for row, key in enumerate(images[first.backbone])}
            rows = np.array([row.get(id(x), -1) for part in parts for x in part.images]).reshape(-1, *first.each)
            values = outputs[first.backbone][first.output == "summaries"][self.place(rows)]
            return values * self.place((rows >= 0).reshape(rows.shape + (1,) * (values.ndim - rows.ndim)))

        batches = {}
        for extractor in dict.fromkeys(extractor for clip in clips for extractor in clip):
            steps = [len(next(iter(clip.get(extractor, {}).values()), ())) for clip in clips]
            if parts := [clip[extractor] for clip, count in zip(clips, steps, strict=True) if count]:
                batches[extractor] = {name: join([part[name] for part in parts]) for name in parts[0]}, steps
        return batches

"""The contract of an extractor."""

from dataclasses import dataclass

from actrec.specs import Part


@dataclass(frozen=True, kw_only=True)
class Extractor(Part):
    """Turns a clip into one float16 array, (frames, ...). No frames means that the branch abstains.

    It is frozen and deterministic, and its fields are its cache key.
    """

    @property
    def needs(self) -> frozenset[str]:
        """Which of "video", "joints" (of any kind), "2D joints" (in the image) and "3D joints"."""
        raise NotImplementedError

    @property
    def uses_joints(self) -> bool:
        """Whether joints change its output. It may use them without needing them."""
        return bool(self.needs - {"video"})

    def fingerprint(self) -> list[str]:
        """Identify the weights that it runs."""
        return []

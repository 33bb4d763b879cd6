"""The base class of every dataset."""

from dataclasses import dataclass
from pathlib import Path

from pytorch_lightning import LightningDataModule

from actrec.records import Listing


@dataclass(kw_only=True, eq=False)
class ActionData(LightningDataModule):
    root: Path | None = None

    def __post_init__(self) -> None:
        super().__init__()

    def find(self) -> Listing:
        """List the recordings and the protocol's folds, without opening any clip."""
        raise NotImplementedError

"""The base class of the public datasets."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from actrec.errors import ActrecError
from actrec.layouts import Layout
from actrec.readers.video import VIDEO_SUFFIXES
from actrec.records import Fold, Labels, Listing, Recording
from actrec.training.data import ActionData
from data_modules.files import dataset_folder, entries, is_folder

VIDEO = f"(?:{'|'.join(map(re.escape, sorted(VIDEO_SUFFIXES)))})"  # copies are often converted
DEPTH = 6  # folders below the root


@dataclass(kw_only=True, eq=False)
class PublicData(ActionData):
    """A dataset that is read as it was unpacked, wherever below the root that was."""

    title: ClassVar[str]
    folder_name: ClassVar[str]  # under $ACTREC_DATA
    source: ClassVar[str]
    contents: ClassVar[str]

    def search(self, *patterns: str) -> list[dict[tuple[str, ...], Path]]:
        """Map each pattern's captures to the path whose end it matches. Of two copies, the nearer wins.

        A folder that matches is not entered, which spares listing its frames.
        """
        home = dataset_folder(self.root, self.folder_name)
        if home is None or not home.is_dir():
            raise self.not_found()
        compiled = [re.compile(f"/{pattern}$", re.IGNORECASE) for pattern in patterns]
        found: list[dict[tuple[str, ...], Path]] = [{} for _ in patterns]
        level = [str(home)]
        for _ in range(DEPTH):
            below = []
            for entry in (entry for folder in level for entry in entries(folder)):
                text = entry.path.replace(os.sep, "/")
                for pattern, paths in zip(compiled, found, strict=True):
                    if match := pattern.search(text):
                        paths.setdefault(match.groups(), Path(entry.path))
                        break
                else:
                    if is_folder(entry) and os.access(entry.path, os.R_OK):
                        below.append(entry.path)
            level = below
        return found

    def not_found(self, what: str = "clips") -> ActrecError:
        home = dataset_folder(self.root, self.folder_name)
        if home is None:
            cause = f"No folder was given for {self.title}"
        else:
            cause = f"{home} holds no {what} of {self.title}" if home.is_dir() else f"{home} is not a folder"
        return ActrecError(
            f"{cause}. Get {self.title} from {self.source} and unpack it, so that a folder holds "
            f"{self.contents}. Give that folder as --data.root, or put it at $ACTREC_DATA/{self.folder_name}."
        )

    def listing(
        self,
        recordings: Sequence[Recording],
        folds: Sequence[Fold],
        expected_clips: int,
        layout: Layout | None = None,
        notes: Sequence[str] = (),
        multilabel: bool = False,
        mean_over_folds: bool = False,
    ) -> Listing:
        """Keep the folds that can be run, the recordings in them, and the classes of those."""
        if not recordings:
            raise self.not_found()
        usable = [fold for fold in folds if fold.train and fold.test]
        lacking = [
            f"Fold {fold.name} has {len(fold.train)} training and {len(fold.test)} test clips"
            for fold in folds
            if not (fold.train and fold.test)
        ]
        if not usable:
            raise ActrecError(
                f"The {len(recordings)} clips found of {self.title} are too few for the protocol. "
                f"{lacking[0]}. Add more of the dataset, or choose another --data.protocol."
            )
        used = set().union(*(fold.train + fold.test for fold in usable))
        kept = sorted((clip for clip in recordings if clip.id in used), key=lambda clip: clip.id)
        return Listing(
            recordings=kept,
            labels=Labels(tuple(sorted({label for clip in kept for label in clip.labels})), multilabel),
            folds=usable,
            layout=layout if any(clip.skeleton for clip in kept) else None,
            expected_clips=expected_clips,
            mean_over_folds=mean_over_folds,
            notes=(*notes, *(f"{fold}, so it is left out." for fold in lacking)),
        )

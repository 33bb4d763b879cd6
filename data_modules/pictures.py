"""The base class of the datasets of single pictures, which only `actrec pose` reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from zipfile import BadZipFile

import numpy as np

from actrec.errors import ActrecError, BadFile
from actrec.layouts import Layout
from actrec.pose.trainable.pictures import Examples, PictureData, Pictures
from actrec.pose.trainable.targets import CHANNELS
from data_modules.files import dataset_folder


@dataclass(kw_only=True)
class PictureSet(PictureData):
    """A folder `images`, and a file of joints for each side of the split.

    Args:
        root: The dataset's folder.
        train: The file of the training pictures' joints, under the root.
        held_out: That of the pictures to score on. None: no scores.
    """

    root: Path | None = None
    train: str | None = None
    held_out: str | None = None

    title: ClassVar[str]
    folder_name: ClassVar[str]  # under $ACTREC_DATA
    layout: ClassVar[Layout]
    labelled_by: ClassVar[str]
    form: ClassVar[str]

    def read(self, file: Path) -> tuple[list[str], np.ndarray]:
        """The pictures' names, and their (pictures, joints, 7) targets."""
        raise NotImplementedError

    def examples(self) -> Examples:
        home = dataset_folder(self.root, self.folder_name)
        if home is None or not (home / "images").is_dir():
            raise ActrecError(
                f"{f'{home} holds no folder `images` of' if home else 'No folder was given for'} {self.title}. "
                f"Give the dataset's folder as the source's data.root, or put it at $ACTREC_DATA/{self.folder_name}."
            )
        train, held_out = self._pictures(home, self.train), self._pictures(home, self.held_out)
        tested = set(held_out.paths)
        kept = [row for row, path in enumerate(train.paths) if path not in tested]
        notes = [f"{len(train) - len(kept)} training people are in a held-out picture, and are left out."]
        return Examples(train.take(kept), held_out, self.labelled_by, notes=notes * (len(kept) < len(train)))

    def _pictures(self, home: Path, name: str | None) -> Pictures:
        if name is None:
            return Pictures([], np.empty((0, len(self.layout), CHANNELS), np.float32), self.layout)
        file = home / name
        if not file.is_file():
            raise BadFile(file, "there is no such file", "Name the files as the source's data.train and data.held_out")
        try:
            names, targets = self.read(file)
            if len(names) != len(targets) or not np.isfinite(targets).all():
                raise ValueError("it lacks numbers for some pictures")
        except (ValueError, KeyError, TypeError, IndexError, EOFError, BadZipFile) as error:
            cause = f"it is not {self.title}'s joints ({type(error).__name__}: {error})"
            raise BadFile(file, cause, f"Give {self.form}") from error
        paths = [home / "images" / each for each in names]
        if missing := [path for path in paths if not path.is_file()]:
            cause = f"{len(missing)} of its {len(paths)} pictures are missing, such as {missing[0]}"
            raise BadFile(file, cause, f"Unpack all of {self.title}")
        return Pictures(list(map(str, paths)), targets, self.layout)

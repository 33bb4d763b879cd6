"""HMDB-51 (Kuehne et al., ICCV 2011), and its part JHMDB (Jhuang et al., ICCV 2013)."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from actrec.errors import BadFile
from actrec.records import Fold, Listing, Recording
from data_modules.files import read_text
from data_modules.public import VIDEO, PublicData

TRAIN, TEST, UNUSED = "1", "2", "0"


@dataclass(kw_only=True, eq=False)
class HMDB51(PublicData):
    """51 actions from films and the web, in three splits of 3,570 training and 1,530 test clips.

    Args:
        protocol: One split, or the mean accuracy over all three.
    """

    protocol: Literal["three_splits", "split_1", "split_2", "split_3"] = "three_splits"

    title = "HMDB-51"
    folder_name = "hmdb51"
    source = "https://serre.lab.brown.edu/hmdb51.html"
    contents = (
        "hmdb51_org/<class>/*.avi (each class is a RAR archive inside the download) and "
        "testTrainMulti_7030_splits/<class>_test_split1.txt"
    )
    clips_in_a_split: ClassVar[int] = 5100
    clips_in_any_split: ClassVar[int] = 6371  # of the 6,766 in the download

    def find(self) -> Listing:
        lists, videos = self.search(r"([^/]+)_test_split([123])\.txt", rf"([^/]+)/([^/]+){VIDEO}")
        numbers = "123" if self.protocol == "three_splits" else self.protocol[-1]
        if not any(number in numbers for _, number in lists):
            raise self.not_found("split files")
        recordings, folds, notes = {}, [], []
        for number in numbers:
            sides: dict[str, list[tuple[str, str]]] = {TRAIN: [], TEST: [], UNUSED: []}
            for (label, split), path in lists.items():
                for name, side in _read_split(path).items() if split == number else ():
                    sides[side].append((label, name))
            train, test = ([key for key in sides[side] if key in videos] for side in (TRAIN, TEST))
            for label, name in train + test:
                source = name.rpartition(f"_{label}_")[0] or name
                recordings[label, name] = Recording(
                    f"{label}/{name}", (label,), video=videos[label, name], group=f"{label}/{source}"
                )
            folds.append(Fold(f"split_{number}", tuple(map("/".join, train)), tuple(map("/".join, test))))
            if len(train) + len(test) < len(sides[TRAIN]) + len(sides[TEST]):
                notes.append(
                    f"Split {number} lists {len(sides[TRAIN]):,} training and {len(sides[TEST]):,} test "
                    f"clips, of which {len(train):,} and {len(test):,} are here."
                )
        expected = self.clips_in_a_split if len(numbers) == 1 else self.clips_in_any_split
        return self.listing(list(recordings.values()), folds, expected, notes=notes, mean_over_folds=True)


@dataclass(kw_only=True, eq=False)
class JHMDB(HMDB51):
    """928 clips of 21 of HMDB-51's actions, cut to 40 frames at most, in three splits of about 660 and 268."""

    title = "JHMDB"
    folder_name = "jhmdb"
    source = "http://jhmdb.is.tue.mpg.de"
    contents = "ReCompress_Videos/<class>/*.avi and splits/<class>_test_split1.txt"
    clips_in_a_split = clips_in_any_split = 928


def _read_split(path: Path) -> dict[str, str]:
    """Map each clip's name, without its suffix, to its side."""
    sides = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        match line.strip().rsplit(None, 1):
            case [name, side] if side in (TRAIN, TEST, UNUSED):
                sides[name.removesuffix(".avi")] = side
            case [_, *_]:
                raise BadFile(path, f"line {number} is not a video and 0, 1 or 2", "Unpack the splits again")
    return sides

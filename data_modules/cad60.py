"""The Cornell Activity Dataset, CAD-60 (Sung et al., 2011)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from actrec.errors import BadFile
from actrec.layouts import OPENNI15
from actrec.records import Listing, Recording
from data_modules.files import entries, read_text
from data_modules.folds import leave_one_group_out
from data_modules.public import PublicData

NEUTRAL = ("still", "random")


@dataclass(kw_only=True, eq=False)
class CAD60(PublicData):
    """68 clips by 4 subjects: 12 activities, `still` and `random`.

    Args:
        protocol: The dataset's "new person" setting, over all rooms at once.
        neutral: Keep `still` and `random` as classes. Without them there are 60 clips.
    """

    protocol: Literal["leave_one_subject_out"] = "leave_one_subject_out"
    neutral: bool = True

    title = "CAD-60"
    folder_name = "cad60"
    source = "its author, Jaeyong Sung, on request (http://pr.cs.cornell.edu/humanactivities/ is down)"
    contents = "data1/activityLabel.txt, with data1/<id>.txt, data1/<id>/RGB_1.png or both, and so on to data4"

    def find(self) -> Listing:
        lists, skeletons, folders = self.search(r"([^/]+)/activityLabel\.txt", r"(\d{10})\.txt", r"(\d{10})")
        recordings = {}
        for (subject,), path in lists.items():
            for name, label in _labels(path).items():
                skeleton, video = skeletons.get((name,)), folders.get((name,))
                if video and not any(entry.name.upper().startswith("RGB_") for entry in entries(video)):
                    video = None
                if (skeleton or video) and (self.neutral or label not in NEUTRAL):
                    recordings[name] = Recording(name, (label,), video, skeleton, subject)
        clips = list(recordings.values())
        return self.listing(clips, leave_one_group_out(clips), 68 if self.neutral else 60, OPENNI15)


def _labels(path: Path) -> dict[str, str]:
    labels = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        name, _, label = (part.strip(", \t") for part in line.partition(","))
        if name.isdecimal() and label:
            labels[name] = label
        elif name not in ("", "END"):
            raise BadFile(path, f"line {number} is not `id,activity`", "Unpack CAD-60 again")
    return labels

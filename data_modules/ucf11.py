"""UCF-11, also called YouTube Action (Liu et al., CVPR 2009)."""

from dataclasses import dataclass
from typing import Literal

from actrec.records import Listing, Recording
from data_modules.folds import group_names, hold_out, leave_one_group_out
from data_modules.public import VIDEO, PublicData


@dataclass(kw_only=True, eq=False)
class UCF11(PublicData):
    """1,600 clips of 11 actions, in 25 groups. A class's clips in one group come from one source video.

    Args:
        protocol: `holdout` is the paper's 975 to 625. That names no list, so the last groups are tested.
    """

    protocol: Literal["leave_one_group_out", "holdout"] = "leave_one_group_out"

    title = "UCF-11"
    folder_name = "ucf11"
    source = "https://www.crcv.ucf.edu/data/UCF_YouTube_Action.php"
    contents = "<class>/v_<name>_<group>/v_<name>_<group>_<clip>.avi or .mpg"

    def find(self) -> Listing:
        (videos,) = self.search(rf"([^/]+)/(?:v_[^/]+/)?(v_[^/]+_(\d\d)_\d+)({VIDEO})")
        # The two releases cut the same footage differently, so they are never mixed.
        updated = {key: path for key, path in videos.items() if key[-1].lower() == ".mpg"}
        first = {key: path for key, path in videos.items() if key not in updated}
        release = max(updated, first, key=len)
        notes = []
        if updated and first:
            notes.append(f"Both releases are here. The one in {'.mpg' if release is updated else '.avi'} is used.")
        clips = {
            (label, name): Recording(f"{label}/{name}", (label,), video=path, group=group)
            for (label, name, group, _), path in release.items()
        }
        recordings = list(clips.values())
        if self.protocol == "holdout":
            groups = group_names(recordings)
            tested = groups[round(len(groups) * 975 / 1600) :]
            folds = [hold_out("holdout", recordings, lambda clip: clip.group in tested)]
        else:
            folds = leave_one_group_out(recordings)
        return self.listing(recordings, folds, expected_clips=1600, notes=notes)

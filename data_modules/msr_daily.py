"""MSRDailyActivity3D (Wang et al., CVPR 2012)."""

from dataclasses import dataclass
from typing import Literal

from actrec.layouts import KINECT20
from actrec.records import Listing, Recording
from data_modules.folds import hold_out, leave_one_group_out
from data_modules.public import VIDEO, PublicData

ACTIONS = (
    *("drink", "eat", "read book", "call cellphone", "write on paper", "use laptop", "use vacuum cleaner"),
    *("cheer up", "sit still", "toss paper", "play game", "lie down on sofa", "walk", "play guitar"),
    *("stand up", "sit down"),
)
EVEN_SUBJECTS = ("s02", "s04", "s06", "s08", "s10")


@dataclass(kw_only=True, eq=False)
class MSRDaily(PublicData):
    """320 clips: 16 actions by 10 subjects, twice each.

    Args:
        protocol: `cross_subject` trains on the odd subjects and tests on the even ones.
    """

    protocol: Literal["cross_subject", "leave_one_subject_out"] = "cross_subject"

    title = "MSRDailyActivity3D"
    folder_name = "msr_daily"
    source = "its author, Jiang Wang (https://wangjiangb.github.io/my_data.html now offers only cropped depth)"
    contents = "a01_s01_e01_skeleton.txt, a01_s01_e01_rgb.avi or both"

    def find(self) -> Listing:
        clip = r"(a(0[1-9]|1[0-6])_(s\d\d)_e\d\d)"
        skeletons, videos = self.search(rf"{clip}_skeleton\.txt", rf"{clip}_rgb{VIDEO}")
        recordings = []
        for key in sorted(skeletons | videos):
            name, action, subject = key
            label = ACTIONS[int(action) - 1]
            recordings.append(Recording(name, (label,), videos.get(key), skeletons.get(key), subject.lower()))
        if self.protocol == "cross_subject":
            folds = [hold_out("cross_subject", recordings, lambda clip: clip.group in EVEN_SUBJECTS)]
        else:
            folds = leave_one_group_out(recordings)
        return self.listing(recordings, folds, expected_clips=320, layout=KINECT20)

"""Northwestern-UCLA Multiview Action 3D (Wang et al., CVPR 2014)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from actrec.layouts import KINECT20
from actrec.readers.skeleton.nw_ucla import FILE_LIST, RGB_FRAME
from actrec.records import Listing, Recording
from data_modules.files import entries
from data_modules.folds import hold_out, leave_one_group_out
from data_modules.public import VIDEO, PublicData

ACTIONS = {
    "01": "pick up with one hand",
    "02": "pick up with two hands",
    "03": "drop trash",
    "04": "walk around",
    "05": "sit down",
    "06": "stand up",
    "08": "donning",
    "09": "doffing",
    "11": "throw",
    "12": "carry",
}
TEST_VIEW = {"cross_view": "3", "views_1_3_to_2": "2", "views_2_3_to_1": "1", "view_1_to_2": "2"}


@dataclass(kw_only=True, eq=False)
class NWUCLA(PublicData):
    """1,484 clips of 10 actions by 10 subjects, from three Kinects.

    Args:
        protocol: `cross_view` trains on views 1 and 2 and tests on view 3. `view_1_to_2` is for tuning: it
            leaves view 3 out.
    """

    protocol: Literal["cross_view", "views_1_3_to_2", "views_2_3_to_1", "view_1_to_2", "leave_one_subject_out"] = (
        "cross_view"
    )

    title = "NW-UCLA"
    folder_name = "nw_ucla"
    source = "https://wangjiangb.github.io/my_data.html"
    contents = "multiview_action/view_1/a01_s01_e00/fileList.txt, or all_sqe/a01_s01_e00_v01.json"

    def find(self) -> Listing:
        converted, folders, films = self.search(
            r"a(\d\d)_(s\d\d)_(e\d\d)_v0(\d)\.json",
            r"view_(\d)/a(\d\d)_(s\d\d)_(e\d\d)",
            rf"a(\d\d)/v0(\d)_(s\d\d)_(e\d\d){VIDEO}",
        )
        skeletons = dict(converted)
        videos: dict[tuple[str, ...], Path] = {
            (action, subject, take, view): path for (action, view, subject, take), path in films.items()
        }
        for (view, action, subject, take), folder in folders.items():
            names = [entry.name for entry in entries(folder)]
            if FILE_LIST in names and any(name.endswith("_skeletons.txt") for name in names):
                skeletons[action, subject, take, view] = folder / FILE_LIST
            if any(map(RGB_FRAME.fullmatch, names)):
                videos[action, subject, take, view] = folder

        tuning = self.protocol == "view_1_to_2"
        recordings = []
        for key in sorted(skeletons | videos):
            action, subject, take, view = key
            if action in ACTIONS and not (tuning and view == "3"):
                name = f"a{action}_{subject}_{take}_v0{view}"
                recordings.append(Recording(name, (ACTIONS[action],), videos.get(key), skeletons.get(key), subject))
        if self.protocol == "leave_one_subject_out":
            folds = leave_one_group_out(recordings)
        else:
            tested = TEST_VIEW[self.protocol]
            folds = [hold_out(f"view_{tested}", recordings, lambda clip: clip.id.endswith(tested))]
        return self.listing(recordings, folds, expected_clips=1020 if tuning else 1484, layout=KINECT20)

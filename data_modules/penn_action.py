"""Penn Action (Zhang et al., ICCV 2013)."""

from dataclasses import dataclass
from typing import Literal

from actrec.errors import BadFile
from actrec.layouts import PENN13
from actrec.readers.skeleton import read_skeleton
from actrec.readers.skeleton.penn_action import read_fields
from actrec.records import Listing, Recording
from data_modules.folds import hold_out
from data_modules.public import PublicData


@dataclass(kw_only=True, eq=False)
class PennAction(PublicData):
    """2,326 clips of 15 sports actions, with 13 joints annotated in each frame.

    Args:
        protocol: The split in the label files: 1,258 training and 1,068 test clips.
    """

    protocol: Literal["standard"] = "standard"

    title = "Penn Action"
    folder_name = "penn_action"
    source = "https://dreamdragon.github.io/PennAction/"
    contents = "labels/0001.mat and, for RGB, frames/0001/000001.jpg"

    def find(self) -> Listing:
        files, frames = self.search(r"labels/(\d{4})\.mat", r"frames/(\d{4})")
        recordings, tested = [], set()
        for (name,), path in files.items():
            labels: tuple[str, ...] = ()
            try:
                action, train = read_fields(path, ("action", "train"))
                labels = (str(action.item()).strip(),)
                if train.item() != 1:
                    tested.add(name)
            except ValueError as error:
                try:
                    read_skeleton(path)
                except BadFile:
                    pass  # it is listed without a label, to be reported with the other unreadable clips
                else:
                    raise BadFile(path, str(error), "Unpack Penn Action again") from error
            recordings.append(Recording(name, labels, frames.get((name,)), path))
        fold = hold_out("standard", recordings, lambda clip: clip.id in tested)
        return self.listing(recordings, [fold], expected_clips=2326, layout=PENN13)

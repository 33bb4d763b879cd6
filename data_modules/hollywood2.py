"""Hollywood2 (Marszałek et al., CVPR 2009)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from actrec.errors import BadFile
from actrec.records import Listing, Recording
from data_modules.files import read_text
from data_modules.folds import hold_out
from data_modules.public import VIDEO, PublicData


@dataclass(kw_only=True, eq=False)
class Hollywood2(PublicData):
    """12 actions from films. A clip can show several, so the metric is mean average precision.

    Args:
        protocol: The 823 training clips with checked labels, against the 884 test clips.
    """

    protocol: Literal["standard"] = "standard"

    title = "Hollywood2"
    folder_name = "hollywood2"
    source = "https://www.di.ens.fr/~laptev/actions/hollywood2/"
    contents = "AVIClips/actioncliptrain00001.avi and ClipSets/<Action>_train.txt, and the same for test"

    def find(self) -> Listing:
        lists, videos = self.search(
            r"ClipSets/(?!actions_)([^/]+)_(train|test)\.txt", rf"(actionclip(?:train|test)\d+){VIDEO}"
        )
        if not lists:
            raise self.not_found("ClipSets")
        labels: dict[str, list[str]] = {}
        for (action, side), path in sorted(lists.items()):
            if len({other for name, other in lists if name == action}) < 2:
                cause = f"{action} has labels for the {side} clips only"
                raise BadFile(path, cause, "Unpack ClipSets again, with both its _train and _test files")
            for name, shown in _read_set(path).items():
                labels.setdefault(name, []).extend([action] if shown else [])
        recordings = [Recording(name, tuple(labels[name]), path) for (name,), path in videos.items() if name in labels]
        fold = hold_out("standard", recordings, lambda clip: "test" in clip.id)
        return self.listing(recordings, [fold], expected_clips=823 + 884, multilabel=True)


def _read_set(path: Path) -> dict[str, bool]:
    shown = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        match line.split():
            case [name, "1" | "-1" as mark]:
                shown[name] = mark == "1"
            case [_, *_]:
                raise BadFile(path, f"line {number} is not a clip and 1 or -1", "Unpack ClipSets again")
    return shown

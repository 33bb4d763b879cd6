"""NTU RGB+D (Shahroudy et al., CVPR 2016)."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from actrec.layouts import KINECT25
from actrec.records import Listing, Recording
from data_modules.files import read_text
from data_modules.folds import hold_out
from data_modules.public import VIDEO, PublicData

ACTIONS = (
    *("drink water", "eat meal", "brush teeth", "brush hair", "drop"),
    *("pick up", "throw", "sit down", "stand up", "clap"),
    *("read", "write", "tear up paper", "put on jacket", "take off jacket"),
    *("put on a shoe", "take off a shoe", "put on glasses", "take off glasses", "put on a hat"),
    *("take off a hat", "cheer up", "wave hand", "kick something", "reach into pocket"),
    *("hop", "jump up", "phone call", "play with phone", "type on a keyboard"),
    *("point to something", "take a selfie", "check time", "rub two hands", "nod head or bow"),
    *("shake head", "wipe face", "salute", "put palms together", "cross hands in front"),
    *("sneeze or cough", "stagger", "fall down", "headache", "chest pain"),
    *("back pain", "neck pain", "nausea or vomiting", "fan self", "punch or slap someone"),
    *("kick someone", "push someone", "pat someone on the back", "point at someone", "hug someone"),
    *("give something", "touch someone's pocket", "shake hands", "walk towards", "walk apart"),
)
TRAINING_SUBJECTS = {f"P{n:03}" for n in (1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38)}
MISSING_LIST = "Matlab/NTU_RGBD_samples_with_missing_skeletons.txt from https://github.com/shahroudy/NTURGB-D"


@dataclass(kw_only=True, eq=False)
class NTU(PublicData):
    """56,880 clips of 60 actions by 40 subjects, from three Kinects. 302 have no usable skeleton.

    Args:
        protocol: `cross_subject` trains on 20 fixed subjects, and `cross_view` on cameras 2 and 3.
    """

    protocol: Literal["cross_subject", "cross_view"] = "cross_subject"

    drops_empty_skeletons: ClassVar[bool] = True
    title = "NTU RGB+D"
    folder_name = "ntu"
    source = "https://rose1.ntu.edu.sg/dataset/actionRecognition/"
    contents = (
        "nturgb+d_skeletons/S001C001P001R001A001.skeleton, nturgb+d_rgb/S001C001P001R001A001_rgb.avi or both, "
        f"and {MISSING_LIST}"
    )

    def find(self) -> Listing:
        clip = r"(S\d{3}C\d{3}P\d{3}R\d{3}A\d{3})"
        skeletons, videos, lists = self.search(
            rf"{clip}\.skeleton", rf"{clip}_rgb{VIDEO}", r"([^/]*missing_skeletons)\.txt"
        )
        missing = {word for path in lists.values() for word in read_text(path).split()}
        recordings, later, unusable = [], 0, 0
        for key in sorted(skeletons | videos):
            name = key[0].upper()
            action = int(name[-3:])
            if not 1 <= action <= len(ACTIONS):
                later += 1
            elif name in missing:
                unusable += 1
            else:
                labels = (ACTIONS[action - 1],)
                recordings.append(Recording(name, labels, videos.get(key), skeletons.get(key), name[8:12]))
        notes = []
        if later:
            notes.append(f"{later:,} clips of NTU RGB+D 120's further actions are left out.")
        if unusable:
            notes.append(f"{unusable:,} clips on the authors' list of missing skeletons are left out.")
        if not lists:
            notes.append(
                "The authors' list of 302 clips with missing skeletons is not here, and only about half of those can "
                f"be told from their files. To follow the protocol, put {MISSING_LIST} in the dataset's folder."
            )
        if self.protocol == "cross_subject":
            fold = hold_out(self.protocol, recordings, lambda clip: clip.group not in TRAINING_SUBJECTS)
        else:
            fold = hold_out(self.protocol, recordings, lambda clip: clip.id[4:8] == "C001")
        return self.listing(recordings, [fold], expected_clips=56_880 - 302, layout=KINECT25, notes=notes)

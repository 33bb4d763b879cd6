"""NTU RGB+D (Shahroudy et al., CVPR 2016), and NTU RGB+D 120 (Liu et al., PAMI 2019)."""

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
    *("put on headphones", "take off headphones", "shoot at the basket", "bounce a ball", "swing a tennis bat"),
    *("juggle a table tennis ball", "hush", "flick hair", "thumb up", "thumb down"),
    *("make an OK sign", "make a victory sign", "staple a book", "count money", "cut nails"),
    *("cut paper", "snap fingers", "open a bottle", "sniff", "squat down"),
    *("toss a coin", "fold paper", "ball up paper", "play with a magic cube", "apply cream to the face"),
    *("apply cream to a hand", "put on a bag", "take off a bag", "put something into a bag", "take from a bag"),
    *("open a box", "move heavy objects", "shake a fist", "throw up a hat", "hands up"),
    *("cross arms", "arm circles", "arm swings", "run on the spot", "butt kicks"),
    *("cross toe touch", "side kick", "yawn", "stretch", "blow the nose"),
    *("hit someone with something", "wield a knife", "knock someone over", "grab someone's things", "shoot a gun"),
    *("step on a foot", "high five", "cheers and drink", "carry together", "take a photo of someone"),
    *("follow someone", "whisper", "exchange things", "support someone", "rock paper scissors"),
)
CLIP = r"(S\d{3}C\d{3}P\d{3}R\d{3}A\d{3})"
_TRAINED_60 = (1, 2, 4, 5, 8, 9, *range(13, 20), 25, 27, 28, 31, 34, 35, 38)
_TRAINED_120 = (45, 46, 47, 49, 50, *range(52, 60), 70, 74, 78, *range(80, 87), 89, *range(91, 96), 97, 98, 100, 103)
TRAINING_SUBJECTS = {f"P{n:03}" for n in _TRAINED_60 + _TRAINED_120}
MISSING_LIST = "Matlab/NTU_RGBD_samples_with_missing_skeletons.txt from https://github.com/shahroudy/NTURGB-D"


@dataclass(kw_only=True, eq=False)
class NTU(PublicData):
    """56,880 clips of 60 actions by 40 subjects, from three Kinects. 302 have no usable skeleton.

    Args:
        protocol: `cross_subject` trains on 20 fixed subjects, and `cross_view` on cameras 2 and 3.
            NTU RGB+D 120 has 114,480 clips: `cross_subject_120` trains on 53 subjects, and `cross_setup_120` on the
            even setups.
    """

    protocol: Literal["cross_subject", "cross_view", "cross_subject_120", "cross_setup_120"] = "cross_subject"

    drops_empty_skeletons: ClassVar[bool] = True
    title = "NTU RGB+D"
    folder_name = "ntu"
    source = "https://rose1.ntu.edu.sg/dataset/actionRecognition/"
    contents = (
        "nturgb+d_skeletons/S001C001P001R001A001.skeleton, nturgb+d_rgb/S001C001P001R001A001_rgb.avi or both, "
        f"and {MISSING_LIST}"
    )

    def find(self) -> Listing:
        actions, expected, spoilt = (120, 114_480, 535) if self.protocol.endswith("120") else (60, 56_880, 302)
        skeletons, videos, lists = self.search(
            rf"{CLIP}\.skeleton", rf"{CLIP}_rgb{VIDEO}", r"([^/]*missing_skeletons)\.txt"
        )
        missing = {word for path in lists.values() for word in read_text(path).split()}
        recordings, later, unusable = [], 0, 0
        for key in sorted(skeletons | videos):
            name = key[0].upper()
            action = int(name[-3:])
            if not 1 <= action <= actions:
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
        wanted = MISSING_LIST.replace("RGBD_", "RGBD120_") if actions > 60 else MISSING_LIST
        if not any(actions == 60 or "120" in name for (name,) in lists):
            notes.append(
                f"The authors' list of {spoilt} clips with missing skeletons is not here, and not all of those can "
                f"be told from their files. To follow the protocol, put {wanted} in the dataset's folder."
            )
        if self.protocol == "cross_setup_120":
            fold = hold_out(self.protocol, recordings, lambda clip: int(clip.id[1:4]) % 2 == 1)
        elif self.protocol.startswith("cross_subject"):
            fold = hold_out(self.protocol, recordings, lambda clip: clip.group not in TRAINING_SUBJECTS)
        else:
            fold = hold_out(self.protocol, recordings, lambda clip: clip.id[4:8] == "C001")
        return self.listing(recordings, [fold], expected_clips=expected - spoilt, layout=KINECT25, notes=notes)

"""MPII Human Pose (Andriluka et al., CVPR 2014), in its common conversion to JSON."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.layouts import MPII16
from actrec.pose.trainable.targets import make_targets
from data_modules.pictures import PictureSet


@dataclass(kw_only=True)
class MPII(PictureSet):
    """People in everyday pictures, with 16 joints in 2D."""

    train: str | None = "annotations/mpii_train.json"
    held_out: str | None = "annotations/mpii_val.json"

    title = "MPII"
    folder_name = "mpii"
    layout = MPII16
    labelled_by = "MPII's annotations"
    form = "a JSON list of `image`, `joints` (16 × 2) and `joints_vis`"

    def read(self, file: Path) -> tuple[list[str], np.ndarray]:
        people = json.loads(file.read_bytes())
        image = np.array([each["joints"] for each in people], float).reshape(len(people), len(MPII16), 2)
        seen = np.array([each["joints_vis"] for each in people]).reshape(image.shape[:2]) > 0
        # MATLAB puts the first pixel's centre at 1, and actrec at 0.5.
        return [str(each["image"]) for each in people], make_targets(MPII16, seen, image - 0.5, None)

"""Human3.6M (Ionescu et al., PAMI 2014), in its common conversion to JPEG frames and `.npz` files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from actrec.layouts import HUMAN17
from actrec.pose.trainable.targets import make_targets
from data_modules.pictures import PictureSet


@dataclass(kw_only=True)
class Human36M(PictureSet):
    """Actors in a studio, with 17 joints in 2D and 3D. The test file holds subjects 9 and 11."""

    train: str | None = "annotation_body3d/fps10/h36m_train.npz"
    held_out: str | None = "annotation_body3d/fps10/h36m_test.npz"

    title = "Human3.6M"
    folder_name = "h36m"
    layout = HUMAN17
    labelled_by = "Human3.6M's motion capture"
    form = "an .npz of `imgname` (N), `part` (N × 17 × 3) and `S` (N × 17 × 4)"

    def read(self, file: Path) -> tuple[list[str], np.ndarray]:
        with np.load(file) as arrays:
            names = arrays["imgname"].astype(str).tolist()
            image = arrays["part"].reshape(len(names), len(HUMAN17), 3)
            world = arrays["S"].reshape(len(names), len(HUMAN17), 4)
        seen = (image[..., 2] > 0) & (world[..., 3] > 0)
        return names, make_targets(HUMAN17, seen, image[..., :2], world[..., :3])

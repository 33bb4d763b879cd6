"""A small synthetic dataset that is drawn on first use."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import ClassVar

import av
import numpy as np

from actrec.errors import BadFile
from actrec.records import Fold, Labels, Listing, Recording
from actrec.storage.files import atomic, cache_folder
from actrec.training.data import ActionData
from data_modules.demo.figures import ACTIONS, LAYOUT
from data_modules.demo.scenes import FPS, Actor, film


@dataclass(kw_only=True, eq=False)
class Demo(ActionData):
    """Drawn figures, with their 2D and 3D joints beside the videos. Every third actor is for testing.

    Args:
        actors: Figures, each with a build and clothes of its own.
        takes: Clips of each action by each actor.
    """

    actors: int = 24
    takes: int = 1

    synthetic: ClassVar[bool] = True

    def find(self) -> Listing:
        root = self.root or cache_folder() / "demo"
        recordings, tested, missing = [], set(), []
        for (number, action), actor, take in product(enumerate(ACTIONS), range(self.actors), range(self.takes)):
            name = f"{action.replace(' ', '_')}/actor{actor:02}_take{take}"
            video, skeleton = root / f"{name}.mp4", root / f"{name}.npz"
            if not (video.exists() and skeleton.exists()):
                missing.append((video, skeleton, action, actor, [1, number, actor, take]))
            recordings.append(Recording(name, (action,), video, skeleton, f"actor{actor:02}"))
            tested |= {name} if actor % 3 == 2 else set()
        if missing:
            _require_only_figures(root)
        for video, skeleton, action, actor, seed in missing:
            figure = Actor.random(np.random.default_rng(actor))
            _save(video, skeleton, *film(ACTIONS[action], figure, np.random.default_rng(seed)))
        ids = [recording.id for recording in recordings]
        fold = Fold("actors", tuple(clip for clip in ids if clip not in tested), tuple(sorted(tested)))
        return Listing(recordings, Labels(tuple(sorted(ACTIONS))), [fold], LAYOUT)


def _require_only_figures(root: Path) -> None:
    """A figure's joints are saved first, so a video without them is not the demo's."""
    folders = {action.replace(" ", "_") for action in ACTIONS}
    files = list(root.glob("[!.]*/[!.]*"))
    if any(entry.name not in folders for entry in root.glob("[!.]*")) or not all(
        re.fullmatch(r"actor\d+_take\d+\.(mp4|npz)", file.name) and file.with_suffix(".npz").exists() for file in files
    ):
        remedy = "Give it an empty folder, or train on your own clips with the experiment `folder`"
        raise BadFile(root, "the demo would draw its figures among other files", remedy)


def _save(video: Path, skeleton: Path, frames: np.ndarray, world: np.ndarray, image: np.ndarray) -> None:
    if not skeleton.exists():
        with atomic(skeleton) as scratch:
            np.savez(scratch, joints=LAYOUT, world=world, image=image)
    with atomic(video) as scratch, av.open(scratch, "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "crf": "20", "threads": "1"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())

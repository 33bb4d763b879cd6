"""The clips that a path on the command line stands for."""

from collections.abc import Iterator
from pathlib import Path

from natsort import natsorted

from actrec.readers.skeleton import SKELETON_SUFFIXES, is_skeleton, skeleton_beside
from actrec.readers.skeleton.keypoints import is_openpose
from actrec.readers.video import IMAGE_SUFFIXES, VIDEO_SUFFIXES


def find_clips(path: Path, skeletons: bool) -> list[Path]:
    """A file or a folder of frames is one clip. Any other folder is searched; an empty one is given back."""
    return (list(_search(path, skeletons, set())) if path.is_dir() else []) or [path]


def _search(folder: Path, skeletons: bool, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:  # links can form a loop
        return
    visited.add(folder.resolve())
    if skeletons and is_openpose(folder):
        yield folder
        return
    entries = natsorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    videos = [entry for entry in entries if entry.suffix.lower() in VIDEO_SUFFIXES and not entry.is_dir()]
    videos += [clip for entry in entries if entry.is_dir() for clip in _search(entry, skeletons, visited)]
    suffixes = {entry.suffix.lower() for entry in entries}
    if not videos and suffixes & IMAGE_SUFFIXES and not (skeletons and suffixes & {".npy", ".npz"}):
        yield folder
        return
    paired = {skeleton_beside(video) for video in videos if skeletons and not is_skeleton(video)}
    files = [entry for entry in entries if skeletons and entry.suffix.lower() in SKELETON_SUFFIXES]
    yield from (clip for clip in [*videos, *files] if clip.absolute() not in paired)

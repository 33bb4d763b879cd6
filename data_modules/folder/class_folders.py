"""Users' clips in a folder per class, with or without `train/`, `val/` and `test/` above."""

from dataclasses import dataclass, field
from pathlib import Path

from actrec.errors import ActrecError
from actrec.readers.skeleton import PLAIN_SKELETON_SUFFIXES
from actrec.readers.skeleton.keypoints import OPENPOSE_FILE, is_coco_results
from actrec.readers.video import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from actrec.records import Recording
from data_modules.files import entries, is_folder
from data_modules.folder.user_clips import SPLITS, UserClips, composed, some, tidy

EXPECTED = "Put each clip in its class's folder, as in walk/clip1.mp4, or list the clips with --data.manifest"


@dataclass(eq=False)
class Tree:
    """A folder's contents. Subfolders are `frames` if they are clips, and `folders` if not."""

    path: Path
    videos: list[Path] = field(default_factory=list)
    skeletons: list[Path] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    frames: list["Tree"] = field(default_factory=list)
    folders: list["Tree"] = field(default_factory=list)

    def holds_clips(self) -> bool:
        return bool(self.videos or self.skeletons or self.frames or self.branches())

    def branches(self) -> list["Tree"]:
        return [folder for folder in self.folders if folder.holds_clips()]

    def is_frames(self) -> bool:
        """Pictures beside videos, above other clips or one to a skeleton are previews, not frames."""
        return len(self.images) > len(self.skeletons) and not (self.videos or self.frames or self.branches())

    def own_files(self) -> list[Path]:
        return [*self.videos, *self.skeletons, *map(Path, self.images), *self.others]

    def files(self) -> list[Path]:
        return self.own_files() + [file for below in self.frames + self.folders for file in below.files()]


def read_class_folders(root: Path) -> UserClips:
    top = _scan(root)
    while _wraps(top):  # unpacking an archive often adds a level
        top = top.branches()[0]
    clips, unused = UserClips(), top.own_files()
    if top.path != root:
        clips.notes.append(f"Only {top.path.relative_to(root)} holds clips, so it is taken for the root.")
    parts = _splits(top, unused)
    for split, part in parts:
        if part.frames and not part.branches():
            raise ActrecError(
                f"{part.frames[0].path} holds pictures, but a class holds clips. Give each clip's frames a "
                "folder of their own inside the class's folder, as in walk/clip1/0001.jpg."
            )
        if split:
            unused += part.own_files()
        if empty := [tree.path.name for tree in part.frames + part.folders if not tree.holds_clips()]:
            clips.notes.append(f"These folders hold no clips, so they are not classes: {some(empty)}.")
        for folder in part.frames + part.folders:
            if not folder.holds_clips():
                unused += folder.files()
                continue
            for video, skeleton in _clips(folder, unused):
                name = _id(video or skeleton or root, top.path)
                clips.recordings.append(Recording(name, (tidy(folder.path.name),), video, skeleton))
                if split:
                    clips.splits[name] = split
    left_out = some(path.relative_to(root).as_posix() for path in sorted(unused))
    if not clips.recordings:
        found = f" It holds {left_out}." if unused else ""
        raise ActrecError(f"{root} has no class folders with clips in them.{found} {EXPECTED}.")
    if unused:
        clips.notes.append(f"Left out, as not a clip in a class folder: {left_out}.")
    return clips


def _scan(path: Path) -> Tree:
    tree = Tree(path)
    for entry in entries(path):
        suffix = entry.name[entry.name.rfind(".") :].lower()
        if is_folder(entry):
            below = _scan(Path(entry.path))
            if not below.holds_clips() and any(OPENPOSE_FILE.fullmatch(file.name) for file in below.others):
                tree.skeletons.append(below.path)
            else:
                (tree.frames if below.is_frames() else tree.folders).append(below)
        elif suffix in IMAGE_SUFFIXES:
            tree.images.append(entry.path)  # as text: there can be millions
        elif suffix in VIDEO_SUFFIXES:
            tree.videos.append(Path(entry.path))
        else:
            known = suffix in PLAIN_SKELETON_SUFFIXES or (
                not OPENPOSE_FILE.fullmatch(entry.name) and is_coco_results(Path(entry.path))
            )
            (tree.skeletons if known else tree.others).append(Path(entry.path))
    return tree


def _holds_classes(tree: Tree) -> bool:
    return bool(tree.branches()) and not (tree.videos or tree.skeletons)


def _wraps(tree: Tree) -> bool:
    below = tree.branches()
    return len(below) == 1 and _holds_classes(below[0]) and below[0].path.name.lower() not in SPLITS


def _splits(top: Tree, unused: list[Path]) -> list[tuple[str | None, Tree]]:
    """Give the folders that hold the classes, each with its split. A class may be called `training`."""
    named = [tree for tree in top.branches() if tree.path.name.lower() in SPLITS]
    others = [tree for tree in top.frames + top.folders if tree not in named]
    classes = [tree.path.name for tree in others if tree.holds_clips()]
    if not named or (classes and not any(map(_holds_classes, named))):
        return [(None, top)]
    if classes and len(named) == 1:
        raise ActrecError(
            f"{named[0].path} looks like a split, but beside it are {some(classes)}. Call the splits train, "
            "val and test; or, if it is a class, rename it or list the clips with --data.manifest."
        )
    unused += [file for tree in others for file in tree.files()]
    for tree in named:
        if not tree.branches() and not tree.frames:
            raise ActrecError(f"{tree.path} has clips but no class folders. {EXPECTED}.")
    return [(SPLITS[tree.path.name.lower()], tree) for tree in named]


def _clips(tree: Tree, unused: list[Path]) -> list[tuple[Path | None, Path | None]]:
    """Give each clip at any depth as (video, skeleton)."""
    by_preference = sorted(
        tree.skeletons, key=lambda path: -(*PLAIN_SKELETON_SUFFIXES, path.suffix.lower()).index(path.suffix.lower())
    )
    skeletons = {tidy(path.name if path.is_dir() else path.stem): path for path in by_preference}
    films = [(path, tidy(path.stem)) for path in tree.videos]
    films += [(below.path, tidy(below.path.name)) for below in tree.frames]
    clips: list[tuple[Path | None, Path | None]] = [
        (path, skeletons.get(name) or skeletons.get(name.removesuffix("_rgb"))) for path, name in films
    ]
    paired, preferred = {skeleton for _, skeleton in clips}, set(skeletons.values())
    clips += [(None, path) for path in tree.skeletons if path in preferred and path not in paired]
    unused += [
        *(path for path in tree.skeletons if path not in preferred),
        *map(Path, tree.images),
        *tree.others,
    ]
    unused += [file for below in tree.frames for file in below.skeletons + below.others]
    return clips + [clip for below in tree.folders for clip in _clips(below, unused)]


def _id(path: Path, root: Path) -> str:
    return composed(path.relative_to(root).as_posix())

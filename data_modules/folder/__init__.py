"""Users' own clips."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from actrec.errors import ActrecError, BadFile
from actrec.layouts import LAYOUTS, Layout
from actrec.readers.skeleton import read_skeleton
from actrec.readers.skeleton.arrays import joint_names
from actrec.records import Fold, Labels, Listing, Recording
from actrec.training.data import ActionData
from data_modules.files import dataset_folder
from data_modules.folder.class_folders import EXPECTED, read_class_folders
from data_modules.folder.groups import compile_pattern, fill_groups, group_by_file
from data_modules.folder.lists import read_label_map
from data_modules.folder.manifest import read_manifest
from data_modules.folder.pyskl import SUFFIXES as PICKLES
from data_modules.folder.pyskl import read_pyskl
from data_modules.folder.sheet import Unit
from data_modules.folder.user_clips import UserClips, some, spellings
from data_modules.folds import leave_one_group_out


@dataclass(kw_only=True, eq=False)
class Folder(ActionData):
    """Clips in a folder per class, or listed in a manifest.

    Args:
        manifest: A CSV file with columns `path` and `label`, and perhaps `group`, `split`, `start`, `end`.
            Or a list of `path label` lines, Kinetics' CSV, or a skeleton pickle of pyskl or MMAction2.
        val_manifest: The validation clips' own file. `manifest` then holds the training clips.
        test_manifest: The test clips' own file, likewise.
        label_map: The classes of a list's or a pickle's numbers: a name a line, or a number and a name.
        split_name: Which of a pickle's splits: `xsub` for xsub_train and xsub_val, or 1 for train1 and test1.
        group_pattern: A regular expression searched in each file's name. Its first capture is the group.
        layout: The joints of `.npy` skeletons: kinect20, kinect25, coco17, blazepose33, or a list of names.
        protocol: `auto` follows the split that the data gives, and makes one if it gives none.
        label_separators: The characters that part several labels in one cell of the manifest.
        time_unit: What the manifest's `start` and `end` count. None: what their headings say, or else seconds.
        folder_name: Where the data is under $ACTREC_DATA, or under the root if that is its parent.
    """

    manifest: Path | None = None
    val_manifest: Path | None = None
    test_manifest: Path | None = None
    label_map: Path | None = None
    split_name: str | int | None = None
    group_pattern: str | None = None
    layout: list[str] | str | None = None
    protocol: Literal["auto", "leave_one_group_out"] = "auto"
    label_separators: str = ";|,"
    time_unit: Unit | None = None
    folder_name: str | None = None

    def find(self) -> Listing:
        pattern, layout = compile_pattern(self.group_pattern), _named_layout(self.layout)
        clips = self._read(layout)
        notes = clips.notes
        if twice := [name for name, n in Counter(clip.id for clip in clips.recordings).items() if n > 1]:
            raise ActrecError(f"Two files are both called {some(twice)}, in two Unicode forms. Rename one.")
        spelling = spellings((label for clip in clips.recordings for label in clip.labels), notes)
        recordings = [
            replace(clip, labels=tuple(sorted({spelling[label] for label in clip.labels})))
            for clip in sorted(fill_groups(clips, pattern), key=lambda clip: clip.id)
        ]

        folds: list[Fold] | None
        if self.protocol == "leave_one_group_out":
            if clips.splits:
                notes.append("The given split is not used: each group is left out in turn.")
            recordings = group_by_file(recordings, {}, notes)
            folds = _group_folds(recordings)
        else:
            folds = _given_fold(recordings, clips.splits, notes)
            recordings = group_by_file(recordings, clips.splits if folds else {}, notes)
        several = next((clip for clip in recordings if len(clip.labels) > 1), None)
        if several:
            notes.append(f"The task is multi-label: {several.id} has the labels {' + '.join(several.labels)}.")
        return Listing(
            recordings=recordings,
            labels=Labels(tuple(sorted(set(spelling.values()))), multilabel=several is not None),
            folds=folds,
            layout=_layout_of(recordings, layout),
            notes=tuple(notes),
        )

    def _read(self, layout: Layout | None) -> UserClips:
        root, manifest = dataset_folder(self.root, self.folder_name), self.manifest
        if root and root.is_file() and root.suffix.lower() in (".csv", ".tsv", *PICKLES) and manifest is None:
            root, manifest = root.parent, root
        if root and not root.is_dir():
            raise ActrecError(f"{root} is not a folder. Give the folder of your clips as --data.root.")

        def find(given: Path) -> Path:
            path = Path(given).expanduser()
            return (root / path if root and not path.exists() and (root / path).exists() else path).absolute()

        def read(given: Path) -> UserClips:
            names = read_label_map(find(self.label_map)) if self.label_map else None
            if Path(given).suffix.lower() in PICKLES:
                return read_pyskl(find(given), None if self.split_name is None else str(self.split_name), layout, names)
            return read_manifest(find(given), root, self.label_separators, self.time_unit, names)

        sides = {"train": manifest, "val": self.val_manifest, "test": self.test_manifest}
        if self.val_manifest or self.test_manifest:
            if manifest is None:
                raise ActrecError("No file lists the training clips. Give it as --data.manifest, beside the others.")
            return _joined({side: (file, read(file)) for side, file in sides.items() if file})
        if manifest is not None:
            return read(manifest)
        if root is None:
            raise ActrecError(f"No folder was given as --data.root. {EXPECTED}.")
        return read_class_folders(root)


def _joined(sides: dict[str, tuple[Path, UserClips]]) -> UserClips:
    """A file for each side of the split. If two of them give different clips one name, every name gains its side."""
    clips, seen = UserClips(), dict[object, str]()
    names = Counter(clip.id for _, each in sides.values() for clip in each.recordings)
    prefixed = len(names) < names.total()
    for side, (file, each) in sides.items():
        if held_out := sorted(set(each.splits.values()) - {"train"}) if side == "train" else []:
            raise BadFile(file, f"it has {held_out[0]} clips of its own", "Give it alone, or only its training clips")
        for clip in each.recordings:
            source = os.path.realpath(str(clip.video or clip.skeleton)), clip.start, clip.end
            if (first := seen.setdefault(source, side)) != side:
                raise ActrecError(f"The {first} and {side} files both list {clip.id}. Keep each clip in one.")
            clips.recordings.append(named := replace(clip, id=f"{side}/{clip.id}") if prefixed else clip)
            clips.splits[named.id] = side
        clips.notes += [note for note in each.notes if note not in clips.notes]
    return clips


def _group_folds(recordings: list[Recording]) -> list[Fold]:
    remedy = "Give groups with --data.group_pattern, or in a manifest's `group` column"
    if ungrouped := [clip.id for clip in recordings if clip.group is None]:
        raise ActrecError(f"leave_one_group_out needs groups, and {some(ungrouped)} have none. {remedy}.")
    folds = leave_one_group_out(recordings)
    if len(folds) < 2:
        raise ActrecError(f"leave_one_group_out needs two groups, and every clip is in {folds[0].name}. {remedy}.")
    return folds


def _given_fold(recordings: list[Recording], splits: dict[str, str], notes: list[str]) -> list[Fold] | None:
    given = set(splits.values())
    if len(given) < 2:  # one side alone, such as a test set to evaluate on, is no split
        return None
    if "train" not in given:
        raise ActrecError(f"The data has {' and '.join(sorted(given))} clips but none in train. Add some.")
    sides = defaultdict(set)
    for clip in recordings:
        sides[clip.group].add(splits[clip.id])
    if crossing := [
        f"{group} ({', '.join(sorted(found))})" for group, found in sides.items() if group and len(found) > 1
    ]:
        raise ActrecError(
            f"These groups lie in more than one split: {some(crossing)}. Move each group to one side, "
            "or remove the split to have one made by group."
        )
    train, val, test = (
        tuple(clip.id for clip in recordings if splits[clip.id] == side) for side in ("train", "val", "test")
    )
    if not test:
        notes.append("There is no test split, so val is the test set. Validation clips are drawn from train.")
        val, test = (), val
    taught = {label for clip in recordings if splits[clip.id] == "train" for label in clip.labels}
    if untaught := sorted({label for clip in recordings for label in clip.labels} - taught):
        notes.append(f"These classes have no training clips: {some(untaught)}.")
    return [Fold("given", train, test, val)]


def _named_layout(layout: list[str] | str | None) -> Layout | None:
    if layout is None:
        return None
    if isinstance(layout, str) and "," not in layout:
        if layout.lower() not in LAYOUTS:
            raise ActrecError(
                f"--data.layout {layout} is unknown. Give {', '.join(LAYOUTS)}, or a list of joint names."
            )
        return LAYOUTS[layout.lower()]
    try:
        return joint_names(layout.split(",") if isinstance(layout, str) else layout)
    except ValueError as error:
        raise ActrecError(f"In --data.layout, {error}. Name each joint once, in the order of the array.") from error


def _layout_of(recordings: list[Recording], layout: Layout | None) -> Layout | None:
    """Give the named layout, or else the one in the first skeleton file that names its own joints."""
    files = [clip.skeleton for clip in recordings if clip.skeleton]
    if not files or layout:
        return layout if files else None
    first_error = None
    for file in files:
        try:
            return read_skeleton(file).layout
        except BadFile as error:
            first_error = first_error or error
    assert first_error is not None
    raise first_error

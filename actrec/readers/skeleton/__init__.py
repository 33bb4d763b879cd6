"""Read a skeleton file of any known format."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from actrec.errors import BadFile
from actrec.layouts import KINECT20, Layout
from actrec.readers.skeleton.arrays import read_npy, read_npz
from actrec.readers.skeleton.cad60 import read_cad60
from actrec.readers.skeleton.keypoints import is_openpose, read_coco_results, read_openpose
from actrec.readers.skeleton.msr_daily import read_msr_daily
from actrec.readers.skeleton.ntu import read_ntu
from actrec.readers.skeleton.nw_ucla import FILE_LIST, read_nw_ucla_frames, read_nw_ucla_json
from actrec.readers.skeleton.parsing import MAX_BYTES, read_json
from actrec.readers.skeleton.penn_action import read_penn_action
from actrec.records import Skeleton

# These can only be skeletons. The other suffixes are as often notes or metadata.
PLAIN_SKELETON_SUFFIXES = (".npz", ".npy", ".skeleton")
SKELETON_SUFFIXES = frozenset({*PLAIN_SKELETON_SUFFIXES, ".json", ".mat", ".txt"})


def read_skeleton(path: Path, layout: Layout | None = None) -> Skeleton:
    """Read at most two people, the main one first. Given a layout, the result has just its joints, in order.

    Only `.npy` needs a layout. `world` has y up, and for the public datasets is in right-handed metres.
    """
    read, remedy = _format(path, layout)
    try:
        size = path.stat().st_size
        if size == 0 and not path.is_dir():
            raise ValueError("the file is empty")
        if size > MAX_BYTES:
            raise BadFile(path, f"it is larger than the limit of {MAX_BYTES >> 20} MiB", "Cut it into clips")
        with np.errstate(all="ignore"):  # what overflows is not finite, and so counts as missing
            skeleton = read(path)
    except OSError as error:
        raise BadFile(path, str(error.strerror or error).lower(), "Check the path and its permissions") from error
    except UnicodeDecodeError as error:
        raise BadFile(path, "it is not UTF-8 text", remedy) from error
    except IndexError as error:
        raise BadFile(path, "it ends before its last frame", remedy) from error
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise BadFile(path, str(error), remedy) from error
    return skeleton if layout in (None, skeleton.layout) else _select(skeleton, layout, path)


def is_skeleton(path: Path) -> bool:
    """Whether the path names a skeleton, and not a video or a folder of frames."""
    return is_openpose(path) if os.path.isdir(path) else path.suffix.lower() in SKELETON_SUFFIXES  # noqa: PTH112


def skeleton_beside(video: Path) -> Path | None:
    """Find the skeleton of a video or folder of frames: under its name, or where its dataset keeps it."""
    video = video.absolute()
    folder, name = video.parent, video.name if video.is_dir() else video.stem
    clip = name.removesuffix("_rgb")
    same_name = [*PLAIN_SKELETON_SUFFIXES, *map(str.upper, PLAIN_SKELETON_SUFFIXES)]
    places = [
        *(folder / f"{stem}{suffix}" for stem in dict.fromkeys((name, clip)) for suffix in same_name),
        folder / f"{clip}_skeleton.txt",
        folder.parent / "nturgb+d_skeletons" / f"{clip}.skeleton",
        folder.parent / "labels" / f"{name}.mat",
        video / FILE_LIST,
        *(folder / f"{name}{suffix}" for suffix in (".mat", ".json", ".txt")),
    ]
    found = next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113  it never raises
    return found or (folder / name if is_openpose(folder / name) and folder / name != video else None)


def _format(path: Path, layout: Layout | None) -> tuple[Callable[[Path], Skeleton], str]:
    """Give the file's reader, and the remedy if that fails."""
    again = "Replace it with a whole skeleton file in the format of {}".format
    if is_openpose(path):
        return partial(read_openpose, layout=layout), "Give each video's `--write_json` files a folder of their own"
    match path.suffix.lower():
        case ".npy":
            remedy = "Save (frames, joints, 2 or 3) with numpy.save, and name the joints with --data.layout"
            return partial(read_npy, layout=layout), remedy
        case ".npz":
            return read_npz, "Save it with numpy.savez(file, joints=names, world=xyz, image=xy)"
        case ".skeleton":
            return read_ntu, again("NTU RGB+D")
        case ".mat":
            return read_penn_action, again("Penn Action")
        case ".json":
            return partial(_read_json, layout=layout), again("NW-UCLA, or of COCO's keypoint results")
        case ".txt" if path.name.lower() == FILE_LIST.lower():
            return read_nw_ucla_frames, "Unpack the clip's folder of NW-UCLA again"
        case ".txt" if layout == KINECT20 or path.stem.lower().endswith("_skeleton"):
            return read_msr_daily, again("MSRDailyActivity3D")
        case ".txt":
            return read_cad60, again("CAD-60")
    raise BadFile(path, "it is not a skeleton file", f"Give one of {', '.join(sorted(SKELETON_SUFFIXES))}")


def _read_json(path: Path, layout: Layout | None) -> Skeleton:
    content = read_json(path)
    results = content.get("annotations") if isinstance(content, dict) else content
    return read_coco_results(results, layout) if isinstance(results, list) else read_nw_ucla_json(content)


def _select(skeleton: Skeleton, layout: Layout, path: Path) -> Skeleton:
    if absent := [name for name in layout if name not in skeleton.layout]:
        cause = f"it has {len(skeleton.layout)} joints and the layout has {len(layout)}; it lacks {absent[0]}"
        raise BadFile(path, cause, "Use skeletons of one kind throughout, and the layout that names them")
    joints = [skeleton.layout.index(name) for name in layout]
    return replace(
        skeleton,
        layout=layout,
        confidence=skeleton.confidence[:, :, joints],
        world=None if skeleton.world is None else skeleton.world[:, :, joints],
        image=None if skeleton.image is None else skeleton.image[:, :, joints],
    )

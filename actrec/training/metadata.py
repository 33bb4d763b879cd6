"""What each recording's files hold, learnt once for each version of the files."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from actrec.errors import BadFile, accessing
from actrec.features.cache import entry, load_skeleton, save_skeleton
from actrec.layouts import Layout
from actrec.readers.skeleton import read_skeleton
from actrec.readers.video import Video
from actrec.records import Recording, Skeleton
from actrec.storage.files import Stamp, digest, file_digest, read_json, stamp, write_json

_WHOLE = (None, None)  # start and end
_ROUNDING = 1.0  # seconds by which a clip may end after its file


@dataclass(frozen=True)
class Metadata:
    seconds: float
    video: str | None  # a digest of the content, equal for exact copies; for a part, @start-end follows
    skeleton: str | None  # a digest of the coordinates, likewise
    details: str | None  # a digest of the rest of the skeleton
    layout: list[str] | None
    has_body: bool
    offers: list[str]  # in the words of `Extractor.needs`


def by_files(recordings: Iterable[Recording]) -> list[list[Recording]]:
    """Put the clips that are cut from the same files together."""
    found = defaultdict(list)
    for recording in recordings:
        found[recording.video, recording.skeleton].append(recording)
    return list(found.values())


def read_metadata(clips: Sequence[Recording], layout: Layout | None) -> list[Metadata | BadFile]:
    """Check clips of the same files, for whatever shows without decoding. A fault of the files is raised."""
    path = entry("facts", [*_stamps_of(clips[0]), layout, [(clip.start, clip.end) for clip in clips]], ".json")
    with suppress(OSError, ValueError, TypeError):  # not there yet, or damaged
        return [Metadata(**each) for each in read_json(path)]
    skeleton = parsed_skeleton(clips[0].skeleton, layout) if clips[0].skeleton else None
    video = Video(clips[0].video) if clips[0].video else None
    whole = _whole(video, skeleton)
    length = video.file_end if video else whole.seconds
    past_end = [_past_end(clip, length, None if video else skeleton) for clip in clips]
    if len(errors := list(filter(None, past_end))) > len(clips) / 2:  # then the times that fit do so by chance
        raise errors[0]
    found = [error or _part(clip, whole, video) for clip, error in zip(clips, past_end, strict=True)]
    if len(usable := [asdict(each) for each in found if isinstance(each, Metadata)]) == len(found):
        write_json(path, usable)
    return found


def _whole(video: Video | None, skeleton: Skeleton | None) -> Metadata:
    metadata = Metadata(0.0, None, None, None, None, False, [])
    if skeleton:
        arrays = {"2D joints": skeleton.image, "3D joints": skeleton.world}
        metadata = Metadata(
            seconds=skeleton.confidence.shape[1] / skeleton.fps,
            video=None,
            skeleton=_hashes(*arrays.values(), _WHOLE),
            details=_hashes(skeleton.confidence, skeleton.frames, skeleton.image_size, skeleton.fps),
            layout=list(skeleton.layout),
            has_body=bool(skeleton.confidence.any()),
            offers=["joints", *(name for name, array in arrays.items() if array is not None)],
        )
    if video:
        content = digest([file_digest(file) for file in _files(video.path)], _WHOLE)
        metadata = replace(metadata, seconds=video.duration, video=content, offers=[*metadata.offers, "video"])
    return metadata


def _past_end(clip: Recording, length: float, alone: Skeleton | None) -> BadFile | None:
    if (clip.start or 0) < length and (clip.end or 0) <= length + _ROUNDING:
        return None
    late = f"end at {clip.end:.10g} s" if clip.end else f"start at {clip.start:.10g} s"
    cause = f"it lasts {length:g} s{f' at {alone.fps:g} frames a second' if alone else ''}"
    remedy = (
        "If the times are frame numbers or milliseconds, say so with --data.time_unit frames or --data.time_unit "
        "milliseconds. If not, correct them; an empty `end` means the end of the file"
    )
    return BadFile(clip.video or clip.skeleton or clip.id, f"{cause}, and a clip of it is to {late}", remedy)


def _part(clip: Recording, whole: Metadata, video: Video | None) -> Metadata | BadFile:
    if (clip.start, clip.end) == _WHOLE:
        return whole
    seconds = min(clip.end or whole.seconds, whole.seconds) - (clip.start or 0)
    try:
        seconds = video.part(clip.start, clip.end).duration if video else seconds
    except BadFile as problem:
        return problem.with_traceback(None)
    video_part, skeleton_part = (each and f"{each}@{clip.start}-{clip.end}" for each in (whole.video, whole.skeleton))
    return replace(whole, seconds=seconds, video=video_part, skeleton=skeleton_part)


class MetadataIndex:
    """The metadata of a whole listing in one cache entry, so that a warm start opens one file and not one a clip."""

    def __init__(self, recordings: Sequence[Recording], layout: Layout | None) -> None:
        stamps = sha256()
        for clips in by_files(recordings):
            with suppress(BadFile):  # `read_metadata` will report it
                parts = [(each.id, each.start, each.end) for each in clips]
                stamps.update(ascii((_stamps_of(clips[0]), parts)).encode())
        self._path = entry("surveys", [stamps.hexdigest(), layout], ".json")

    def load(self) -> dict[str, Metadata]:
        """By clip id. It is empty if any file has changed."""
        try:
            stored = read_json(self._path)
            return {clip: Metadata(*own, *stored["kinds"][kind]) for clip, (*own, kind) in stored["clips"].items()}
        except (OSError, ValueError, TypeError, LookupError):  # not there yet, or damaged
            return {}

    def save(self, metadata: dict[str, Metadata]) -> None:
        """What most clips have in common is written once, and so is shared in memory too."""
        kinds: list[tuple] = []
        clips = {}
        for clip, each in metadata.items():
            if (kind := (each.layout, each.has_body, each.offers)) not in kinds:
                kinds.append(kind)
            clips[clip] = each.seconds, each.video, each.skeleton, each.details, kinds.index(kind)
        write_json(self._path, {"kinds": kinds, "clips": clips})


def parsed_skeleton(path: Path, layout: Layout | None) -> Skeleton:
    cached = entry("skeletons", [_stamps(path), layout], ".npz")
    skeleton = load_skeleton(cached)
    if skeleton is None:
        skeleton = read_skeleton(path, layout)
        save_skeleton(cached, skeleton)
    return skeleton


def _hashes(*values: object) -> str:
    return digest([sha256(each.tobytes()).hexdigest() if isinstance(each, np.ndarray) else each for each in values])


def _files(source: Path) -> list[Path]:
    """A folder of frames, and the list of a folder's skeleton files, stand for all of that folder."""
    folder = source.parent if source.name == "fileList.txt" else source
    if not folder.is_dir():
        return [source]
    return sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))


def _stamps_of(recording: Recording) -> tuple[list[Stamp], list[Stamp]]:
    return _stamps(recording.video), _stamps(recording.skeleton)


def _stamps(source: Path | None) -> list[Stamp]:
    with accessing(str(source)):
        return [stamp(file) for file in _files(source)] if source else []

"""What each recording's files hold, learnt once for each version of the files."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np

from actrec.errors import BadFile
from actrec.features.cache import entry, load_skeleton, save_skeleton
from actrec.features.extract import SKELETON_FPS
from actrec.layouts import Layout
from actrec.readers.skeleton import read_skeleton
from actrec.readers.video import Video
from actrec.records import Recording, Skeleton
from actrec.storage import Stamp, digest, file_digest, read_json, stamp, write_json


@dataclass(frozen=True)
class Facts:
    seconds: float
    video: str | None  # a digest of the content, equal for exact copies
    skeleton: str | None  # a digest of the coordinates
    details: str | None  # a digest of the rest of the skeleton
    layout: list[str] | None
    has_body: bool
    offers: list[str]  # in the words of `Extractor.needs`


def survey(recording: Recording, layout: Layout | None) -> Facts:
    """Raise BadFile for whatever shows without decoding the video."""
    part = (recording.start, recording.end)
    path = entry("facts", [*_stamps_of(recording), layout, part], ".json")
    try:
        return Facts(**read_json(path))
    except (OSError, ValueError, TypeError):  # not there yet, or damaged
        pass
    seconds, video, coordinates, skeleton, offers = 0.0, None, None, None, []
    if recording.skeleton:
        skeleton = parsed_skeleton(recording.skeleton, layout)
        arrays = {"2D joints": skeleton.image, "3D joints": skeleton.world}
        offers = ["joints", *(name for name, array in arrays.items() if array is not None)]
        coordinates = _hashes(*arrays.values(), part)
        whole = skeleton.confidence.shape[1] / SKELETON_FPS
        seconds = min(recording.end or whole, whole) - (recording.start or 0)
    if recording.video:
        seconds = float(Video(recording.video, *part).duration)
        video = digest([file_digest(file) for file in _files(recording.video)], part)
        offers.append("video")
    has_body = bool(skeleton and skeleton.confidence.any())
    details = _hashes(skeleton.confidence, skeleton.frames, skeleton.image_size) if skeleton else None
    facts = Facts(seconds, video, coordinates, details, list(skeleton.layout) if skeleton else None, has_body, offers)
    write_json(path, asdict(facts))
    return facts


class SurveyIndex:
    """The facts of a whole listing in one cache entry, so that a warm start opens one file and not one a clip."""

    def __init__(self, recordings: Sequence[Recording], layout: Layout | None) -> None:
        stamps = sha256()
        for each in recordings:
            with suppress(BadFile):  # `survey` will report it
                stamps.update(ascii((each.id, _stamps_of(each), each.start, each.end)).encode())
        self._path = entry("surveys", [stamps.hexdigest(), layout], ".json")

    def load(self) -> dict[str, Facts]:
        """By clip id. It is empty if any file has changed."""
        try:
            stored = read_json(self._path)
            return {clip: Facts(*own, *stored["kinds"][kind]) for clip, (*own, kind) in stored["clips"].items()}
        except (OSError, ValueError, TypeError, LookupError):  # not there yet, or damaged
            return {}

    def save(self, facts: dict[str, Facts]) -> None:
        """What most clips have in common is written once, and so is shared in memory too."""
        kinds: list[tuple] = []
        clips = {}
        for clip, each in facts.items():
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
    try:
        return [stamp(file) for file in _files(source)] if source else []
    except OSError as error:
        raise BadFile(str(source), str(error.strerror).lower(), "Check the path and its permissions") from error

"""What a finished run has learnt, for comparing it with other data: its clips by content, its classes by name."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from actrec.errors import stored
from actrec.readers.skeleton.nw_ucla import FILE_LIST
from actrec.records import Recording
from actrec.runs import Run
from actrec.storage.files import read_json
from actrec.training.catalog import Catalog


@dataclass(frozen=True)
class Content:
    """What tells a clip from others, whatever its files are called and wherever they lie."""

    digests: Sequence[str]  # of the whole video and of the whole skeleton's coordinates
    start: float | None
    end: float | None
    group: str | None  # in lower case, as one dataset's Anna is another's anna
    name: str | None = None  # format 1 placed a Kinect's joints otherwise, so those files are known by name

    def __post_init__(self) -> None:
        object.__setattr__(self, "group", self.group and self.group.casefold())

    def overlaps(self, other: "Content") -> bool:
        return max(self.start or 0, other.start or 0) < min(self.end or math.inf, other.end or math.inf)


def content_of(recording: Recording, catalog: Catalog) -> Content:
    metadata = catalog.metadata[recording.id]
    digests = [
        each.partition("@")[0] for each in (metadata.video, metadata.skeleton if metadata.has_body else None) if each
    ]
    return Content(digests, recording.start, recording.end, recording.group, _kinect_name(recording.skeleton))


def _kinect_name(skeleton: Path | str | None) -> str | None:
    """The name of a file in the format of NW-UCLA, MSRDailyActivity3D or CAD-60."""
    path = Path(skeleton or "")
    if path.suffix.lower() not in (".json", ".txt"):
        return None
    return "/".join(path.parts[-3:]) if path.name == FILE_LIST else path.name


class Learnt:
    """The clips that a model was trained or calibrated on."""

    def __init__(self, clips: Iterable[Content]) -> None:
        self.clips = list(clips)
        self.groups = {clip.group for clip in self.clips} - {None}
        self._by_digest = defaultdict(list)
        for clip in self.clips:
            for digest in clip.digests:
                self._by_digest[digest].append(clip)

    def __contains__(self, clip: Content) -> bool:
        """Whether it shares any stretch of a file with one of them."""
        keys = [*clip.digests, clip.name]
        return any(clip.overlaps(other) for key in keys for other in self._by_digest.get(key or "", ()))

    def as_json(self) -> list[dict[str, Any]]:
        return [asdict(clip) for clip in self.clips]


def learnt_by_fold(run: Run) -> list[Learnt]:
    """This includes what the model that a fold started from had learnt."""
    with stored(run.clips_file):
        saved = read_json(run.clips_file)
        clips = {c["id"]: _stored_content(c, run.manifest["format"]) for c in saved["clips"]}
        inherited = saved["inherited"] or [[]] * len(saved["folds"])
        return [
            Learnt([*(clips[c] for c in (*fold["train"], *fold["val"])), *(Content(**c) for c in earlier)])
            for fold, earlier in zip(saved["folds"], inherited, strict=True)
        ]


def _stored_content(clip: dict[str, Any], format: int) -> Content:
    name = _kinect_name(clip["skeleton"]) if format == 1 else None
    return Content([*clip["digests"], *filter(None, [name])], clip["start"], clip["end"], clip["group"])


def match_classes(names: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    """Map each name to the known class that it spells, where there is one: "Star_jump" is "star jump"."""

    def plain(name: str) -> tuple[str, ...]:
        return tuple(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())

    spelt = {plain(name): name for name in known}
    return {name: name if name in known else spelt[plain(name)] for name in names if plain(name) in spelt}

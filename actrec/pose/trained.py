"""Joints from RGB frames, with a network that `actrec pose` trained. It runs as ONNX, so it needs no torch."""

import hashlib
import json
from dataclasses import InitVar, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from actrec.errors import ActrecError, BadFile
from actrec.layouts import Layout
from actrec.onnx_runtime import open_session
from actrec.pose.detection import PEAKS
from actrec.pose.estimator import WEIGHTS_FOLDER, Estimator
from actrec.pose.squares import Square
from actrec.records import Skeleton
from actrec.storage.files import write_bytes

FORMAT = 1
CARD, GRAPH = "pose.json", "pose.onnx"  # the card is written last, so it marks the folder as finished
OUTPUTS = ["maps", "points", "locations", "confidence"]


@dataclass(frozen=True)
class PoseFiles:
    """What an estimator needs of the network's folder. It is held in memory, as that folder may be moved."""

    card: dict[str, Any]
    graph: bytes

    @classmethod
    def read(cls, folder: Path, remedy: str = "Give the --out folder of `actrec pose`") -> "PoseFiles":
        try:
            files = cls(json.loads((folder / CARD).read_bytes()), (folder / GRAPH).read_bytes())
            version, digest = files.card["format"], files.card["digest"]
        except (OSError, ValueError, KeyError, TypeError):
            raise BadFile(folder, "it holds no finished pose network", remedy) from None
        if version > FORMAT:
            raise BadFile(folder, f"a later actrec wrote it, in format {version}", "Upgrade actrec")
        if digest != graph_digest(files.graph):
            raise BadFile(folder / GRAPH, "its checksum is wrong", "Copy the whole folder again")
        return files


def graph_digest(graph: bytes) -> str:
    return hashlib.sha256(graph).hexdigest()[:32]


@dataclass(frozen=True, kw_only=True)
class TrainedPose(Estimator):
    """Follows one person. `files` is no field, so that a run's manifest and the cache's keys hold no path."""

    joints: Layout
    has_3d: bool  # whether it learnt every joint in 3D
    size: int
    digest: str
    files: InitVar[PoseFiles | None] = None

    def __post_init__(self, files: PoseFiles | None) -> None:  # type: ignore[override]
        super().__post_init__()
        if self.people != 1:
            raise ActrecError(
                f"A network from `actrec pose` follows one person, not {self.people}. Give --people 1 with "
                "--per-person, and --data.people=1 in an experiment. For several, train without --data.estimator."
            )
        object.__setattr__(self, "files", files)

    @classmethod
    def load(cls, folder: Path | str) -> "TrainedPose":
        files = PoseFiles.read(Path(folder).expanduser())
        card, net = files.card, files.card["net"]
        return cls(
            joints=tuple(net["joints"]), has_3d=card["solid"], size=net["size"], digest=card["digest"], files=files
        )

    @property
    def held(self) -> PoseFiles:
        files = vars(self)["files"]
        assert files is not None, "an estimator that was built from its fields needs `restore`"
        return files

    @property
    def layout(self) -> Layout:
        return self.joints

    @property
    def spaces(self) -> tuple[str, ...]:
        return ("2D joints", "3D joints") if self.has_3d else ("2D joints",)

    def fingerprint(self) -> str:
        return self.digest

    @property
    def learnt(self) -> list[dict[str, Any]]:
        return self.held.card["learnt"]

    def store(self, run: Path) -> None:
        self._write(run, self.held.card)

    def bundle(self, export: Path) -> None:
        self._write(export, self.held.card | {"learnt": []})  # its groups may be people's names

    def _write(self, folder: Path, card: dict[str, Any]) -> None:
        for name, content in {GRAPH: self.held.graph, CARD: json.dumps(card).encode()}.items():
            write_bytes(folder / WEIGHTS_FOLDER / name, content)

    def restore(self, folder: Path) -> Self:
        remedy = f"Copy all of {folder} again"
        files = PoseFiles.read(folder / WEIGHTS_FOLDER, remedy)
        if files.card["digest"] != self.digest:
            raise BadFile(folder / WEIGHTS_FOLDER, "it is another network than the run was trained with", remedy)
        return replace(self, files=files)

    def locate(self, rgb: np.ndarray, square: Square) -> Skeleton:
        outputs = _session(self.held.graph).run(OUTPUTS, {"pictures": square.cut(rgb, self.size)[None]})
        maps, points, locations, confidence = (each[0] for each in outputs)
        world = locations * (-1, -1, 1)  # from the picture's right and down to a Kinect's left and up
        arrays = confidence * (confidence > 0.5), world, square.to_image(points), square.peaks(maps, PEAKS)
        confidence, world, image, heat = (array[None, None].astype(np.float32) for array in arrays)
        return Skeleton(self.joints, confidence, world if self.has_3d else None, image, heat=heat)


@lru_cache(maxsize=2)
def _session(graph: bytes) -> Any:
    return open_session(graph, threads=1)  # each core has a clip of its own

"""Predicting from an export, on ONNX Runtime."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from actrec.errors import BadFile, stored
from actrec.features.backbones import Backbone
from actrec.features.base import Extractor
from actrec.features.batch import Backend
from actrec.features.familiarity import load_neighbours
from actrec.inference.predictor import Predictor, restored
from actrec.inference.probabilities import Probabilities
from actrec.onnx_runtime import open_session
from actrec.pose.axes import Axes
from actrec.records import Labels
from actrec.storage.files import read_json
from actrec.storage.migrations import upgrade_manifest
from actrec.storage.specs import from_spec

FORMAT = 2
MANIFEST = "manifest.json"
_AGAIN = "Copy the whole export again"


@dataclass
class OnnxBackend(Backend):
    sessions: dict[Backbone | Extractor, onnxruntime.InferenceSession]

    def encode(self, backbone: Backbone, images: np.ndarray) -> Sequence[np.ndarray]:
        return self.sessions[backbone].run(None, {"images": images})

    def forward(self, extractor: Extractor, inputs: dict[str, np.ndarray]) -> np.ndarray:
        if session := self.sessions.get(extractor):
            return session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})[0]
        if extractor.network() is None:
            return next(iter(inputs.values()))
        from actrec.features.device import CPU  # format 1 held no graph of it

        return CPU.forward(extractor, inputs)


class Exported(Predictor):
    """`Exported(folder).predict(path)` gives what `Recognizer.predict` gives."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder).expanduser().absolute()
        manifest = _read_manifest(self.folder / MANIFEST)
        self.labels = Labels(tuple(manifest["classes"]), manifest["multilabel"])
        self.source, self.estimate_joints = from_spec(manifest["joints"]), manifest["estimate_joints"]
        self.extractors = {branch["name"]: from_spec(branch["extractor"]) for branch in manifest["branches"]}
        self.ensemble = self._vote
        if manifest["pose_weights"]:
            os.environ["ACTREC_MODELS"] = str(self.folder / manifest["pose_weights"])
        if self.uses_joints:
            self.source = restored(self.source, self.folder)
        self.clip_seconds, self.long_seconds = manifest["clip_seconds"], manifest["long_seconds"]
        self.neighbours = [load_neighbours(self.folder / file) for file in manifest["neighbours"]]
        self.axes = Axes.load(self.folder / manifest["axes"]) if manifest["axes"] else Axes({})
        self._folds = len(manifest["folds"])
        files = {from_spec(each["backbone"]): each["file"] for each in manifest["backbones"]}
        files |= {self.extractors[each["name"]]: each.get("extractor_file") for each in manifest["branches"]}
        self.backend = OnnxBackend({part: self._load(file) for part, file in files.items() if file})
        self._branches = {b["name"]: [file and self._load(file) for file in b["files"]] for b in manifest["branches"]}
        self._fusion = self._load(manifest["fusion"])

    def _load(self, file: str) -> onnxruntime.InferenceSession:
        try:
            return open_session(self.folder / file)
        except Exception as error:  # its errors share no base class
            raise BadFile(self.folder / file, f"it cannot be loaded ({str(error).strip()})", _AGAIN) from error

    def _vote(self, features: Mapping[str, np.ndarray]) -> Probabilities:
        logits = np.full((self._folds, len(self._branches), len(self.labels.names)), np.nan, np.float32)
        for column, (name, sessions) in enumerate(self._branches.items()):
            for row, session in enumerate(sessions):
                if session and len(features[name]):
                    logits[row, column] = session.run(None, {"features": features[name].astype(np.float32)})[0]
        return Probabilities.from_rows(self._fusion.run(None, {"logits": logits})[0], tuple(self._branches))


def _read_manifest(path: Path) -> dict[str, Any]:
    with stored(path, remedy=_AGAIN):
        manifest = read_json(path)
        version = manifest["format"]
    if version > FORMAT:
        raise BadFile(path, f"a later actrec wrote it, in format {version}", "Use the predict.py that lies beside it")
    return upgrade_manifest(manifest)

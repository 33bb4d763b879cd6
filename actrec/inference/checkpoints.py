"""A branch's Lightning checkpoint as a run of one branch and one fold."""

import io
import json
import pickle
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile, ZipFile

import torch

from actrec.errors import BadFile
from actrec.layers.saving import save_net
from actrec.runs import FORMAT, Run
from actrec.storage.specs import from_spec


@dataclass(frozen=True)
class UnpackedRun(Run):
    folder: tempfile.TemporaryDirectory  # which is deleted with this object

    @classmethod
    def of(cls, path: Path) -> Self:
        """Nothing is unpickled but tensors and plain values."""
        run = cls(Path((folder := tempfile.TemporaryDirectory()).name), folder)
        try:
            checkpoint = torch.load(path, "cpu", weights_only=True)
            ZipFile(io.BytesIO(checkpoint["actrec_run"])).extractall(run.root)
            weights = checkpoint["state_dict"]
        except (OSError, EOFError, RuntimeError, LookupError, TypeError, pickle.UnpicklingError, BadZipFile) as error:
            cause = "it is no whole checkpoint of an actrec branch" if path.exists() else "there is no such file"
            raise BadFile(path, cause, "Give one that a Trainer saved while it fitted a branch") from error
        if run.manifest["format"] > FORMAT:
            raise BadFile(path, f"a later actrec wrote it, in format {run.manifest['format']}", "Upgrade actrec")
        _, sampler, net = from_spec(json.loads(bytes(weights["_extra_state"].tolist())))
        net.load_state_dict({name: weights[f"classifier.net.{name}"] for name in net.state_dict()})
        [name] = run.manifest["branches"]
        if not name.isidentifier():
            raise BadFile(path, f"{name!r} cannot name a branch", "Train it again")
        save_net(run.stage(0, name), net, sampler)
        return run

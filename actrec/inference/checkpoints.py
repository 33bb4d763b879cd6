"""A branch's Lightning checkpoint as a run of one branch and one fold."""

import io
import json
import shutil
import tempfile
import weakref
from pathlib import Path
from zipfile import ZipFile

import torch

from actrec.errors import ActrecError, BadFile
from actrec.layers.saving import save_net
from actrec.runs import Run
from actrec.storage.specs import from_spec


class UnpackedRun(Run):
    """It lies in a temporary folder, which goes with this object. Only tensors and plain values are unpickled."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise BadFile(path, "there is no such file", "Check the path")
        super().__init__(Path(tempfile.mkdtemp()))
        weakref.finalize(self, shutil.rmtree, self.root, ignore_errors=True)
        try:
            self._unpack(path)
        except ActrecError:
            raise
        except Exception as error:  # a damaged pickle can raise anything
            cause = "it is no whole checkpoint of an actrec branch, or it holds pickled code"
            raise BadFile(path, cause, "Give one that a Trainer saved while it fitted a branch") from error

    def _unpack(self, path: Path) -> None:
        checkpoint = torch.load(path, "cpu", weights_only=True)
        ZipFile(io.BytesIO(checkpoint["actrec_run"])).extractall(self.root)
        self.require_known_format(path)
        weights = checkpoint["state_dict"]
        sampler, net = from_spec(json.loads(bytes(weights["_extra_state"].tolist()))[1:])
        net.load_state_dict({name: weights[f"classifier.net.{name}"] for name in net.state_dict()})
        [name] = filter(str.isidentifier, self.manifest["branches"])  # any other name could lead out of the folder
        save_net(self.stage(0, name), net, sampler)

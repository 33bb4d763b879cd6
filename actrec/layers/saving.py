"""A trained network as JSON and safetensors, so that loading it unpickles nothing."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from actrec.errors import BadFile
from actrec.storage.migrations import upgrade_weights
from actrec.layers.base import Net
from actrec.layers.classifier import Classifier
from actrec.layers.sampling import Sampler
from actrec.runs import FORMAT, MODEL, WEIGHTS
from actrec.storage.specs import from_spec, to_spec
from actrec.storage.files import read_json, write_bytes, write_json


def save_net(folder: Path, net: Net, sampler: Sampler | None = None) -> None:
    weights = {name: value.cpu().contiguous().clone() for name, value in net.state_dict().items()}
    write_bytes(folder / WEIGHTS, save(weights))
    write_json(folder / MODEL, {"format": FORMAT, "net": to_spec(net), "sampler": to_spec(sampler)})


def load_net(folder: Path) -> Net:
    try:
        model = read_json(folder / MODEL)
        net = from_spec(model["net"])
        net.load_state_dict(upgrade_weights(load_file(folder / WEIGHTS), net.state_dict(), model.get("format", 1)))
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise BadFile(folder, "its model is missing or damaged", "Copy the whole run again") from error
    return net.eval()


def load_classifier(folder: Path) -> Classifier:
    net = load_net(folder)
    return Classifier(from_spec(read_json(folder / MODEL)["sampler"]), net).eval()

"""A trained network as JSON and safetensors, so that loading it unpickles nothing."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from actrec.errors import stored
from actrec.layers.base import Net
from actrec.layers.classifier import Classifier
from actrec.layers.sampling import Sampler
from actrec.runs import FORMAT, MODEL, WEIGHTS
from actrec.storage.files import read_json, write_bytes, write_json
from actrec.storage.migrations import upgrade_model, upgrade_weights
from actrec.storage.specs import from_spec, to_spec


def save_net(folder: Path, net: Net, sampler: Sampler | None = None) -> None:
    weights = {name: value.cpu().contiguous().clone() for name, value in net.state_dict().items()}
    write_bytes(folder / WEIGHTS, save(weights))
    write_json(folder / MODEL, {"format": FORMAT, "net": to_spec(net), "sampler": to_spec(sampler)})


def load_net(folder: Path) -> Net:
    return load_classifier(folder).net


def load_classifier(folder: Path) -> Classifier:
    with stored(folder, RuntimeError, SafetensorError):
        model, weights = upgrade_model(read_json(folder / MODEL)), load_file(folder / WEIGHTS)
        net = from_spec(model["net"])
        net.load_state_dict(weights if "format" in model else upgrade_weights(weights, net.state_dict()))
    return Classifier(from_spec(model["sampler"]), net).eval()

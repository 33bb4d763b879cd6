import hashlib
import math
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from safetensors.torch import save

from actrec.console import say
from actrec.errors import BadFile
from actrec.experiment.callbacks import drop_if_damaged
from actrec.experiment.launch import launch, leave
from actrec.experiment.output import reserved
from actrec.experiment.pose_config import PoseRecipe, load_recipe
from actrec.experiment.recipe import write_config
from actrec.experiment.training import train
from actrec.export.graphs import write_pose
from actrec.features.cache_space import in_use
from actrec.pose.trainable.data import PoseData
from actrec.pose.trainable.module import PCK, PoseEstimator
from actrec.pose.trainable.network import PoseNet, require_buildable
from actrec.pose.trainable.targets import KNOWN_3D
from actrec.pose.trained import CARD, FORMAT, GRAPH, graph_digest
from actrec.reporting.tables import percent, print_table
from actrec.runs import METRICS, WEIGHTS, Run
from actrec.storage.code import training_code
from actrec.storage.files import atomic, digest, write_bytes, write_json
from actrec.storage.outputs import Output
from actrec.storage.run_files import CHECKPOINTS
from actrec.training.extraction import require_shared
from actrec.training.module import quieten_lightning

_EPOCHS = 20


class _Folder(Run):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.manifest_file = root / ".actrec-pose"  # what tells a pose network's folder from any other

    def files(self) -> list[Path]:
        """Those of a network that is not finished."""
        names = ("recipe.yaml", "scores.json", METRICS, WEIGHTS, GRAPH)
        return [self.manifest_file, *(self.root / name for name in names), *self.root.glob(CHECKPOINTS)]


def main(args: Namespace) -> int:
    quieten_lightning()
    recipe = load_recipe(args.experiment, args.overrides)
    stage, data, module = recipe.stage, recipe.data, recipe.stage.module()
    folder, trying = _Folder(args.out or Path("runs", f"pose-{recipe.name}")), stage.settings["trainer"]["fast_dev_run"]
    if (folder.root / CARD).exists() and not trying:
        raise BadFile(folder.root, "it holds a finished pose network", "Give another --out, or delete it")
    with launch([stage]) as strategy, ExitStack() as held:
        locks, writes = [held.enter_context(in_use())], strategy.is_global_zero and not trying
        if writes:
            locks.append(held.enter_context(reserved(folder, folder.files() * folder.manifest_file.exists())))
            Output.of_run(folder.root).require_free(path for path in folder.files() if path.suffix != ".ckpt")
        require_shared(strategy.broadcast([lock.absolute() for lock in locks]))
        require_buildable(module.design(), module.pretrained)
        data.gather(module.layout, strategy)
        checkpoint = folder.root.absolute() / strategy.broadcast(f"{_fit_key(recipe, module)}.ckpt")
        if writes:
            write_bytes(folder.manifest_file, b"")
            write_config(folder.root / "recipe.yaml", recipe.settings)
            drop_if_damaged(checkpoint)
            if checkpoint.exists():
                say("Training goes on from its last checkpoint.")
        strategy.barrier()
        train(stage, module, data, checkpoint, recipe.settings["seed_everything"], _EPOCHS, progress_bar=True)
        leave(strategy)
        if writes:
            write_json(folder.root / "scores.json", results := _results(module, data, strategy.root_device))
            _print(recipe.name, results)
            _save(folder.root, module.net.cpu().eval(), data)
            say(f"The network is in {folder.root}. Use it with --data.estimator {folder.root}")
        elif trying:
            say("fast_dev_run: the pose network ran through. Nothing was scored, and no network was written.")
    return 0


def _fit_key(recipe: PoseRecipe, module: PoseEstimator) -> str:
    """A digest of all that decides the weights."""
    taught = [each.train for each in recipe.data.examples.values()]
    pictures = [(each.paths, hashlib.sha256(each.targets.tobytes()).hexdigest()) for each in taught]
    return digest(recipe.settings, pictures, training_code(type(module).__module__))


def _results(module: PoseEstimator, data: PoseData, device: torch.device) -> dict[str, Any]:
    """Scored on one device, as several would count some pictures twice."""
    devices = 1 if device.type == "cpu" else [device.index or 0]
    trainer = Trainer(accelerator=device.type, devices=devices, logger=False, enable_progress_bar=False)
    tested = iter(trainer.test(module, datamodule=data, verbose=False))
    shares, only_2d = sum(source.share for source in data.sources.values()), data.lacking(KNOWN_3D)
    sources, notes = {}, []
    for name, each in data.examples.items():
        logged = next(tested) if each.held_out else {}
        scores = {key.split("/")[1]: value for key, value in logged.items() if not math.isnan(value)}
        sources[name] = {
            "share": data.sources[name].share / shares,
            "train_pictures": len(each.train),
            "train_pictures_in_3d": each.train.in_3d,
            "held_out_pictures": len(each.held_out),
            "labelled_by": each.labelled_by,
            **{key: scores.get(key) for key in PCK},
            "MPJPE": None if only_2d else scores.get("MPJPE"),
        }
        notes += [f"{name}: {note}" for note in each.notes]
    if only_2d:
        which = "any joint" if len(only_2d) == len(data.layout) else ", ".join(only_2d)
        notes.append(f"No source has {which} in metres along the camera's axes, so the network gives 2D joints only.")
    return {"sources": sources, "notes": notes}


def _print(name: str, results: dict[str, Any]) -> None:
    rows = [
        [
            source,
            f"{each['share']:.0%}",
            f"{each['train_pictures']} ({each['train_pictures_in_3d']})",
            str(each["held_out_pictures"]),
            *(percent(each[key]) for key in PCK),
            "–" if each["MPJPE"] is None else f"{each['MPJPE']:.0f} mm",
        ]
        for source, each in results["sources"].items()
    ]
    against = [f"{source} is scored against {each['labelled_by']}." for source, each in results["sources"].items()]
    columns = ["source", "share", "trained (3D)", "held out", *PCK, "MPJPE"]
    print_table(f"{name}: pictures, and scores on those held out", columns, rows, against + results["notes"])


def _save(folder: Path, net: PoseNet, data: PoseData) -> None:
    write_bytes(folder / WEIGHTS, save({name: value.contiguous() for name, value in net.state_dict().items()}))
    with atomic(folder / GRAPH) as scratch:
        write_pose(scratch, net)
    card = {
        "format": FORMAT,
        "digest": graph_digest((folder / GRAPH).read_bytes()),
        "net": asdict(net.design),
        "solid": not data.lacking(KNOWN_3D),
        "learnt": [asdict(clip) for each in data.examples.values() for clip in each.learnt],
    }
    write_json(folder / CARD, card)
    output = Output.of_run(folder)
    output.remove(output.unchanged(folder.glob(CHECKPOINTS)))

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from actrec.console import say
from actrec.errors import BadFile
from actrec.experiment.launch import Ranks
from actrec.experiment.output import reserved
from actrec.experiment.pose_config import Recipe, load_recipe
from actrec.experiment.recipe import write_config
from actrec.export.graphs import write_pose
from actrec.features.cache_space import in_use
from actrec.pose.trainable.data import TOLERANCES, PoseFit, gather_examples, lacking, score
from actrec.pose.trainable.network import PoseNet, load_pose_net, require_buildable
from actrec.pose.trainable.pictures import Examples
from actrec.pose.trainable.targets import KNOWN_3D
from actrec.pose.trained import CARD, FORMAT, GRAPH, graph_digest
from actrec.reporting.tables import percent, print_table
from actrec.runs import METRICS, WEIGHTS, Run
from actrec.storage.files import atomic, write_bytes, write_json
from actrec.storage.outputs import Output
from actrec.storage.run_files import CHECKPOINTS
from actrec.training.engine import quieten_lightning


class _Folder(Run):
    @property
    def manifest_file(self) -> Path:
        """What tells a pose network's folder from any other."""
        return self.root / ".actrec-pose"

    def files(self) -> list[Path]:
        """Those of a network that is not finished."""
        names = ("recipe.yaml", "scores.json", METRICS, WEIGHTS, GRAPH)
        return [self.manifest_file, *(self.root / name for name in names), *self.root.glob(CHECKPOINTS)]


def main(args: Namespace) -> int:
    quieten_lightning()
    recipe = load_recipe(args.experiment, args.overrides)
    folder = _Folder(args.out or Path("runs", f"pose-{recipe.name}"))
    ranks = Ranks.launch([recipe.stage])
    if not ranks.is_first:
        ranks.serve()
        return 0
    if (folder.root / CARD).exists():
        raise BadFile(folder.root, "it holds a finished pose network", "Give another --out, or delete it")
    with reserved(folder, folder.files() if folder.manifest_file.exists() else []) as lock, in_use() as cache_lock:
        Output.of_run(folder.root).require_free(path for path in folder.files() if path.suffix != ".ckpt")
        ranks.require_shared([lock, cache_lock])
        module = recipe.stage.module()
        require_buildable(module.design(()), module.pretrained)
        examples = gather_examples(recipe, ranks)
        write_bytes(folder.manifest_file, b"")
        write_config(folder.root / "recipe.yaml", recipe.settings)
        train = {name: each.train for name, each in examples.items() if len(each.train)}
        PoseFit(recipe, train, folder.root.absolute()).run(ranks)
        ranks.dismiss()
        net = load_pose_net(folder.root, module.design(next(iter(train.values())).layout))
        results = _results(recipe, examples, net, ranks)
        write_json(folder.root / "scores.json", results)
        _print(recipe.name, results)
        _finish(folder.root, net.cpu(), examples)
    say(f"The network is in {folder.root}. Use it with --data.estimator {folder.root}")
    return 0


def _results(recipe: Recipe, examples: dict[str, Examples], net: PoseNet, ranks: Ranks) -> dict[str, Any]:
    shares = sum(source.share for source in recipe.sources.values())
    flat = lacking(examples, KNOWN_3D)
    sources, notes = {}, []
    for name, each in examples.items():
        scores = score(net, each.held_out, recipe.batch_size, ranks.device)
        sources[name] = {
            "share": recipe.sources[name].share / shares,
            "train_pictures": len(each.train),
            "train_pictures_in_3d": each.train.in_3d,
            "held_out_pictures": len(each.held_out),
            "labelled_by": each.labelled_by,
            **scores | ({"MPJPE": None} if flat else {}),
        }
        notes += [f"{name}: {note}" for note in each.notes]
    if flat:
        which = "any joint" if len(flat) == len(net.design.joints) else ", ".join(flat)
        notes.append(f"No source has {which} in metres along the camera's axes, so the network gives 2D joints only.")
    return {"sources": sources, "notes": notes}


def _print(name: str, results: dict[str, Any]) -> None:
    pck = [f"PCK@{each}" for each in TOLERANCES]
    rows = [
        [
            source,
            f"{each['share']:.0%}",
            f"{each['train_pictures']} ({each['train_pictures_in_3d']})",
            str(each["held_out_pictures"]),
            *(percent(each[key]) for key in pck),
            "–" if each["MPJPE"] is None else f"{each['MPJPE']:.0f} mm",
        ]
        for source, each in results["sources"].items()
    ]
    against = [f"{source} is scored against {each['labelled_by']}." for source, each in results["sources"].items()]
    columns = ["source", "share", "trained (3D)", "held out", *pck, "MPJPE"]
    print_table(f"{name}: pictures, and scores on those held out", columns, rows, against + results["notes"])


def _finish(folder: Path, net: PoseNet, examples: dict[str, Examples]) -> None:
    with atomic(folder / GRAPH) as scratch:
        write_pose(scratch, net)
    card = {
        "format": FORMAT,
        "digest": graph_digest((folder / GRAPH).read_bytes()),
        "net": asdict(net.design),
        "solid": not lacking(examples, KNOWN_3D),
        "learnt": [asdict(clip) for each in examples.values() for clip in each.learnt],
    }
    write_json(folder / CARD, card)
    output = Output.of_run(folder)
    output.remove(output.unchanged(folder.glob(CHECKPOINTS)))

"""Starting an experiment from the weights of a finished run."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from actrec.console import say
from actrec.errors import ActrecError
from actrec.experiment.stage import StageConfig
from actrec.features.backbones.pinning import inherit_backbones
from actrec.features.base import Extractor
from actrec.features.clip import JointSource
from actrec.layers.base import Mixture, Net
from actrec.layers.saving import load_net
from actrec.layers.standardise import Standardise
from actrec.runs import MODEL, WEIGHTS, Run
from actrec.storage.files import digest, file_digest
from actrec.storage.specs import from_spec, to_spec
from actrec.training.catalog import Catalog
from actrec.training.dataset import DataSpec
from actrec.training.history import content_of, learnt_by_fold, match_classes
from actrec.training.splits import Splits

_TIMING = ("frames", "fps", "max_frames", "speed_rate")  # these change the frames' timing, not what their features mean


@dataclass(frozen=True, eq=False)
class Start:
    """The weights that one branch starts from. They are held in memory, as their run may be moved aside."""

    weights: dict[str, Tensor]
    class_axes: dict[str, int]  # of the weights that have an entry for each class
    classes: tuple[str, ...]
    key: str

    def weights_for(self, net: Net, classes: tuple[str, ...]) -> dict[str, Tensor]:
        """A class that keeps its name keeps its weights, and a new class keeps those of the fresh `net`."""
        matched = match_classes(classes, self.classes)
        new, old = [classes.index(name) for name in matched], [self.classes.index(name) for name in matched.values()]
        weights, fresh = dict(self.weights), net.state_dict()
        for name, axis in self.class_axes.items():
            weights[name] = fresh[name].clone()
            weights[name].movedim(axis, 0)[new] = self.weights[name].movedim(axis, 0)[old]
        return weights


class FineTune:
    """Its methods are called in the order that they stand in, and add to the catalog's notes."""

    def __init__(self, source: Run) -> None:
        self.source, self.learnt = source, learnt_by_fold(source)
        self.source_folds: list[int] = []  # the one that each of the experiment's folds starts from
        self._starts: dict[tuple[int, str], Start | None] = {}

    def check(self, extractors: dict[str, Extractor], joints: JointSource, catalog: Catalog) -> dict[str, Extractor]:
        """Give the extractors with the source's backbones. Features that its weights have never seen are refused."""
        theirs = self.source.manifest["branches"]
        extractors = inherit_backbones(extractors, {name: from_spec(spec) for name, spec in theirs.items()})
        shared = [name for name in extractors if name in theirs]
        if not shared:
            raise self._misfit(f"it has none of the branches {', '.join(extractors)}, only {', '.join(theirs)}")
        layout = from_spec(self.source.manifest["joints"]).layout
        for name in shared:
            if difference := _difference(theirs[name], to_spec(extractors[name]), _TIMING):
                raise self._misfit(f"its {name} branch takes other features ({difference})")
            if extractors[name].needs - {"video"} and layout != joints.layout:
                raise ActrecError(
                    f"Cannot start from {self.source.root}: its {name} branch learnt from {len(layout)} joints "
                    f"({', '.join(layout[:3])}, ...), and this data has {len(joints.layout)} others "
                    f"({', '.join(joints.layout[:3])}, ...). Give joints of the same kind (see --data.joints and "
                    f"--data.layout), or leave the branch out with --branches.{name}=null."
                )
        classes = catalog.listing.labels.names
        kept = len(match_classes(classes, self.source.labels.names))
        catalog.notes.append(
            f"Fine-tuned from the run {self.source.manifest['name']}, which knew {kept} of the {len(classes)} classes."
        )
        if fresh := [name for name in extractors if name not in theirs]:
            catalog.notes.append(f"The source run has no {', '.join(fresh)}, so that is trained from scratch.")
        return extractors

    def without_leaks(self, splits: Splits, catalog: Catalog) -> Splits:
        """Pair each fold with the source model that knows least of its test clips, and drop those that it knows."""
        contents = {recording.id: content_of(recording, catalog) for recording in catalog.recordings}
        folds, dropped, related, relearnt = [], 0, 0, False
        for fold in splits.folds:
            tested = [contents[clip] for clip in fold.test]
            known = [
                (sum(c in learnt for c in tested), sum(c.group in learnt.groups for c in tested))
                for learnt in self.learnt
            ]
            learnt = self.learnt[number := known.index(min(known))]
            test = tuple(clip for clip in fold.test if contents[clip] not in learnt)
            dropped += len(fold.test) - len(test)
            related += sum(contents[clip].group in learnt.groups for clip in test)
            relearnt |= any(contents[clip] in learnt for clip in fold.val or fold.train)
            if test:
                folds.append(replace(fold, test=test))
                self.source_folds.append(number)
        if not folds:
            raise ActrecError(
                f"{self.source.root} has learnt from every test clip, so no score would be fair. "
                "Add test clips that it has not seen."
            )
        if dropped:
            catalog.notes.append(f"{dropped} test clips are not scored, as the source model has learnt from them.")
        if related:
            catalog.notes.append(
                f"{related} test clips share a group's name with clips that the source model learnt from. "
                "If they show the same person or source, the scores are too high."
            )
        if relearnt:
            catalog.notes.append(
                "The source model has learnt from clips that may now serve for validation, "
                "so the validation scores and the probabilities may be too high."
            )
        return replace(splits, folds=folds)

    def start(self, fold: int, branch: str, stage: StageConfig, spec: DataSpec) -> Start | None:
        """None where the source has no such model."""
        key = self.source_folds[fold], branch
        if key not in self._starts:
            has_model = branch in self.source.manifest["branches"] and (self.source.stage(*key) / MODEL).exists()
            self._starts[key] = self._load(*key, stage, spec) if has_model else None
        return self._starts[key]

    def inherited(self) -> list[list[dict[str, Any]]]:
        """For each fold, the clips that its source model had learnt."""
        return [self.learnt[number].as_json() for number in self.source_folds]

    def follow_move(self) -> str:
        """Where the source is now. It was moved aside if the experiment's own folder held it."""
        root = self.source.root.resolve()
        if self.source.results_file.exists():
            return str(root)
        beside = (Run(each) for each in root.parent.iterdir() if each.name.startswith(f"{root.name}."))
        moved = next((r.root for r in beside if r.results_file.exists() and r.manifest == self.source.manifest), root)
        say(f"To resume or repeat this experiment, give --init_from {moved}.")
        return str(moved)

    def _load(self, fold: int, branch: str, stage: StageConfig, spec: DataSpec) -> Start:
        if (theirs := tuple(self.source.manifest["shapes"][branch])) != spec.shape:
            raise ActrecError(
                f"Cannot start from {self.source.root}: a frame's features for {branch} have the shape {theirs} "
                f"there and {spec.shape} here, as when 2D joints meet 3D ones. Give data of the same kind, "
                f"or leave the branch out with --branches.{branch}=null."
            )
        folder = self.source.stage(fold, branch)
        new = stage.module().make_classifier(replace(spec, classes=self.source.labels.names)).net
        old = load_net(folder)  # after the branch has imported its network's class
        old = old.network if isinstance(old, Mixture) else old
        if _shapes(old) != _shapes(new):
            raise self._misfit(f"its {branch} network has another size ({_difference(to_spec(old), to_spec(new))})")
        wider = _shapes(replace(old, classes=old.classes + 1))
        weights = _carried(old)
        axes = {n: axis for n in weights for axis, size in enumerate(weights[n].shape) if size != wider[n][axis]}
        classes = self.source.labels.names
        return Start(weights, axes, classes, digest(file_digest(folder / WEIGHTS), classes))

    def _misfit(self, cause: str) -> ActrecError:
        return ActrecError(
            f"Cannot start from {self.source.root}: {cause}. Use the settings of {self.source.config_file}."
        )


def _carried(net: Net) -> dict[str, Tensor]:
    """The parameters, and the buffers that they rely on: the scaling of their inputs and the reference pose.

    Other buffers are fitted to the new clips: the data's own axes, people and symmetry, and the linear heads.
    """
    scalers = Standardise | nn.BatchNorm1d | nn.BatchNorm2d
    prefixes = tuple(f"{name}." for name, module in net.named_modules() if isinstance(module, scalers))
    names = {*dict(net.named_parameters()), "reference"}
    return {name: value for name, value in net.state_dict().items() if name in names or name.startswith(prefixes)}


def _shapes(net: Net) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in _carried(net).items()}


def _difference(there: Any, here: Any, ignored: tuple[str, ...] = (), name: str = "class") -> str:
    """Word the settings in which two specs differ; empty if there are none."""
    if not (isinstance(there, dict) and isinstance(here, dict)):
        there, here = (each["class_path"] if isinstance(each, dict) else each for each in (there, here))
        return "" if there == here else f"{name} is {there} there and {here} here"
    found = [_difference(there["class_path"], here["class_path"])]
    if not found[0]:
        settings = there["init_args"].items()
        found = [
            _difference(v, here["init_args"].get(key), ("speed_rate",), key)
            for key, v in settings
            if key not in ignored
        ]
    return "; ".join(dict.fromkeys(filter(None, found)))

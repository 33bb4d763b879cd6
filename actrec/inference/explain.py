"""What the model saw in a frame and where it looked, drawn on that frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import torch

from actrec.branches.attention.features import Cubes
from actrec.branches.attention.network import AttentionLSTM
from actrec.branches.pcnn.features import PARTS
from actrec.branches.pcnn.network import GatedParts, PartSVM
from actrec.drawing import draw_attention, draw_box, draw_label, draw_skeleton
from actrec.features.clip import MAX_SIDE, ClipReader, spread_times
from actrec.features.frames import find_person
from actrec.features.regions import Person, Region, find_box, surroundings
from actrec.inference.recognizer import Recognizer
from actrec.layers.classifier import Classifier
from actrec.readers.video.pixels import resize
from actrec.records import Recording, Skeleton
from actrec.skeletons import split_people

AttentionMaps = dict[Region, np.ndarray]  # (rows, columns) weights over each region
Network = TypeVar("Network")

_PLAIN_GREY = 60
_LEAST_SIDE = 480  # smaller frames are enlarged, so that lines and letters stay sharp


@dataclass(frozen=True)
class Overlay:
    """One person's marks, or the whole scene's."""

    skeleton: Skeleton | None = None  # one frame, with `image_size`; the regions are those of its first person
    attention: AttentionMaps = field(default_factory=dict)
    regions: tuple[Region, ...] = ()
    label: str = ""
    personal: bool = False  # the label goes over the person's head


def paint(rgb: np.ndarray, overlays: Sequence[Overlay]) -> np.ndarray:
    height, width = rgb.shape[:2]
    zoom = max(_LEAST_SIDE / max(height, width), 1)
    canvas = resize(rgb, (round(width * zoom), round(height * zoom)))
    casts = [_people(overlay.skeleton, canvas) for overlay in overlays]
    for overlay, (main, *_) in zip(overlays, casts, strict=True):
        boxes = {region: find_box(region, canvas, main) for region in overlay.attention}
        if "frame" in boxes and main and (others := [cast[0] for cast in casts if cast[0] and cast[0] is not main]):
            boxes["frame"] = surroundings(canvas, main, others)
        draw_attention(canvas, [(box, overlay.attention[region]) for region, box in boxes.items() if box])
    for overlay, people in zip(overlays, casts, strict=True):
        for person in filter(None, people):
            draw_skeleton(canvas, person)
        for box in filter(None, (find_box(region, canvas, people[0]) for region in overlay.regions)):
            draw_box(canvas, box)
    for overlay, (main, *_) in zip(overlays, casts, strict=True):
        if overlay.label and (main or not overlay.personal):
            draw_label(canvas, overlay.label, find_box("full_body", canvas, main) if overlay.personal else None)
    return canvas


def _people(skeleton: Skeleton | None, canvas: np.ndarray) -> list[Person | None]:
    if skeleton is None or skeleton.image_size is None:
        return [None]
    scale = np.array(canvas.shape[1::-1]) / skeleton.image_size
    return [find_person(each, 0, scale) for each in split_people(skeleton)]


@torch.inference_mode()
def chosen_regions(recognizer: Recognizer, features: Mapping[str, np.ndarray]) -> tuple[Region, ...]:
    """The regions that P-CNN kept in at least half of the folds, or else in the most.

    Branches that choose for each clip come before any other, and choose from these features.
    """
    gated, chosen = _networks(recognizer, GatedParts), list[np.ndarray]()
    for name, classifier, net in gated:
        if len(values := features[name]):
            views, _ = classifier.sample(torch.from_numpy(values)[None], torch.tensor([len(values)]))
            chosen.extend(net.regions(views[0]).numpy())
    if not gated:
        chosen = [net.chosen.numpy() for *_, net in _networks(recognizer, PartSVM)]
    if not chosen:
        return ()
    shares = np.mean(chosen, 0)
    return tuple(part for part, share in zip(PARTS, shares, strict=True) if share >= min(shares.max(), 0.5))


def _networks(recognizer: Recognizer, kind: type[Network]) -> list[tuple[str, Classifier, Network]]:
    """Every fold's networks of this kind, each with its branch's name and classifier."""
    classifiers = (each for model in recognizer.ensemble.models for each in model.classifiers.items())
    return [(name, each, net) for name, each in classifiers for net in each.modules() if isinstance(net, kind)]


@torch.inference_mode()
def attention_maps(recognizer: Recognizer, features: Mapping[str, np.ndarray]) -> list[AttentionMaps]:
    """For each frame of the attention branch's features, its mean weights over the LSTM's windows and the folds."""
    name, cubes = attention_branch(recognizer)
    if cubes is None or not len(features[name]):
        return []
    values = torch.from_numpy(features[name]).float()
    total = torch.zeros(values.shape[:2])
    for branch, classifier, net in _networks(recognizer, AttentionLSTM):
        if branch == name:
            steps = classifier.sampler.pick(torch.tensor([len(values)]), training=False)[0][0]
            total.index_add_(0, steps.flatten(), net.unroll(values[steps])[1].flatten(0, 1))
    weights = torch.nn.functional.normalize(total, p=1).numpy()
    parts = np.split(weights, np.cumsum([grid**2 + 1 for grid in cubes.grids.values()])[:-1], axis=1)
    # A region's last slice is its summary, whose weight all its cells share.
    grids = {
        region: (part[:, :-1] + part[:, -1:] / grid**2).reshape(-1, grid, grid)
        for (region, grid), part in zip(cubes.grids.items(), parts, strict=True)
    }
    return [{region: grid[frame] for region, grid in grids.items()} for frame in range(len(values))]


def attention_branch(recognizer: Recognizer) -> tuple[str, Cubes | None]:
    names = (name for name, *_ in _networks(recognizer, AttentionLSTM))
    return next(((name, each) for name in names if isinstance(each := recognizer.extractors[name], Cubes)), ("", None))


class PlainView:
    """A plain background that holds all of a skeleton's movement. 3D joints are seen from the front."""

    def __init__(self, skeleton: Skeleton) -> None:
        seen = _in_2d(skeleton)[skeleton.confidence > 0]
        low, high = np.percentile(seen, [0.1, 99.9], axis=0) if len(seen) else np.zeros((2, 2))
        self.centre, self.scale = (low + high) / 2, 0.75 * _LEAST_SIDE / ((high - low).max() or 1)

    def frame(self) -> np.ndarray:
        return np.full((_LEAST_SIDE, _LEAST_SIDE, 3), _PLAIN_GREY, np.uint8)

    def place(self, skeleton: Skeleton) -> Skeleton:
        image = (_in_2d(skeleton) - self.centre) * self.scale + _LEAST_SIDE / 2
        return replace(skeleton, image=image, image_size=(_LEAST_SIDE, _LEAST_SIDE), heat=None)


def _in_2d(skeleton: Skeleton) -> np.ndarray:
    return -np.asarray(skeleton.world)[..., :2] if skeleton.image is None else skeleton.image


class ClipView:
    """The overlay of each frame of a clip. Marks come from the nearest frame that the model read."""

    def __init__(self, recognizer: Recognizer, clip: ClipReader, plain: PlainView | None) -> None:
        gated = [name for name, *_ in _networks(recognizer, GatedParts)]
        features = recognizer.features(clip, filter(None, [*gated, attention_branch(recognizer)[0]]))
        self.regions = () if plain else chosen_regions(recognizer, features)
        self.attention = attention_maps(recognizer, features)
        skeleton = clip.skeleton if recognizer.uses_joints else clip.whole_skeleton
        self.offset = 0.0 if plain else clip.video.offset  # when a player shows the first frame
        if plain:
            assert skeleton is not None
            rows = np.arange(skeleton.confidence.shape[1])
            self.times, self.duration = rows / skeleton.fps, len(rows) / skeleton.fps
            skeleton = replace(plain.place(skeleton), frames=rows)
        else:
            self.times, self.duration = clip.video.times, clip.video.duration
            skeleton = skeleton and replace(skeleton, image_size=skeleton.image_size or clip.video.size)
        self.skeleton = skeleton

    def at(self, seconds: float) -> int:
        return int(np.abs(self.times - seconds).argmin())

    def overlay(self, index: int) -> Overlay:
        skeleton = self.skeleton
        if skeleton and skeleton.frames is not None:
            skeleton = skeleton.take(np.abs(skeleton.frames - index).argmin(keepdims=True))
        step = int(self.times[index] / self.duration * len(self.attention))
        return Overlay(skeleton, self.attention[step] if self.attention else {}, self.regions)


def plain_view(clip: ClipReader) -> PlainView | None:
    return None if clip.recording.video or not clip.skeleton else PlainView(clip.skeleton)


def frame_strip(recognizer: Recognizer, recording: Recording, count: int) -> list[np.ndarray]:
    """`count` RGB frames, evenly in time, with attention, skeleton and P-CNN's chosen regions drawn on."""
    clip = ClipReader(recording, recognizer.source)
    view = ClipView(recognizer, clip, plain := plain_view(clip))
    indices = np.array([view.at(seconds) for seconds in spread_times(view.duration, count)])
    if view.skeleton and view.skeleton.frames is not None:  # show frames whose joints are known
        indices = view.skeleton.frames[np.abs(view.skeleton.frames - indices[:, None]).argmin(1)]
        indices = indices.clip(0, len(view.times) - 1)
    pictures = [plain.frame()] * count if plain else clip.video.read(indices, MAX_SIDE)
    return [paint(rgb, [view.overlay(index)]) for index, rgb in zip(indices, pictures, strict=True)]

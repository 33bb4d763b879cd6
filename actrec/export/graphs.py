"""Torch modules as ONNX graphs."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.onnx import ONNXProgram

from actrec.errors import ActrecError
from actrec.features.backbones import Backbone
from actrec.features.backbones.encoder import load_encoder
from actrec.features.base import Extractor
from actrec.features.clip import ClipReader, JointSource
from actrec.features.device import CPU, load_network
from actrec.inference.ensemble import vote
from actrec.layers.blend import Blend
from actrec.layers.classifier import Classifier
from actrec.pose.trainable.network import PoseNet
from actrec.pose.trained import OUTPUTS
from actrec.readers.video import FrameArray, Video
from actrec.records import Skeleton


class _OneClip(nn.Module):
    """A classifier on one clip's (frames, ...) features.

    A sampler's choice is looked up by the clip's length, so the network's own input has a fixed shape.
    """

    def __init__(self, classifier: Classifier, most_frames: int) -> None:
        super().__init__()
        self.net = classifier.net
        index, mask = classifier.sampler.pick(torch.arange(1, most_frames + 1), training=False)
        self.picks: Tensor = nn.Buffer(index.contiguous(), persistent=False)
        self.masks: Tensor = nn.Buffer(mask.contiguous(), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        row = torch.full((1,), features.shape[0] - 1)
        index, mask = self.picks[row][0], self.masks[row][0]
        real = mask.any(-1)
        logits = self.net(features[index], mask | ~real[:, None])
        return self.net.average(logits[None], real[None])[0]


class _Call(nn.Module):
    """A function of a module, with inputs by name. Weights are named "module.mean" and so on, apart from operations."""

    def __init__(self, module: nn.Module, call: Callable[..., Any] | None = None) -> None:
        super().__init__()
        self.module, self.call = module, call

    def forward(self, inputs: dict[str, Tensor]) -> Any:
        return (self.call or self.module)(**inputs)


def write_extractor(path: Path, extractor: Extractor, source: JointSource) -> None:
    """Its inputs' shapes are learnt from a grey clip in which one person stands."""
    joints, random = len(source.layout), np.random.default_rng(0)
    image, world = random.uniform(16, 48, (1, 1, joints, 2)), random.random((1, 1, joints, 3))
    skeleton = Skeleton(source.layout, np.ones((1, 1, joints)), world, image) if joints else None
    video = Video(FrameArray(np.full((64, 64, 64, 3), 128, np.uint8), 8))
    inputs = ClipReader.of(video, replace(source, estimator=None), skeleton).prepare([extractor])[extractor]
    [(examples, _)] = CPU.encoded([{extractor: inputs}] * 2).values()
    network = load_network(extractor, CPU.device)
    assert network is not None
    program = _trace(_Call(network), {name: torch.as_tensor(x) for name, x in examples.items()}, ["pooled"], "steps")
    program.optimize()  # torch gives a Conv3d with no bias a misshapen one of zeros, which this removes
    _save(program, path)


def write_pose(path: Path, net: PoseNet) -> None:
    def joints(pictures: Tensor) -> tuple[Tensor, ...]:
        estimate = net(pictures.float())[1][-1]
        return estimate.log_maps.exp(), estimate.points, estimate.locations, estimate.in_sight.sigmoid()

    picture = torch.zeros(1, net.design.size, net.design.size, 3, dtype=torch.uint8)
    _save(_trace(_Call(net, joints), {"pictures": picture}, OUTPUTS), path)


def write_backbone(path: Path, backbone: Backbone) -> None:
    images = torch.from_numpy(np.stack([backbone.blank] * 2))
    encoder = load_encoder(backbone, torch.device("cpu"))
    _save(_trace(_Call(encoder), {"images": images}, ["maps", "summaries"], "crops"), path)


def write_branch(folds: Mapping[Path, Classifier], shape: Sequence[int], most_frames: int) -> None:
    """Tracing is slow, so the folds share one trace and differ only in their weights."""
    modules = {path: _OneClip(classifier, most_frames) for path, classifier in folds.items()}
    program = _trace(_Call(next(iter(modules.values()))), {"features": torch.zeros(2, *shape)}, ["logits"], "frames")
    stored = program.model.graph.initializers
    for path, module in modules.items():
        weights = module.state_dict(prefix="module.")
        program.apply_weights({name: value for name, value in weights.items() if name in stored})
        _save(program, path)


def write_fusion(path: Path, blends: Sequence[Blend]) -> None:
    logits = torch.zeros(len(blends), len(blends[0].branches), blends[0].classes)
    call = _Call(nn.ModuleList(blends), lambda logits: vote(blends, logits.split(1)))
    _save(_trace(call, {"logits": logits}, ["probabilities"]), path)


def _save(program: ONNXProgram, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    program.save(path)
    onnx.checker.check_model(path)


def _trace(call: _Call, examples: dict[str, Tensor], outputs: list[str], first_axis: str = "") -> ONNXProgram:
    """Optimising is left to the runtime: it would fold one fold's weights into the graph."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    axes = {0: torch.export.Dim(first_axis)} if first_axis else None
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                call.eval(),
                kwargs={"inputs": examples},
                input_names=list(examples),
                output_names=outputs,
                dynamic_shapes=(dict.fromkeys(examples, axes),),
                dynamo=True,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ActrecError(
            f"torch cannot write this network as ONNX ({cause}). Train with another backbone, or without the branch."
        ) from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program

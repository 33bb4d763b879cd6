"""Pose and action, trained end to end (paper A §1, §3.3)."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from actrec.branches.base import Branch
from actrec.branches.end_to_end.features import JointTargets, SmallFrames
from actrec.branches.end_to_end.network import EndToEndNet
from actrec.errors import ActrecError
from actrec.features.backbones import Backbone
from actrec.features.frames import plain_names
from actrec.layers.classifier import Classifier
from actrec.layers.sampling import Segments, Windows
from actrec.layouts import Layout
from actrec.pose.anatomy import anatomy
from actrec.pose.trainable.crops import cut, recolour
from actrec.pose.trainable.module import SMALL_MOBILENET, augmented_loss, named_joints, warm_cosine
from actrec.pose.trainable.network import PoseDesign, PoseNet, load_pose_net, require_buildable
from actrec.pose.trainable.targets import KNOWN_3D, matching, random_square
from actrec.pose.trained import TrainedPose
from actrec.training.dataset import Batch, DataSpec


class Phase(IntEnum):
    POSE = 0
    HEADS = 1
    BOTH = 2


@dataclass(kw_only=True, eq=False)
class EndToEnd(Branch):
    """One network from frames to joints to the action. It trains the pose, then the action heads, then both.

    Args:
        pose_from: A folder that `actrec pose` wrote, to start from. Its settings replace the next eight.
        joints: A layout such as penn13, or a list of names. None: the main joints of the run's joints.
        backbone: A timm model.
        pretrained: False starts from random weights, and downloads nothing.
        size: The side of the pose network's input.
        stride: Pixels of that input to a cell of the probability maps.
        deepest: The stride of the backbone's last feature maps that are read.
        pose_width: Channels in the pose network's prediction blocks.
        pose_blocks: The pose network's prediction blocks.
        frame_size: The longer side of the frames that crops are cut from.
        frames: The most frames taken from a clip.
        fps: Take frames at this rate. None: `frames` of them, evenly in time.
        window: T, the frames that the action heads read at a time.
        multi_clip: Test on windows T/2 apart and average them. False: only on the middle window.
        follow: The box glides through the poses of a window's first, middle and last frames. False: one box holds
            all three, as in the paper.
        pose_head: False leaves out the head that reads the joints' coordinates, so appearance decides alone.
        dimensions: 3 gives the pose head the joints' 3D locations too.
        width: Channels in the action heads.
        blocks: K, the prediction blocks of each action head.
        dropout: The share of the backbone's channels that the appearance head loses in training.
        mirror: Mirror half of the training clips. Turn it on only where no class depends on left and right.
        pose_share: The share of the steps that trains the pose network alone. It may be 0 with `pose_from`.
        last_share: The share of the steps in the last stage.
        last_rate: The last stage's learning rate, as a share of `lr`.
        end_to_end: False keeps the pose network frozen in the last stage, which is separate training.
        pose_weight: The weight of the pose loss beside the action loss, when both parts train.
        pose_frames: Frames of each clip in a step of the pose loss.
    """

    pose_from: str | None = None
    joints: list[str] | str | None = None
    backbone: str = SMALL_MOBILENET
    pretrained: bool = True
    size: int = 64
    stride: int = 4
    deepest: int = 16
    pose_width: int = 32
    pose_blocks: int = 2
    frame_size: int = 128
    frames: int = 24
    fps: float | None = 10.0
    window: int = 8
    multi_clip: bool = True
    follow: bool = True
    pose_head: bool = True
    dimensions: Literal[2, 3] = 2
    width: int = 48
    blocks: int = 2
    dropout: float = 0.3
    mirror: bool = False
    pose_share: float = 0.45
    last_share: float = 0.2
    last_rate: float = 0.1
    end_to_end: bool = True
    pose_weight: float = 0.0
    pose_frames: int = 4
    lr: float = 5e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pose_share + self.last_share > 1 or self.pose_share == 1:
            raise ActrecError("pose_share and last_share leave no steps for the action. Make their sum less than 1.")
        if not (self.pose_share or self.pose_from):
            raise ActrecError("pose_share is 0, so nothing would teach the joints. Raise it, or give pose_from.")
        if min(self.window, self.pose_frames) < 2 or self.frame_size < 16 or self.fps == 0:
            raise ActrecError("Make window and pose_frames at least 2, frame_size at least 16, and fps more than 0.")
        self._design(named_joints(self.joints or "penn13"))  # to refuse bad settings before the data is read

    @cached_property
    def pose_start(self) -> TrainedPose | None:
        return TrainedPose.load(self.pose_from) if self.pose_from else None

    @property
    def start_digest(self) -> str | None:
        if self.pose_start:
            return self.pose_start.digest
        return Backbone(self.backbone, self.size, self.pretrained).fingerprint()

    def extractor(self) -> SmallFrames:
        if not self.pose_start:  # a wrong folder or backbone is refused before any work
            require_buildable(self._design(()), self.pretrained)
        return SmallFrames(frames=self.frames, fps=self.fps, size=self.frame_size)

    def supervision(self) -> JointTargets | None:
        needed = self.pose_share or (self.pose_weight and self.end_to_end)
        return JointTargets(frames=self.frames, fps=self.fps) if needed else None

    def epochs(self, clips: int) -> int:
        return 30

    def _design(self, layout: Layout) -> PoseDesign:
        return PoseDesign(
            joints=layout,
            backbone=self.backbone,
            size=self.size,
            stride=self.stride,
            deepest=self.deepest,
            width=self.pose_width,
            blocks=self.pose_blocks,
        )

    def _pose_net(self, given: Layout) -> PoseNet:
        if self.pose_from and (start := self.pose_start):
            design = PoseDesign(**start.held.card["net"] | {"joints": start.joints})
            return load_pose_net(Path(self.pose_from).expanduser(), design)
        names = plain_names(given)
        layout = named_joints(self.joints or [names[joint] for joint in anatomy(given).main])
        if lacking := [name for name in layout if name not in names]:
            raise ActrecError(f"The run's joints lack {', '.join(lacking)}. Choose `joints` from {', '.join(names)}.")
        return PoseNet(self._design(layout), self.pretrained)

    def make_classifier(self, spec: DataSpec) -> Classifier:
        pose = self._pose_net(spec.layout or ())
        net = self.make_net(EndToEndNet, spec, design=pose.design)
        net.pose = pose
        return Classifier(Windows(self.window, self.window // 2 if self.multi_clip else None), net)

    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Nothing is fitted here: it refuses data that cannot teach what the settings ask for."""
        if self.supervision() and "supervision" not in next(iter(batches)):
            raise ActrecError(
                "No training clip has joints in its pictures, to teach the pose network. "
                "Use --data.joints=estimated, or give pose_from with a pose_share of 0."
            )
        if self.dimensions == 3 and not (self.pose_start and self.pose_start.has_3d):
            targets = (batch["supervision"] for batch in batches if "supervision" in batch)
            if not any(each[..., KNOWN_3D].any() for each in targets):
                raise ActrecError("dimensions is 3, and no joints are in metres along the camera's axes. Make it 2.")

    def phase_at(self, step: int) -> tuple[Phase, float]:
        """The stage, and the share of it that is done. The step alone decides it, so a checkpoint resumes it."""
        steps = max(int(self.trainer.estimated_stepping_batches), 1)
        # However few the steps are, the last one trains the heads.
        edges = 0, min(round(self.pose_share * steps), steps - 1), round((1 - self.last_share) * steps), steps
        phase = next((each for each in Phase if step < edges[each + 1]), Phase.BOTH)
        return phase, (step - edges[phase]) / max(edges[phase + 1] - edges[phase], 1)

    def _frozen(self, phase: Phase) -> list[nn.Module]:
        if phase is Phase.POSE:
            return [part for part in self.net.children() if part is not self.net.pose]
        return [] if phase is Phase.BOTH and self.end_to_end else [self.net.pose]

    def training_step(self, batch: Batch) -> Tensor:
        phase, _ = self.phase_at(self.global_step)
        # Once the heads read the pose network, its batch statistics stay fixed: a clip's frames are too alike.
        self.net.pose.train(phase is Phase.POSE)
        if phase is Phase.POSE:
            name, loss = "train/pose_loss", self.pose_loss(batch)
        else:
            tuned = not self._frozen(phase)
            name, loss = "train/loss", self.action_loss(batch, tuned)
            if tuned and self.pose_weight:
                loss = loss + self.pose_weight * self.pose_loss(batch)
        self.log_loss(loss, len(batch["lengths"]), name)
        if self.trainer.world_size > 1:  # DDP waits for a gradient of every parameter
            loss = loss + 0 * sum(parameter.sum() for parameter in self.parameters())
        return loss

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        """With a gradient of zero, weight decay and momentum would still move a frozen part."""
        for part in self._frozen(self.phase_at(self.global_step)[0]):
            part.zero_grad(set_to_none=True)

    def pose_loss(self, batch: Batch) -> Tensor:
        index = Segments(self.pose_frames).pick(batch["lengths"], training=True)[0][:, 0]
        clip = torch.arange(len(index), device=index.device)[:, None]
        frames, given = (batch[key][clip, index].flatten(0, 1) for key in ("features", "supervision"))  # type: ignore[literal-required]
        targets = matching(self.spec.layout or (), self.net.design.joints) @ given.float().cpu().numpy()
        random = np.random.default_rng(int(torch.randint(2**62, ())))
        squares = torch.tensor([astuple(random_square(each, random)) for each in targets]).float().to(frames.device)
        crops = cut(frames.float(), squares, self.net.design.size)
        return augmented_loss(self.net.pose, crops, squares, torch.from_numpy(targets).to(frames.device))

    def action_loss(self, batch: Batch, tuned: bool) -> Tensor:
        """Every block of both heads is supervised. The boxes are the network's own, as they are in prediction."""
        frames = self.classifier.sample(batch["features"], batch["lengths"])[0][:, 0]
        squares = self.net.find(frames)
        shift, zoom, tilt = torch.randn(len(frames), 1, 4, device=frames.device).split([2, 1, 1], -1)
        side = squares[..., 2:3]
        tilt = 0.05 * tilt.expand_as(side)
        squares = torch.cat([squares[..., :2] + 0.04 * shift * side, side * (0.08 * zoom).exp(), tilt], -1)
        crops = recolour(self.net.crop(frames, squares))
        if self.mirror:
            chosen = torch.rand(len(frames), device=frames.device) < 0.5
            crops[chosen] = crops[chosen].flip(-2)
            squares[chosen] = squares[chosen] * squares.new_tensor([-1, 1, 1, -1]) + squares.new_tensor([1, 0, 0, 0])
        with torch.set_grad_enabled(tuned):
            images = self.net.describe(crops, squares)
        return self.cross_entropy(self.net.block_logits(*images), batch["targets"]).mean()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """The base's optimiser, with a schedule for each stage."""
        optimizer = self.make_optimizer()

        def rate(step: int) -> float:
            phase, done = self.phase_at(step)
            return (self.last_rate if phase is Phase.BOTH else 1) * (
                1 if self.optimizer == "adam" else warm_cosine(done)
            )

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

"""Pose and action, trained end to end (paper A §1, §3.3)."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from actrec.branches.base import Branch
from actrec.branches.end_to_end.features import JointTargets, SmallFrames
from actrec.branches.end_to_end.network import EndToEndNet
from actrec.errors import ActrecError
from actrec.features.backbones import Backbone
from actrec.features.frames import plain_names
from actrec.layers.base import Net
from actrec.layers.classifier import Classifier
from actrec.layers.sampling import Sampler, Segments, Windows
from actrec.layouts import Layout
from actrec.pose.anatomy import anatomy
from actrec.pose.trainable.crops import cut, random_squares, recolour
from actrec.pose.trainable.module import PoseModule, augmented_loss
from actrec.pose.trainable.network import PoseDesign, PoseNet, load_pose_net, require_buildable
from actrec.pose.trainable.pictures import PoseBatch
from actrec.pose.trainable.targets import KNOWN_3D, matching, named_joints
from actrec.pose.trained import TrainedPose
from actrec.training.dataset import Batch, DataSpec


class Phase(IntEnum):
    POSE = 0
    HEADS = 1
    BOTH = 2


@dataclass(kw_only=True, eq=False)
class EndToEnd(Branch, PoseModule):
    """One network from frames to joints to the action. It trains the pose, then the action heads, then both.

    Args:
        pose_from: A folder that `actrec pose` wrote, to start from. Its settings replace the pose network's.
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
        last_share: The share of the steps in the last phase.
        last_rate: The last phase's learning rate, as a share of `lr`.
        end_to_end: False keeps the pose network frozen in the last phase, which is separate training.
        pose_weight: The weight of the pose loss beside the action loss, when both parts train.
        pose_frames: Frames of each clip in a step of the pose loss.
    """

    pose_from: str | None = None
    size: int = 64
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
        self.pose_from = self.pose_from and str(self.pose_from)  # a Path would keep a checkpoint from loading
        super().__post_init__()
        if self.pose_share + self.last_share > 1 or self.pose_share == 1:
            raise ActrecError("pose_share and last_share leave no steps for the action. Make their sum less than 1.")
        if not (self.pose_share or self.pose_from):
            raise ActrecError("pose_share is 0, so nothing would teach the joints. Raise it, or give pose_from.")
        if min(self.window, self.pose_frames) < 2 or self.frame_size < 16 or self.fps == 0:
            raise ActrecError("Make window and pose_frames at least 2, frame_size at least 16, and fps more than 0.")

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
            require_buildable(self.design(), self.pretrained)
        return SmallFrames(frames=self.frames, fps=self.fps, size=self.frame_size)

    def supervision(self) -> JointTargets | None:
        needed = self.pose_share or (self.pose_weight and self.end_to_end)
        return JointTargets(frames=self.frames, fps=self.fps) if needed else None

    def epochs(self, clips: int) -> int:
        return 30

    def design(self, layout: Layout = ()) -> PoseDesign:
        width, blocks = self.pose_width, self.pose_blocks
        return PoseDesign(layout, self.backbone, self.size, self.stride, self.deepest, width, blocks)

    def _pose_net(self, given: Layout) -> PoseNet:
        """Without `joints`, it learns the main joints of those given."""
        if self.pose_from:
            return load_pose_net(Path(self.pose_from).expanduser())
        names = plain_names(given)
        layout = named_joints(self.joints or [names[joint] for joint in anatomy(given).main])
        if lacking := [name for name in layout if name not in names]:
            raise ActrecError(f"The run's joints lack {', '.join(lacking)}. Choose `joints` from {', '.join(names)}.")
        return PoseNet(self.design(layout), self.pretrained)

    def make_classifier(self, spec: DataSpec) -> Classifier:
        pose = self._pose_net(spec.layout)
        net = self.make_net(EndToEndNet, spec, design=pose.design)
        net.pose = pose
        return Classifier(Windows(self.window, self.window // 2 if self.multi_clip else None), net)

    def build(self, spec: DataSpec, sampler: Sampler, net: Net) -> None:  # type: ignore[override]
        super().build(spec, sampler, net)
        picks = torch.from_numpy(matching(spec.layout, self.net.design.joints))
        self.joint_picks: Tensor = nn.Buffer(picks[..., None], persistent=False)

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

    def _edges(self) -> tuple[int, ...]:
        """The first step of each phase, and the number of steps. However few they are, the last trains the heads."""
        if not 0 < (steps := self.trainer.estimated_stepping_batches) < float("inf"):
            raise ActrecError("EndToEnd's phases are shares of its steps. Give the trainer max_epochs or max_steps.")
        heads = min(round(self.pose_share * steps), int(steps) - 1)
        return 0, heads, max(round((1 - self.last_share) * steps), heads), int(steps)

    def phase_at(self, step: int) -> Phase:
        """The step alone decides it, so a checkpoint resumes it."""
        return Phase(sum(step >= edge for edge in self._edges()[1:-1]))

    def _frozen(self, phase: Phase) -> list[nn.Module]:
        if phase is Phase.POSE:
            return [part for part in self.net.children() if part is not self.net.pose]
        return [] if phase is Phase.BOTH and self.end_to_end else [self.net.pose]

    def training_step(self, batch: Batch) -> Tensor:
        phase = self.phase_at(self.global_step)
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
        """Freezes by dropping gradients. DDP never averages those of a weight that started without `requires_grad`."""
        for part in self._frozen(self.phase_at(self.global_step)):
            part.zero_grad(set_to_none=True)  # with a gradient of zero, decay and momentum would still move it

    def on_validation_start(self) -> None:
        """Until the heads train, validation scores say nothing, so early stopping starts counting after that."""
        super().on_validation_start()
        if self.trainer.state.fn == "fit" and self.phase_at(self.global_step - 1) is Phase.POSE:
            for stopping in self.trainer.early_stopping_callbacks:
                stopping.best_score = torch.tensor(torch.inf if stopping.mode == "min" else -torch.inf)

    def pose_loss(self, batch: Batch) -> Tensor:
        index = Segments(self.pose_frames).pick(batch["lengths"], training=True)[0][:, 0]
        clip = torch.arange(len(index), device=index.device)[:, None]
        frames, given = (each[clip, index].flatten(0, 1).float() for each in (batch["features"], batch["supervision"]))
        targets = (self.joint_picks * given[:, None]).sum(2)  # mixed precision would round a matmul
        crops = cut(frames, squares := random_squares(targets), self.net.design.size)
        return augmented_loss(self.net.pose, PoseBatch(crops=crops, squares=squares, targets=targets))

    def action_loss(self, batch: Batch, tuned: bool) -> Tensor:
        """Every block of both heads is supervised. The boxes are the network's own, as they are in prediction."""
        frames = self.training_view(batch)[0]
        centre, side, _ = self.net.find(frames).split([2, 1, 1], -1)
        shift, zoom, tilt = torch.randn(len(frames), 1, 4, device=frames.device).split([2, 1, 1], -1)
        squares = torch.cat([centre + 0.04 * shift * side, side * (0.08 * zoom).exp(), 0.05 * tilt.expand_as(side)], -1)
        crops = recolour(self.net.crop(frames, squares))
        if self.mirror:
            chosen, (x, y, side, angle) = torch.rand_like(zoom) < 0.5, squares.unbind(-1)
            crops = crops.flip(-2).where(chosen[..., None, None], crops)
            squares = torch.stack([1 - x, y, side, -angle], -1).where(chosen, squares)
        with torch.set_grad_enabled(tuned):
            images = self.net.describe(crops, squares)
        return self.cross_entropy(self.net.block_logits(*images), batch["targets"]).mean()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        """The papers' Adam has no schedule but the last phase's lower rate."""
        if self.optimizer != "adam":
            return super().configure_optimizers()
        optimizer = self.make_optimizer()
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [self._edges()[Phase.BOTH]], self.last_rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def schedule_position(self) -> float:
        """Each phase goes through the whole schedule."""
        edges, phase = self._edges(), self.phase_at(self.global_step)
        return edges[-1] * (self.global_step - edges[phase]) / max(edges[phase + 1] - edges[phase], 1)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        for group in scheduler.optimizer.param_groups:  # timm's schedules multiply the rate by this
            group["lr_scale"] = self.last_rate if self.phase_at(self.global_step) is Phase.BOTH else 1
        super().lr_scheduler_step(scheduler, metric)

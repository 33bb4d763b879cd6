"""Random views and builds of a batch of skeletons."""

from dataclasses import dataclass

import torch
from torch import Tensor

from actrec.layers.skeleton.body import Body
from actrec.pose.geometry import from_quaternion
from actrec.storage.specs import Part


@dataclass(frozen=True)
class Augment(Part):
    """Each is the largest change, drawn evenly and once for a clip.

    Args:
        yaw: The turn about the vertical, in radians. Only for 3D joints whose names tell which way is up.
        tilt: The camera's pitch, in radians. It rolls by half as much.
        stretch: The change of scale along each axis, as a share.
        build: The change in the length of each pair of bones, as a share.
    """

    yaw: float = 3.14
    tilt: float = 0.3
    stretch: float = 0.15
    build: float = 0.1

    def __call__(self, points: Tensor, body: Body) -> Tensor:
        """Change (clips, steps, people, joints, coordinates), which have Y upwards."""
        clips, *_, joints, size = points.shape

        def draw(count: int) -> Tensor:
            return 2 * torch.rand(clips, count, device=points.device) - 1

        yaw = self.yaw if body.anatomy.top else self.tilt
        most = (self.tilt, yaw, self.tilt / 2) if size == 3 else (0, 0, self.tilt / 2)
        halves = torch.stack([angles * limit / 2 for angles, limit in zip(draw(3).T, most, strict=True)], 1)
        sines = halves.sin().diag_embed()
        pitch, turn, roll = from_quaternion(torch.cat([halves.cos()[..., None], sines], -1)).unbind(1)
        view = (turn @ pitch @ roll)[:, :size, :size] * (1 + self.stretch * draw(size))[:, None]

        growth = draw(joints)
        growth = self.build * (growth + growth.index_select(1, body.twins)) / 2
        build = torch.eye(joints, device=points.device) + body.from_bones * growth[:, None] @ body.all_bones
        return torch.einsum("nkj,ntpjc,ndc->ntpkd", build, points, view)


def shift_levels(features: Tensor, targets: Tensor, strength: float) -> Tensor:
    """Add to each of (..., clips, steps) features an offset that lasts the whole clip.

    Build, habit and the tracker's bias from one side all move a feature's level, so the offsets are drawn from
    how levels differ between the batch's clips of the same (clips, classes) targets. They are Gaussian, with
    `strength` times that spread and the same correlations. What tells the classes apart is left alone.
    """
    levels = features.mean(-1)
    alike = (targets[:, None] == targets).all(-1).float()
    differences = levels - levels @ (alike / alike.sum(0))
    return features + (differences @ torch.randn_like(alike))[..., None] * (strength / len(alike) ** 0.5)

"""What the two papers' skeleton branches share."""

from dataclasses import dataclass

from actrec.branches.skeleton import SkeletonBranch
from actrec.layers.sampling import Segments


@dataclass(kw_only=True, eq=False)
class LSTMBranch(SkeletonBranch):
    """A stacked LSTM on joints.

    Args:
        cues: Give the LSTM heights, bones, distances and motion beside the main joints, all
            standardised. Without them it sees the coordinates of all joints, as in the papers.
        pad: Pad a clip that is shorter than `steps`, as the papers do, and do not repeat its frames.
    """

    cues: bool = True
    pad: bool = False

    def make_sampler(self) -> Segments:
        return Segments(self.steps, self.views, self.crop, self.pad)

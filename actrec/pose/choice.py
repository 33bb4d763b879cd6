"""From a setting to a pose estimator."""

from pathlib import Path

from actrec.pose.blazepose import BlazePose
from actrec.pose.estimator import Estimator


def choose_estimator(given: Estimator | Path | str | None) -> Estimator:
    """An estimator as it is, the network in a folder that `actrec pose` wrote, or by default BlazePose."""
    if given is None or isinstance(given, Estimator):
        return given or BlazePose()
    from actrec.pose.trained import TrainedPose  # late, as ONNX Runtime is slow to import

    return TrainedPose.load(given)

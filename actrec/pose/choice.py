"""From a setting to a pose estimator."""

from pathlib import Path
from typing import Any

from actrec.errors import BadFile
from actrec.pose.blazepose import BlazePose
from actrec.pose.estimator import Estimator


def folder_first(setting: Any) -> Any:
    """The `estimator` setting, such that a parser cannot take the name of a folder for that of a class."""
    is_folder = isinstance(setting, str) and setting.replace(".", "").isidentifier() and Path(setting).is_dir()
    return f"./{setting}" if is_folder else setting


def choose_estimator(given: Estimator | Path | str | None) -> Estimator:
    """An estimator as it is, the network in a folder that `actrec pose` wrote, or by default BlazePose."""
    if given is None or isinstance(given, Estimator):
        return given or BlazePose()
    if not Path(given).expanduser().exists():
        remedy = "Give the --out folder of `actrec pose`, or an actrec.Estimator whose module is on $PYTHONPATH"
        raise BadFile(given, "it is neither a folder nor an estimator that can be imported", remedy)
    from actrec.pose.trained import TrainedPose  # late, as ONNX Runtime is slow to import

    return TrainedPose.load(given)

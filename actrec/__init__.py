"""Recognise human actions in video and skeletons."""

import os
from importlib import import_module
from typing import Any

# Libraries read these as they are imported.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `actrec --help` loads no torch and prediction loads no Lightning.
_HOMES = {
    "Appearance": "branches.appearance",
    "Attention": "branches.attention",
    "AverageLSTM": "branches.baselines",
    "DeepTemporal": "branches.deep_temporal",
    "EndToEnd": "branches.end_to_end",
    "Fusion": "fusion",
    "Graph": "branches.graph",
    "MaxLSTM": "branches.baselines",
    "PCNN": "branches.pcnn",
    "Pose": "branches.pose",
    "PoseEstimator": "branches.pose_estimator",
    "Recognizer": "inference.recognizer",
    "SoftmaxRegression": "branches.baselines",
    "Timeline": "inference.timeline",
    "Trajectories": "branches.trajectories",
    "read_frames": "readers.video",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"actrec has no {name!r}; it has {', '.join(_HOMES)}")
    return getattr(import_module(f"actrec.{_HOMES[name]}"), name)

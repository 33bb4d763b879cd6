"""Recognise human actions in video and skeletons."""

import os
from importlib import import_module
from typing import Any

# Libraries read these as they are imported.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Runs and checkpoints name their parts as `actrec.NAME`, so a class may move but must keep its name.
# Each is imported on first use, so that `actrec --help` loads no torch and prediction loads no Lightning.
_PUBLIC = {
    "branches.appearance.features": "JointFeatures",
    "branches.appearance.module": "Appearance",
    "branches.appearance.network": "AppearanceBlocks",
    "branches.attention.features": "Cubes",
    "branches.attention.module": "Attention",
    "branches.attention.network": "AttentionLSTM",
    "branches.base": "Branch ClosedFormBranch",
    "branches.baselines.module": "AverageLSTM MaxLSTM SoftmaxRegression",
    "branches.baselines.network": "AveragePooled CubeRegression MaxPooled",
    "branches.ctrgcn.module": "CTRGCN",
    "branches.ctrgcn.network": "CTRGCNNet",
    "branches.deep_temporal.module": "DeepTemporal",
    "branches.deep_temporal.network": "TemporalLSTM",
    "branches.end_to_end.features": "JointTargets SmallFrames",
    "branches.end_to_end.module": "EndToEnd",
    "branches.end_to_end.network": "EndToEndNet",
    "branches.graph.module": "Graph",
    "branches.graph.network": "GraphNet",
    "branches.paths.module": "JointPaths",
    "branches.paths.network": "PathNet",
    "branches.pcnn.features": "PartFeatures",
    "branches.pcnn.module": "PCNN",
    "branches.pcnn.network": "GatedParts PartSVM",
    "branches.pose.features": "EstimatedJoints",
    "branches.pose.module": "Pose",
    "branches.pose.network": "PoseLSTM",
    "branches.probe.module": "FrameProbe",
    "branches.probe.network": "ProbeNet",
    "branches.ridge.module": "SkeletonRidge",
    "branches.ridge.network": "RidgeNet",
    "branches.skeleton": "SkeletonBranch",
    "branches.trajectories.features": "DenseTrajectories",
    "branches.trajectories.module": "Trajectories",
    "branches.trajectories.network": "FisherSVM",
    "branches.video.features": "VideoFeatures VideoFrames",
    "branches.video.module": "VideoModel",
    "branches.video.network": "TunedVideoNet VideoHead",
    "features.backbones": "Backbone Pin",
    "features.backbones.video": "VideoBackbone",
    "features.base": "Extractor FrameExtractor Sample Sampling",
    "features.clip": "JointSource",
    "features.joints": "Joints",
    "fusion": "BranchScores Fusion",
    "inference.recognizer": "Recognizer",
    "inference.timeline": "Timeline",
    "layers.base": "Mixture Net",
    "layers.blend": "Blend",
    "layers.classifier": "Classifier",
    "layers.sampling": "Segments Windows",
    "layers.skeleton.augment": "Augment",
    "layers.skeleton.network": "SkeletonNet",
    "pose.blazepose": "BlazePose",
    "pose.estimator": "Estimator",
    "pose.squares": "Square",
    "pose.trainable.data": "PoseData PoseSource",
    "pose.trainable.module": "PoseEstimator",
    "pose.trainable.network": "PoseDesign",
    "pose.trained": "TrainedPose",
    "readers.video": "read_frames",
    "training.dataset": "DataSpec",
}
HOMES = {name: f"actrec.{module}" for module, names in _PUBLIC.items() for name in names.split()}
__all__ = sorted(HOMES)


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"actrec has no {name!r}; it has {', '.join(__all__)}")
    return getattr(import_module(HOMES[name]), name)

# Your own clips: a folder for each class, or --data.manifest FILE.csv. Every dataset's recipe extends this one.
seed_everything: 0
data: {class_path: data_modules.Folder}
branches:
  attention:
    model: {class_path: actrec.Attention}
  pose:
    model: {class_path: actrec.Pose}
  appearance:
    model: {class_path: actrec.Appearance}
  deep_temporal:
    model: {class_path: actrec.DeepTemporal}
    trainer: {gradient_clip_val: 1.0}
  pcnn:
    model: {class_path: actrec.PCNN}
  graph:
    model: {class_path: actrec.Graph}
  trajectories:
    model: {class_path: actrec.Trajectories}
  ridge:
    model: {class_path: actrec.SkeletonRidge}
  paths:
    model: {class_path: actrec.JointPaths}
  probe:  # on the attention branch's features
    model: {class_path: actrec.FrameProbe}
  video:
    model:
      class_path: actrec.VideoModel
      init_args: {person: true}
  scene: null  # so that recipes and commands may switch it off
fusion:
  model: {class_path: actrec.Fusion}

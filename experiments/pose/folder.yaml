# Your own clips, with the joints of their skeleton files or else BlazePose's.
seed_everything: 0
model: {class_path: actrec.PoseEstimator}
sources:
  clips:
    data: {class_path: data_modules.Folder}
    frames: 16

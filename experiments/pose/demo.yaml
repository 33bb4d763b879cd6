# The synthetic figures, whose joints are known in 2D and 3D.
model:
  class_path: actrec.PoseEstimator
  init_args: {size: 64}
trainer: {max_epochs: 10}
sources:
  clips:
    data: {class_path: data_modules.Demo}
    frames: 16

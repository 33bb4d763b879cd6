# Your own clips, as for `folder`, with a model light enough for live video on two cores.
extends: folder
data:
  init_args: {pose_frames: 24}
branches:
  attention:
    model:
      init_args: {size: 84, grid: 3, fps: 3.3, frames: 16, window: 4}
  pose:
    model:
      init_args: {steps: 16, crop: 0.4}  # a window often holds only a part of an action
  appearance:
    model:
      init_args: {fps: 3.3, frames: 16}  # the attention branch's frames, so the person's crop is encoded once
  deep_temporal: null
  pcnn: null
  graph: null
  scene: null

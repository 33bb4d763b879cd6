# Your own clips, as for `folder`, with a model light enough for live video on two cores.
extends: folder
data:
  init_args: {pose_frames: 24}
branches:
  attention:
    model:
      init_args: &cubes
        {backbone: mobilenetv3_large_100.ra_in1k, size: 160, grid: 3, person_size: 160, fps: 3.3, frames: 16, window: 4}
  probe:
    model: {init_args: *cubes}
  ridge:
    model: {init_args: {steps: 16}}
  pose:
    model:
      init_args: {steps: 16, crop: 0.4}  # a window often holds only a part of an action
  appearance:  # the attention branch's backbone and frames, so the person's crop is encoded once
    model:
      init_args: {backbone: mobilenetv3_large_100.ra_in1k, size: 160, fps: 3.3, frames: 16}
  deep_temporal: null
  pcnn: null
  graph: null
  paths: null
  video: null
  trajectories: null

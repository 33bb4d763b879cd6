# Synthetic figures that actrec draws itself, with a small backbone.
extends: folder
data: {class_path: data_modules.Demo}
branches:
  video: null
  trajectories: null
  attention:
    model:
      init_args: &cubes {backbone: mobilenetv3_large_100.ra_in1k, size: 128, grid: 4, person_size: 160}
  probe:
    model: {init_args: *cubes}
  appearance:
    model:
      init_args: {backbone: mobilenetv3_large_100.ra_in1k, size: 160}

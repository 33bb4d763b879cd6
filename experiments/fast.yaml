# Your own clips, like `folder`, with one backbone that looks at three whole frames. It suits actions that the
# scene or an object gives away, and not those that differ only in how the body moves.
seed_everything: 0
data: {class_path: data_modules.Folder}
branches:
  attention:
    model:
      class_path: actrec.Attention
      init_args: &frames {backbone: vit_small_patch16_224.augreg_in21k, size: 224, grid: 2, person_size: null, frames: 3, window: 3}
  probe:
    model: {class_path: actrec.FrameProbe, init_args: *frames}
fusion:
  model: {class_path: actrec.Fusion}

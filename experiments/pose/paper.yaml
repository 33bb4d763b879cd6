# Paper A §4: 10% NTU and 90% pose data, 20 joints, on Inception-V4's entry flow. It wants a GPU.
# The paper does not say how the 90% is divided, or how long it trains.
model:
  class_path: actrec.PoseEstimator
  init_args:
    {joints: kinect20, backbone: inception_v4.tf_in1k, size: 256, stride: 8, deepest: 8, width: 256, blocks: 4, lr: 0.001}
trainer: {max_epochs: 100}
epoch_pictures: 32000
num_workers: 8
sources:
  ntu: {data: {class_path: data_modules.NTU}, share: 0.1, frames: 4}
  mpii: {data: {class_path: data_modules.MPII}, share: 0.45}
  human36m: {data: {class_path: data_modules.Human36M}, share: 0.45}

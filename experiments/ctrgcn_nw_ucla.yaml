# CTR-GCN's four streams with its published schedule, on NW-UCLA. It is sized for a GPU.
extends: ctrgcn_ntu
data: {class_path: data_modules.NWUCLA, val_rounds: 0, epoch_clips: 5100}  # five passes
branches:
  ctrgcn:
    data: {batch_size: 16}
    model:
      steps: 52
      drops: [50]
      weight_decay: 0.0001
      crop: 1
      joints: {people: 1}
      augment: {yaw: 1.05, tilt: 1.05, stretch: 0, build: 0}  # 60°

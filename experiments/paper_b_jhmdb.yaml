# Paper B's rows on JHMDB, which it did not use: its networks alone, on the default recipe's features and sized for a CPU.
extends: paper_b_msr_daily
data: {class_path: data_modules.JHMDB, val_rounds: 0}
trainer: {max_epochs: 60}
model: {hidden: 128, backbone: mobilenetv3_large_100.ra_in1k, size: 96, frames: 8}
branches:
  trajectories:
    model: {class_path: actrec.Trajectories}
fusions:
  with_trajectories:
    model: {class_path: actrec.Fusion, branches: [deep_temporal, pcnn_selected, trajectories], learn: false}

# Paper B's Tables 1 to 3 on NTU RGB+D, across subjects.
extends: paper_b_msr_daily
data: {class_path: data_modules.NTU, val_rounds: 0}
model: {joints: {people: 2}}
branches:
  trajectories:
    data: {batch_size: 4}
    model:
      class_path: actrec.Trajectories
      side: 320
      scales: 8
      spacing: 5
      fps: 30
      max_frames: 600
      tracks: 8192
      gaussians: 256
      samples: 256000
      c: 100
fusions:
  with_trajectories:  # Table 3, "Proposed Method + IDT-FV"
    model: {class_path: actrec.Fusion, branches: [deep_temporal, pcnn_selected, trajectories], learn: false}

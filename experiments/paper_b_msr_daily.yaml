# Paper B's Tables 1 to 3 on MSRDailyActivity3D. Its other datasets extend this file. See docs/papers.md.
seed_everything: 0
data: {class_path: data_modules.MSRDaily, protocol: leave_one_subject_out, val_rounds: 0}
trainer: {max_epochs: 100, gradient_clip_val: 1.0}
model:
  optimizer: adam
  lr: 0.005
  weight_decay: 0
  label_smoothing: 0
  hidden: 512
  layers: 3
  dropout: 0.5
  steps: 20
  pad: true
  joints: {dimensions: 3, people: 1}
  # Our additions, switched off.
  cues: false
  mirror: false
  balance: false
  augment: null
  crop: 1
  views: 1
branches:
  last_step:  # Table 1, "Traditional LSTM"
    model: {class_path: actrec.DeepTemporal, every_step: false, svm_c: null}
  deep_temporal:  # Table 1
    model: {class_path: actrec.DeepTemporal, svm_c: 100}  # a hard margin, as a penalty of 1 is on unscaled states
  pcnn:  # Table 2, "P-CNN"
    model: &pcnn
      class_path: actrec.PCNN
      backbone: resnet152.tv_in1k
      size: 224
      frames: 64
      all_can_win: false
      select: false
  pcnn_selected:  # Table 2, "FS(P-CNN)"
    model: {<<: *pcnn, select: true}
fusion:  # Table 3, "Proposed Method"
  model: {class_path: actrec.Fusion, branches: [deep_temporal, pcnn_selected], learn: false}

# Paper A's rows on JHMDB, which it did not use: its networks alone, on the default recipe's features and sized for a CPU.
seed_everything: 0
data: {class_path: data_modules.JHMDB, val_rounds: 0}
trainer: {max_epochs: 30}
model: {label_smoothing: 0, balance: false, cells_only: true}
branches:
  softmax:
    model: {class_path: actrec.SoftmaxRegression, lr: 0.0002}
  average_pooled:
    model: {class_path: actrec.AverageLSTM}
  max_pooled:
    model: {class_path: actrec.MaxLSTM}
  attention:
    model: {class_path: actrec.Attention, content: false}
  estimated:
    trainer: {max_epochs: 60}
    model:
      class_path: actrec.Pose
      tanh_logits: true
      joints: {dimensions: 3, people: 1}
      # Our additions, switched off.
      cues: false
      mirror: false
      augment: null
      crop: 1
      views: 1
  appearance:
    model: {class_path: actrec.Appearance}
fusions:
  with_attention:
    model: {class_path: actrec.Fusion, branches: [appearance, attention], learn: false}
  with_pose:
    model: {class_path: actrec.Fusion, branches: [appearance, estimated], learn: false}
fusion:
  model: {class_path: actrec.Fusion, branches: [appearance, attention, estimated], learn: false}

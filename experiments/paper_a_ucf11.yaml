# Paper A §4.2 on UCF-11: attention with λ = 0, 1 and 10, and its baselines. Its other experiments extend this file.
# See docs/papers.md.
seed_everything: 0
data: {class_path: data_modules.UCF11, protocol: holdout, val_rounds: 0}
model: {optimizer: adam, label_smoothing: 0, balance: false}
branches:
  softmax: &schedule
    trainer: {max_steps: 18000}  # about 15 passes over every window of UCF-11's training clips
    data: {batch_size: 128}
    model: &cubes
      class_path: actrec.SoftmaxRegression
      backbone: googlenet
      size: 224
      grid: 7
      person_size: null
      cells_only: true
      fps: 30
      frames: 300
      window: 30
      lr: 0.0002
      weight_decay: 0.00002  # the gradient of γ Σθ², with γ = 0.00001
  average_pooled:
    <<: *schedule
    model: &lstm {<<: *cubes, class_path: actrec.AverageLSTM, hidden: 512, layers: 3, dropout: 0.5}
  max_pooled:
    <<: *schedule
    model: {<<: *lstm, class_path: actrec.MaxLSTM}
  attention:
    <<: *schedule
    model: &attention {<<: *lstm, class_path: actrec.Attention, content: false, penalty: 0}
  lambda_1:
    <<: *schedule
    model: {<<: *attention, penalty: 1}
  lambda_10:
    <<: *schedule
    model: {<<: *attention, penalty: 10}
fusion:  # what the run predicts with
  model: {class_path: actrec.Fusion, branches: [attention], learn: false}

# A W&B sweep; see docs/wandb.md. Each parameter is the name of an override.
project: actrec
command: [actrec, experiment, folder, --examples=0, "${args}"]
method: bayes
metric: {name: val/score, goal: maximize}
run_cap: 20
parameters:
  model.lr: {distribution: log_uniform_values, min: 0.0003, max: 0.01}
  model.weight_decay: {values: [0.01, 0.05, 0.2]}
  branches.pose.model.label_smoothing: {values: [0.0, 0.1, 0.2]}

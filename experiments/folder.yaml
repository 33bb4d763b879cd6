# Your own clips: a folder for each class, or --data.manifest FILE.csv. Every dataset's recipe extends this one.
seed_everything: 0
data: {class_path: data_modules.Folder}
branches:
  attention:
    model: {class_path: actrec.Attention}
    trainer: {max_epochs: 8}
  pose:
    model: {class_path: actrec.Pose}
  appearance:
    model: {class_path: actrec.Appearance}
    trainer: {max_epochs: 8}
  deep_temporal:
    model: {class_path: actrec.DeepTemporal}
    trainer: {gradient_clip_val: 1.0}
  pcnn:
    model: {class_path: actrec.PCNN}
  graph:
    model: {class_path: actrec.Graph}
fusion:
  model: {class_path: actrec.Fusion}

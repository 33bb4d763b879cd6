seed_everything: 0
workers: 1
init_from: null
data:
  class_path: data_modules.Folder
  init_args:
    root: figures
    fold: 0
    joints: auto
    estimator: null
    pose_frames: 2
    people: 1
    skip_unreadable: false
    val_parts: 5
    val_rounds: 1
    refit: false
    batch_size: 8
    epoch_clips: 16
    num_workers: 0
    manifest: null
    group_pattern: actor(\d+)
    layout: null
    protocol: auto
    label_separators: ;|,
    time_unit: null
    folder_name: null
branches:
  graph:
    trainer:
      accelerator: cpu
      strategy: auto
      devices: 1
      num_nodes: 1
      precision: null
      logger: null
      callbacks: null
      fast_dev_run: false
      max_epochs: 6
      min_epochs: null
      max_steps: -1
      min_steps: null
      max_time: null
      limit_train_batches: null
      limit_val_batches: null
      limit_test_batches: null
      limit_predict_batches: null
      overfit_batches: 0.0
      val_check_interval: null
      check_val_every_n_epoch: 2
      num_sanity_val_steps: 0
      log_every_n_steps: null
      enable_checkpointing: null
      enable_progress_bar: null
      enable_model_summary: false
      accumulate_grad_batches: 1
      gradient_clip_val: null
      gradient_clip_algorithm: null
      deterministic: null
      benchmark: null
      inference_mode: true
      use_distributed_sampler: true
      profiler: null
      detect_anomaly: false
      barebones: false
      plugins: null
      sync_batchnorm: false
      reload_dataloaders_every_n_epochs: 0
      default_root_dir: null
      enable_autolog_hparams: true
      model_registry: null
    model:
      class_path: actrec.Graph
      init_args:
        lr: 0.015
        weight_decay: 0.05
        optimizer: adamw
        balance: true
        label_smoothing: 0.1
        joints:
          class_path: actrec.Joints
          init_args:
            dimensions: null
            people: 2
            max_frames: 128
            speed_rate: 30.0
        mirror: true
        steps: 8
        views: 2
        augment:
          class_path: actrec.Augment
          init_args:
            yaw: 3.14
            tilt: 0.3
            stretch: 0.15
            build: 0.1
        crop: 0.6
        widths:
        - 8
        convolution: 0
        dropout: 0.2
        shift: 1.5
    data:
      batch_size: 8
    optimizer: null
    lr_scheduler: null
  ridge:
    trainer:
      accelerator: cpu
      strategy: auto
      devices: 1
      num_nodes: 1
      precision: null
      logger: null
      callbacks: null
      fast_dev_run: false
      max_epochs: 6
      min_epochs: null
      max_steps: -1
      min_steps: null
      max_time: null
      limit_train_batches: null
      limit_val_batches: null
      limit_test_batches: null
      limit_predict_batches: null
      overfit_batches: 0.0
      val_check_interval: null
      check_val_every_n_epoch: 2
      num_sanity_val_steps: 0
      log_every_n_steps: null
      enable_checkpointing: null
      enable_progress_bar: null
      enable_model_summary: false
      accumulate_grad_batches: 1
      gradient_clip_val: null
      gradient_clip_algorithm: null
      deterministic: null
      benchmark: null
      inference_mode: true
      use_distributed_sampler: true
      profiler: null
      detect_anomaly: false
      barebones: false
      plugins: null
      sync_batchnorm: false
      reload_dataloaders_every_n_epochs: 0
      default_root_dir: null
      enable_autolog_hparams: true
      model_registry: null
    model:
      class_path: actrec.SkeletonRidge
      init_args:
        balance: true
        joints:
          class_path: actrec.Joints
          init_args:
            dimensions: null
            people: 2
            max_frames: 128
            speed_rate: 30.0
        mirror: true
        steps: 8
        views: 2
    data:
      batch_size: 8
    optimizer: null
    lr_scheduler: null
fusions: {}
fusion:
  model:
    class_path: actrec.Fusion
    init_args:
      learn: true
      spread: 0.5
      branches: null
      balance: true

# Paper A's Table 4, on NW-UCLA. Without the RGB frames, only the first two rows run.
extends: paper_a_ucf11
data: {class_path: data_modules.NWUCLA, val_rounds: 0}
branches:
  softmax: null
  average_pooled: null
  max_pooled: null
  lambda_1: null
  lambda_10: null
  no_expansion: &schedule  # "No expansion + LSTM", on the Kinect's joints
    trainer: {max_epochs: 100}
    data: {batch_size: 2}
    model: &pose
      class_path: actrec.Pose
      expansion: 0
      hidden: 128
      layers: 2
      dropout: 0
      tanh_logits: true
      lr: 0.0002
      weight_decay: 0
      steps: 201  # the longest clip, so every frame is read
      pad: true
      joints: {dimensions: 3, people: 1, max_frames: 201}
      # Our additions, switched off.
      cues: false
      mirror: false
      augment: null
      crop: 1
      views: 1
  expansion:  # "Expansion + LSTM"
    <<: *schedule
    model: &expanded {<<: *pose, expansion: 512}
  estimated:  # "VNect + Expansion + LSTM"
    <<: *schedule
    model: {<<: *expanded, estimate: true}
  appearance:  # §3.3. The dataset's joints teach its pose network, and testing reads only the frames.
    data: {batch_size: 2}
    model:
      class_path: actrec.EndToEnd
      backbone: inception_v4.tf_in1k
      size: 256
      stride: 8
      deepest: 8
      pose_width: 256
      pose_blocks: 4
      joints: kinect20
      dimensions: 3
      frame_size: 384
      fps: 15
      frames: 64
      window: 16
      follow: false
      pose_head: false
      width: 256
      blocks: 4
      lr: 0.001
fusion:  # "Proposed": Algorithm 1
  model: {branches: [attention, estimated, appearance]}

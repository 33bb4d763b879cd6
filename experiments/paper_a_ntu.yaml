# Paper A's Table 3, on NTU RGB+D across subjects. For its mix of 10% NTU and 90% pose data, run `actrec pose paper`
# first, and give that folder as --model.pose_from, with --model.pose_share=0.
extends: paper_a_penn_action
data: {class_path: data_modules.NTU, val_rounds: 0}
branches:
  estimated:
    model: {joints: {people: 2}}
  appearance:
    model: {joints: kinect20, dimensions: 3, window: 20, frame_size: 256, fps: 10, frames: 30}

# Paper A's Table 2, on Penn Action. Every row is tested on the frames alone. `fusion` is "Proposed".
extends: paper_a_nw_ucla
data: {class_path: data_modules.PennAction, val_rounds: 0}
branches:
  no_expansion: null
  expansion: null
  appearance:
    model: {joints: penn13, dimensions: 2}
fusions:
  with_attention:  # "Based on Visual attention"
    model: {class_path: actrec.Fusion, branches: [appearance, attention], learn: false}
  with_pose:  # "Based on Estimated poses"
    model: {class_path: actrec.Fusion, branches: [appearance, estimated], learn: false}

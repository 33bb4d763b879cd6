# Your own clips, like `folder`, with the pretrained video model alone. It suits actions that the scene or an object
# gives away, and less those that differ only in how the body moves.
seed_everything: 0
data: {class_path: data_modules.Folder}
branches:
  video:
    model: {class_path: actrec.VideoModel}
fusion:  # of one branch, it calibrates the probabilities
  model: {class_path: actrec.Fusion}

# UTD-MHAD's skeletons, as {train,test}/<class>/s<subject>_t<trial>.npy, with the odd subjects in train.
extends: folder
data:
  init_args: {folder_name: utd_mhad, layout: kinect20, group_pattern: "^s(\\d+)_"}

# P-CNN with no selection, with one region for all clips (paper B §3.2), and with one for each clip (§5).
# It runs on Weizmann. For another dataset, give its class, as in --data=data_modules.UCF11.
seed_everything: 0
data:
  class_path: data_modules.Folder
  init_args: {folder_name: weizmann, group_pattern: "^([a-z]+)_", protocol: leave_one_group_out}
branches:
  all_regions:
    model: {class_path: actrec.PCNN, init_args: {select: false}}
  global_region:
    model: {class_path: actrec.PCNN, init_args: {all_can_win: false}}
  region_per_clip:
    model: {class_path: actrec.PCNN, init_args: {all_can_win: false, per_clip: true}}
fusion: null

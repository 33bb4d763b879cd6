# MSRDailyActivity3D, leaving one subject out as paper B does.
extends: folder
data:
  class_path: data_modules.MSRDaily
  init_args: {protocol: leave_one_subject_out}

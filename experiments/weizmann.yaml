# Weizmann, as <class>/<person>_<class>.avi, leaving one person out.
extends: folder
data:
  init_args: {folder_name: weizmann, group_pattern: "^([a-z]+)_", protocol: leave_one_group_out}

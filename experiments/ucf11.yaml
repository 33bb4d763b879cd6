# UCF-11, leaving one group out.
extends: folder
data: {class_path: data_modules.UCF11}

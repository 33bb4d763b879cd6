# Hollywood2, multi-label.
extends: folder
data: {class_path: data_modules.Hollywood2}

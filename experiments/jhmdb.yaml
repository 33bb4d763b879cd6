# JHMDB, on its three splits.
extends: folder
data: {class_path: data_modules.JHMDB}

# CAD-60, leaving one subject out.
extends: folder
data: {class_path: data_modules.CAD60}

# NTU RGB+D 60, across subjects.
extends: folder
data: {class_path: data_modules.NTU}

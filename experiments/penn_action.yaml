# Penn Action, with its annotated joints.
extends: folder
data: {class_path: data_modules.PennAction}

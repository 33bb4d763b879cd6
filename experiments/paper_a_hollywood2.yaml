# Paper A §4.2 on Hollywood2, which is multi-label.
extends: paper_a_ucf11
data: {class_path: data_modules.Hollywood2, val_rounds: 0}

# Paper A §4.2 on HMDB-51's three splits.
extends: paper_a_ucf11
data: {class_path: data_modules.HMDB51, val_rounds: 0}
model: {hidden: 1024}

# Paper B's Tables 1 to 3 on CAD-60.
extends: paper_b_msr_daily
data: {class_path: data_modules.CAD60, val_rounds: 0}

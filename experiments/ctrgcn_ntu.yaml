# CTR-GCN's four streams with its published schedule, on NTU RGB+D 60 across subjects. It is sized for a GPU.
seed_everything: 0
data: {class_path: data_modules.NTU, val_rounds: 0}
branches:
  ctrgcn:
    data: {batch_size: 64}
    model: {class_path: actrec.CTRGCN, balance: false}
fusion: null

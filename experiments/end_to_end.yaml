# End-to-end against separate training, on the demo's figures: one network, whose pose part is tuned or stays frozen.
# For other clips add, say: --data=data_modules.Folder --data.root DIR
seed_everything: 0
data: {class_path: data_modules.Demo}
branches:
  separate:
    model:
      class_path: actrec.EndToEnd
      init_args: {end_to_end: false}
    data: {batch_size: 8}
  end_to_end:
    model: {class_path: actrec.EndToEnd}
    data: {batch_size: 8}
fusion: null

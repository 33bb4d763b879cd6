# NW-UCLA: views 1 and 2 train, and view 3 tests.
extends: folder
data: {class_path: data_modules.NWUCLA}

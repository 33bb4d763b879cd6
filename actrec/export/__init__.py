"""A run as ONNX files, and what it takes to predict from them without torch."""

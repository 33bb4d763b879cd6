"""Running ONNX graphs."""

from pathlib import Path

import onnxruntime


def open_session(model: Path | bytes, threads: int = 0) -> onnxruntime.InferenceSession:
    """On the CPU, with no telemetry. 0 threads: one for each core."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the sessions take turns
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

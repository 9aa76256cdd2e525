"""Helpers for ONNX graphs, on onnx-ir, and what the passes and the checks know of a detector's."""
